"""Stored trials, expressed in the current space, objectives and requirements of a study."""

import optuna
from optuna.trial import FrozenTrial, TrialState

from parefront.core.errors import InputError
from parefront.recipes.recipe import Recipe
from parefront.results.records import Record
from parefront.search.context import SearchContext
from parefront.search.hyperparameter import Point
from parefront.search.point_lookup import find_point
from parefront.search.ranking import TrialRanking
from parefront.search.space import SearchSpace


def restore_trial(
    stored: FrozenTrial, record: Record | None, context: SearchContext, ranking: TrialRanking
) -> FrozenTrial:
    """Return `stored` for the sampler. Unless it is complete, only its recipe counts, as already tried.

    It is pruned if it lies outside the space or lacks a required metric.
    """
    attributes = stored.user_attrs | {"figures": None}
    if record is None or stored.state is TrialState.FAIL:
        return optuna.trial.create_trial(state=TrialState.FAIL, user_attrs=attributes)
    metrics = ranking.get_metrics(record.name)
    point = _find_stored_point(context.space, stored, record)
    if metrics is None or point is None:
        return optuna.trial.create_trial(state=TrialState.PRUNED, user_attrs=attributes)
    params = context.space.get_active_values(point)
    return optuna.trial.create_trial(
        values=[metrics[name] for name in context.objectives],
        params=params,
        distributions={name: context.space.hyperparameters[name].distribution for name in params},
        user_attrs=attributes | {"figures": metrics | {"seconds": attributes["seconds"]}},
        constraints=ranking.compute_violations(metrics),
    )


def _find_stored_point(space: SearchSpace, stored: FrozenTrial, record: Record) -> Point | None:
    has_same_distributions = all(
        name in space.hyperparameters and space.hyperparameters[name].distribution == distribution
        for name, distribution in stored.distributions.items()
    )
    try:
        recipe = Recipe.parse(record.recipe, record.name)
        point = space.get_default_point() | stored.params
        if has_same_distributions and space.build_recipe(point).key == recipe.key:
            return point
        return find_point(space, recipe)
    except InputError:  # One of its methods is no longer registered.
        return None
