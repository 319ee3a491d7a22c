"""The method `distil_steps`."""

import random
import time
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from parefront.compress.distil.distillation import Distillation
from parefront.compress.distil.training import Trainer
from parefront.compress.draft import Draft
from parefront.compress.method_config import Phase
from parefront.compress.steps.sampler import Sampler
from parefront.core.errors import UnsupportedError
from parefront.data.splits import Sample
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.hooks import add_hook
from parefront.models.tensors import enable_gradients, to_float64
from parefront.results.specs import MethodSpec

_EPOCH_COUNT = 4  # With `steps`, it determines how many trajectories are recorded.


class DistilSteps(Distillation):
    """Train the denoiser so that each step of the fitted solver lands on the original's trajectory.

    This is trajectory distillation (after Salimans and Ho 2022). Half of the budget is spent on recording the
    original's trajectories. A CPU records only tens of them in minutes, which improves quality little.
    """

    method: str = "distil_steps"

    phase = Phase.WEIGHTS
    family = "steps"
    example: ClassVar[MethodSpec] = {"budget": "2m"}
    example_prerequisites = ({"method": "sampler", "solver": "fitted", "steps": 4},)
    requires = Denoiser
    is_repeatable = False

    def check(self, draft: Draft) -> None:
        super().check(draft)
        _get_fitted_sampler(draft)

    def apply(self, draft: Draft) -> None:
        sampler = _get_fitted_sampler(draft)
        self.train_adapters(draft, objective_key=[sampler.select_step_indices(draft), sampler.seeds])

    def run_training(self, draft: Draft, trainer: Trainer) -> None:
        from parefront.compress.steps.fitted import fit_scheduler
        from parefront.models.diffusion.pipelines import wrap_pipeline

        denoiser = draft.workload.require(Denoiser)
        sampler = _get_fitted_sampler(draft)
        step_indices = sampler.select_step_indices(draft)
        recording_deadline = (time.monotonic() + trainer.deadline) / 2
        trajectories = self._record_trajectories(denoiser, step_indices, recording_deadline)
        student = wrap_pipeline(draft.model, len(step_indices))
        rng = random.Random(draft.workload.config.seed)
        while True:
            student.scheduler = fit_scheduler(denoiser, student, step_indices, sampler.seeds)
            objective = _TrajectoryObjective(trainer)
            with (
                add_hook(student.scheduler, "step", objective.train_on_step),
                enable_gradients(draft.backbone, objective.record_prediction),
            ):
                for samples, target_states in rng.sample(trajectories, len(trajectories)):
                    objective.target_states = list(target_states)
                    denoiser.run_denoising_steps(student, samples)

    def _record_trajectories(
        self, denoiser: Denoiser, step_indices: list[int], deadline: float
    ) -> list[tuple[list[Sample], list[Tensor]]]:
        """Return batches of samples, each with the original's state after each of the student's steps."""
        trajectories = []
        for samples in denoiser.iterate_calibration_batches():
            states = denoiser.record_trajectory(samples)["states"]
            trajectories.append((samples, [states[index] for index in [*step_indices[1:], -1]]))
            covered_steps = _EPOCH_COUNT * len(step_indices) * len(trajectories)
            if time.monotonic() > deadline or (self.steps and covered_steps >= self.steps):
                break
        return trajectories


def _get_fitted_sampler(draft: Draft) -> Sampler:
    for method in draft.methods:
        if isinstance(method, Sampler) and method.solver == "fitted":
            return method
    raise UnsupportedError(
        "distil_steps trains for the fitted solver, and the recipe has none. "
        "Add {method: sampler, solver: fitted, steps: 4}."
    )


class _TrajectoryObjective:
    """Backpropagates the error of each scheduler step's state into the denoiser calls of that step."""

    def __init__(self, trainer: Trainer) -> None:
        self.target_states: list[Tensor] = []  # For the remaining steps of the current batch.
        self._trainer = trainer
        self._predictions: list[Tensor] = []

    def record_prediction(self, prediction: Tensor, _: object) -> None:
        self._predictions.append(prediction)

    def train_on_step(
        self,
        call_next: Callable[..., Sequence[Tensor]],
        model_output: Tensor,
        timestep: object,
        sample: Tensor,
        return_dict: bool = True,
    ) -> Sequence[Tensor]:
        """Wrap `scheduler.step`."""
        target_state = self.target_states.pop(0)
        with torch.enable_grad():
            model_output = model_output.detach().requires_grad_()
            step_output = call_next(model_output, timestep, sample.detach(), return_dict)
            state = step_output[0][: len(target_state)].float()
            loss = (state - target_state).square().mean().add(1e-12).log()
            (gradient,) = torch.autograd.grad(loss, model_output, retain_graph=True)
            # The pipeline mixed the guidance branches without gradients, so their weights are solved for.
            branches = (
                torch.cat(self._predictions)[:, : gradient.shape[1]].reshape(-1, gradient.numel()).float()
            )
            weights = to_float64(branches.detach().T).pinverse() @ to_float64(model_output.detach().flatten())
            (weights.float().to(branches.device) @ branches @ gradient.flatten().float()).backward()
        self._predictions.clear()
        self._trainer.step()
        return step_output
