"""Tunes matmuls, then times each winner afresh against the vendor library, in turns and from a cold cache.

    python benchmarks/matmul.py --dt=bf16 --wtag=ba 4096x4096:4096x4096      # cuBLAS, on a GPU
    python benchmarks/matmul.py --engine cpu 1024x1024:1024x1024             # NumPy's OpenBLAS

It takes the problems as `workbench tune` does.
"""

import argparse
import json
import os
import statistics
import sys
import time

if "cpu" in sys.argv or "--engine=cpu" in sys.argv:
    # Before NumPy loads. The first two pin OpenBLAS to slow kernels; the third stops its idle threads
    # from spinning through our turn.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

import numpy as np

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.selection import find_device, open_meter
from workbench.graph.dtypes import numpy_dtype
from workbench.problems.reading import read_arguments
from workbench.space.knobs import format_config

ROUNDS = 41


def gpu_calls(graph, plan, meter):
    import torch

    def random(spec):
        dtype = getattr(torch, numpy_dtype(spec.dtype).name)
        return torch.randn(spec.size, dtype=dtype, device="cuda").as_strided(spec.shape, spec.strides)

    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    a, b, out = (
        random(graph.inputs["src"].spec),
        random(graph.inputs["wei"].spec),
        random(graph.outputs["dst"].spec),
    )
    ours = plan.bind(src=a, wei=b, dst=out, stream=meter.stream)
    ours()
    expected = (a @ b).float()
    assert (out.float() - expected).norm() <= 1e-2 * expected.norm()
    return ours, lambda: a @ b, [Buffer(t.data_ptr(), t.nbytes) for t in (a, b, out)]


def cpu_calls(graph, plan, meter):
    a, b, out = (
        spec.empty()
        for spec in (graph.inputs["src"].spec, graph.inputs["wei"].spec, graph.outputs["dst"].spec)
    )
    for operand in (a, b):
        operand[...] = np.random.default_rng().standard_normal(operand.shape)
    ours = plan.bind(src=a, wei=b, dst=out)
    ours()
    assert np.linalg.norm(out - a @ b) <= 1e-4 * np.linalg.norm(out)
    return ours, lambda: np.matmul(a, b, out=out), [Buffer(x.ctypes.data, x.nbytes) for x in (a, b, out)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--engine", default="cuda")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--history", default=False, help="a folder to keep the sweeps in")
    options, words = parser.parse_known_args()
    device = find_device(options.engine)
    meter = open_meter(device)
    print(f"{device.name}, {device.compiler}; medians of {ROUNDS}")
    print(
        "| Problem | Ours, µs | Vendor, µs | Vendor / ours | Tuning, s | Winner |\n|---|---|---|---|---|---|"
    )
    for item in read_arguments(words):
        started = time.perf_counter()
        result = wb.sweep(
            item.graph,
            engine=options.engine,
            budget=options.budget,
            history=options.history,
            reuse=False,
            progress=False,
        )
        seconds, best = time.perf_counter() - started, result.best.iloc[0]
        failed = result.frame[result.frame.status != "ok"]
        for row in failed.itertuples():
            print(row.status, row.solver, row.config, row.message, file=sys.stderr)
        plan = wb.plan(item.graph, solver=best.solver, knobs=json.loads(best.config), history=False)
        *calls, buffers = (gpu_calls if device.engine == "cuda" else cpu_calls)(item.graph, plan, meter)
        with meter.engine.active():
            turns = [[meter.time_us(call, buffers) for call in calls] for _ in range(3 + ROUNDS)][3:]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        figures = f"{ours:.1f} | {theirs:.1f} | {theirs / ours:.3f} | {seconds:.1f}"
        winner = f"{best.solver} {format_config(plan.configs[0], best.solver)}"
        print(
            f"| {best.problem} | {figures} | {winner} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
