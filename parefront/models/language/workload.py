"""The language workload: greedy generation, of the same number of tokens for every variant."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from pydantic import JsonValue
from torch import Tensor

from parefront.core.progress import track_progress
from parefront.data.rows import Row
from parefront.data.splits import Sample, Split
from parefront.models.config import WorkloadConfig
from parefront.models.language import serialization
from parefront.models.language.architecture import DecoderArchitecture
from parefront.models.language.generator import TextGenerator
from parefront.models.language.inputs import TextInputs
from parefront.models.language.search_space import add_default_methods
from parefront.models.language.timed_call import time_generation
from parefront.models.language.validation import check_causal_config
from parefront.models.search_space import SearchSpaceBuilder, StartPoint
from parefront.models.task_defaults import LANGUAGE_DEFAULTS
from parefront.models.workload import Batch, Workload
from parefront.results.conditions import Conditions
from parefront.results.records import CallMeasurement
from parefront.results.specs import RecipeSpec

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class CausalLMWorkload(Workload):
    """Provides the capability `TextGenerator`."""

    task = TextGenerator.task
    defaults = LANGUAGE_DEFAULTS
    inputs: TextInputs

    load_pretrained = staticmethod(serialization.load_pretrained)
    load_from_configs = staticmethod(serialization.load_from_configs)

    def __init__(
        self,
        name: str,
        model: PreTrainedModel,
        config: WorkloadConfig,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> None:
        super().__init__(name, model, config)
        check_causal_config(model.config)
        self.batch_size = config.batch_size or 1
        self.architecture = DecoderArchitecture()
        self.inputs = inputs = TextInputs(name, model, config, tokenizer)
        self.serializer = serialization.CausalLMSerializer(model, inputs, self.dtype)
        self._generator = TextGenerator(model, self.architecture, inputs, self.cache, config.seed)
        self._capabilities = [self._generator]

    def estimate_latency(self) -> float:
        prompts = self._generator.get_timed_prompts("search")[:1] * self.batch_size
        batch = Batch([Sample(prompt, Row("")) for prompt in prompts], allows_early_exit=True)
        _cold_call, call = (self.run_batch(self.model, batch) for _ in range(2))
        return call["first_token_s"] + call.get("token_s", 0) * (self.inputs.new_tokens - 1)

    def prefetch_outputs(self, sample_counts: Mapping[Split, int], timed_splits: Iterable[Split]) -> None:
        self._generator.prefetch_continuations(sample_counts, timed_splits)

    def get_timed_batch(self, split: Split, iteration: int) -> Batch:
        prompts = self._generator.get_timed_prompts(split)
        lengths = self._generator.get_timed_lengths(split)
        indices = [(iteration * self.batch_size + offset) % len(prompts) for offset in range(self.batch_size)]
        samples = [Sample(prompts[index], Row("")) for index in indices]
        return Batch(samples, new_tokens=max(lengths[index] for index in indices))

    def run_batch(self, model: PreTrainedModel, batch: Batch) -> CallMeasurement:
        return time_generation(self._generator, model, batch)

    def run_calibration(self, model: PreTrainedModel, use_corpus: bool = False) -> None:
        samples = self._generator.get_corpus() if use_corpus else self._generator.get_calibration_samples()
        for sample in track_progress(samples, "Calibrating"):
            self._generator.compute_prefill_logits(model, sample)

    def iterate_projections(self, model: PreTrainedModel) -> Iterator[Tensor]:
        return self._generator.iterate_projections(model)

    def get_call_settings(self) -> dict[str, JsonValue]:
        inputs = self.inputs
        settings: dict[str, JsonValue] = {
            "prompt_tokens": None if inputs.uses_whole_prompts else inputs.prompt_tokens,
            "new_tokens": inputs.new_tokens,
            "shared_prefix": self.config.shared_prefix,
        }
        if inputs.max_answer_tokens:
            settings["max_answer_tokens"] = inputs.max_answer_tokens
        return settings

    def describe_original(self) -> str:
        inputs = self.inputs
        source = "your prompts" if self.config.data else "the built-in prompts"
        if inputs.max_answer_tokens:
            shape = (
                f"whole prompts and the original's answer lengths, up to {inputs.max_answer_tokens} tokens"
            )
        elif inputs.uses_whole_prompts:
            shape = f"whole prompts and {inputs.new_tokens} new tokens"
        else:
            shape = f"{inputs.prompt_tokens} prompt tokens and {inputs.new_tokens} new"
        scored_text = "your text" if inputs.is_running_text else f"the original's continuations of {source}"
        return f"greedy generate, batch {self.batch_size}, {shape}; scored on {scored_text}"

    def get_default_metrics(self, split: Split) -> list[str]:
        """Include a task metric only if every row of `split` has its answer."""
        rows = [sample.row for sample in self.splits[split]]
        metric_names = ["kl"]
        if all(row.choices for row in rows):
            metric_names.append("accuracy")
        if all(row.references for row in rows):
            metric_names.append("f1")
        return metric_names

    def estimate_scoring_calls(self, sample_count: int) -> float:
        return sample_count / 6 + 6

    def create_search_space(
        self, builder: SearchSpaceBuilder, conditions: Conditions, preset: RecipeSpec
    ) -> list[StartPoint]:
        return add_default_methods(builder, conditions, preset)

    def get_configured_components(self) -> list[object]:
        return [self.model.config, self.model.generation_config]
