"""A language model's tokenizer, sequence lengths and samples."""

import itertools
import math
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from parefront.core.errors import InputError, UnsupportedError
from parefront.data.rows import Dataset, read_data
from parefront.data.splits import BUILT_IN_DIRECTORY, MIN_SAMPLES_TO_SPLIT, Sample, Split, assign_seeds
from parefront.models.batching import iterate_batches
from parefront.models.compute_cache import ComputeCache
from parefront.models.config import WorkloadConfig
from parefront.models.inputs import WorkloadInputs
from parefront.models.language.tokens import tokenize_prompts, tokenize_windows

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_DEFAULT_NEW_TOKENS = 64
_DEFAULT_PROMPT_TOKENS = 128
_MAX_TIMED_SAMPLES = 64
_MAX_CHAT_ANSWER_TOKENS = 256
# Trials need few requests, and the original must first answer each one.
_TIMED_REQUEST_COUNTS: dict[Split, int] = {"held-out": 16, "search": 4, "calibration": 1}
_UNLIMITED_CONTEXT_LENGTH = 10**9


class TextInputs(WorkloadInputs):
    """A sample's content is token ids: a prompt, or a window of running text with its own continuation."""

    def __init__(
        self,
        name: str,
        model: PreTrainedModel,
        config: WorkloadConfig,
        tokenizer: PreTrainedTokenizerBase | None,
    ) -> None:
        super().__init__(config)
        self._name = name
        self._model = model
        self._user_tokenizer = tokenizer
        self._timed_prompts = ComputeCache()
        position_count = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context_length: int = position_count or _UNLIMITED_CONTEXT_LENGTH
        self.new_tokens = config.new_tokens or min(_DEFAULT_NEW_TOKENS, self.context_length // 3)
        default_prompt_tokens = max(1, min(_DEFAULT_PROMPT_TOKENS, self.context_length - self.new_tokens))
        self.prompt_tokens = config.prompt_tokens or default_prompt_tokens
        if self.prompt_tokens + self.new_tokens > self.context_length:
            raise InputError(
                f"{self.prompt_tokens} prompt tokens and {self.new_tokens} new tokens do not fit in the "
                f"{self.context_length} positions of {name}. Lower --prompt-tokens or --new-tokens."
            )
        if (config.shared_prefix or 0) >= self.prompt_tokens:
            raise InputError(
                f"--shared-prefix must be shorter than the prompt's {self.prompt_tokens} tokens, "
                f"but is {config.shared_prefix}."
            )

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        from transformers import AutoTokenizer

        try:
            tokenizer = self._user_tokenizer or AutoTokenizer.from_pretrained(
                self._model.name_or_path,
                trust_remote_code=self._config.trust_remote_code,
                revision=self._config.revision,
            )
        except OSError, ValueError:
            tokenizer = None
        # A tokenizer may load without its files, and then has an empty vocabulary.
        if tokenizer is None or not tokenizer.encode("Hello there", add_special_tokens=False):
            raise UnsupportedError(
                f"{self._name} has no tokenizer. Save one in its directory, or pass tokenizer=."
            )
        return tokenizer

    @property
    def is_running_text(self) -> bool:
        return self.splits["held-out"][0].is_window

    @cached_property
    def uses_whole_prompts(self) -> bool:
        """Whether prompts are timed at their own lengths, and not cut to `prompt_tokens`."""
        has_fixed_shape = self._config.prompt_tokens or self._config.shared_prefix
        return not (has_fixed_shape or any(sample.is_window for sample in self._user_samples))

    @cached_property
    def max_answer_tokens(self) -> int | None:
        """The limit on a timed answer of the original's length, or None if `new_tokens` are always timed."""
        if self._config.new_tokens or not self.uses_whole_prompts:
            return None
        if not (self.dataset and self._get_chat_date(self.dataset) and self.tokenizer.chat_template):
            return self.new_tokens  # Text without a chat template rarely ends in a stop token.
        return min(_MAX_CHAT_ANSWER_TOKENS, self.context_length - self._max_prompt_length)

    @cached_property
    def max_sequence_length(self) -> int:
        """The size of a static KV cache that holds every timed call, so that one graph serves them all."""
        return self._max_prompt_length + (self.max_answer_tokens or self.new_tokens)

    @cached_property
    def _max_prompt_length(self) -> int:
        if not self.uses_whole_prompts:
            return self.prompt_tokens
        return max(
            len(sample.content) for samples in self.splits.values() for sample in samples[:_MAX_TIMED_SAMPLES]
        )

    def get_samples(self, split: Split, count: int) -> list[Sample]:
        samples = assign_seeds(self.splits[split][:count], split, self._config.seed)
        return [
            replace(sample, content=self._add_shared_prefix(sample.content, keep_length=sample.is_window))
            for sample in samples
        ]

    def get_timed_prompts(self, split: Split) -> list[list[int]]:
        """Return the first prompts of `split`, or else its concatenated samples, cut to `prompt_tokens`."""
        if self.uses_whole_prompts:
            count = _TIMED_REQUEST_COUNTS[split] * (self._config.batch_size or 1)
            return [sample.content for sample in self.splits[split][: min(count, _MAX_TIMED_SAMPLES)]]
        return self._timed_prompts.get_or_compute(split, lambda: self._create_timed_prompts(split))

    def _create_timed_prompts(self, split: Split) -> list[list[int]]:
        token_ids = [token for sample in self.splits[split][:_MAX_TIMED_SAMPLES] for token in sample.content]
        token_ids *= math.ceil(self.prompt_tokens / len(token_ids))
        return [
            self._add_shared_prefix(prompt, keep_length=True)
            for prompt in iterate_batches(token_ids, self.prompt_tokens)
            if len(prompt) == self.prompt_tokens
        ]

    @cached_property
    def _shared_prefix(self) -> list[int]:
        if not self._config.shared_prefix:
            return []
        token_ids = [token for sample in self.splits["calibration"] for token in sample.content]
        return list(itertools.islice(itertools.cycle(token_ids), self._config.shared_prefix))

    def _add_shared_prefix(self, token_ids: list[int], keep_length: bool) -> list[int]:
        """Prepend the prefix. With `keep_length` it overwrites the first tokens of `token_ids`."""
        prefix = self._shared_prefix
        if keep_length:
            return prefix + token_ids[len(prefix) :]
        capacity = self.context_length - self.new_tokens - len(prefix)
        return prefix + token_ids[-capacity:]

    def _load_user_samples(self) -> list[Sample]:
        if not self.dataset:
            return []
        return self._check_vocabulary(self._tokenize_dataset(self.dataset))

    def _tokenize_dataset(self, dataset: Dataset) -> list[Sample]:
        """Return windows of running text or prompts, according to `data_as` and to what fits."""
        config = self._config
        window_length = self.prompt_tokens + self.new_tokens
        windows: list[Sample] = []
        if config.data_as == "text" or (config.data_as == "auto" and not dataset.are_prompts):
            windows = tokenize_windows(
                self.tokenizer, dataset, window_length, drop_repeats=not config.score_all
            )
            min_window_count = 1 if config.data_as == "text" else MIN_SAMPLES_TO_SPLIT
            if len(windows) >= min_window_count:
                return windows
            if config.data_as == "text":
                raise InputError(f"{config.data} is too short: it does not fill {window_length} tokens.")
        prompts = tokenize_prompts(self.tokenizer, dataset.rows, self._get_chat_date(dataset))
        longest_prompt = max(prompts, key=lambda sample: len(sample.content))
        capacity = self.context_length - self.new_tokens - (config.shared_prefix or 0)
        if len(longest_prompt.content) <= capacity:
            return prompts
        if windows:
            return windows
        raise InputError(
            f'{config.data}: "{longest_prompt.row.text:.40}" has {len(longest_prompt.content):,} tokens, and '
            f"{self._name} accepts at most {capacity:,} before the {self.new_tokens} new tokens. "
            "Shorten it, lower --new-tokens, or give --data-as text."
        )

    def _get_chat_date(self, dataset: Dataset) -> date | None:
        """Return the date for the chat template, or None for multiple-choice rows, which use no template."""
        return None if any(row.choices for row in dataset.rows) else self._config.template_date

    def _load_built_in_samples(self) -> list[Sample]:
        """Return requests for a chat model, and otherwise the beginnings of texts."""
        if self.uses_whole_prompts and self.tokenizer.chat_template:
            rows = read_data(BUILT_IN_DIRECTORY / "requests.jsonl").rows
            prompts = tokenize_prompts(self.tokenizer, rows, self._config.template_date)
            max_length = self.context_length - self.new_tokens
        else:
            rows = read_data(BUILT_IN_DIRECTORY / "texts.jsonl").rows
            prompts = tokenize_prompts(self.tokenizer, rows, chat_date=None)
            max_length = self.prompt_tokens
        return self._check_vocabulary(
            [replace(prompt, content=prompt.content[-max_length:]) for prompt in prompts]
        )

    def _check_vocabulary(self, samples: list[Sample]) -> list[Sample]:
        """Return `samples`, or raise InputError if a token id is outside the model's embedding."""
        max_token_id = max(max(sample.content) for sample in samples)
        vocab_size = self._model.config.get_text_config().vocab_size
        if max_token_id >= vocab_size:
            raise InputError(
                f"The tokenizer of {self._name} has more tokens than the model's embedding: it produced "
                f"the id {max_token_id}, and vocab_size is {vocab_size}. Give the model's own tokenizer."
            )
        return samples
