"""The conformance suite of a quality metric."""

import math
from contextlib import nullcontext

from parefront.compress import Sparsify
from parefront.measure.config import MetricSource
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.registry import resolve_scorer
from parefront.measure.metrics.scorer import Scorer
from parefront.models.workload import Workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe

_SAMPLE_COUNT = 4
_TOLERANCE = 1e-4


def check_metric(metric: Scorer | MetricSource, workload: Workload) -> None:
    """Check that `metric` gives one repeatable value per sample, and scores an exact copy as the original.

    Args:
        metric: A scorer, a function, or a value of `--metric`.
        workload: A model and data that it supports.
    """
    scorer = metric if isinstance(metric, Scorer) else resolve_scorer(metric, workload, nullcontext)
    copy_engine = build_variant(workload, resolve_recipe("identity")).engine
    pruned_engine = build_variant(workload, resolve_recipe(Sparsify())).engine
    original, copied, pruned, pruned_again = (
        scorer.score(ModelOutputs(workload, engine, "held-out", _SAMPLE_COUNT))
        for engine in (None, copy_engine, pruned_engine, pruned_engine)
    )
    for scores in (original, copied, pruned):
        assert scores.keys() == scorer.metrics.keys(), f"score returns {list(scores)}, not its metrics."
        for name, values in scores.items():
            assert len(values) == _SAMPLE_COUNT, f"{name} has {len(values)} values, not {_SAMPLE_COUNT}."
            assert all(map(math.isfinite, values)), f"{name} has the values {values}."
    assert pruned == pruned_again, "Scoring one variant twice gives different values."
    for name, definition in scorer.metrics.items():
        assert _are_close(copied[name], original[name]), f"{name} differs between the original and a copy."
        if definition.reference_value is not None:
            expected = [definition.reference_value] * _SAMPLE_COUNT
            assert _are_close(copied[name], expected), f"{name} of a copy is not its reference_value."
            assert not _are_close(pruned[name], expected) or definition.is_bounded, (
                f"{name} does not detect the removal of half of the weights."
            )


def _are_close(actual: list[float], expected: list[float]) -> bool:
    return math.dist(actual, expected) <= _TOLERANCE * max(math.hypot(*expected), 1)
