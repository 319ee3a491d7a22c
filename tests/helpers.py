import functools
import json

import tiny
import torch

from parefront.core.logs import LOG_FILE_NAME
from parefront.data.rows import Row
from parefront.data.splits import Sample
from parefront.measure.plan import EvaluationPlan
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import stage_variant
from parefront.recipes.recipe import resolve_recipe
from parefront.results.summary import compute_metrics

SHORT_FLAGS = [
    "--prompt-tokens",
    12,
    "--new-tokens",
    6,
    "--samples",
    4,
    "--max-timing",
    0.2,
    "--device",
    "cpu",
]
SHORT_OPTIONS = {"prompt_tokens": 12, "new_tokens": 6, "samples": 4, "max_timing": 0.1, "device": "cpu"}
TOKEN_IDS = torch.randint(256, (2, 11), generator=torch.Generator().manual_seed(0))
PIPELINES = ["unconditional", "stable_diffusion", "sdxl", "dit", "sd3", "flux", "wan"]
CACHE = {"method": "cache", "interval": 2}
INT8 = {"method": "quantize", "weights": "int8"}


@functools.cache
def get_workload(name):
    """Share each workload between tests, so that each denoiser is exported once."""
    if name in tiny.LANGUAGE_CONFIGS:
        config = WorkloadConfig(prompt_tokens=12, new_tokens=6)
        return open_workload(tiny.create_language_model(name), config, tiny.get_tokenizer())
    if "/" in name:
        return open_workload(name, WorkloadConfig(device="cpu"))
    config = WorkloadConfig(steps=12, **tiny.PIPELINE_SIZES.get(name, {}))
    return open_workload(tiny.create_pipeline(name), config)


def create_recipe(*methods, runtime="eager"):
    return {"runtime": runtime, "apply": list(methods)}


def build(name, *methods, runtime="eager"):
    return build_variant(get_workload(name), resolve_recipe(create_recipe(*methods, runtime=runtime)))


@torch.no_grad()
def compute_output(name, model=None):
    """Return images, or the logits of both prefill and decoding. `model` is the original by default."""
    workload = get_workload(name)
    model = model or workload.model
    if denoiser := workload.find(Denoiser):
        return denoiser.render(model, workload.get_samples("held-out", 2))
    samples = [Sample(token_ids, Row("")) for token_ids in TOKEN_IDS.tolist()]
    decode_logits = workload.require(TextGenerator).compute_decode_logits(model, samples)
    return torch.cat([model(TOKEN_IDS).logits, decode_logits], dim=1)


def compute_error(name, model):
    """Return the error of the output, relative to the norm of the original's."""
    reference = compute_output(name)
    return float((compute_output(name, model) - reference).norm() / reference.norm())


def count_events(name, model):
    """Return the counters of one call: denoiser calls, cache hits and so on."""
    workload = get_workload(name)
    return workload.run_batch(model, workload.get_timed_batch("held-out", 0))


def create_sampler_spec(solver, steps, **options):
    return {"method": "sampler", "solver": solver, "steps": steps, **options}


def measure(evaluator, *recipes, save=None, job="run", **plan_options):
    """Return the records. `save` maps a variant's name to the directory in which it is saved and reloaded."""
    requests = [resolve_recipe(recipe) for recipe in recipes]
    records = evaluator.measure_variants(requests, EvaluationPlan(job, **plan_options))
    measured_names = {record.name for record in records if record.status == "ok"}
    directories = {name: directory for name, directory in (save or {}).items() if name in measured_names}
    for name, directory in directories.items():
        with stage_variant(directory) as staging_directory:
            evaluator.write_variant(name, staging_directory)
    evaluator.release_variants(directories)
    return records


def get_values(record):
    return {name: estimate.value for name, estimate in compute_metrics(record).items()}


def save_language_model(directory, model=None, tokenizer=None):
    (model or tiny.create_language_model()).save_pretrained(directory)
    (tokenizer or tiny.get_tokenizer()).save_pretrained(directory)
    return directory


def read_files(directory):
    """Return the content of every file under `directory`, except the log, which only grows."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != LOG_FILE_NAME]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
