"""From saving an edit of a small kernel to its first row, in C and, where there is a GPU, in CUDA.

    python benchmarks/edit_latency.py [--edits 5] [--pause 2.1]

The clock covers reading the file, the sweep's set-up, the compile, the check and the timing. The pause
before each edit lets the device fall idle, as it does while a person types. "The compile" is the same
config, edited once more, in a compile process that is already running.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.engines.registry import find_device, why_no_gpu
from workbench.tuning.workers.compile_pool import CompilePool

C = """#include <stddef.h>
void axpy(float *y, const float *x, int n) {
    for (int i = 0; i < n; i += V)
        for (int j = 0; j < V; j++) y[i + j] = 2 * x[i + j] + 1;
}"""
CUDA = """extern "C" __global__ void axpy(float *y, const float *x, int n) {
    int i = (blockIdx.x * 256 + threadIdx.x) * V;
    for (int j = 0; j < V; j++) y[i + j] = 2 * x[i + j] + 1;
}"""
LAUNCH = {"block": 256, "grid": "n // (256 * V)"}
CASES = {
    "C": ("cpu", ".c", C, 1 << 16, {}),
    "CUDA": ("cuda", ".cu", CUDA, 1 << 20, LAUNCH),
    "CUDA with cuda_fp16.h": ("cuda", ".cu", f"#include <cuda_fp16.h>\n{CUDA}", 1 << 20, LAUNCH),
}


def first_row_seconds(kernel):
    moments, started = [], time.perf_counter()
    result = wb.sweep(kernel, progress=False, on_trial=lambda row: moments.append(time.perf_counter()))
    assert set(result.frame.status) == {"ok"} and not result.frame.reused.any()
    return moments[0] - started


def compile_seconds(kernel, engine):
    source, stop = kernel.read()[1].specialise({"V": 1}), threading.Event()
    pool, times = CompilePool(find_device(engine), stop), []
    for turn in range(3):
        started = time.perf_counter()
        pool.submit([replace(source, text=f"{source.text}\n// {turn}")], 60).result()
        times.append(time.perf_counter() - started)
    stop.set()
    pool.close()
    return min(times)


def measure(name, folder, edits, pause):
    engine, suffix, text, size, launch = CASES[name]
    (path := folder / f"axpy{suffix}").write_text(text)
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    args = {"y": np.zeros_like(x), "x": x, "n": size}
    kernel = wb.Kernel(path, "axpy", args=args, expect={"y": 2 * x + 1}, knobs={"V": [1, 2, 4, 8]}, **launch)
    wb.release()
    cold, times = first_row_seconds(kernel), []
    for edit in range(edits):
        time.sleep(pause)
        path.write_text(f"{text}\n// edit {edit}\n")
        times.append(first_row_seconds(kernel))
    median, compiling = statistics.median(times), compile_seconds(kernel, engine)
    print(
        f"{name}, {find_device(engine).name}: {median:.3f} s (from {min(times):.3f} to {max(times):.3f}), "
        f"which is the compile's {compiling:.3f} s plus {median - compiling:.3f}. "
        f"With new processes: {cold:.2f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--edits", type=int, default=5)
    parser.add_argument("--pause", type=float, default=2.1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"WORKBENCH_CACHE": f"{folder}/cache", "WORKBENCH_HISTORY": f"{folder}/history"}
        for name, (engine, *_) in CASES.items():
            if engine == "cpu" or not why_no_gpu():
                measure(name, Path(folder), options.edits, options.pause)


if __name__ == "__main__":
    main()
