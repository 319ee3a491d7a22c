"""The variants between which more timing rounds must decide."""

from collections.abc import Sequence

from parefront.results.metrics import get_metric
from parefront.results.objectives import Requirement, meets_requirements
from parefront.results.records import Record, Timing
from parefront.results.summary import compute_metrics


def select_contenders(
    records: Sequence[Record], limits: Sequence[Requirement], timings: Sequence[Timing]
) -> list[int]:
    """Return the indices of the records that may be the fastest within `limits`, given their `timings`.

    The first record is the original's. Return all indices unless quality alone decides which are feasible.
    """
    points = [
        compute_metrics(record.model_copy(update={"timing": timing}))
        for record, timing in zip(records, timings, strict=True)
    ]
    speedups = {
        index: point["speedup"] for index, point in enumerate(points) if meets_requirements(point, limits)
    }
    if speedups.keys() <= {0} or not all(get_metric(limit.metric).is_quality for limit in limits):
        return list(range(len(records)))
    min_leading_speedup = max(speedup.span[0] for speedup in speedups.values())
    return [index for index, speedup in speedups.items() if speedup.span[1] >= min_leading_speedup]
