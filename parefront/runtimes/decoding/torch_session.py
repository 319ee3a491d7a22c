"""The decode session of the runtime `eager`."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer

from parefront.compress.schemes import KVCacheScheme, pack_int4, unpack_int4
from parefront.models.language.layout import get_cache_argument


class TorchDecodeSession:
    """Implements `DecodeSession` with a cache that grows, so it allocates nothing for `max_new_tokens`."""

    def __init__(
        self,
        model: PreTrainedModel,
        kv_scheme: KVCacheScheme | None,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        max_new_tokens: int,
    ) -> None:
        self._model = model
        self._cache_argument = get_cache_argument(model)
        self._prompt_ids = input_ids
        self._attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        # Without a config the cache keeps every token, also in sliding layers, so it can be truncated.
        self._cache = DynamicCache()
        if kv_scheme:
            self._cache.layers = [
                _QuantizedCacheLayer(kv_scheme.bits, input_ids.new_tensor(scales, dtype=torch.float32))
                for scales in kv_scheme.scales
            ]

    def prefill(self) -> Tensor:
        return self._run_model(self._prompt_ids, 1)

    def decode_step(self, token_ids: Tensor) -> Tensor:
        self._attention_mask = torch.nn.functional.pad(self._attention_mask, (0, 1), value=1)
        return self._run_model(token_ids[:, None], 1)

    def extend(self, start: int, token_ids: Sequence[int], logit_count: int) -> Tensor:
        if self._cache.get_seq_length() > start:
            for layer in self._cache.layers:
                layer.keys = layer.keys[:, :, :start]
                layer.values = layer.values[:, :, :start]
        self._attention_mask = self._attention_mask.new_ones(1, start + len(token_ids))
        return self._run_model(self._prompt_ids.new_tensor([token_ids]), logit_count)

    def take_snapshot(self) -> list[DynamicLayer]:
        return [copy.copy(layer) for layer in self._cache.layers]

    def restore_snapshot(self, snapshot: list[DynamicLayer], length: int) -> None:
        # The next `extend` truncates the layers to `length`.
        self._cache.layers = [copy.copy(layer) for layer in snapshot]

    def _run_model(self, input_ids: Tensor, logit_count: int) -> Tensor:
        position_ids = (self._attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        inputs = {
            "attention_mask": self._attention_mask,
            "position_ids": position_ids,
            self._cache_argument: self._cache,
        }
        logits: Tensor = self._model(input_ids, **inputs, use_cache=True, logits_to_keep=logit_count).logits
        return logits.flatten(0, 1).float()


class _QuantizedCacheLayer(DynamicLayer):  # type: ignore[misc]
    """Stores keys and values as unsigned integers, two to a byte at 4 bits."""

    def __init__(self, bits: int, scales: Tensor) -> None:
        """`scales` has the shape (2, heads, channels): the keys' scales, then the values'."""
        super().__init__()
        self._bits = bits
        self._zero_point = 2 ** (bits - 1)
        self._key_scales, self._value_scales = scales[:, :, None]

    def update(self, keys: Tensor, values: Tensor, *_args: object, **_kwargs: object) -> list[Tensor]:
        is_packed = self._bits == 4 and keys.shape[-1] % 2 == 0
        stored_keys, stored_values = super().update(
            self._quantize(keys, self._key_scales, is_packed),
            self._quantize(values, self._value_scales, is_packed),
        )
        return [
            self._dequantize(stored_keys, self._key_scales, is_packed).to(keys.dtype),
            self._dequantize(stored_values, self._value_scales, is_packed).to(keys.dtype),
        ]

    def _quantize(self, states: Tensor, scales: Tensor, is_packed: bool) -> Tensor:
        shifted_states = (states / scales).round().add(self._zero_point)
        quantized_states = shifted_states.clamp(0, 2 * self._zero_point - 1).to(torch.uint8)
        return pack_int4(quantized_states) if is_packed else quantized_states

    def _dequantize(self, stored_states: Tensor, scales: Tensor, is_packed: bool) -> Tensor:
        quantized_states = unpack_int4(stored_states) if is_packed else stored_states
        return quantized_states.float().sub(self._zero_point) * scales
