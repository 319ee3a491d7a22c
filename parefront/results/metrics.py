"""The built-in metrics: the description, direction, tolerances and aggregation of each."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from typing import Literal


class Aggregation(Enum):
    """How per-sample scores combine into an estimate."""

    MEAN = auto()
    GEOMETRIC_MEAN = auto()  # Each score is the logarithm of the reported quantity.
    PROPORTION = auto()  # Each score is 0 or 1.
    TOKEN_PROPORTION = auto()  # Each score is a fraction of the sample's tokens, and is usually near 1.
    SIMILARITY = auto()  # Each score is in [-1, 1], and is usually near 1.
    DECIBEL = auto()  # The mean, after clipping the scores of outputs that equal the original's.
    WHOLE_SET = auto()  # Only the mean over all samples is meaningful, not that of a subset.


@dataclass(frozen=True)
class Metric:
    """The properties of a metric that scoring, the search and reports depend on."""

    description: str
    maximize: bool = False
    _: KW_ONLY
    aggregation: Aggregation = Aggregation.MEAN
    reference_value: float | None = None  # The original's score, if the metric compares with the original.
    max_value: float | None = None  # The best possible score of a task metric.
    degraded_threshold: float | None = None  # Beyond it, the output is no substitute for the original's.
    negligible_threshold: float | None = None  # Between it and `reference_value`, differences do not matter.
    default_tolerance: float | None = None  # The limit for a recommendation, unless a requirement sets one.
    lossless_threshold: float | None = None  # Within it, the loss is that of floating-point rounding.

    per_call: Literal["duration", "count"] | None = None  # What it is, if each timed call reports it.
    is_quality: bool = False
    is_relative_statistic: bool = False  # Derived from the measurements of both the variant and the original.
    is_always_measured: bool = False  # For every timed variant of every workload.
    is_footprint: bool = False  # Proportional to the size of the weights.
    depends_on_tokens: bool = False  # Comparable between models only on identical tokens.
    is_redefined_in_format_2: bool = False  # Scores of prompts in format 1 have a different definition.

    is_secondary: bool = False  # Has a table column only on request.
    is_resource: bool = False  # Is among the last table columns.
    is_in_recipe_summary: bool = False  # Is quoted in a recipe's summary.
    has_log_axis: bool = False

    @property
    def is_bounded(self) -> bool:
        """Whether one sample can score either 0 or 1, so that the interval must allow for both."""
        return self.aggregation is Aggregation.PROPORTION or self.max_value == 1

    @property
    def is_comparison(self) -> bool:
        """Whether each score compares the variant's output with the original's."""
        return self.reference_value is not None

    @property
    def is_relative(self) -> bool:
        """Whether values are comparable only between variants of the same original."""
        return self.is_comparison or self.is_relative_statistic

    @property
    def is_decibel(self) -> bool:
        return self.aggregation is Aggregation.DECIBEL

    @property
    def is_whole_set(self) -> bool:
        return self.aggregation is Aggregation.WHOLE_SET

    def is_lossless(self, value: float) -> bool:
        """Return whether `value` is within `lossless_threshold`."""
        if self.lossless_threshold is None:
            return False
        return value >= self.lossless_threshold if self.maximize else value <= self.lossless_threshold

    def is_degraded(self, value: float) -> bool:
        """Return whether `value` is beyond `degraded_threshold`."""
        if self.degraded_threshold is None:
            return False
        return value < self.degraded_threshold if self.maximize else value > self.degraded_threshold


_SYSTEM_METRICS = {
    "speedup": Metric(
        "the original's latency divided by the variant's",
        maximize=True,
        is_relative_statistic=True,
        is_always_measured=True,
        has_log_axis=True,
    ),
    "latency_s": Metric(
        "seconds per call, geometric mean", is_always_measured=True, has_log_axis=True, per_call="duration"
    ),
    "latency_p50_s": Metric("seconds per call, median", is_always_measured=True, has_log_axis=True),
    "latency_p90_s": Metric("seconds per call, 90th percentile of at least 10 calls", has_log_axis=True),
    "latency_p99_s": Metric("seconds per call, 99th percentile of at least 100 calls", has_log_axis=True),
    "throughput": Metric(
        "new tokens or images per second", maximize=True, is_always_measured=True, has_log_axis=True
    ),
    "first_token_s": Metric("seconds to the first token", per_call="duration"),
    "token_s": Metric("seconds per token after the first", per_call="duration"),
    "step_s": Metric("seconds per denoising step", per_call="duration"),
    "denoiser_calls": Metric("denoiser calls per pipeline call", is_in_recipe_summary=True, per_call="count"),
    "cache_hits": Metric(
        "denoiser calls that reused cached features",
        maximize=True,
        is_in_recipe_summary=True,
        per_call="count",
    ),
    "unguided_steps": Metric(
        "steps that skipped the unconditional pass",
        maximize=True,
        is_in_recipe_summary=True,
        per_call="count",
    ),
    "acceptance": Metric(
        "fraction of draft tokens that were accepted", maximize=True, is_in_recipe_summary=True
    ),
    "looping": Metric("with speculation: fraction of the timed output that is repetition", per_call="count"),
    "reused_tokens": Metric(
        "prompt tokens whose keys and values were reused from the previous call",
        maximize=True,
        is_in_recipe_summary=True,
        per_call="count",
    ),
    "cost_per_1k": Metric(
        "price of 1,000 prompts or images, from --price", is_resource=True, has_log_axis=True
    ),
    "energy_j": Metric(
        "joules per prompt or image, from an energy counter or --watts", is_resource=True, has_log_axis=True
    ),
    "size_mb": Metric(
        "megabytes of weights on disk, with shared tensors counted once",
        is_always_measured=True,
        is_footprint=True,
        is_resource=True,
    ),
    "memory_mb": Metric(
        "peak device megabytes of the model and one call",
        is_always_measured=True,
        is_footprint=True,
        is_resource=True,
    ),
    "host_memory_mb": Metric("with a GPU: peak host megabytes of the process during a call"),
    "build_memory_mb": Metric("peak device megabytes that the build adds to the original"),
    "build_s": Metric("seconds to build, including uncached calibration", is_always_measured=True),
    "warmup_s": Metric("seconds until the latency stabilized, including compilation"),
    "score_s": Metric("seconds to score"),
    "load_s": Metric("seconds to load the original or a saved variant"),
    "loss_rate": Metric(
        "with --prefer: fraction of samples that score worse than the original's", is_relative_statistic=True
    ),
    "failure_rate": Metric("fraction of samples with a non-finite output"),
}
_LANGUAGE_METRICS = {
    "kl": Metric(
        "KL divergence from the original, nats per token",
        reference_value=0,
        degraded_threshold=0.25,
        negligible_threshold=3e-3,
        default_tolerance=0.01,
        lossless_threshold=1e-6,
        is_redefined_in_format_2=True,
    ),
    "kl_tail": Metric(
        "KL divergence on the worst 5% of each text's tokens",
        reference_value=0,
        negligible_threshold=0.03,
        is_redefined_in_format_2=True,
        is_secondary=True,
    ),
    "top1": Metric(
        "fraction of positions whose most likely token equals the original's",
        maximize=True,
        aggregation=Aggregation.TOKEN_PROPORTION,
        reference_value=1,
        is_redefined_in_format_2=True,
    ),
    "perplexity": Metric(
        "perplexity of the scored tokens",
        aggregation=Aggregation.GEOMETRIC_MEAN,
        depends_on_tokens=True,
        is_redefined_in_format_2=True,
    ),
    "accuracy": Metric(
        "multiple-choice accuracy, by likelihood",
        maximize=True,
        aggregation=Aggregation.PROPORTION,
        max_value=1,
    ),
    "accuracy_norm": Metric(
        "multiple-choice accuracy, by likelihood per character",
        maximize=True,
        aggregation=Aggregation.PROPORTION,
        max_value=1,
        is_secondary=True,
    ),
    "flips": Metric(
        "fraction of questions whose answer differs from the original's",
        aggregation=Aggregation.PROPORTION,
        reference_value=0,
    ),
    "exact_match": Metric(
        "fraction of answers that equal a reference, ignoring case, articles and punctuation",
        maximize=True,
        aggregation=Aggregation.PROPORTION,
        max_value=1,
        is_redefined_in_format_2=True,
    ),
    "f1": Metric(
        "word-level F1 against a reference", maximize=True, max_value=1, is_redefined_in_format_2=True
    ),
    "rouge": Metric(
        "ROUGE-L F-measure against a reference", maximize=True, max_value=1, is_redefined_in_format_2=True
    ),
    "bleu": Metric(
        "smoothed sentence BLEU against the references",
        maximize=True,
        max_value=1,
        is_redefined_in_format_2=True,
    ),
}
MIN_DINO_SAMPLES = 3  # Its scorer also estimates kid.
_IMAGE_METRICS = {
    "psnr": Metric(
        "PSNR against the original's image, in dB, capped at 100",
        maximize=True,
        aggregation=Aggregation.DECIBEL,
        reference_value=100,
        degraded_threshold=20,
        negligible_threshold=45,
        lossless_threshold=60,
    ),
    "ssim": Metric(
        "structural similarity to the original's image",
        maximize=True,
        aggregation=Aggregation.SIMILARITY,
        reference_value=1,
    ),
    "psnr_worst": Metric(
        "PSNR of each video's worst frame, in dB",
        maximize=True,
        aggregation=Aggregation.DECIBEL,
        reference_value=100,
    ),
    "flicker": Metric("root mean square error of the differences between frames", reference_value=0),
    "dino": Metric(
        "cosine similarity to the original's image, in DINOv2 features",
        maximize=True,
        aggregation=Aggregation.SIMILARITY,
        reference_value=1,
        default_tolerance=0.9,
    ),
    "kid": Metric(
        "unbiased kernel distance to the original's set of images, in DINOv2 features",
        aggregation=Aggregation.WHOLE_SET,
        reference_value=0,
    ),
    "alignment": Metric("cosine similarity of image and prompt in a CLIP-type model", maximize=True),
    "text_accuracy": Metric(
        "fraction of the requested characters that OCR recognizes", maximize=True, max_value=1
    ),
}
METRICS = _SYSTEM_METRICS | {
    name: replace(metric, is_quality=True) for name, metric in (_LANGUAGE_METRICS | _IMAGE_METRICS).items()
}
_CUSTOM_METRIC = Metric("", maximize=True, is_quality=True)


def get_metric(name: str) -> Metric:
    """Return the built-in metric `name`, or for any other name a quality metric without thresholds."""
    return METRICS.get(name, _CUSTOM_METRIC)


def list_metric_names(predicate: Callable[[Metric], bool]) -> list[str]:
    """Return the names of the built-in metrics that satisfy `predicate`."""
    return [name for name, metric in METRICS.items() if predicate(metric)]
