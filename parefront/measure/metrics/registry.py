"""The scorers of quality metrics by name: the built-in ones, and those of plug-ins."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from parefront.core.code_digest import digest_code
from parefront.core.errors import InputError, list_supported
from parefront.core.plugins import Registry
from parefront.measure.config import MetricSource
from parefront.measure.metrics import choices, images, next_token, perception, references
from parefront.measure.metrics.custom import MetricWatcher, create_custom_scorer
from parefront.measure.metrics.harness import create_task_scorer
from parefront.measure.metrics.scorer import TASK_SAMPLE_COUNT, Scorer
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Workload
from parefront.results.metrics import METRICS, Metric

type MetricImplementation = Scorer | Callable[..., object]


def _select_metrics(*names: str) -> dict[str, Metric]:
    return {name: METRICS[name] for name in names}


_ALIGNMENT_SCORER = Scorer(
    _select_metrics("alignment"),
    perception.score_alignment,
    Denoiser,
    definition=perception.DEFAULT_ALIGNMENT_MODEL,
)
_BUILT_IN_SCORERS = [
    Scorer(_select_metrics("perplexity"), next_token.score_perplexity, TextGenerator),
    Scorer(
        _select_metrics("kl", "kl_tail", "top1", "perplexity"), next_token.score_divergence, TextGenerator
    ),
    Scorer(
        _select_metrics("accuracy", "accuracy_norm", "flips"),
        choices.score_choices,
        TextGenerator,
        TASK_SAMPLE_COUNT,
    ),
    Scorer(
        _select_metrics("exact_match", "f1", "rouge", "bleu"),
        references.score_answers,
        TextGenerator,
        TASK_SAMPLE_COUNT,
    ),
    Scorer(_select_metrics("psnr", "ssim"), images.score_fidelity, Denoiser),
    Scorer(_select_metrics("psnr_worst", "flicker"), images.score_temporal_fidelity, Denoiser),
    Scorer(_select_metrics("dino", "kid"), perception.score_similarity, Denoiser),
    _ALIGNMENT_SCORER,
    Scorer(_select_metrics("text_accuracy"), images.score_text_accuracy, Denoiser),
]


def _index_built_in_scorers() -> dict[str, Scorer]:
    """Map each name to its first scorer, so that perplexity alone needs no logits of the original."""
    scorers: dict[str, Scorer] = {}
    for scorer in _BUILT_IN_SCORERS:
        for name in scorer.metrics:
            scorers.setdefault(name, scorer)
    return scorers


def _adapt_plugin(name: str, plugin: object) -> MetricImplementation:
    if not isinstance(plugin, Scorer):
        if isinstance(plugin, type) or not callable(plugin):
            raise TypeError(f"expected a function or an instance of Scorer, got {plugin!r}.")
        return plugin
    if name not in plugin.metrics:
        raise TypeError(
            f'the Scorer has the metrics {list(plugin.metrics)}, but its entry point is "{name}".'
        )
    if reserved_names := [metric_name for metric_name in plugin.metrics if metric_name.lower() in METRICS]:
        raise TypeError(f'the metric name "{reserved_names[0]}" is built in. Rename the metric.')
    return replace(
        plugin,
        definition=plugin.definition or digest_code(plugin.score),
        is_relative=plugin.is_relative or all(metric.is_comparison for metric in plugin.metrics.values()),
    )


_SCORERS_BY_NAME = _index_built_in_scorers()
SCORERS: Registry[MetricImplementation] = Registry("parefront.metrics", _SCORERS_BY_NAME, _adapt_plugin)


def resolve_scorer(source: MetricSource, workload: Workload, watch_metric: MetricWatcher) -> Scorer:
    """Return the scorer for a value of `--metric`. Raise InputError if `workload` has no such metric."""
    if callable(source):
        return create_custom_scorer(source, workload, watch_metric)
    prefix, _, argument = source.partition(":")
    name = prefix.strip().lower()
    if name == "lm-eval":
        if not workload.find(TextGenerator):
            raise InputError(f'"{source}" requires a language model. Remove it from --metric.')
        return create_task_scorer(argument)
    if name == "alignment" and argument and _supports(workload, _ALIGNMENT_SCORER):
        score = partial(perception.score_alignment, model_name=argument)
        return replace(_ALIGNMENT_SCORER, score=score, definition=argument)
    if argument:
        return create_custom_scorer(source, workload, watch_metric)
    if registered_name := _find_registered_name(name):
        implementation = SCORERS[registered_name]
        if not isinstance(implementation, Scorer):
            return create_custom_scorer(implementation, workload, watch_metric, registered_name)
        if _supports(workload, implementation):
            return implementation
    raise InputError(
        f'"{source}" is not a quality metric for {workload.task} models. '
        f"{list_supported(source, _list_alternative_names(workload, name))}"
    )


def _find_registered_name(lowercase_name: str) -> str | None:
    return next((name for name in SCORERS if name.lower() == lowercase_name), None)


def _supports(workload: Workload, scorer: Scorer) -> bool:
    return scorer.requires is None or workload.find(scorer.requires) is not None


def _list_alternative_names(workload: Workload, rejected_name: str) -> list[str]:
    """Return the built-in names that suit `workload`, and the plug-ins' names, without importing those."""
    return [
        name
        for name in SCORERS
        if name.lower() != rejected_name
        and (name not in _SCORERS_BY_NAME or _supports(workload, _SCORERS_BY_NAME[name]))
    ]
