"""Tunes matmuls, then times each winner afresh against the vendor library, in turns and from a cold cache.

    python benchmarks/matmul.py --dt=bf16 --wtag=ba 4096x4096:4096x4096      # cuBLAS, on a GPU
    python benchmarks/matmul.py --dt=f8_e4m3:f8_e4m3:bf16 --wtag=ba \\
        --attr-scales=src:per_dim_0+wei:per_oc 4096x4096:4096x4096           # a scale for each row and column
    python benchmarks/matmul.py --engine cpu 1024x1024:1024x1024             # NumPy's OpenBLAS

It takes the problems as `workbench tune` does.
"""

import argparse
import os
import statistics
import sys
import tempfile
import threading
import time
from functools import partial

if "cpu" in sys.argv or "--engine=cpu" in sys.argv:
    # Before NumPy loads. The first two pin OpenBLAS to slow kernels; the third stops its idle threads
    # from spinning through our turn.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

import numpy as np

import workbench as wb
from workbench.core.errors import Unsupported
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import fuse, problems_of
from workbench.ops.matmul import MatmulAttributes
from workbench.problems.reading import read_arguments
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines.labels import baseline_label
from workbench.solvers.baselines.pytorch_eager import torch_dtype
from workbench.solvers.baselines.registry import baseline_id, library_calls
from workbench.space.knobs import format_config
from workbench.tensors.dtypes import INTEGERS
from workbench.tuning.measure.baseline_race import fastest
from workbench.tuning.workers.locks import timing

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


def row_wise_call(src, wei, dst, bias, src_scale, wei_scale, is_fast):
    """8-bit operands, with a scale for each row and each column. Either may be absent."""
    import torch

    def spread(scale, *shape):
        return torch.ones(shape, device=src.device) * (1 if scale is None else scale.float())

    if wei.shape[:-2].numel() > 1:
        sys.exit("PyTorch's 8-bit matmuls take one matrix of weights, and this problem has a batch of them.")
    a, b = src.flatten(0, -2), wei.flatten(0, -2)  # a batch that shares its weights is just more rows
    rows = spread(src_scale, *src.shape[:-1], 1).view(-1, 1)
    columns = spread(wei_scale, 1, b.shape[1]).view(1, -1)
    bias = None if bias is None else bias.flatten().to(dst.dtype)
    if src.is_floating_point():
        multiply = partial(torch._scaled_mm, a, b, rows, columns, out_dtype=dst.dtype, use_fast_accum=is_fast)
        if bias is not None and dst.dtype == torch.float32:  # it adds a bias only to a 16-bit result
            return lambda: multiply().add_(bias).view(dst.shape)
        return lambda: multiply(bias=bias).view(dst.shape)

    def in_integers():
        scaled = torch._int_mm(a, b) * columns * rows
        return (scaled if bias is None else scaled + bias).to(dst.dtype).view(dst.shape)

    return in_integers


def pytorch_call(problem, src, wei, dst, bias=None, wei_scale=None, src_scale=None):
    """The call that a PyTorch program would make, written apart from the baselines' code."""
    import torch

    fpmath, grouped_scales, *_ = MatmulAttributes(*problem.attributes)
    torch.backends.cuda.matmul.allow_tf32 = fpmath == "tf32"
    if src.element_size() == 1 and not grouped_scales and (src_scale is not None or wei_scale is not None):
        return row_wise_call(src, wei, dst, bias, src_scale, wei_scale, fpmath == "any")
    if src_scale is not None:
        unscaled = pytorch_call(problem, src, wei, dst, wei_scale=wei_scale)
        return lambda: (unscaled() * src_scale if bias is None else unscaled() * src_scale + bias).to(
            dst.dtype
        )
    if wei_scale is not None:  # the yardstick is the same layer, not quantised
        scales = wei_scale.repeat_interleave(len(wei) // len(wei_scale), 0)
        plain = torch.empty_like(wei, dtype=src.dtype).copy_(wei * scales)
        return lambda: src @ plain
    if src.dtype == torch.int8:
        return lambda: torch._int_mm(src, wei)
    if src.element_size() == 1:
        one = torch.ones((), device="cuda")
        return lambda: torch._scaled_mm(src, wei, one, one, out_dtype=dst.dtype)
    if bias is None:
        multiply = torch.mm if src.dim() == 2 else torch.bmm
        return lambda: src @ wei if dst.dtype == src.dtype else multiply(src, wei, out_dtype=dst.dtype)
    if problem.steps[-1].op != "gelu_tanh":
        return lambda: torch.addmm(bias.flatten(), src, wei)
    return lambda: torch.nn.functional.gelu(torch.addmm(bias.flatten(), src, wei), approximate="tanh")


def gpu_calls(graph, problem, plans, meter):
    import torch

    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    tensors = gpu_tensors(specs_of(graph))
    buffers = [Buffer(t.data_ptr(), t.nbytes) for t in tensors.values()]
    ours = {name: plan.bind(tensors, stream=meter.stream) for name, plan in plans.items()}
    plain = pytorch_call(problem, **tensors)
    expected = plain().float()

    def is_right(*launches):
        tensors["dst"].zero_()
        try:
            for launch in launches:
                launch()
        except Unsupported:
            return False
        return (tensors["dst"].float() - expected).norm() <= 1e-2 * expected.norm()

    assert all(map(is_right, ours.values()))
    (stage,) = fuse(graph)
    pointers = (tuple(tensors[name].data_ptr() for name in names) for names in (stage.inputs, stage.outputs))
    tier = next(iter(library_calls(problem, meter.engine.device, InvokeParams(*pointers, 0, meter.stream))))
    right = [call for call in tier if is_right(call.launch, call.publish)]
    with meter.engine.active():
        best = fastest(right, lambda call: rested_time_us(call.launch, buffers, meter))
    id = baseline_id(problem, meter.engine.device, has_single_call=any(call.is_single for call in right))
    label = baseline_label({"solver": id, "baseline_call": best.name})
    return ours, {label: best.launch, "PyTorch's call": plain}, buffers


def rested_time_us(launch, buffers, meter):
    """As in a sweep, so that the power cap does not choose among the library's calls."""
    time_us = meter.time_us(launch, buffers)
    meter.rest(time_us)
    return time_us


def specs_of(graph):
    return {name: each.spec for name, each in (graph.inputs | graph.outputs).items()}


def cpu_calls(graph, problem, plans, meter):
    a, b, out = (specs_of(graph)[name].empty() for name in ("src", "wei", "dst"))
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
    """Each turn is shuffled, as in a sweep's re-timing."""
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
    with timing(meter.engine.device, threading.Event()):  # other sweeps may share the machine
        ours, vendors, buffers = (gpu_calls if engine == "cuda" else cpu_calls)(graph, problem, plans, meter)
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
