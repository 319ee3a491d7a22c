"""The capability of a language workload: generating text and computing logits."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from parefront.data.splits import Sample, Split, assign_seeds
from parefront.models.architecture import Architecture
from parefront.models.capability import Capability
from parefront.models.compute_cache import ComputeCache
from parefront.models.language.continuations import (
    ContinuationRequest,
    LogitsProcessor,
    OriginalContinuations,
)
from parefront.models.language.generation import StopTokens, get_neutral_options
from parefront.models.language.inputs import TextInputs
from parefront.models.language.reasoning import split_reasoning
from parefront.models.language.tokens import remove_special_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_CALIBRATION_SAMPLE_COUNT = 8
_CORPUS_TOKENS = 12_000
_MAX_CONTINUATIONS_PER_PROMPT = 16
_MAX_REASONING_TOKENS = 2048
_PREVIEW_TOKENS = 32
_PROJECTED_TOKENS = 800


class TextGenerator(Capability):
    """A completed sample is a prompt and `new_tokens` more tokens: the user's text, or the original's."""

    task = "language"
    description = "a text generator"

    def __init__(
        self,
        original: PreTrainedModel,
        architecture: Architecture,
        inputs: TextInputs,
        cache: ComputeCache,
        seed: int,
    ) -> None:
        self._original = original
        self._architecture = architecture
        self._inputs = inputs
        self._cache = cache
        self._seed = seed
        self._neutral_options = get_neutral_options(original.generation_config)
        self.context_length = inputs.context_length
        self.prompt_tokens = inputs.prompt_tokens
        self.new_tokens = inputs.new_tokens

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self._inputs.tokenizer

    @property
    def is_running_text(self) -> bool:
        """Whether the held-out samples are windows of the user's text, as opposed to prompts."""
        return self._inputs.is_running_text

    @property
    def _device(self) -> torch.device:
        return self._architecture.get_device(self._original)

    @cached_property
    def _stop_tokens(self) -> StopTokens:
        return StopTokens(self._original.generation_config, self.tokenizer)

    @cached_property
    def _continuations(self) -> OriginalContinuations:
        def generate(
            prompts: list[list[int]], options: dict[str, object], processor: LogitsProcessor
        ) -> Tensor:
            width = max(map(len, prompts))
            model = self._architecture.copy_model(self._original)
            output_ids: Tensor = self.generate_tokens(model, prompts, options, processor, width)
            return output_ids[:, width:]

        return OriginalContinuations(generate, self._stop_tokens, self._cache)

    def prefetch_continuations(
        self, sample_counts: Mapping[Split, int], timed_splits: Iterable[Split]
    ) -> None:
        """Compute together what calibration, timing and the scoring of `sample_counts` will each request."""
        calibration_samples = self._inputs.get_samples("calibration", _CALIBRATION_SAMPLE_COUNT)
        requests = self._create_sampling_requests(calibration_samples, may_stop=False)
        for split, count in sample_counts.items():
            requests += self._create_sampling_requests(self._inputs.get_samples(split, count), may_stop=True)
        for split in timed_splits:
            requests += self._create_answer_requests(split)
        self._continuations.get_continuations(requests)

    def get_timed_prompts(self, split: Split) -> list[list[int]]:
        """Return the token ids of the timed prompts."""
        return self._inputs.get_timed_prompts(split)

    def get_timed_lengths(self, split: Split) -> list[int]:
        """Return the number of new tokens to time for each of `get_timed_prompts`."""

        def count_tokens() -> list[int]:
            requests = self._create_answer_requests(split)
            if not requests:
                return [self.new_tokens] * len(self.get_timed_prompts(split))
            # The time per token needs a second token.
            min_length = min(2, requests[0].max_new_tokens)
            return [
                max(len(answer), min_length) for answer in self._continuations.get_continuations(requests)
            ]

        return self._cache.get_or_compute(["timed lengths", split], count_tokens)

    def _create_answer_requests(self, split: Split) -> list[ContinuationRequest]:
        """Return requests for the greedy answers whose lengths are timed, if any are."""
        max_length = self._inputs.max_answer_tokens
        if max_length is None:
            return []
        return [
            ContinuationRequest(prompt, max_length, seed=None) for prompt in self.get_timed_prompts(split)
        ]

    def get_padded_width(self, prompts: list[list[int]]) -> int:
        """Return the length to which `generate_tokens` pads `prompts` by default."""
        return max(0 if self._inputs.uses_whole_prompts else self.prompt_tokens, *map(len, prompts))

    def get_prompt(self, sample: Sample) -> list[int]:
        """Return the prompt of a sample that is not completed. A window loses its last `new_tokens`."""
        token_ids: list[int] = sample.content
        return token_ids[: -self.new_tokens] if sample.is_window else list(token_ids)

    def get_scored_tokens(self, sample: Sample) -> list[int]:
        """Return the last `new_tokens` of a completed sample, up to and including the first stop token."""
        new_ids: list[int] = sample.content[-self.new_tokens :]
        return new_ids if sample.is_window else new_ids[: self._stop_tokens.find_first(new_ids) + 1]

    def complete_samples(self, samples: list[Sample], may_stop: bool = False) -> list[Sample]:
        """Append the original's continuation of `new_tokens` to each prompt. Windows are already complete.

        With `may_stop`, a continuation may end in a stop token, and is then padded.
        Calibration needs full-length text.
        """
        requests = self._create_sampling_requests(samples, may_stop)
        if not requests:
            return samples
        return [
            replace(sample, content=sample.content + tokens + tokens[-1:] * (self.new_tokens - len(tokens)))
            for sample, tokens in zip(samples, self._continuations.get_continuations(requests), strict=True)
        ]

    def _create_sampling_requests(self, samples: list[Sample], may_stop: bool) -> list[ContinuationRequest]:
        """Scored text is sampled, since greedy text repeats itself and is too easy to predict."""
        return [
            ContinuationRequest(sample.content, self.new_tokens, sample.seed, may_stop)
            for sample in samples
            if not sample.is_window
        ]

    def get_calibration_samples(self) -> list[Sample]:
        """Return a few completed samples: enough for activation statistics."""
        return self.complete_samples(self._inputs.get_samples("calibration", _CALIBRATION_SAMPLE_COUNT))

    def get_corpus(self, all_windows: bool = False) -> list[Sample]:
        """Return enough completed calibration samples to fit many parameters.

        Prompts repeat, each time with another continuation. With `all_windows`, all windows are returned.
        """
        samples = self._inputs.splits["calibration"]
        if samples[0].is_window:
            return samples if all_windows else samples[: math.ceil(_CORPUS_TOKENS / len(samples[0].content))]
        mean_length = sum(len(sample.content) for sample in samples) // len(samples) + self.new_tokens
        count = min(math.ceil(_CORPUS_TOKENS / mean_length), _MAX_CONTINUATIONS_PER_PROMPT * len(samples))
        repeated_samples = [samples[index % len(samples)] for index in range(count)]
        return self.complete_samples(assign_seeds(repeated_samples, "calibration", self._seed))

    def iterate_projections(self, model: PreTrainedModel) -> Iterator[Tensor]:
        """Yield scaled log-likelihoods of sampled tokens, whose curvature is the Fisher information.

        The resulting error is the KL divergence per token.
        """
        samples = self.get_calibration_samples()
        samples = samples[: max(1, _PROJECTED_TOKENS // len(samples[0].content))]
        generator = torch.Generator().manual_seed(0)
        for sample in samples:
            logits = self._compute_last_logits(model, sample).float()
            sampled_ids = logits.detach().softmax(1).cpu().multinomial(1, generator=generator)
            log_likelihood = logits.log_softmax(1).gather(1, sampled_ids.to(self._device)).sum()
            yield log_likelihood / (2 * len(samples) * len(logits)) ** 0.5

    def generate_preview(self, model: PreTrainedModel, samples: list[Sample]) -> str:
        """Return the start of the first sample's greedy output."""
        prompts = list(map(self.get_prompt, samples))
        width = self.get_padded_width(prompts)
        answer_requests = self._create_answer_requests("held-out") if model is self._original else []
        if requests := [request for request in answer_requests if request.prompt == prompts[0]]:
            answer = self._continuations.get_continuations(requests)[0]  # Timing has computed it.
            return str(self.tokenizer.decode(answer[:_PREVIEW_TOKENS], skip_special_tokens=True))

        def has_preview_length(token_ids: Tensor, _: Tensor) -> Tensor:
            is_complete = token_ids.shape[1] >= width + _PREVIEW_TOKENS
            return torch.full((len(token_ids),), is_complete, device=token_ids.device)

        options = {"stopping_criteria": [has_preview_length], **self._stop_tokens.get_options()}
        output_ids = self.generate_tokens(model, prompts, options)
        return str(self.tokenizer.decode(output_ids[0, width:], skip_special_tokens=True))

    def generate_answers(self, model: PreTrainedModel, samples: list[Sample]) -> list[str]:
        """Return greedy outputs up to the stop token, without reasoning. A base model's is its first line."""
        prompts = list(map(self.get_prompt, samples))
        width = self.get_padded_width(prompts)
        reasoning_limit = min(self.new_tokens + _MAX_REASONING_TOKENS, self.context_length - width)
        for max_new_tokens in dict.fromkeys([self.new_tokens, reasoning_limit]):
            options = {"max_new_tokens": max_new_tokens, **self._stop_tokens.get_options()}
            padded_rows = self.generate_tokens(model, prompts, options)[:, width:].tolist()
            rows = [row[: self._stop_tokens.find_first(row)] for row in padded_rows]
            outputs = [
                split_reasoning(self.tokenizer.decode(prompt), self.tokenizer.decode(row))
                for prompt, row in zip(prompts, rows, strict=True)
            ]
            have_stopped = all(len(row) < max_new_tokens for row in rows)
            if have_stopped or not any(has_reasoning for has_reasoning, _ in outputs):
                break
        texts = [remove_special_tokens(self.tokenizer, answer).strip() for _, answer in outputs]
        return texts if self.tokenizer.chat_template else [text.partition("\n")[0] for text in texts]

    @torch.no_grad()
    def compute_prefill_logits(self, model: PreTrainedModel, sample: Sample) -> Tensor:
        """Return the logits that predict the last `new_tokens` of `sample`, from one forward pass."""
        return self._compute_last_logits(model, sample)

    def _compute_last_logits(self, model: PreTrainedModel, sample: Sample) -> Tensor:
        options = {}
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            options["logits_to_keep"] = self.new_tokens
        input_ids = torch.tensor([sample.content[:-1]], device=self._device)
        logits: Tensor = model(input_ids, use_cache=False, **options).logits[0, -self.new_tokens :]
        return logits

    def compute_decode_logits(self, model: PreTrainedModel, samples: list[Sample]) -> Tensor:
        """Return the logits that predict each sample's last `new_tokens`, by teacher-forcing `generate`."""
        target_ids = torch.tensor([sample.content[-self.new_tokens :] for sample in samples])
        target_columns = iter(target_ids.to(self._device).T)

        def force_next_token(_: Tensor, scores: Tensor) -> Tensor:
            return torch.zeros_like(scores).scatter_(1, next(target_columns)[:, None], 1)

        prompts = [sample.content[: -self.new_tokens] for sample in samples]
        options = {"eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(self.generate_tokens(model, prompts, options, force_next_token).logits, dim=1)

    def generate_tokens(
        self,
        model: PreTrainedModel,
        prompts: list[list[int]],
        options: Mapping[str, object],
        logits_processor: LogitsProcessor | None = None,
        width: int | None = None,
    ) -> Any:
        """Return the result of `model.generate`: greedy and exactly `new_tokens`, unless `options` differ.

        `prompts` are left-padded to `width`, by default `get_padded_width`. A static KV cache has one size
        wherever the prompts allow, so that the compiled graph that is scored is the one that is timed.
        """
        width = width or self.get_padded_width(prompts)
        input_ids = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
        attention_mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        defaults = {"max_new_tokens": self.new_tokens, "min_new_tokens": self.new_tokens, "use_cache": True}
        if model.generation_config.cache_implementation == "static":
            defaults["max_cache_len"] = self._inputs.max_sequence_length
        return model.generate(
            torch.tensor(input_ids, device=self._device),
            attention_mask=torch.tensor(attention_mask, device=self._device),
            logits_processor=[logits_processor] if logits_processor else None,
            **{**self._neutral_options, **defaults, **options},
        )
