"""Every built-in method, runtime, exporter and metric passes its suite, and each suite can fail."""

import dataclasses
import json
import random

import diffusers
import pytest
import tiny
import torch
import transformers
from helpers import get_workload

from parefront import Recipe
from parefront.compress import METHODS, Phase, TargetedMethod
from parefront.conformance.exporter import check_exporter
from parefront.conformance.method import check_method
from parefront.conformance.metric import check_metric
from parefront.conformance.runtime import check_runtime
from parefront.export.huggingface import HuggingFaceExporter
from parefront.export.registry import EXPORTERS
from parefront.measure.metrics.registry import SCORERS
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.loading import open_workload
from parefront.runtimes.eager import EagerRuntime
from parefront.runtimes.registry import RUNTIMES

SHORT_TRAINING = {"budget": None, "steps": 3}
SETTINGS = {"distil": SHORT_TRAINING, "distil_steps": SHORT_TRAINING, "drop_blocks": {"ratio": 0.34}}
SCORER_NAMES = sorted({next(iter(scorer.metrics)) for scorer in SCORERS.built_in.values()})
READERS = {
    "llama": transformers.AutoModelForCausalLM.from_pretrained,
    "gpt2": transformers.AutoModelForCausalLM.from_pretrained,
}


@pytest.mark.parametrize("name", METHODS.built_in)
def test_method_conforms(name, tmp_path):
    method_class = METHODS[name]
    workload = get_workload("stable_diffusion" if method_class.requires is Denoiser else "llama")
    spec = {"method": name, **method_class.example, **SETTINGS.get(name, {})}
    if name == "lora":
        spec["source"] = save_lora(workload, tmp_path)
    *prerequisites, method = Recipe(apply=[*method_class.example_prerequisites, spec]).apply
    check_method(method, workload, prerequisites)


def save_lora(workload, directory):
    layer_name, layer = next(item for item in workload.model.unet.named_modules() if item[0].endswith("to_v"))
    weights = {
        f"{layer_name}.lora_A.weight": torch.ones(2, layer.in_features),
        f"{layer_name}.lora_B.weight": torch.ones(layer.out_features, 2),
    }
    diffusers.StableDiffusionPipeline.save_lora_weights(directory, unet_lora_layers=weights)
    return str(directory)


# Compiling a decoder's step takes minutes, so tests/compress/test_language.py checks that path once.
@pytest.mark.parametrize(
    ("name", "model_name"),
    [("eager", "llama"), ("onnx", "llama"), *((name, "dit") for name in RUNTIMES.built_in)],
)
def test_runtime_conforms(name, model_name):
    check_runtime(RUNTIMES[name], get_workload(model_name))


@pytest.mark.parametrize("model_name", READERS)
@pytest.mark.parametrize("name", EXPORTERS.built_in)
def test_exporter_conforms(name, model_name):
    check_exporter(EXPORTERS[name], get_workload(model_name), READERS[model_name])


@pytest.fixture(scope="module")
def metric_workloads(tmp_path_factory):
    """The workloads of the metrics that need particular data."""
    directory = tmp_path_factory.mktemp("data")

    def open_with_rows(name, model, cells, **options):
        rows = [{"prompt": f'Write "word {index}"', **cells} for index in range(4)]
        (directory / name).write_text(json.dumps(rows))
        return open_workload(model, WorkloadConfig(data=directory / name, **options), tiny.get_tokenizer())

    model = tiny.create_language_model()
    lengths = {"prompt_tokens": 12, "new_tokens": 6}
    return {
        "accuracy": open_with_rows("choices.json", model, {"choices": ["a", "b"], "answer": 0}, **lengths),
        "exact_match": open_with_rows("answers.json", model, {"reference": "word"}, **lengths),
        "psnr_worst": get_workload("wan"),
        "text_accuracy": open_with_rows("prompts.json", tiny.create_stable_diffusion(), {}, steps=2),
    }


@pytest.mark.parametrize("name", SCORER_NAMES)
def test_metric_conforms(name, metric_workloads):
    default_workload = get_workload("stable_diffusion" if SCORERS[name].requires is Denoiser else "llama")
    check_metric(name, metric_workloads.get(name, default_workload))


def test_a_metric_with_unseeded_randomness_fails():
    def draw_number(output):
        return random.random()

    with pytest.raises(AssertionError, match="twice gives different values"):
        check_metric(draw_number, get_workload("llama"))


def test_a_method_with_unseeded_randomness_fails():
    class AddNoise(TargetedMethod):
        phase, family = Phase.WEIGHTS, "pruning"

        def apply(self, draft):
            for layer in draft.layers(self.chosen(draft)).values():
                layer.weight.data += torch.randn_like(layer.weight) / 100

    with pytest.raises(AssertionError, match="A second build differs"):
        check_method(AddNoise(), get_workload("llama"))


def test_a_runtime_that_ignores_its_schemes_fails():
    class FloatRuntime(EagerRuntime):
        def load(self, compressed):
            return super().load(dataclasses.replace(compressed, schemes={}))

    with pytest.raises(AssertionError, match="ignores the schemes"):
        check_runtime(FloatRuntime(), get_workload("llama"))


def test_an_exporter_that_drops_quantization_fails():
    class FloatExporter(HuggingFaceExporter):
        def check(self, compressed):
            pass

    with pytest.raises(AssertionError, match="differ from the variant's"):
        check_exporter(FloatExporter(), get_workload("llama"), READERS["llama"])
