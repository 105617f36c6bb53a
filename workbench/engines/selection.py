"""Chooses an engine by name. Nothing of CUDA is imported until it is asked for."""

from workbench.core.errors import Error, unknown, whole_number
from workbench.engines.base import Engine, Meter
from workbench.engines.device import Device

_NAMES = {"cuda": "cuda", "gpu": "cuda", "cpu": "cpu"}


def engine_name(engine: str) -> str:
    if not isinstance(engine, str) or engine not in _NAMES:
        raise unknown("engine", engine, _NAMES)
    return _NAMES[engine]


def find_device(engine: str | None = None, index: int | None = None) -> Device:
    """With no engine named: cuda where it works, and otherwise cpu."""
    number = 0 if index is None else whole_number("device", index)
    if engine is None:
        engine = "cpu" if why_no_cuda() else "cuda"
    if engine_name(engine) == "cuda":
        from workbench.engines.cuda.discovery import cuda_device

        return cuda_device(number)
    if number:
        raise Error(f"The cpu engine has only device 0, not {number}.")
    from workbench.engines.cpu.discovery import cpu_device

    return cpu_device()


def why_no_cuda() -> str | None:
    try:
        find_device("cuda")
    except Error as error:
        return str(error)
    return None


def open_engine(device: Device) -> Engine:
    if device.engine == "cuda":
        from workbench.engines.cuda.engine import cuda_engine

        return cuda_engine(device)
    from workbench.engines.cpu.engine import cpu_engine

    return cpu_engine(device)


def open_meter(device: Device) -> Meter:
    if device.engine == "cuda":
        from workbench.engines.cuda.meter import CudaMeter

        return CudaMeter(device)
    from workbench.engines.cpu.meter import CpuMeter

    return CpuMeter(device)
