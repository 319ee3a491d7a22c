"""The method `guidance`."""

from typing import ClassVar, Self

from pydantic import NonNegativeFloat, model_validator

from parefront.compress.draft import Draft
from parefront.compress.features import GuidanceLayout, GuidanceWindow
from parefront.compress.method import Method
from parefront.compress.method_config import FULL_WINDOW, Phase, Window
from parefront.compress.no_effect import create_no_effect_error
from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.denoiser import Denoiser
from parefront.results.specs import MethodSpec


class Guidance(Method):
    """Run the unconditional pass only within a window of steps (guidance interval, Kynkäänniemi et al. 2024).

    A step outside the window costs half as much. Guidance matters least in the first and the last steps.
    """

    method: str = "guidance"
    window: Window = FULL_WINDOW
    """The range of steps that use classifier-free guidance, as fractions such as [0, 0.6]."""
    scale: NonNegativeFloat | None = None
    """A new default for `guidance_scale`. Few-step LoRAs expect 1, which disables guidance."""

    phase = Phase.FEATURES
    family = "steps"
    example: ClassVar[MethodSpec] = {"window": [0, 0.6]}
    requires = Denoiser
    is_repeatable = False
    is_replayed = True

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.scale is None and "window" not in self.model_fields_set:
            raise ValueError("give a window, as in [0, 0.6], or a scale.")
        return self

    def to_spec(self) -> MethodSpec:
        spec = super().to_spec()
        if self.scale is None:  # The entry is invalid without one of the two keys.
            spec["window"] = list(self.window)
        return spec

    def check(self, draft: Draft) -> None:
        denoiser = draft.workload.require(Denoiser)
        pipeline_name = type(draft.model).__name__
        if not denoiser.guidance_parameter:
            raise UnsupportedError(f"{pipeline_name} has no guidance parameter. Remove this entry.")
        if self.window == FULL_WINDOW:
            return
        draft.check_feature(GuidanceWindow)
        layout = denoiser.get_guidance_layout()
        if not layout or (self.scale is not None and self.scale <= 1):
            raise create_no_effect_error(
                f"window={list(self.window)} has no unconditional pass to skip in {pipeline_name} "
                "at this guidance scale",
                "Remove window.",
            )
        # A second call can repeat the output of the first, but not the reverse.
        supported_branches = (0,) if layout == "two calls" else (0, 1)
        if denoiser.find_conditional_branch() not in supported_branches:
            raise UnsupportedError(
                f"window={list(self.window)}: the unconditional pass of {pipeline_name} cannot be skipped. "
                "Remove window."
            )

    def apply(self, draft: Draft) -> None:
        denoiser = draft.workload.require(Denoiser)
        layout: GuidanceLayout | None = denoiser.get_guidance_layout()
        if self.window != FULL_WINDOW and layout == "batch" and denoiser.find_conditional_branch() == 0:
            layout = "batch, conditional first"
        draft.method_state["guidance"] = layout
        self.restore(draft)

    def restore(self, draft: Draft) -> None:
        if self.scale is not None:
            parameter_name = draft.workload.require(Denoiser).guidance_parameter
            draft.model.default_arguments = draft.model.default_arguments | {parameter_name: self.scale}
        if self.window != FULL_WINDOW:
            layout = draft.method_state["guidance"]
            assert layout, "`check` rejects a window without an unconditional pass"
            draft.add_feature(GuidanceWindow(self.window, layout))

    def verify(self, draft: Draft) -> None:
        step_count = draft.model.default_steps
        start, end = self.window
        if self.window != FULL_WINDOW and all(start <= step / step_count < end for step in range(step_count)):
            raise create_no_effect_error(
                f"window={list(self.window)} covers all {step_count} steps", "Narrow window."
            )
