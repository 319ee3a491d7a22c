"""The conditions that a result depends on, and its provenance."""

import math
import platform
from datetime import UTC, datetime

import torch

from parefront.core.hashing import compute_digest, compute_nested_digest
from parefront.core.logs import get_version
from parefront.data.rows import Dataset
from parefront.measure.cgroups import get_cpu_quota
from parefront.measure.machine import get_library_versions, get_processor_name
from parefront.models.config import WorkloadConfig, format_dtype
from parefront.models.workload import Workload
from parefront.results.conditions import Conditions, drop_patch_versions
from parefront.results.provenance import Provenance


def get_conditions(workload: Workload) -> Conditions:
    """Return everything that can change a result, except the recipe."""
    return Conditions.model_validate(
        {
            "kind": workload.task,
            "model": workload.compute_fingerprint(),
            "data": compute_data_digest(workload.dataset, workload.config),
            "inputs": _compute_inputs_digest(workload),
            "seed": workload.config.seed,
            "batch_size": workload.batch_size,
            **workload.get_call_settings(),
            "dtype": format_dtype(workload.dtype),
            "hardware": _get_hardware_name(workload.device),
            "threads": torch.get_num_threads(),
            **get_container_conditions(),
            "versions": drop_patch_versions(get_library_versions()),
        }
    )


def get_container_conditions() -> dict[str, float]:
    cpu_quota = get_cpu_quota()
    return {"cpu_quota": cpu_quota} if cpu_quota < math.inf else {}


def get_provenance(workload: Workload, job: str) -> Provenance:
    setting_names = set(WorkloadConfig.model_fields) - {"data"}
    return Provenance(
        model=workload.name,
        data=workload.config.data,
        settings=workload.config.model_dump(mode="json", include=setting_names, exclude_defaults=True),
        original=workload.describe_original(),
        commit=workload.commit,
        device=workload.device.type,
        is_running_text=any(sample.is_window for sample in workload.splits["held-out"]),
        versions=get_library_versions(),
        job=job,
        date=datetime.now(UTC).isoformat(timespec="milliseconds"),
        parefront=get_version("parefront"),
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}",
    )


def compute_data_digest(dataset: Dataset | None, config: WorkloadConfig) -> str:
    """Hash the user's rows. The digest is the same for every model, whatever its tokenizer."""
    rows = dataset.rows if dataset else []
    row_digests = {
        compute_digest([row.text, row.category, row.references, row.choices, row.answer]) for row in rows
    }
    return compute_digest([sorted(row_digests), config.data_as, config.score_all])


def _compute_inputs_digest(workload: Workload) -> str:
    """Hash the samples of each split, as the model receives them."""
    inputs = [
        [
            (
                sample.content,
                sample.row.category,
                sample.row.references,
                sample.row.choices,
                sample.row.answer,
            )
            for sample in samples
        ]
        for samples in workload.splits.values()
    ]
    return compute_nested_digest(inputs)


def _get_hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return get_processor_name()
    return f"{get_processor_name()} ({device.type})"
