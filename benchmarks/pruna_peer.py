"""Pruna's DeepCache, served over stdin to benchmarks/diffusion.py. It runs in Pruna's environment.

python pruna_peer.py MODEL THREAD_COUNT
"""

import json
import os
import sys

responses = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Pruna logs to stdout.

import torch  # noqa: E402
from diffusers import DDIMPipeline  # noqa: E402
from pruna import SmashConfig, smash  # noqa: E402

torch.set_num_threads(int(sys.argv[2]))
pipeline = DDIMPipeline.from_pretrained(sys.argv[1])
pipeline.set_progress_bar_config(disable=True)
# Memory-mapped weights can be unaligned. Parefront copies those of the original too.
for weight in pipeline.unet.parameters():
    weight.data = weight.data.clone()
cached_pipeline = smash(pipeline, SmashConfig({"deepcache": {"interval": 3}}, device="cpu"))
for line in sys.stdin:
    generators = [torch.Generator().manual_seed(seed) for seed in json.loads(line)]
    output = cached_pipeline(
        batch_size=len(generators), generator=generators, num_inference_steps=50, output_type="np"
    )
    print(json.dumps(output.images.tolist()), file=responses, flush=True)
