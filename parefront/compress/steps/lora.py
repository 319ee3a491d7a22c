"""The method `lora`."""

from typing import ClassVar

from parefront.compress.draft import Draft
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.core.errors import InputError, UnsupportedError, describe_error
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.tensors import hash_tensors, set_weight
from parefront.results.specs import MethodSpec


class Lora(Method):
    """Merge a published few-step LoRA, such as LCM-LoRA or Hyper-SD, into the weights.

    Add the `sampler` and the `guidance` scale that its authors specify. The LoRA adds no latency.
    """

    method: str = "lora"
    source: str
    """A hub name, a directory or a safetensors file."""
    file: str | None = None
    """The name of the weight file, if `source` contains several."""
    scale: float = 1.0
    """The multiplier of the LoRA's update."""

    phase = Phase.WEIGHTS
    family = "steps"
    example: ClassVar[MethodSpec] = {"source": "latent-consistency/lcm-lora-sdv1-5"}
    requires = Denoiser

    def check(self, draft: Draft) -> None:
        if not hasattr(draft.model, "load_lora_weights"):
            raise UnsupportedError(f"{type(draft.model).__name__} cannot load a LoRA. Remove this entry.")
        earlier_names = [
            method.method
            for method in draft.get_methods_before(self)
            if method.phase is Phase.WEIGHTS and not isinstance(method, Lora)
        ]
        if earlier_names:
            raise UnsupportedError(f"a LoRA fits the original's shapes. List it before {earlier_names[0]}.")

    def apply(self, draft: Draft) -> None:
        from peft.tuners.tuners_utils import BaseTunerLayer

        try:
            draft.model.load_lora_weights(self.source, weight_name=self.file, use_safetensors=True)
        except Exception as error:
            raise InputError(
                f'source "{self.source}" does not load as a LoRA of this model. {describe_error(error)}'
            ) from error
        base_layers = [
            module.get_base_layer() for module in draft.root.modules() if isinstance(module, BaseTunerLayer)
        ]
        if not base_layers:
            raise InputError(
                f'source "{self.source}" matches no layer of this model, so it would change nothing. '
                "Use a LoRA that was trained for this model."
            )
        for layer in base_layers:
            # Merging writes in place, and the weights share storage with the original.
            for name, weight in list(layer.named_parameters()):
                set_weight(layer, name, weight.clone())
            draft.edited.add(draft.get_name(layer))
        draft.model.fuse_lora(lora_scale=self.scale)
        draft.model.unload_lora_weights()
        merged_weights = {draft.get_name(layer): layer.weight for layer in base_layers}
        draft.history.edits.append(hash_tensors(merged_weights))  # The file at `source` may change.
