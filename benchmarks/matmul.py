"""Tunes matmuls, then times each winner afresh against the vendor library, in turns and from a cold cache.

    python benchmarks/matmul.py --dt=bf16 --wtag=ba 4096x4096:4096x4096      # cuBLAS, on a GPU
    python benchmarks/matmul.py --engine cpu 1024x1024:1024x1024             # NumPy's OpenBLAS

It takes the problems as `workbench tune` does.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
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
from workbench.graph.dtypes import INTEGERS
from workbench.graph.fusion import problems_of
from workbench.problems.reading import read_arguments
from workbench.solvers.vendors.pytorch_types import torch_dtype
from workbench.space.knobs import format_config

WARM_UPS, ROUNDS = 3, 41
SETTLING_SECONDS = 0.2  # so that earlier work does not decide when the card meets its power cap


def gpu_tensors(specs):
    import torch

    def random(spec):
        if spec.dtype in INTEGERS:
            low, high = INTEGERS[spec.dtype]
            values = torch.randint(low, high + 1, (spec.size,), device="cuda")
        else:
            values = torch.randn(spec.size, device="cuda")
        return values.to(torch_dtype(torch, spec.dtype)).as_strided(spec.shape, spec.strides)

    return {name: random(spec) for name, spec in specs.items()}


def gpu_vendors(problem, src, wei, dst, bias=None, wei_scale=None):
    """Each library call that a PyTorch program could make for it, by name."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = problem.multiplying.fpmath == "tf32"
    if wei_scale is not None:  # the yardstick is the same layer, not quantised
        scales = wei_scale.repeat_interleave(len(wei) // len(wei_scale), 0)
        plain = torch.empty_like(wei, dtype=src.dtype).copy_(wei * scales)
        return {"cuBLAS, 16-bit weights": lambda: src @ plain}
    if src.dtype == torch.int8:
        return {"cuBLASLt": lambda: torch._int_mm(src, wei)}
    if src.element_size() == 1:
        one = torch.ones((), device="cuda")
        return {"cuBLASLt": lambda: torch._scaled_mm(src, wei, one, one, out_dtype=dst.dtype)}
    if bias is None:
        return {"cuBLAS": lambda: src @ wei}
    row = bias.flatten()
    if problem.steps[-1].op != "gelu_tanh":
        return {"cuBLAS": lambda: torch.addmm(row, src, wei)}
    return {
        "cuBLASLt, fused": lambda: torch._addmm_activation(row, src, wei, use_gelu=True),
        "PyTorch eager": lambda: torch.nn.functional.gelu(torch.addmm(row, src, wei), approximate="tanh"),
    }


def gpu_calls(specs, problem, plans, meter):
    import torch

    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    tensors = gpu_tensors(specs)
    ours = {name: plan.bind(tensors, stream=meter.stream) for name, plan in plans.items()}
    vendors = gpu_vendors(problem, **tensors)
    for call, vendor in itertools.product(ours.values(), vendors.values()):
        tensors["dst"].zero_()
        call()
        expected = vendor().float()
        assert (tensors["dst"].float() - expected).norm() <= 1e-2 * expected.norm()
    return ours, vendors, [Buffer(t.data_ptr(), t.nbytes) for t in tensors.values()]


def cpu_calls(specs, problem, plans, meter):
    a, b, out = (specs[name].empty() for name in ("src", "wei", "dst"))
    for operand in (a, b):
        operand[...] = np.random.default_rng().standard_normal(operand.shape)
    ours = {name: plan.bind(src=a, wei=b, dst=out) for name, plan in plans.items()}
    for call in ours.values():
        out[...] = 0
        call()
        assert np.linalg.norm(out - a @ b) <= 1e-4 * np.linalg.norm(out)
    buffers = [Buffer(x.ctypes.data, x.nbytes) for x in (a, b, out)]
    return ours, {"NumPy": lambda: np.matmul(a, b, out=out)}, buffers


def median_times(calls, buffers, meter):
    """Each turn is shuffled, as in a sweep's final."""
    samples, order = {name: [] for name in calls}, np.random.default_rng(0)
    time.sleep(SETTLING_SECONDS)
    with meter.engine.active():
        for _ in range(WARM_UPS + ROUNDS):
            for name in order.permutation(list(calls)):
                samples[name].append(meter.time_us(calls[name], buffers))
    return {name: statistics.median(times[WARM_UPS:]) for name, times in samples.items()}


def measure(graph, meter, history, budget=None, label=None):
    """It tunes in an empty history, so that no shape takes hints from another."""
    engine, (problem,) = meter.engine.device.engine, problems_of(graph)
    with tempfile.TemporaryDirectory() as folder:
        started, knobs = time.perf_counter(), {"global.benchmarking": 1}
        tuned = wb.plan(graph, engine=engine, knobs=knobs, budget=budget, history=folder, progress=False)
        seconds = time.perf_counter() - started
        for row in wb.History(folder).frame().query("status != 'ok'").itertuples():
            print(row.status, row.solver, row.config, row.message, file=sys.stderr)
        if history:
            wb.History(folder).label("latest", label)
            wb.History(history).merge(folder)
    plans = {"tuned": tuned, "untuned": wb.plan(graph, engine=engine, history=False)}
    specs = {name: each.spec for name, each in (graph.inputs | graph.outputs).items()}
    ours, vendors, buffers = (gpu_calls if engine == "cuda" else cpu_calls)(specs, problem, plans, meter)
    # Apart, so that ours never runs more often than theirs.
    times = median_times({"tuned": ours["tuned"]} | vendors, buffers, meter)
    both = median_times(ours, buffers, meter)
    return {
        "problem": problem.key,
        "tuned": times.pop("tuned"),
        "untuned_share": both["tuned"] / both["untuned"],
        "vendors": times,
        "tuning_s": seconds,
        "winner": f"`{tuned.solvers[0]}` {format_config(tuned.configs[0], tuned.solvers[0])}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--engine", default="cuda")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--history", help="a folder to keep the sweeps in")
    options, words = parser.parse_known_args()
    device = find_device(options.engine)
    meter = open_meter(device)
    print(f"{device.name}, {device.compiler}; medians of {ROUNDS}")
    print(
        "| Problem | Ours, µs | Theirs, µs | Ratio | Untuned share | Tuning, s | Winner |\n"
        + "|---" * 7
        + "|"
    )
    for item in read_arguments(words):
        found = measure(item.graph, meter, options.history, options.budget)
        for vendor, theirs in found["vendors"].items():
            times = f"{found['tuned']:.1f} | {vendor} {theirs:.1f} | {theirs / found['tuned']:.3f}"
            figures = f"{times} | {found['untuned_share']:.2f} | {found['tuning_s']:.1f}"
            print(f"| {found['problem']} | {figures} | {found['winner']} |", flush=True)


if __name__ == "__main__":
    main()
