"""Properties of this machine that can be read without importing torch."""

import functools
import os
import platform
import re
import sys
from pathlib import Path

from parefront.core.logs import get_version
from parefront.measure.cgroups import get_cpu_quota
from parefront.measure.contention import get_usable_cores

_LIBRARIES = ("torch", "transformers", "diffusers", "onnxruntime", "torchao", "optimum-quanto")
_GENERATION_FIELDS = ("cpu family", "model", "CPU implementer", "CPU part")  # Two for x86, two for Arm.
# The environment variables that affect the choice of devices, threads or kernels.
_PERFORMANCE_VARIABLE = re.compile(
    r"^(OMP_|MKL_|LD_PRELOAD|CC$|CXX$)|_(THREADS|DEVICES|ISA|CAPABILITY|CONF|DISABLE)$"
)


@functools.cache
def get_library_versions() -> dict[str, str | None]:
    return {name: get_version(name) for name in _LIBRARIES}


def get_processor_name(cpuinfo_path: Path = Path("/proc/cpuinfo")) -> str:
    """Return the CPU's name and generation. Cloud providers give several generations the same name."""
    text = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    name = fields.get("model name") or platform.processor() or platform.machine()
    generation = "/".join(fields[key] for key in _GENERATION_FIELDS if key in fields)
    return f"{name} ({generation})" if generation else name


def get_machine_signature() -> list[object]:
    """Return JSON data that differs wherever torch might select other devices, threads or kernels."""
    gpus = sorted(path.read_text() for path in Path("/proc/driver/nvidia/gpus").glob("*/information"))
    variables = {name: value for name, value in os.environ.items() if _PERFORMANCE_VARIABLE.search(name)}
    distributions = {path.name for directory in sys.path for path in Path(directory).glob("*.dist-info")}
    return [
        platform.node(),
        get_processor_name(),
        get_usable_cores(),
        get_cpu_quota(),
        gpus,
        variables,
        sys.version,
        sorted(distributions),
    ]
