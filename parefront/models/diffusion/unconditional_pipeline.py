"""An unconditional pipeline that works with every scheduler."""

import inspect

import torch
from diffusers import DiffusionPipeline, ImagePipelineOutput, ModelMixin, SchedulerMixin
from diffusers.utils.torch_utils import randn_tensor

from parefront.core.errors import InputError


class UnconditionalPipeline(DiffusionPipeline):  # type: ignore[misc]
    """Replaces DDPMPipeline, which skips input scaling, and DDIMPipeline, which discards other schedulers."""

    def __init__(self, unet: ModelMixin, scheduler: SchedulerMixin) -> None:
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler)

    @torch.no_grad()
    def __call__(
        self,
        batch_size: int = 1,
        generator: torch.Generator | list[torch.Generator] | None = None,
        num_inference_steps: int = 50,
        output_type: str = "pil",
        return_dict: bool = True,
        **step_options: object,
    ) -> ImagePipelineOutput | tuple[object]:
        scheduler = self.scheduler
        step_options = self._select_step_options(step_options, generator)
        size = self.unet.config.sample_size
        height_and_width = (size, size) if isinstance(size, int) else size
        shape = (batch_size, self.unet.config.in_channels, *height_and_width)
        scheduler.set_timesteps(num_inference_steps, device=self.device)
        state = randn_tensor(shape, generator, self.device, self.unet.dtype) * scheduler.init_noise_sigma
        for timestep in self.progress_bar(scheduler.timesteps):
            prediction = self.unet(scheduler.scale_model_input(state, timestep), timestep).sample
            state = scheduler.step(prediction, timestep, state, **step_options).prev_sample
        images = (state / 2 + 0.5).clamp(0, 1)
        if output_type != "pt":
            images = images.permute(0, 2, 3, 1).float().cpu().numpy()
        if output_type == "pil":
            images = self.numpy_to_pil(images)
        return ImagePipelineOutput(images=images) if return_dict else (images,)

    def _select_step_options(self, options: dict[str, object], generator: object) -> dict[str, object]:
        """Return the options that the scheduler's `step` accepts. Raise if another has a nonzero value."""
        parameters = inspect.signature(self.scheduler.step).parameters
        for name, value in options.items():
            if value and name not in parameters:
                raise InputError(f"{type(self.scheduler).__name__} takes no {name}. Omit {name}={value!r}.")
        options = options | {"generator": generator}
        return {name: value for name, value in options.items() if name in parameters}
