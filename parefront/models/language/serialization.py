"""Loading and saving a language model, with its weights or as configs only."""

import re
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, PreTrainedModel
from transformers.dynamic_module_utils import custom_object_save
from transformers.initialization import no_init_weights

from parefront.core.errors import InputError
from parefront.core.private_api import has_remote_code
from parefront.models.language.inputs import TextInputs
from parefront.models.language.validation import check_causal_config
from parefront.models.module_index import is_conv1d
from parefront.models.sampling import SamplingConfig
from parefront.models.serializer import ModelSerializer

_QUANTIZATION_KEY = re.compile(r"\.(weight_scale\w*|scale_weight|scales|qweight|weight_packed|absmax|SCB)$")
_USAGE = 'from transformers import AutoModelForCausalLM\n\nmodel = AutoModelForCausalLM.from_pretrained(".")'


def load_pretrained(
    name: str, dtype: torch.dtype, trust_remote_code: bool, revision: str | None
) -> PreTrainedModel:
    """Load a causal language model. Raise InputError if weights are missing or scales would be ignored."""
    options = {"trust_remote_code": trust_remote_code, "revision": revision}
    check_causal_config(AutoConfig.from_pretrained(name, **options))
    model, loading_info = AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, output_loading_info=True, **options
    )
    if ignored_scales := sorted(filter(_QUANTIZATION_KEY.search, loading_info["unexpected_keys"])):
        raise InputError(
            f"The checkpoint is quantized in a format that transformers cannot load, so {ignored_scales[0]} "
            "would be ignored. Give the unquantized model."
        )
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise InputError(f"The checkpoint lacks {len(missing_keys)} weights, such as {missing_keys[0]}.")
    return model


def load_from_configs(directory: Path, dtype: torch.dtype, trust_remote_code: bool) -> PreTrainedModel:
    """Create the model that `save_configs` described, with uninitialized weights."""
    with no_init_weights():
        config = AutoConfig.from_pretrained(directory, trust_remote_code=trust_remote_code)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=trust_remote_code)
    model.tie_weights()
    model.generation_config = GenerationConfig.from_pretrained(directory)
    return model


class CausalLMSerializer(ModelSerializer):
    def __init__(self, original: PreTrainedModel, inputs: TextInputs, dtype: torch.dtype) -> None:
        self._original = original
        self._inputs = inputs
        self._dtype = dtype

    def save_pretrained(
        self, model: PreTrainedModel, sampling_config: SamplingConfig | None, directory: Path
    ) -> str:
        tokenizer = self._inputs.tokenizer  # Raises before any file is written.
        model.save_pretrained(directory, state_dict=self._get_state_dict(model))
        model.config.dtype = self._dtype  # As measured, though some weights may be stored in fewer bits.
        model.config.save_pretrained(directory)
        self._save_generation_config(directory)
        tokenizer.save_pretrained(directory)
        return _USAGE

    def save_configs(self, directory: Path) -> None:
        tokenizer = self._inputs.tokenizer  # Raises before any file is written.
        self._original.config.save_pretrained(directory)
        if has_remote_code(self._original):
            custom_object_save(self._original, directory)
        self._save_generation_config(directory)
        tokenizer.save_pretrained(directory)

    def _get_state_dict(self, model: PreTrainedModel) -> dict[str, torch.Tensor]:
        """Return the weights of `model`, with those that GPT-2 stores transposed in that layout again."""
        transposed_names = {
            _remove_block_prefix(name) for name, module in self._original.named_modules() if is_conv1d(module)
        }
        weights = {}
        for name, weight in model.state_dict().items():
            is_transposed = _remove_block_prefix(name.removesuffix(".weight")) in transposed_names
            weights[name] = weight.T.contiguous() if is_transposed else weight
        return weights

    def _save_generation_config(self, directory: Path) -> None:
        self._original.generation_config.to_json_file(directory / "generation_config.json")


def _remove_block_prefix(name: str) -> str:
    """Remove "transformer.h.N.". Dropping blocks shifts N, but all blocks have the same structure."""
    return name.split(".", 3)[-1]
