"""The interface through which a search uses one worker."""

import math
from typing import Protocol

from parefront.measure.plan import EvaluationPlan, WorkerInfo
from parefront.measure.worker.requests import RequestSender, SelectSupportedRecipe
from parefront.recipes.recipe import Recipe, RecipeRequest
from parefront.results.records import Record


class WorkerLostError(Exception):
    """A worker has left the cluster or is unusable. Another worker must repeat its task."""


class WorkerClient(RequestSender, Protocol):
    """A `WorkerSession`, on this machine or on another."""

    @property
    def info(self) -> WorkerInfo: ...

    def evaluate(
        self, requests: list[RecipeRequest], plan: EvaluationPlan, timeout_s: float = math.inf
    ) -> list[Record]: ...

    def close(self) -> None: ...


def check_recipe(worker: WorkerClient, recipe: Recipe) -> Recipe:
    """Return `recipe`, or raise UnsupportedError if `worker` cannot build it."""
    return worker.send_request(SelectSupportedRecipe(RecipeRequest("", "study", [recipe])))
