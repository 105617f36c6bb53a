"""A GPU's energy counter, through NVML. Reading it changes no setting."""

from typing import Any

from workbench.core.errors import Error
from workbench.core.machine import MachineError
from workbench.engines.base import EnergyCounter, no_energy_meter
from workbench.engines.device import Device


def energy_counter(device: Device) -> EnergyCounter:
    try:
        import pynvml as nvml
    except ImportError:
        raise no_energy_meter(device, "reading it needs NVML. Run `pip install nvidia-ml-py`") from None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise no_energy_meter(device, f"NVML did not start ({error})") from None
    try:
        card = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}")
    except nvml.NVMLError as error:
        raise _not_a_card(nvml, device, error) from None
    try:
        nvml.nvmlDeviceGetTotalEnergyConsumption(card)
    except nvml.NVMLError as error:
        raise no_energy_meter(device, f"NVML cannot read its counter ({error})") from None

    def joules() -> float:
        try:
            return float(nvml.nvmlDeviceGetTotalEnergyConsumption(card)) / 1000
        except nvml.NVMLError as error:
            raise MachineError(f"NVML can no longer read the energy of {device.name}: {error}.") from None

    return joules


def _not_a_card(nvml: Any, device: Device, cause: Exception) -> Error:
    try:
        nvml.nvmlDeviceGetHandleByUUID(f"MIG-{device.uuid}")
    except nvml.NVMLError:
        return no_energy_meter(device, f"NVML does not list it ({cause})")
    return no_energy_meter(device, "it is a MIG slice, and the card's counter includes the other slices")
