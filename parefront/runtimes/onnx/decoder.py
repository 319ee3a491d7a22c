"""Running a language model's graph in place of its forward pass and its decode loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.modeling_outputs import CausalLMOutputWithPast

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.models.language.layout import get_decoder_layout
from parefront.models.patches import get_patches, has_library_class
from parefront.runtimes.decoding.loop import DecodeLoop, reject_arguments
from parefront.runtimes.engine import LoadReport
from parefront.runtimes.onnx.backbone import OnnxBackbone, replace_backbone
from parefront.runtimes.onnx.decoder_graph import DecoderGraphBuilder, check_decoder
from parefront.runtimes.onnx.decoder_session import DecoderSignature, OnnxDecodeSession
from parefront.runtimes.onnx.graph_store import GraphStore
from parefront.runtimes.onnx.usage import format_decoder_usage

_GRAPH_NAME = "decoder"
_MAX_SAVED_POSITIONS = 8192  # In the rotary tables for the model card's code.


class OnnxDecoder(OnnxBackbone):
    """Its graph is built from the weights, so it runs no code that is attached to a module."""

    supports_cuda = False

    def __init__(self, compressed: CompressedModel, instance: EditableModel, store: GraphStore) -> None:
        super().__init__(compressed, instance, store)
        if not store.is_saved:
            self.load_report = _write_graph(compressed, instance, store)
        self._model = instance.model
        self._layout = get_decoder_layout(self._model)
        replace_backbone(self._model, self.forward)  # First, to free memory for the session.
        self._signature = DecoderSignature.read(
            store.get_session(_GRAPH_NAME),
            vocabulary_size=self._model.get_output_embeddings().out_features,
            quantizes_activations=any(scheme.activations == "int8" for scheme in compressed.schemes.values()),
        )
        self.decode_loop = DecodeLoop(self._model, self._open_session, _limit_torch_threads)
        self.decode_loop.attach()

    @staticmethod
    @override
    def check_model(model: EditableModel) -> None:
        check_decoder(model.model)

    @staticmethod
    @override
    def has_unsupported_code(module: nn.Module, is_backbone: bool) -> bool:
        return bool(get_patches(module)) or not has_library_class(module)

    @staticmethod
    @override
    def select_unsupported_patches(model: EditableModel, patched_names: set[str]) -> set[str]:
        return patched_names

    @override
    def write_usage(self, directory: Path) -> str:
        context_length = getattr(self._model.config, "max_position_embeddings", _MAX_SAVED_POSITIONS)
        rotary_tables = self._compute_rotary_tables(min(context_length, _MAX_SAVED_POSITIONS))
        np.savez(directory / "rotary.npz", allow_pickle=False, **rotary_tables)
        return format_decoder_usage(self._signature.cache_inputs[0].dtype)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **options: int | Tensor | None,
    ) -> CausalLMOutputWithPast | tuple[Tensor, ...]:
        logits_to_keep = options.pop("logits_to_keep", 0)
        return_dict = options.pop("return_dict", None)
        options.pop("use_cache", None)
        reject_arguments(options)
        session = self._open_session(input_ids, attention_mask, max_new_tokens=0)
        if isinstance(logits_to_keep, int):
            token_indices = session.token_indices[:, -logits_to_keep:]
        else:
            token_indices = session.token_indices[:, logits_to_keep]
        logits = session.prefill(token_indices).reshape(*token_indices.shape, -1)
        loss = None
        if labels is not None:
            loss = self._model.loss_function(logits, labels, self._signature.vocabulary_size)
        output = CausalLMOutputWithPast(loss=loss, logits=logits)
        return output.to_tuple() if return_dict is False else output

    def _open_session(
        self, input_ids: Tensor, attention_mask: Tensor | None, max_new_tokens: int
    ) -> OnnxDecodeSession:
        session = OnnxDecodeSession(
            self.store.get_session(_GRAPH_NAME), self._signature, input_ids, attention_mask, max_new_tokens
        )
        session.bind_inputs(self._compute_rotary_tables(session.capacity))
        return session

    def _compute_rotary_tables(self, position_count: int) -> dict[str, NDArray[np.float32]]:
        """Return the cosines and sines of each rotary type, by the name of their graph input."""
        rotary_embedding = self._layout.rotary_embedding
        if rotary_embedding is None:
            return {}
        position_ids = torch.arange(position_count)[None]
        tables = {}
        for rotary_type in {attention.rotary_type for attention in self._layout.attentions}:
            type_arguments = [rotary_type] if rotary_type else []
            cosines, sines = rotary_embedding(torch.empty(0), position_ids, *type_arguments)
            # transformers repeats each angle in the second half of a head.
            tables[f"cos_{rotary_type}"] = cosines[0].chunk(2, dim=1)[0].numpy()
            tables[f"sin_{rotary_type}"] = sines[0].chunk(2, dim=1)[0].numpy()
        return tables


def _write_graph(compressed: CompressedModel, instance: EditableModel, store: GraphStore) -> LoadReport:
    builder = DecoderGraphBuilder(compressed, instance)
    store.write_graph(_GRAPH_NAME, builder.build_graph())
    return LoadReport(tied_embeddings=frozenset(builder.tied_embeddings))


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    """After each small operation, torch's threads would spin on the cores that ONNX Runtime needs."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
