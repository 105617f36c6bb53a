"""A GPU's clocks and the reasons they are held down, through NVML where it is available."""

from typing import Any

from workbench.engines.base import POWER_CAP

# NVML's bits for the reasons that slow a busy card. Being idle, or set to a clock by its owner, is not one.
_THROTTLE_BITS = {
    0x04: POWER_CAP,
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


def throttle_reasons(bits: int) -> str:
    return ", ".join(reason for bit, reason in _THROTTLE_BITS.items() if bits & bit)


class Clocks:
    def __init__(self, uuid: str) -> None:
        self._handle = None
        try:
            import pynvml
        except ImportError:
            return
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._handle = _card(pynvml, uuid)
        except pynvml.NVMLError:
            return

    def read(self) -> dict[str, Any]:
        """History columns, or nothing: a missing reading must not cost a measurement."""
        if self._handle is None:
            return {}
        nvml, handle = self._nvml, self._handle
        try:
            return {
                "core_clock_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
                "memory_clock_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM),
                "throttle": throttle_reasons(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)),
            }
        except nvml.NVMLError:
            return {}

    def are_highest(self) -> bool:
        if self._handle is None:
            return False
        nvml, handle = self._nvml, self._handle
        try:
            return all(
                nvml.nvmlDeviceGetClockInfo(handle, clock) >= nvml.nvmlDeviceGetMaxClockInfo(handle, clock)
                for clock in (nvml.NVML_CLOCK_SM, nvml.NVML_CLOCK_MEM)
            )
        except nvml.NVMLError:
            return False


def _card(nvml: Any, uuid: str) -> Any:
    """CUDA's UUID may be a card's or a MIG slice's, so both are tried. A slice runs on its card's clocks."""
    try:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except nvml.NVMLError:
        handle = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
