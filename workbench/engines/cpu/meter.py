"""Checking and timing on the CPU."""

import ctypes
import time
import zlib
from collections.abc import Sequence

import numpy as np

from workbench.engines.base import POISON, Buffer, CheckResult, Engine, Launch, Meter
from workbench.engines.cpu.engine import CpuEngine, cpu_engine, host_array
from workbench.engines.device import Device
from workbench.tensors.dtypes import FP8, finite_range, rounded, spell_dtype


class CpuMeter(Meter):
    engine: CpuEngine

    def __init__(self, device: Device) -> None:
        self.engine = cpu_engine(device)

    def fill(self, pointer: int, byte: int, nbytes: int) -> None:
        ctypes.memset(pointer, byte, nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def fill_normal(self, pointer: int, count: int, dtype: str, seed: int, spread: float = 1.0) -> None:
        values = spread * np.random.default_rng(seed).standard_normal(
            count, np.float64 if dtype == "f64" else np.float32
        )
        stored = rounded(np.abs(values) if dtype.startswith("u") else values, dtype)
        host_array(pointer, stored.nbytes, stored.dtype)[:] = stored

    def checksum(self, buffer: Buffer) -> int:
        return zlib.crc32(host_array(buffer.pointer, buffer.nbytes).data)

    def compare(self, actual: int, bounds: Sequence[Buffer], dtype: np.dtype) -> CheckResult:
        pointers = (actual, *(buffer.pointer for buffer in bounds))
        arrays = [host_array(pointer, bounds[0].nbytes, dtype) for pointer in pointers]
        return compare_arrays(*arrays)

    def time_us(self, launch: Launch, evict: Sequence[Buffer] = ()) -> float:
        for buffer in evict:
            self.engine.runtime.evict(buffer.pointer, buffer.nbytes)
        return self.engine.elapsed_us(launch, None)

    def host_cost(self, engine: Engine, launch: Launch, restore: Launch) -> dict[str, float]:
        # The calling thread runs the kernel too, so there is no host latency to report.
        restore()
        wall, cpu = time.perf_counter_ns(), time.thread_time_ns()
        engine.run(launch, None)
        return {"cpu_share": min((time.thread_time_ns() - cpu) / (time.perf_counter_ns() - wall), 1)}


def compare_arrays(
    actual: np.ndarray, expected: np.ndarray, low: np.ndarray, high: np.ndarray
) -> CheckResult:
    """Meter.compare, on flat host arrays."""
    bits = actual.view(f"u{actual.itemsize}")
    # fp8 saturates, so its widest range is finite.
    edge = finite_range(name)[1] if (name := spell_dtype(actual.dtype)) in FP8 else np.inf
    if actual.dtype.kind not in "iu" and actual.itemsize < 4:  # NumPy is slow in 16-bit floats
        actual, expected, low, high = (array.astype(np.float32) for array in (actual, expected, low, high))
    with np.errstate(all="ignore"):
        passes = (low <= actual) & (actual <= high)
        is_open = (low <= -edge) & (high >= edge)
        if not passes.all():
            is_poison = bits == int.from_bytes([POISON] * bits.itemsize)
            passes |= ~is_poison & (is_open | (np.isnan(low) & np.isnan(actual)))
        errors = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, np.float32)))
    largest = float(errors.max(initial=0, where=np.isfinite(errors) & ~is_open))
    failures = np.flatnonzero(~passes)
    return CheckResult(len(failures), int(failures[0]) if len(failures) else 0, largest)
