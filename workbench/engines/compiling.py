"""Compiles a kernel for a device, through a cache on disk that is keyed by content."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.files import digest, write_atomically
from workbench.core.folders import cache_folder
from workbench.core.machine import MachineError, usable_cores
from workbench.engines.base import Compiled
from workbench.engines.device import Device
from workbench.engines.directives import guarding_knobs, refuse_redefined_knobs
from workbench.engines.registry import get_backend
from workbench.engines.sources import Binary, KernelSource


def cached_binary(source: KernelSource, device: Device) -> Binary | None:
    path = _binary_path(source, device)
    try:
        record = json.loads(path.with_suffix(".json").read_bytes())
        is_whole = digest(path.read_bytes(), record["symbol"]) == record["digest"]
        return Binary(path, record["symbol"], record["log"], record.get("metadata")) if is_whole else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def compile_kernel(source: KernelSource, device: Device, *, in_place: bool = False) -> Binary:
    """`in_place` is for a process that only compiles."""
    if cached := cached_binary(source, device):
        return cached
    compiler = get_backend(device.engine).compiler_for(source)
    build = compiler.compile_in_place if in_place else compiler.compile
    code, symbol, log, metadata, ptx = Compiled(*build(guarding_knobs(source), device.arch))
    refuse_redefined_knobs(source, log)
    path = _binary_path(source, device)
    record = {"symbol": symbol, "log": log, "metadata": metadata, "digest": digest(code, symbol)}
    try:
        if ptx:
            write_atomically(path.with_suffix(".ptx"), ptx.encode(), is_durable=False)
        write_atomically(path, code, is_durable=False)
        write_atomically(path.with_suffix(".json"), json.dumps(record).encode(), is_durable=False)
    except Error as error:
        raise MachineError(
            f"{error} WORKBENCH_CACHE can name another folder for compiled kernels."
        ) from error
    return Binary(path, symbol, log, metadata)


def compile_all(sources: Sequence[KernelSource], device: Device) -> list[Binary]:
    """Compiles on threads of this process, since both compilers release the GIL."""
    distinct = {source.key: source for source in sources}
    with ThreadPoolExecutor(usable_cores()) as pool:
        built = {key: pool.submit(compile_kernel, source, device) for key, source in distinct.items()}
    return [built[source.key].result() for source in sources]


def _binary_path(source: KernelSource, device: Device) -> Path:
    name = digest(source.key, source.compiler or device.compiler, device.arch, *source.knobs)
    return cache_folder() / "kernels" / (name + get_backend(device.engine).language.binary_suffix)
