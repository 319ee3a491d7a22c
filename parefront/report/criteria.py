"""The objectives, requirements and weights of a comparison, resolved from the options and the records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from parefront.core.errors import InputError
from parefront.report.comparability import CHANGE_SUFFIX, find_relative_metrics
from parefront.report.entries import Entry, collect_metric_names, get_records
from parefront.report.weights import WEIGHTED_METRIC, parse_weights
from parefront.results.metrics import METRICS, get_metric
from parefront.results.objectives import Requirement, get_default_objectives, resolve_metric_name
from parefront.results.records import Record, StudyCriteria

type Names = str | Sequence[str]


@dataclass(frozen=True)
class Criteria:
    """What the entries of a comparison are ranked by."""

    objectives: dict[str, bool]  # True for a metric that is maximized
    requirements: list[Requirement]
    weights: dict[str, float]
    directions: dict[str, bool]  # of the scored metrics, and of those in --maximize and --minimize
    relative_metrics: frozenset[str]  # relative to different originals, and therefore not comparable
    is_ranked: bool  # False if there is neither a front nor a recommendation
    notes: list[str]

    def is_maximized(self, metric: str) -> bool:
        """Return whether a higher value of `metric` is better."""
        return _is_maximized(metric, self.directions)


def to_list(names: Names) -> list[str]:
    """Return one name or several as a list."""
    return [names] if isinstance(names, str) else list(names)


def resolve_criteria(
    entries: Sequence[Entry],
    *,
    maximize: Names,
    minimize: Names,
    require: Names,
    weights: str | Mapping[str, float] | None,
) -> Criteria:
    """Combine the options with the criteria that a search stored, or else with the defaults."""
    records = get_records(entries)
    metric_names = collect_metric_names(entries)
    known_metrics = [*metric_names, WEIGHTED_METRIC] if weights else metric_names
    relative_metrics = find_relative_metrics(records)
    study_criteria, notes = _find_study_criteria(records)

    requested_directions = _parse_directions(maximize, minimize, known_metrics)
    directions = {name: scores.maximize for record in records for name, scores in record.scores.items()}
    directions |= requested_directions
    # --minimize alone sets the direction of a column, and keeps the default objectives.
    if maximize or (records and len(requested_directions) > 1):
        objectives = requested_directions
    else:
        default_names = _select_default_objectives(records, metric_names, relative_metrics, study_criteria)
        objectives = {name: _is_maximized(name, directions) for name in default_names} | requested_directions

    # A requirement on a built-in metric that was not measured is a violation, not an input error.
    requested_requirements = _parse_requirements(
        require, [*known_metrics, *METRICS] if records else known_metrics
    )
    requirements = requested_requirements or [
        requirement
        for requirement in map(Requirement.parse, study_criteria.requirements)
        if requirement.metric not in relative_metrics
    ]
    metric_weights = _resolve_weights(weights, metric_names) if weights else {}

    requested_metrics = [
        *requested_directions,
        *metric_weights,
        *(requirement.metric for requirement in requested_requirements),
    ]
    _check_not_relative(requested_metrics, relative_metrics, records)
    aliases = {} if relative_metrics else _get_change_aliases(entries)
    return Criteria(
        objectives={aliases.get(name, name): direction for name, direction in objectives.items()},
        requirements=requirements,
        weights={aliases.get(name, name): weight for name, weight in metric_weights.items()},
        directions=directions,
        relative_metrics=relative_metrics,
        # By speed alone, the smallest model would always rank first.
        is_ranked=not relative_metrics or bool(requested_metrics) or len(objectives) > 1,
        notes=notes,
    )


def _is_maximized(metric: str, directions: Mapping[str, bool]) -> bool:
    for name in (metric, metric.removesuffix(CHANGE_SUFFIX)):
        if name in directions:
            return directions[name]
    return get_metric(metric).maximize


def _parse_directions(maximize: Names, minimize: Names, known_metrics: Collection[str]) -> dict[str, bool]:
    directions = {resolve_metric_name(name, known_metrics, "--maximize"): True for name in to_list(maximize)}
    for requested_name in to_list(minimize):
        name = resolve_metric_name(requested_name, known_metrics, "--minimize")
        if directions.get(name):
            raise InputError(
                f'"{name}" cannot be both maximized and minimized. Remove it from --maximize or --minimize.'
            )
        directions[name] = False
    return directions


def _parse_requirements(require: Names, known_metrics: Collection[str]) -> list[Requirement]:
    return [
        replace(requirement, metric=resolve_metric_name(requirement.metric, known_metrics, "--require"))
        for requirement in map(Requirement.parse, to_list(require))
    ]


def _resolve_weights(spec: str | Mapping[str, float], metric_names: Collection[str]) -> dict[str, float]:
    return {
        resolve_metric_name(name, metric_names, "--weights"): weight
        for name, weight in parse_weights(spec).items()
    }


def _find_study_criteria(records: Sequence[Record]) -> tuple[StudyCriteria, list[str]]:
    """Return the criteria that the searches stored. If they differ, return empty criteria and a note."""
    stored_criteria = [record.criteria for record in records if record.criteria]
    if not stored_criteria:
        return StudyCriteria(), []
    if any(criteria != stored_criteria[0] for criteria in stored_criteria):
        note = "These searches had different objectives or requirements, so the stored ones are not used."
        return StudyCriteria(), [note]
    return stored_criteria[0], []


def _select_default_objectives(
    records: Sequence[Record],
    metric_names: list[str],
    relative_metrics: Collection[str],
    study_criteria: StudyCriteria,
) -> list[str]:
    if not records:
        return metric_names
    has_one_original = all(record.conditions == records[0].conditions for record in records)
    if has_one_original and study_criteria.objectives:
        return study_criteria.objectives
    scored_metrics = [name for record in records for name in record.scores if name not in relative_metrics]
    if relative_metrics:
        # Across originals, a user's metric or a task score with a maximum value takes precedence.
        scored_metrics.sort(key=lambda name: name in METRICS and not METRICS[name].max_value)
    speed_metric = "speedup" if has_one_original else "throughput"
    return [name for name in get_default_objectives(scored_metrics, speed_metric) if name in metric_names]


def _get_change_aliases(entries: Sequence[Entry]) -> dict[str, str]:
    """Map each metric that was scored on different samples to METRIC_change, by which it is ranked."""
    return {
        name: name + CHANGE_SUFFIX
        for entry in entries
        if entry.status == "ok"
        for name in entry.off_sample_metrics
    }


def _check_not_relative(
    requested_metrics: Sequence[str], relative_metrics: Collection[str], records: Sequence[Record]
) -> None:
    name = next((name for name in requested_metrics if name in relative_metrics), None)
    if name is None:
        return
    message = (
        f"{name} is relative to each variant's own original, so it cannot rank variants of different "
        "originals. Use a task score and throughput, or compare each directory separately."
    )
    if any(record.provenance.has_format_1_conditions for record in records):
        message += (
            " Release 0.1.0 identified a model differently: repeat a command in its directory to migrate it."
        )
    raise InputError(message)
