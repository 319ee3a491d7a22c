"""The options of `generate` for plain greedy decoding, and stop tokens."""

import re
from typing import TYPE_CHECKING

from parefront.core.private_api import get_default_generation_options

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase

# All other keys of a generation config, such as repetition_penalty, are reset.
_PRESERVED_KEY = re.compile(
    r"_.*|(bos|eos|pad)_token_id|cache_.*|.*compile.*|prefill_.*|transformers_version"
)


def get_neutral_options(config: GenerationConfig) -> dict[str, object]:
    """Return the options that undo the sampling settings and penalties of a generation config."""
    from transformers import GenerationConfig

    defaults = get_default_generation_options(config) | {"max_length": None}
    keys = config.to_diff_dict().keys() & vars(GenerationConfig()).keys()
    return {key: defaults.get(key) for key in keys if not _PRESERVED_KEY.fullmatch(key)}


class StopTokens:
    """The tokens that end an answer. Some chat models name theirs only in the tokenizer."""

    def __init__(self, config: GenerationConfig, tokenizer: PreTrainedTokenizerBase) -> None:
        config_ids = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
        self.config_ids: list[int] = [token_id for token_id in config_ids if token_id is not None]
        unique_ids = dict.fromkeys([*config_ids, tokenizer.eos_token_id])
        self.ids: list[int] = [token_id for token_id in unique_ids if token_id is not None]

    def get_options(self) -> dict[str, object]:
        """Return the options that end each row at its stop token, and pad it with one."""
        if not self.ids:
            return {}
        return {"min_new_tokens": None, "eos_token_id": self.ids, "pad_token_id": self.ids[0]}

    def find_first(self, token_ids: list[int]) -> int:
        """Return the index of the first stop token, or the length of `token_ids` if there is none."""
        return next((index for index, token in enumerate(token_ids) if token in self.ids), len(token_ids))
