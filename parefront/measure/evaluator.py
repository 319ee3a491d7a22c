"""The worker's side of a job: it loads the model once, and then serves every request about it."""

import gc
import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
from pydantic import JsonValue

from parefront.compress import METHODS
from parefront.data.splits import Split
from parefront.measure.cgroups import get_cpu_quota
from parefront.measure.context import MeasurementContext
from parefront.measure.energy import create_energy_counter
from parefront.measure.engine_manager import EngineManager, ProcessReporter
from parefront.measure.job import Job
from parefront.measure.memory import get_available_bytes
from parefront.measure.metrics.custom import MetricWatcher
from parefront.measure.metrics.quality_evaluator import QualityEvaluator
from parefront.measure.original_evaluator import OriginalEvaluator
from parefront.measure.output_directory import get_cache_directory
from parefront.measure.plan import DefaultSearchSpace, EvaluationPlan, SensitivityProbe, WorkerInfo
from parefront.measure.provenance import get_conditions, get_container_conditions
from parefront.measure.recipe_costs import measure_recipe_costs
from parefront.measure.sensitivity import estimate_effects
from parefront.measure.timer import LatencyTimer
from parefront.measure.variant_evaluator import VariantEvaluator
from parefront.models.detection import is_name_or_path
from parefront.models.loading import open_workload
from parefront.models.search_space import SearchSpaceBuilder
from parefront.models.workload import Workload
from parefront.recipes.build import select_supported_recipe
from parefront.recipes.checkpoint.saving import check_original, check_saveable
from parefront.recipes.recipe import Recipe, RecipeRequest, resolve_recipe
from parefront.results.metrics import METRICS, list_metric_names
from parefront.results.records import Record
from parefront.results.specs import RecipeSpec

logger = logging.getLogger(__name__)


class Evaluator:
    """Measures variants of the model of `job`.

    Args:
        job: The model and its options. The caller registers `job.methods`.
        scratch_directory: For files that are needed only until the job ends.
        watch_metric: Called with a custom metric's name. Its result is entered around each call of it.
        report_processes: Receives the process ids of each engine that has any, before it runs.
    """

    def __init__(
        self,
        job: Job,
        scratch_directory: Path,
        watch_metric: MetricWatcher = nullcontext,
        report_processes: ProcessReporter = lambda _: None,
    ) -> None:
        config = job.config
        torch.set_num_threads(config.threads or _get_default_thread_count())
        start_time = time.perf_counter()
        self.workload = workload = _load_workload(job)
        engines = EngineManager(workload, scratch_directory, config.alternate, report_processes)
        load_s = time.perf_counter() - start_time if is_name_or_path(job.model) else None

        conditions = get_conditions(workload)
        cache_directory = get_cache_directory(job.output_directory)
        workload.enable_disk_cache(cache_directory, conditions, scratch_directory, config.cache_gb * 1e9)
        workload.cache.compute_context = engines.load_original_temporarily
        self.quality_evaluator = QualityEvaluator(workload, config.metric, watch_metric, config.save_outputs)
        logger.info(
            "The original takes %.3g GB. A build may add as much again, and %.3g GB are free.",
            engines.original_resources.resident_bytes / 1e9,
            get_available_bytes(workload.device) / 1e9,
        )

        timer = _create_timer(workload.device)
        self._context = MeasurementContext(
            workload, config, conditions, engines, timer, self.quality_evaluator
        )
        self._export_format = job.export_format
        self._original_evaluator = OriginalEvaluator(self._context, load_s)
        self._variant_evaluator: VariantEvaluator | None = None  # While measured variants are loaded.
        gc.collect()
        gc.freeze()  # Later collections then take milliseconds.

    def get_info(self) -> WorkerInfo:
        context = self._context
        names = list_metric_names(lambda metric: metric.is_always_measured)
        names += self.workload.defaults.timing_metrics
        if context.config.price:
            names.append("cost_per_1k")
        if context.config.watts or context.timer.read_joules:
            names.append("energy_j")
        metrics = {name: METRICS[name].maximize for name in names}
        definitions = {}
        for scorer in self.quality_evaluator.select_scorers(EvaluationPlan("search", split="search")):
            for name, metric in scorer.metrics.items():
                metrics[name] = metric.maximize
                definitions[name] = scorer.definition
        other_devices = _list_other_devices(self.workload.device)
        return WorkerInfo(context.conditions, metrics, definitions, other_devices, self.workload.defaults)

    def select_supported_recipe(self, request: RecipeRequest) -> Recipe:
        """Return the recipe that would be built, without building it. Raise InputError if there is none."""
        return select_supported_recipe(self.workload, request)

    def get_default_search_space(self) -> DefaultSearchSpace:
        def check_recipe(spec: RecipeSpec) -> None:
            self.select_supported_recipe(resolve_recipe(spec))

        preset = self.select_supported_recipe(resolve_recipe("int8"))
        builder = SearchSpaceBuilder(preset.runtime, check_recipe)
        start_points = self.workload.create_search_space(builder, self._context.conditions, preset.to_spec())
        causes: dict[str, str] = {
            METHODS[name].family: cause for name, cause in builder.unsupported_methods.items()
        }
        return DefaultSearchSpace(builder.to_template(), start_points, causes)

    def check_saveable(self, recipes: list[Recipe]) -> None:
        """Raise InputError if variants of `recipes` could not be saved in the job's format."""
        check_original(self.workload)
        for recipe in recipes:
            check_saveable(recipe, self._export_format)

    def migrate_conditions(
        self, conditions: dict[str, JsonValue], transformers_version: str | None
    ) -> dict[str, JsonValue]:
        """Return `conditions` of format 1 in the current format, or unchanged if they are another model's."""
        migrated_conditions = self.workload.migrate_conditions(conditions, transformers_version or "")
        if migrated_conditions == conditions:
            return migrated_conditions
        return {**migrated_conditions, **get_container_conditions()}

    def estimate_latency(self) -> float:
        """Return a rough latency of the original."""
        return self._original_evaluator.estimate_latency()

    def prefetch_outputs(self, plans: list[EvaluationPlan]) -> dict[Split, int]:
        """Compute together the original's outputs for later evaluations, and return their sample counts."""
        return self._original_evaluator.prefetch_outputs(plans)

    def measure_sensitivity(self, base: Recipe, probes: list[SensitivityProbe]) -> Record:
        """Return a record with the effect of adding each probe's option to `base` in each of its groups."""
        plan = EvaluationPlan("sensitivity", "calibration")
        record = self._context.create_record("sensitivity", plan)
        record.recipe = base.to_spec()
        measure_costs = partial(measure_recipe_costs, self._context, "search")
        record.sensitivity = estimate_effects(self.workload, base, probes, measure_costs)
        return record

    def measure_and_release_variants(
        self, requests: list[RecipeRequest], plan: EvaluationPlan
    ) -> list[Record]:
        """Return the original's record, and then one for each request. The variants cannot be saved."""
        records = self._measure_variants(requests, plan, export_format=None)
        self.release_variants()
        return records

    def measure_variants(self, requests: list[RecipeRequest], plan: EvaluationPlan) -> list[Record]:
        """Like `measure_and_release_variants`, but keep the variants loaded for `write_variant`.

        Their memory is measured by `release_variants`, which must follow.
        """
        return self._measure_variants(requests, plan, self._export_format)

    def write_variant(self, name: str, directory: Path) -> None:
        """Write the files of the measured variant `name` into the empty `directory`."""
        if not self._variant_evaluator:
            raise RuntimeError(f'The variant "{name}" is not loaded in the worker process.')
        self._variant_evaluator.write_variant(name, directory)

    def release_variants(
        self, saved_directories: Mapping[str, Path] | None = None
    ) -> dict[str, dict[str, float]]:
        """Free the measured variants, and return the scalar metrics of each.

        They now include its memory and, if its name is in `saved_directories`, its load time.
        """
        variant_evaluator = self._variant_evaluator
        self._variant_evaluator = None
        return variant_evaluator.release_variants(saved_directories or {}) if variant_evaluator else {}

    def _measure_variants(
        self, requests: list[RecipeRequest], plan: EvaluationPlan, export_format: str | None
    ) -> list[Record]:
        if self._variant_evaluator:  # Its variants were never released.
            self._variant_evaluator.close_variants()
        self._variant_evaluator = VariantEvaluator(
            self._context, self._original_evaluator, plan, export_format
        )
        return self._variant_evaluator.measure_variants(requests)


def _get_default_thread_count() -> int:
    return max(int(min(torch.get_num_threads(), get_cpu_quota())), 1)


def _load_workload(job: Job) -> Workload:
    workload = open_workload(job.model, job.config, job.tokenizer)
    # The worker has its own copy of a live model. Dropout would add noise to the reference outputs.
    workload.architecture.get_root(workload.model).eval()
    if workload.device.index is not None:
        torch.accelerator.set_device_index(workload.device.index)
    workload.check_reference()
    return workload


def _create_timer(device: torch.device) -> LatencyTimer:
    core_count = torch.get_num_threads() if device.type == "cpu" else 1
    return LatencyTimer(core_count, create_energy_counter(device))


def _list_other_devices(device: torch.device) -> list[str]:
    if device.type != "cuda":
        return []
    return [f"cuda:{index}" for index in range(torch.cuda.device_count()) if index != device.index]
