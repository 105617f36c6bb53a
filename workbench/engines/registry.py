"""Finds a backend by its name, which is the `engine` of calls, devices, solvers and stored rows."""

from collections.abc import Iterable, Mapping

from workbench.core.errors import unknown, whole_number
from workbench.engines.base import Backend, Compiler, Engine, Listing, Meter
from workbench.engines.cpu.backend import CPU
from workbench.engines.cuda.backend import CUDA
from workbench.engines.device import Device
from workbench.engines.directives import blank_comments
from workbench.engines.sources import PYTHON, KernelSource
from workbench.engines.traits import Timing

# In order of preference.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (CUDA, CPU)}


def get_backend(engine: str) -> Backend:
    """Takes a backend's name or its kind of hardware, so "gpu" finds the first backend for GPUs."""
    names: dict[str, Backend] = {}
    for backend in BACKENDS.values():
        names[backend.name] = backend
        names.setdefault(backend.hardware.kind, backend)
    if not isinstance(engine, str) or engine not in names:
        raise unknown("engine", engine, names)
    return names[engine]


def backend_of_source(texts: Iterable[str]) -> Backend:
    """The backend whose language's keyword is in the code. The longest keyword wins, so C comes last."""
    code = "\n".join(map(blank_comments, texts))
    matches = (backend for backend in BACKENDS.values() if backend.language.keyword in code)
    return max(matches, key=lambda backend: len(backend.language.keyword))


def stored_timing(engine: str | None) -> Timing:
    """For a stored row, which may come from an import or a later release and name any engine, or none."""
    return BACKENDS[engine].timing if engine in BACKENDS else Timing()


def stored_listings(engine: str | None) -> Mapping[str, Listing]:
    return BACKENDS[engine].compiler.listings if engine in BACKENDS else {}


def stored_compiler(engine: str | None, source: KernelSource) -> Compiler | None:
    return BACKENDS[engine].compiler_for(source) if engine in BACKENDS and source.compiler != PYTHON else None


def find_device(engine: str | None = None, index: int | None = None) -> Device:
    """With no engine named, it takes the first backend that works on this machine."""
    number = 0 if index is None else whole_number("device", index)
    if engine is None:
        usable = (backend for backend in BACKENDS.values() if not backend.why_unusable())
        return next(usable, CPU).find_device(number)  # if none works, the CPU's error is the one to show
    return get_backend(engine).find_device(number)


def why_no_gpu() -> str | None:
    """None if some backend for GPUs works on this machine, and otherwise what each of them lacks."""
    reasons = [each.why_unusable() for each in BACKENDS.values() if each.hardware.kind == "gpu"]
    return " ".join(filter(None, reasons)) if all(reasons) else None


def open_engine(device: Device) -> Engine:
    return get_backend(device.engine).open_engine(device)


def open_meter(device: Device) -> Meter:
    return get_backend(device.engine).open_meter(device)
