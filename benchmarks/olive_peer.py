"""Olive's int8 model, served over stdin to benchmarks/language.py. It runs in Olive's environment.

python olive_peer.py SOURCE_DIRECTORY OUTPUT_DIRECTORY THREAD_COUNT
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_genai as genai
from olive.workflows import run


def build_model(source_directory: str, output_directory: Path, thread_count: int) -> None:
    passes = {
        "build": {"type": "ModelBuilder", "precision": "fp32"},
        "quantize": {
            "type": "OnnxBlockWiseRtnQuantization",
            "bits": 8,
            "block_size": 32,
            "accuracy_level": 4,
            "is_symmetric": True,
        },
    }
    workflow = {
        "input_model": {"type": "HfModel", "model_path": source_directory},
        "passes": passes,
        "output_dir": str(output_directory),
        "cache_dir": f"{output_directory}-cache",
    }
    run(workflow)

    config_path = output_directory / "genai_config.json"
    config = json.loads(config_path.read_text())
    decoder = config["model"]["decoder"]
    # The quantization pass renames the logits output.
    outputs = onnxruntime.InferenceSession(output_directory / decoder["filename"]).get_outputs()
    decoder["outputs"]["logits"] = next(output.name for output in outputs if "present" not in output.name)
    decoder["session_options"]["intra_op_num_threads"] = thread_count
    config_path.write_text(json.dumps(config))


def main() -> None:
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Olive logs to stdout.
    output_directory = Path(sys.argv[2])
    if not (output_directory / "genai_config.json").exists():
        build_model(sys.argv[1], output_directory, int(sys.argv[3]))

    model = genai.Model(str(output_directory))
    for line in sys.stdin:
        prompt, new_token_count = json.loads(line)
        total_length = len(prompt) + new_token_count
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, min_length=total_length, max_length=total_length)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(np.array(prompt, np.int32))
        while not generator.is_done():
            generator.generate_next_token()
        print(len(generator.get_sequence(0)) - len(prompt), file=responses, flush=True)


if __name__ == "__main__":
    main()
