"""Parameter counts and latency by module."""

import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import TypedDict

from torch import nn

from parefront.models.module_index import ROLES, select_outermost
from parefront.models.tensors import synchronize
from parefront.models.workload import Workload


class ProfileRow(TypedDict):
    name: str
    parameters: int
    parameter_share: float
    time_share: float


def profile_modules(workload: Workload) -> dict[str, list[ProfileRow]]:
    """Return the fractions of the parameters and of one call's time, by role, block and layer."""
    index = workload.module_index
    module_seconds, call_seconds = _time_modules(workload)
    total_parameter_count = _count_parameters([index.modules[""]])

    def create_row(name: str, module_names: set[str]) -> ProfileRow:
        parameter_count = _count_parameters([index.modules[module_name] for module_name in module_names])
        # A container that is never called, such as a VAE, takes the time of the outermost parts that are.
        timed_names = select_outermost(module_names & module_seconds.keys())
        return ProfileRow(
            name=name,
            parameters=parameter_count,
            parameter_share=parameter_count / total_parameter_count,
            time_share=sum(module_seconds[module_name] for module_name in timed_names) / call_seconds,
        )

    groups_by_table = {
        "roles": {role: index.select_role(role) for role in ROLES},
        "blocks": {name: index.get_descendants([name]) for name in index.blocks},
        "layers": {name: {name} for name in index.layers},
    }
    return {
        table: [create_row(name, module_names) for name, module_names in groups.items() if module_names]
        for table, groups in groups_by_table.items()
    }


def _time_modules(workload: Workload) -> tuple[dict[str, float], float]:
    """Return the seconds that one call spends in each module that runs, and in total."""
    module_seconds: dict[str, float] = defaultdict(float)
    start_times: dict[str, float] = {}

    def read_clock() -> float:
        synchronize(workload.device)
        return time.perf_counter()

    def start_timer(name: str, *_: object) -> None:
        start_times[name] = read_clock()

    def stop_timer(name: str, *_: object) -> None:
        module_seconds[name] += read_clock() - start_times[name]

    batch = workload.get_timed_batch("calibration", 0)
    if workload.defaults.needs_warm_up_call:
        workload.run_batch(workload.model, batch)
    with ExitStack() as hooks:
        for name, module in workload.module_index.modules.items():
            hooks.enter_context(module.register_forward_pre_hook(partial(start_timer, name)))
            hooks.enter_context(module.register_forward_hook(partial(stop_timer, name)))
        start_time = read_clock()
        workload.run_batch(workload.model, batch)
        return module_seconds, read_clock() - start_time


def _count_parameters(modules: list[nn.Module]) -> int:
    distinct_weights = {weight for module in modules for weight in module.parameters()}
    return sum(weight.numel() for weight in distinct_weights)
