"""Hardware energy counters."""

from collections.abc import Callable
from pathlib import Path

import torch

type EnergyCounter = Callable[[], float]  # Returns a running total in joules.

_RAPL_DIRECTORY = Path("/sys/class/powercap")


def create_energy_counter(device: torch.device) -> EnergyCounter | None:
    """Return the counter of the whole GPU or of all CPU packages, or None if none can be read."""
    if device.type == "cuda":
        return _create_nvml_counter(device)
    if device.type == "cpu":
        return create_rapl_counter(_RAPL_DIRECTORY)
    return None


def _create_nvml_counter(device: torch.device) -> EnergyCounter | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except pynvml.NVMLError:
        return None
    return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3


def create_rapl_counter(powercap_directory: Path) -> EnergyCounter | None:
    """Return a counter over the RAPL package zones in `powercap_directory`, or None if none is readable."""

    def read_zones(file_name: str) -> list[int]:
        return [int((zone / file_name).read_text()) for zone in package_zones]

    try:
        zones = powercap_directory.glob("intel-rapl:*")
        package_zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
        ranges_uj = read_zones("max_energy_range_uj")
        previous_readings_uj = read_zones("energy_uj")
    except OSError:  # On most systems only root may read them.
        return None
    total_uj = 0

    def read_joules() -> float:
        nonlocal previous_readings_uj, total_uj
        readings_uj = read_zones("energy_uj")
        for reading, previous, range_uj in zip(readings_uj, previous_readings_uj, ranges_uj, strict=True):
            total_uj += (reading - previous) % range_uj  # The hardware counter wraps around.
        previous_readings_uj = readings_uj
        return total_uj / 1e6

    return read_joules if package_zones else None
