"""Runtimes whose engine is a `TorchEngine`."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import override

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature
from parefront.compress.features import (
    DecodeFeature,
    GuidanceWindow,
    KVCacheQuantization,
    PrefixReuse,
    Speculation,
)
from parefront.models.language.generator import TextGenerator
from parefront.runtimes.decoding.prefix_cache import attach_prefix_cache
from parefront.runtimes.decoding.speculation import DraftModel, attach_speculation
from parefront.runtimes.guidance import attach_guidance_window
from parefront.runtimes.runtime import Runtime
from parefront.runtimes.torch_engine import TorchEngine


@dataclass(frozen=True)
class LoweringOptions:
    needs_decode_loop: bool
    # A saved variant that already has this runtime's weight files. The float weights are then undefined.
    saved_directory: Path | None = None


class TorchRuntime(Runtime):
    """Gives a copy of the model its kernels. Such a variant can be tuned, saved and returned to a user."""

    supported_features = (Feature,)

    @abstractmethod
    def lower(
        self, compressed: CompressedModel, instance: EditableModel, options: LoweringOptions
    ) -> TorchEngine:
        """Give `instance` kernels for the schemes, sparsity, KV cache and feature cache of `compressed`.

        The two may share their modules, so read a layer's weight from `compressed` before replacing it.
        """

    @override
    def load(self, compressed: CompressedModel) -> TorchEngine:
        return self.load_instance(compressed, compressed.instantiate())

    def load_instance(
        self, compressed: CompressedModel, instance: EditableModel, saved_directory: Path | None = None
    ) -> TorchEngine:
        """Lower `instance`, the float model of `compressed` or a copy, and attach the other features."""
        features = compressed.features
        options = LoweringOptions(features.find(DecodeFeature) is not None, saved_directory)
        engine = self.lower(compressed, instance, options)
        engine.has_quantized_kv_cache = features.find(KVCacheQuantization) is not None
        if guidance_window := features.find(GuidanceWindow):
            attach_guidance_window(instance, guidance_window)
        if loop := engine.decode_loop:
            if features.find(PrefixReuse):
                attach_prefix_cache(loop)
            if speculation := features.find(Speculation):
                draft_model = self._load_draft_model(engine, speculation)
                attach_speculation(loop, speculation.max_draft_tokens, draft_model)
        if options.needs_decode_loop:
            engine.has_single_prompt_path = bool(features.find(PrefixReuse) or features.find(Speculation))
            engine.scoring_batch_size = engine.scoring_batch_size or compressed.workload.batch_size
        return engine

    def _load_draft_model(self, engine: TorchEngine, speculation: Speculation) -> DraftModel | None:
        if not (compressed := speculation.draft_model):
            return None
        options = LoweringOptions(needs_decode_loop=True)
        draft_engine = self.lower(compressed, compressed.instantiate(), options)
        assert draft_engine.decode_loop
        # Only the loop is kept, since the engine's workload holds the draft model's float weights.
        engine.draft_model_bytes = draft_engine.get_resources().stored_bytes
        return DraftModel(
            draft_engine.decode_loop,
            compressed.workload.device,
            context_length=compressed.workload.require(TextGenerator).context_length,
            vocabulary_size=engine.model.get_output_embeddings().out_features,
        )
