"""`save`: rebuilding a measured variant from its record, and writing it."""

from __future__ import annotations  # Otherwise inspect.signature fails on names imported for type checking.

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from parefront.api.comparisons import compare
from parefront.api.jobs import get_input_paths
from parefront.api.options import WorkloadOptions, document_options
from parefront.core.errors import InputError, list_supported, suggest_nearest
from parefront.core.filesystem import PathLike
from parefront.core.logs import log_to_console
from parefront.core.ownership import check_destination
from parefront.export.registry import get_exporter
from parefront.measure.output_directory import (
    get_cache_directory,
    get_scratch_directory,
    open_output_directory,
)
from parefront.measure.provenance import get_conditions
from parefront.models.config import WorkloadConfig
from parefront.models.detection import is_name_or_path
from parefront.models.loading import open_workload, select_device
from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import check_original, check_saveable, save_variant
from parefront.recipes.recipe import resolve_recipe
from parefront.recipes.variant import Variant
from parefront.report.criteria import Names
from parefront.report.entries import Entry
from parefront.report.recommendation import format_headline
from parefront.results.conditions import Conditions
from parefront.results.model_card import format_model_card
from parefront.results.records import Record

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

# A variant may be saved on another machine, if that has the same type of device.
_MACHINE_CONDITIONS = ("hardware", "threads", "cpu_quota", "versions")
_MAX_LISTED_VARIANTS = 30


@document_options(WorkloadConfig)
def save(
    results: PathLike,
    folder: PathLike,
    *,
    variant: str | None = None,
    format: str | None = None,
    require: Names = (),
    model: Model | PathLike | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    verbose: bool = False,
    **options: Unpack[WorkloadOptions],
) -> str | None:
    """Rebuild a measured variant, and save it with a model card that lists its metrics.

    The options from `data` onward default to the values under which the variant was measured, except for
    `trust_remote_code`. Pass `data` if the data has moved.

    Args:
        results: The output directory of a run or search.
        folder: The directory to save the variant in. It is new, empty or holds an unmodified earlier save.
        variant: The name of the variant. The default is the one that `compare` recommends.
        format: The exporter that writes `folder`, such as "huggingface". The default is the format
            that `load` reads.
        require: One or more requirements on metrics, such as "kl<=0.01".
        model: The original model, if it has moved or was passed as a live object.
        tokenizer: The tokenizer of a live language model.
        verbose: Print tracebacks and library warnings.
        **options: The fields of `WorkloadConfig`.

    Returns:
        The name of the saved variant, or None if it failed or no variant meets `require`.

    Raises:
        InputError: An argument is invalid, `folder` contains other files, `format` cannot represent the
            variant, or the model, the data or the rebuilt variant differs from what was measured.
    """
    destination = Path(folder)
    exporter = get_exporter(format)
    check_destination(destination, [results])
    with log_to_console(verbose):
        entry = _select_entry(results, variant, require)
        if entry is None:
            return None
        record = entry.record
        assert record and record.path
        original = record.provenance.model if model is None else model
        config = _restore_workload_config(record, original, options)
        check_destination(destination, get_input_paths(original, config.data, [record.recipe]))
        select_device(config.device)  # A missing device must not be reported as a missing model.
        request = resolve_recipe(record.recipe)
        check_saveable(request.recipes[0], format)
        output_directory = record.path.resolve().parents[2]
        with open_output_directory(output_directory):
            workload = _open_original(original, config, tokenizer)
            conditions = _check_conditions(record, workload)
            check_original(workload)
            scratch_directory = get_scratch_directory(output_directory)
            workload.enable_disk_cache(
                get_cache_directory(output_directory), conditions, scratch_directory, math.inf
            )
            logger.info("Building %s", entry.name)
            rebuilt_variant = build_variant(workload, request, share_storage=True, exporter=exporter)
            _check_rebuilt_variant(record, rebuilt_variant)
            save_variant(workload, rebuilt_variant, destination, format_model_card(record), format)
    return entry.name


def _select_entry(results: PathLike, name: str | None, requirements: Names) -> Entry | None:
    """Return the variant `name`, or by default the recommended one. If there is none, log the reason."""
    comparison = compare(results, require=requirements)
    for note in comparison.damage_notes:
        logger.warning(note)
    entries_by_name = {
        entry.name: entry for entry in comparison.variants if entry.record and not entry.is_original
    }
    if name is not None and name not in entries_by_name:
        hint = suggest_nearest(name, entries_by_name)
        hint = hint or list_supported(name, list(entries_by_name)[:_MAX_LISTED_VARIANTS])
        raise InputError(f'{results} has no variant "{name}". {hint}')

    entry = comparison.pick if name is None else entries_by_name[name]
    if entry is None or entry.name not in entries_by_name:
        reason = format_headline(comparison)
    elif entry.status == "failed":
        reason = entry.notes[0]
    elif requirements and entry.misses:
        reason = f"{entry.name} violates {entry.misses[0]}."
    else:
        return entry
    logger.warning("Nothing was saved. %s", reason)
    return None


def _restore_workload_config(
    record: Record, original: Model | PathLike, overrides: Mapping[str, object]
) -> WorkloadConfig:
    """Return the config under which `record` was measured, with `overrides`."""
    provenance = record.provenance
    # Only the caller can permit a model's own code to run. A stored record cannot.
    settings = provenance.settings | {"data": provenance.data, "trust_remote_code": False}
    settings["prompt_tokens"] = record.conditions.prompt_tokens  # It selects the built-in prompts too.
    revision = settings.pop("revision", None)
    if is_name_or_path(original):
        settings["dtype"] = record.conditions.dtype
        settings.setdefault("device", provenance.device)
        is_same_hub_model = str(original) == provenance.model and not Path(provenance.model).is_dir()
        if is_same_hub_model:
            settings["revision"] = provenance.commit or revision  # The branch may have newer commits.
    return WorkloadConfig.parse({**settings, **overrides}, "")


def _open_original(
    original: Model | PathLike, config: WorkloadConfig, tokenizer: PreTrainedTokenizerBase | None
) -> Workload:
    try:
        return open_workload(original, config, tokenizer)
    except InputError as error:
        raise InputError(f"{error} Pass the location of the original model with --model.") from None


def _check_conditions(record: Record, workload: Workload) -> Conditions:
    """Return the conditions of `record`. Raise InputError unless `workload` has the same model and inputs."""
    expected = record.conditions.to_dict()
    if record.provenance.has_format_1_conditions:
        transformers_version = record.provenance.versions["transformers"] or ""
        expected = workload.migrate_conditions(expected, transformers_version)
    actual = get_conditions(workload).to_dict()
    differing_keys = [
        key for key in actual if key not in _MACHINE_CONDITIONS and actual[key] != expected.get(key)
    ]
    if not differing_keys:
        return Conditions.model_validate(expected)
    key = differing_keys[0]
    if key in ("model", "data"):
        raise InputError(
            f"The {key} is not the one that {record.name} was measured with. Pass that {key} with --{key}."
        )
    hint = " The tokenizer or its chat template has changed." if key == "inputs" else ""
    raise InputError(f"{record.name} was measured with {key} {expected.get(key)}, not {actual[key]}.{hint}")


def _check_rebuilt_variant(record: Record, variant: Variant) -> None:
    """Raise InputError unless `variant` is the one that `record` describes."""
    has_same_modules = set(variant.changes.changed_modules) >= set(record.changes.changed_modules)
    has_same_notes = set(variant.notes) <= set(record.notes)
    if not (has_same_modules and has_same_notes and record.matches_weights(variant.weights_signature)):
        raise InputError(
            f"The rebuilt variant {record.name} is not what was measured. A custom method or a LoRA may have "
            "changed, or the result of time-limited training was evicted from the cache. "
            "Use run --save to measure and save it in one command."
        )
