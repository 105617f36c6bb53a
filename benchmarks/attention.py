"""Tunes attention in bf16, then times each winner afresh against cuDNN and PyTorch's FlashAttention-2.

    python benchmarks/attention.py                     # the prefill and decode shapes, in about 3 minutes
    python benchmarks/attention.py --only decode
    python benchmarks/attention.py 1,32,8,4096,4096,128,causal    # batch, heads, KV heads, queries, keys, d

Tensors are stored as (batch, sequence, heads, d). Each shape is tuned in an empty history. Point
WORKBENCH_CACHE at an empty folder and set CUDA_CACHE_DISABLE=1 to make the tuning times cold ones.
"""

import argparse
import statistics
import sys
import tempfile
import time

import torch
from matmul import ROUNDS, gpu_tensors, median_times, specs_of
from torch.nn.attention import SDPBackend, sdpa_kernel

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import problems_of
from workbench.space.knobs import format_config

SUITES = {
    "prefill": [
        "4,16,16,4096,4096,128",
        "4,16,16,4096,4096,128,causal",
        "1,32,8,8192,8192,128,causal",
        "1,32,8,2048,2048,128,causal",
        "16,12,12,1024,1024,64,causal",
        "56,16,16,384,384,64",
        "64,12,12,197,197,64",
        "2,24,24,4608,4608,128",
    ],
    "decode": ["1,32,8,1,8192,128", "32,32,8,1,2048,128"],
    "others": [
        "8,32,8,777,777,128,causal",
        "2,16,16,4096,4096,64",
        "4,16,16,2048,2048,96,causal",
        "2,8,4,4096,4096,256,causal",
        "2,10,10,4096,77,64",
        "1,2,1,131072,131072,128,causal",
    ],
}
LIBRARIES = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
MMA_SOLVER, MMA_BUDGET = "cuda_attention_mma", 14


def graph_of(shape):
    batch, heads, kv_heads, queries, keys, d = map(int, shape.removesuffix(",causal").split(","))
    g = wb.Graph("attention")
    q = g.tensor("q", (batch, heads, queries, d), "bf16", layout="acbd")
    k, v = (g.tensor(name, (batch, kv_heads, keys, d), "bf16", layout="acbd") for name in "kv")
    g.output("out", g.attention(q, k, v, causal=shape.endswith("causal")), layout="acbd")
    return g


def library_call(backend, is_causal, q, k, v):
    def call():
        with sdpa_kernel(backend):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(q, k, v, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1])

    return call


def tuned_plans(graph, with_mma, budget, history):
    """The plans by name, and the seconds that tuning over all solvers took."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"history": folder, "progress": False}
        started = time.perf_counter()
        wb.sweep(graph, budget=budget, baseline=budget is None, **options)
        seconds = time.perf_counter() - started
        plans = {"ours": wb.plan(graph, **options)}
        if with_mma:
            wb.sweep(graph, solver=MMA_SOLVER, budget=MMA_BUDGET, baseline=False, **options)
            plans["mma"] = wb.plan(graph, solver=MMA_SOLVER, **options)
        for row in wb.History(folder).frame().query("status != 'ok'").itertuples():
            print(row.status, row.solver, row.config, row.message, file=sys.stderr)
        if history:
            wb.History(history).merge(folder)
    return plans | {"untuned": wb.plan(graph, history=False)}, seconds


def measure(shape, meter, with_mma, options):
    """Prints a row of the table, and returns its ratios."""
    graph = graph_of(shape)
    plans, seconds = tuned_plans(graph, with_mma, options.budget, options.history)
    tensors = gpu_tensors(specs_of(graph))
    inputs = [tensors[name] for name in "qkv"]
    calls = {name: library_call(each, shape.endswith("causal"), *inputs) for name, each in LIBRARIES.items()}
    expected = calls["FlashAttention-2"]().float()
    for name, plan in plans.items():
        calls[name] = plan.bind(tensors, stream=meter.stream)
        tensors["out"].zero_()
        calls[name]()
        assert (tensors["out"].float() - expected).norm() <= 1e-2 * expected.norm(), name

    buffers = [Buffer(each.data_ptr(), each.nbytes) for each in tensors.values()]

    def race(one, other):
        """Two at a time, so that each runs as often as its rival."""
        return median_times({name: calls[name] for name in (one, other)}, buffers, meter).values()

    ours, cudnn = race("ours", "cuDNN")
    ratios = {"cuDNN": cudnn / ours}
    tuned, untuned = race("ours", "untuned")
    cells = [shape, f"{ours:.1f}", f"{problems_of(graph)[0].flops / ours / 1e6:.0f}", f"{cudnn:.1f}"]
    cells += [f"{cudnn / ours:.2f}", f"{tuned / untuned:.2f}", f"{seconds:.0f}"]
    if with_mma:
        mma, flash = race("mma", "FlashAttention-2")
        ratios["FlashAttention-2"] = flash / mma
    cells += [f"{mma:.1f}", f"{flash:.1f}", f"{flash / mma:.2f}"] if with_mma else [""] * 3
    solver = plans["ours"].solvers[0]
    print(
        "|",
        " | ".join(cells),
        f"| `{solver}` {format_config(plans['ours'].configs[0], solver)} |",
        flush=True,
    )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*")
    parser.add_argument("--only", choices=SUITES, nargs="+", default=["prefill", "decode"])
    parser.add_argument("--budget", type=int, help="configs for each shape; with it, sweeps time no baseline")
    parser.add_argument("--history", help="a folder to keep the sweeps in")
    options = parser.parse_args()
    device = find_device("cuda")
    meter = open_meter(device)
    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{device.name}, {versions}; medians of {ROUNDS}")
    columns = ["Shape", "Ours, µs", "TFLOP/s", "cuDNN, µs", "Ratio", "Untuned share", "Tuning, s"]
    columns += ["mma.sync, µs", "FlashAttention-2, µs", "Ratio", "Winner"]
    suites = {"given": options.shapes} if options.shapes else {name: SUITES[name] for name in options.only}
    for suite, shapes in suites.items():
        print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        rows = [measure(shape, meter, suite in ("prefill", "given"), options) for shape in shapes]
        for library in rows[0]:
            ratios = [row[library] for row in rows]
            mean = statistics.geometric_mean(ratios)
            print(f"{suite}, {library}: geometric mean {mean:.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
