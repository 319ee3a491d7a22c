"""The decode session of the runtime `onnx`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnxruntime
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


@dataclass(frozen=True)
class CacheInput:
    """The graph input for one block's keys or values."""

    name: str
    dtype: str
    head_count: int
    head_width: int  # Half the head size at 4 bits.


@dataclass(frozen=True)
class DecoderSignature:
    """What a decode session must know of the graph."""

    input_names: frozenset[str]
    cache_inputs: tuple[CacheInput, ...]
    vocabulary_size: int
    quantizes_activations: bool

    @classmethod
    def read(
        cls, session: onnxruntime.InferenceSession, vocabulary_size: int, quantizes_activations: bool
    ) -> Self:
        cache_inputs = []
        for graph_input in session.get_inputs():
            if graph_input.name.startswith("past_"):
                dtype = graph_input.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
                _, head_count, _, head_width = graph_input.shape
                cache_inputs.append(CacheInput(graph_input.name, dtype, head_count, head_width))
        input_names = frozenset(graph_input.name for graph_input in session.get_inputs())
        return cls(input_names, tuple(cache_inputs), vocabulary_size, quantizes_activations)


class OnnxDecodeSession:
    """Implements `DecodeSession`. The KV cache is allocated and bound once, and updated in place.

    Attributes:
        capacity: The length of the KV cache.
        token_indices: For each position of `input_ids`, its index in the flattened, right-padded batch.
    """

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        signature: DecoderSignature,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        max_new_tokens: int,
    ) -> None:
        self._session = session
        self._signature = signature
        self._binding = session.io_binding()
        self._bound_inputs: dict[str, NDArray[np.generic]] = {}  # The binding holds only their addresses.
        if attention_mask is None:
            is_token = torch.ones_like(input_ids, dtype=torch.bool)
        else:
            is_token = attention_mask.bool()
        self._lengths: NDArray[np.int64] = is_token.sum(1).clamp(min=1).numpy()
        prompt_length = int(self._lengths.max())
        self._next_position = prompt_length  # Used for a batch of one.
        # The attention kernel needs the padding on the right.
        padding_last_order = (~is_token).to(torch.uint8).argsort(dim=1, stable=True)
        self._prompt_ids = input_ids.long().gather(1, padding_last_order)[:, :prompt_length]
        row_offsets = torch.arange(len(input_ids))[:, None] * prompt_length
        self.token_indices = (is_token.cumsum(1) - 1).clamp(min=0) + row_offsets
        self.capacity = prompt_length + max(max_new_tokens, 0) + 1
        self._cache = self._allocate_cache(len(input_ids))

    def prefill(self, token_indices: Tensor | None = None) -> Tensor:
        """Run the prompts. Return the logits at `token_indices`, by default at each prompt's last token."""
        if token_indices is None:
            token_indices = self.token_indices[:, -1]
        start_positions = np.zeros_like(self._lengths)
        return self._run_graph(self._prompt_ids.numpy(), start_positions, token_indices.flatten().numpy())

    def decode_step(self, token_ids: Tensor) -> Tensor:
        if len(token_ids) == 1:
            return self.extend(self._next_position, token_ids.tolist(), 1)
        self._lengths = self._lengths + 1
        return self._run_graph(token_ids.numpy()[:, None], self._lengths - 1, np.arange(len(token_ids)))

    def extend(self, start: int, token_ids: Sequence[int], logit_count: int) -> Tensor:
        # Attention sums in another order for one token than for several, and int8 activations amplify that
        # into different text. So a single token is duplicated, which with AVX-512 keeps the sums equal.
        token_count = len(token_ids)
        is_duplicated = token_count == 1 and self._signature.quantizes_activations
        input_ids = [*token_ids, *token_ids] if is_duplicated else token_ids
        self._next_position = start + token_count
        self._lengths = np.array([start + len(input_ids)])
        logit_indices = np.arange(token_count - logit_count, token_count)
        return self._run_graph(np.array([input_ids]), np.array([start]), logit_indices)

    def take_snapshot(self) -> list[NDArray[np.generic]]:
        return self._cache  # No copy: later steps write only after the prompt.

    def restore_snapshot(self, snapshot: list[NDArray[np.generic]], length: int) -> None:
        for array, snapshot_array in zip(self._cache, snapshot, strict=True):
            array[:, :, :length] = snapshot_array[:, :, :length]

    def bind_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Bind those of `inputs` that the graph has."""
        for name, values in inputs.items():
            if name in self._signature.input_names:
                array = self._bound_inputs[name] = np.asarray(values, order="C")
                self._binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def _allocate_cache(self, batch_size: int) -> list[NDArray[np.generic]]:
        arrays = []
        for cache_input in self._signature.cache_inputs:
            shape = (batch_size, cache_input.head_count, self.capacity, cache_input.head_width)
            array = np.zeros(shape, cache_input.dtype)
            self.bind_inputs({cache_input.name: array})
            self._bind_output(cache_input.name.replace("past", "present"), array)
            arrays.append(array)
        return arrays

    def _run_graph(
        self,
        input_ids: NDArray[np.int64],
        start_positions: NDArray[np.int64],
        logit_indices: NDArray[np.int64],
    ) -> Tensor:
        self.bind_inputs(
            {
                "input_ids": input_ids,
                "position_ids": start_positions[:, None] + np.arange(input_ids.shape[1]),
                "rows": logit_indices,
                "last_positions": (self._lengths - 1).astype(np.int32),
                "total_length": np.int32(self._lengths.max()),
            }
        )
        logits = np.empty((len(logit_indices), self._signature.vocabulary_size), np.float32)
        self._bind_output("logits", logits)
        self._session.run_with_iobinding(self._binding)
        return torch.from_numpy(logits)

    def _bind_output(self, name: str, array: NDArray[np.generic]) -> None:
        self._binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
