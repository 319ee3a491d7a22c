"""The method `sampler`."""

import math
from functools import partial
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from parefront.compress.draft import Draft
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.compress.steps.step_search import search_step_indices
from parefront.core.errors import UnsupportedError
from parefront.core.schema import OneOrMore
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.sampling import SamplingConfig
from parefront.results.specs import MethodSpec


class Sampler(Method):
    """Sample with fewer denoiser calls. It is the cheapest large speed-up, and composes with other methods.

    The fitted solver is fitted to the original's trajectory, and compensates for the other methods' error.
    """

    method: str = "sampler"
    solver: Literal["own", "ddim", "dpm++", "unipc", "euler", "lcm", "fitted"] = "own"
    steps: PositiveInt | None = None
    """The number of steps. Give this or `timesteps`."""
    timesteps: OneOrMore[NonNegativeFloat] = ()
    """In descending order, on the model's scale. The fitted solver takes the nearest of the original's."""
    spacing: Literal["own", "leading", "trailing", "linspace", "karras", "exponential"] = "own"
    last_call_at: Annotated[float, Field(gt=0.5, lt=1)] | None = None
    """The fitted solver's last call, as a fraction of the original's steps. A late one removes grain."""
    tries: PositiveInt = 8
    """The number of timestep schedules that the fitted solver evaluates, each in one run on its seeds."""
    seeds: Annotated[int, Field(ge=2)] | None = None
    """The fitted solver's number of seeds: 8, or fewer for large images. Each costs a run of the original."""

    phase = Phase.SAMPLING
    family = "steps"
    example: ClassVar[MethodSpec] = {"solver": "fitted", "steps": 4}
    requires = Denoiser
    is_repeatable = False

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if not self.step_count or (self.steps and self.steps != self.step_count):
            raise ValueError(f"steps={self.steps} and timesteps={list(self.timesteps)}: set exactly one.")
        if any(earlier <= later for earlier, later in pairwise(self.timesteps)):
            raise ValueError(
                f"timesteps={list(self.timesteps)} must descend from noise to image, as in [999, 600, 200]."
            )
        if self.spacing != "own" and (self.timesteps or self.solver == "fitted"):
            raise ValueError(
                f"spacing={self.spacing} does not apply to timesteps or the fitted solver. Remove spacing."
            )
        if self.last_call_at and (self.timesteps or self.solver != "fitted"):
            raise ValueError(
                f"last_call_at={self.last_call_at} applies only to solver=fitted with steps. Remove it."
            )
        return self

    @property
    def step_count(self) -> int:
        return len(self.timesteps) or self.steps or 0

    @property
    def fixes_steps(self) -> bool:
        return True

    def check(self, draft: Draft) -> None:
        from parefront.models.diffusion.pipelines import is_stochastic

        scheduler = draft.model.scheduler
        train_timestep_count = scheduler.config.get("num_train_timesteps", math.inf)
        requested_maximum = max([self.step_count, *self.timesteps])
        if requested_maximum > train_timestep_count:
            raise UnsupportedError(
                f"the model was trained with only {train_timestep_count} timesteps, "
                f"and steps or timesteps reach {requested_maximum:g}. Use at most {train_timestep_count}."
            )
        if self.solver != "fitted":
            self._create_sampling_config(draft)
            return
        if is_stochastic(scheduler):
            raise UnsupportedError(
                f"{type(scheduler).__name__} adds noise at each step, so its trajectory cannot be fitted. "
                "Use another solver, such as dpm++."
            )
        original_step_count = draft.workload.model.default_steps
        if self.step_count > original_step_count:
            raise UnsupportedError(
                f"the fitted solver selects from the original's {original_step_count} steps, "
                f"and cannot take {self.step_count}. Use steps <= {original_step_count}."
            )

    def apply(self, draft: Draft) -> None:
        from parefront.compress.steps.fitted import fit_scheduler

        if self.solver != "fitted":
            draft.workload.set_sampling_config(draft.model, self._create_sampling_config(draft))
            return
        denoiser = draft.workload.require(Denoiser)
        draft.model.scheduler = fit_scheduler(
            denoiser, draft.model, self.select_step_indices(draft), self.seeds
        )
        draft.model.default_steps = self.step_count

    def select_step_indices(self, draft: Draft) -> list[int]:
        """Return the indices of the original's steps that the fitted solver takes. A draft searches once."""
        from parefront.compress.steps.fitted import compute_validation_error

        denoiser = draft.workload.require(Denoiser)
        trajectory = denoiser.get_trajectory()
        if self.timesteps:
            return self._match_timesteps(trajectory["timesteps"], trajectory["allows_initial_skip"])
        if "steps" not in draft.method_state:
            draft.method_state["steps"] = search_step_indices(
                len(trajectory["timesteps"]),
                self.step_count,
                trajectory["allows_initial_skip"],
                max_trials=self.tries,
                compute_error=partial(compute_validation_error, denoiser, draft.model, seed_count=self.seeds),
                last_fraction=self.last_call_at,
            )
        return list(draft.method_state["steps"])

    def _match_timesteps(self, original_timesteps: list[float], allows_initial_skip: bool) -> list[int]:
        """Return the index of the nearest of `original_timesteps` for each of `self.timesteps`."""
        indices = []
        for timestep in self.timesteps:
            distances = [abs(original_timestep - timestep) for original_timestep in original_timesteps]
            indices.append(distances.index(min(distances)))
        if len(set(indices)) < len(indices) or (indices[0] and not allows_initial_skip):
            raise UnsupportedError(
                f"timesteps={list(self.timesteps)} must match distinct timesteps of the original, "
                f"starting at {original_timesteps[0]:g}."
            )
        return indices

    def _create_sampling_config(self, draft: Draft) -> SamplingConfig:
        """Return the config of a diffusers scheduler, or raise UnsupportedError if that rejects the steps."""
        from parefront.compress.steps.schedulers import create_diffusers_scheduler
        from parefront.models.diffusion.pipelines import get_scheduler_config, pin_timesteps

        scheduler = create_diffusers_scheduler(draft.model, self.solver, self.spacing, bool(self.timesteps))
        try:
            if self.timesteps:
                pin_timesteps(scheduler, list(self.timesteps))
            if self.timesteps or not scheduler.config.get("use_dynamic_shifting"):
                scheduler.set_timesteps(self.step_count)
        except ValueError as error:
            raise UnsupportedError(
                f"{type(scheduler).__name__} rejects these {self.step_count} steps: {error}"
            ) from None
        return SamplingConfig(
            steps=self.step_count,
            scheduler=get_scheduler_config(scheduler),
            timesteps=list(self.timesteps),
            arguments={},
        )
