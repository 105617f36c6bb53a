"""Times RMSNorm, LayerNorm and softmax against a copy of the same bytes, PyTorch eager and torch.compile.

    python benchmarks/row_wise.py                                       # the untuned plans
    python benchmarks/row_wise.py 2048x50257 --ops softmax --budget 12  # another shape, tuned first

All are timed in one process, in shuffled turns and from a cold cache. It needs a GPU and PyTorch.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor

from matmul import ROUNDS, gpu_tensors, median_times, specs_of

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.compiling import usable_cores
from workbench.engines.registry import find_device, open_meter
from workbench.space.knobs import format_config
from workbench.tensors.specs import read_shape
from workbench.tuning.workers.locks import timing

SHAPES = ("16384x4096", "32768x768", "2048x32768", "1024x131072", "16x4096")
# The operands after x. The last operation is RMSNorm of x + r, which also writes that sum.
OPERANDS = {"rms_norm": "w", "layer_norm": "wb", "softmax": "", "add_rms_norm": "rw"}
EPS = 1e-5
# A smaller problem measures the latency of a launch, so it is left out of the mean.
LEAST_BYTES = 16 << 20


def graph_of(op, shape, dtype):
    g = wb.Graph(op)
    x, *others = (g.tensor(name, shape if name in "xr" else shape[-1:], dtype) for name in "x" + OPERANDS[op])
    if op == "add_rms_norm":
        x = g.output("total", x + others.pop(0))
    g.output("y", g.softmax(x) if op == "softmax" else g.node(op.removeprefix("add_"), x, *others, eps=EPS))
    return g


def pytorch_function(op):
    from torch.nn import functional as F

    return {
        "rms_norm": lambda x, w: [F.rms_norm(x, w.shape, w, EPS)],
        "layer_norm": lambda x, w, b: [F.layer_norm(x, w.shape, w, b, EPS)],
        "softmax": lambda x: [x.softmax(-1)],
        "add_rms_norm": lambda x, r, w: [total := x + r, F.rms_norm(total, w.shape, w, EPS)],
    }[op]


def compiled_function(op):
    import torch

    torch.compiler.reset()  # or its limit on recompiles would leave later shapes to eager
    # Without the autotuner's cache, it chooses among its kernels again once the card is quiet.
    return torch.compile(pytorch_function(op), dynamic=False, options={"autotune_local_cache": False})


def fill_inductors_cache(op, shape, dtype):
    import torch._inductor.config

    torch._inductor.config.compile_threads = 1
    graph = graph_of(op, read_shape(shape), dtype)
    compiled_function(op)(*gpu_tensors({name: x.spec for name, x in graph.inputs.items()}).values())


def compile_in_parallel(problems, dtype):
    """This process takes one too, since the first use of torch.compile spends seconds on imports."""
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        others = [pool.submit(fill_inductors_cache, *problem, dtype) for problem in problems[1:]]
        fill_inductors_cache(*problems[0], dtype)
    for other in others:
        other.result()


def plans_of(graph, budget):
    untuned = wb.plan(graph, engine="cuda", history=False)
    if not budget:
        return {"ours": untuned}
    with tempfile.TemporaryDirectory() as history:
        wb.sweep(graph, engine="cuda", budget=budget, history=history, baseline=False, progress=False)
        return {"ours": wb.plan(graph, engine="cuda", history=history), "untuned": untuned}


def measure(op, graph, budget, meter):
    import torch

    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    tensors, plans, eager = gpu_tensors(specs_of(graph)), plans_of(graph, budget), pytorch_function(op)
    inputs, compiled = [tensors[name] for name in graph.inputs], compiled_function(op)
    calls = {name: plan.bind(tensors, stream=meter.stream) for name, plan in plans.items()}
    for call in calls.values():
        tensors["y"].zero_()
        call()
        for name, expected in zip(graph.outputs, eager(*inputs), strict=True):
            assert (tensors[name].float() - expected).norm() <= 1e-2 * expected.float().norm()
    compiled(*inputs)
    source = torch.cat([tensors["x"]] * len(graph.outputs))
    target = torch.empty_like(source)
    calls |= {"copy": lambda: target.copy_(source), "eager": lambda: eager(*inputs)}
    calls["compiled"] = lambda: compiled(*inputs)
    with timing(meter.engine.device, threading.Event()):
        times = median_times(calls, [Buffer(source.data_ptr(), source.nbytes)], meter)
    return times, format_config(plans["ours"].configs[0], plans["ours"].solvers[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="each is ROWSxLENGTH")
    parser.add_argument("--ops", nargs="+", choices=OPERANDS, default=list(OPERANDS)[:3])
    parser.add_argument("--dtype", default="bf16")
    parser.add_argument("--budget", type=int, default=0, help="trials for each shape; 0 does not tune")
    options, device = parser.parse_args(), find_device("cuda")
    problems = list(itertools.product(options.ops, options.shapes))
    compile_in_parallel(problems, options.dtype)
    meter, shares = open_meter(device), []
    print(f"{device.name}, {options.dtype}; µs, medians of {ROUNDS}\n")
    columns = [
        "Operation",
        "Shape",
        "Ours",
        *["Untuned"] * bool(options.budget),
        "Copy",
        "Eager",
        "`torch.compile`",
    ]
    columns += ["Copy / ours", "Compiled / ours", "Config"]
    print(f"| {' | '.join(columns)} |\n|---|---|{'--:|' * (len(columns) - 3)}---|")
    for op, shape in problems:
        graph = graph_of(op, read_shape(shape), options.dtype)
        times, config = measure(op, graph, options.budget, meter)
        ratios = [times[name] / times["ours"] for name in ("copy", "compiled")]
        figures = [*(f"{time:.1f}" for time in times.values()), *(f"{ratio:.3f}" for ratio in ratios)]
        print(f"| {op} | {shape} | {' | '.join(figures)} | `{config}` |", flush=True)
        shares += [ratios] * (graph.inputs["x"].spec.nbytes >= LEAST_BYTES)
    if shares:
        of_copy, of_compiled = zip(*shares, strict=True)
        mean, least = statistics.geometric_mean(of_copy), min(of_compiled)
        print(f"\nOver the {len(shares)} large problems, the geometric mean of copy / ours is {mean:.3f},")
        print(f"and the least compiled / ours is {least:.3f}.")


if __name__ == "__main__":
    main()
