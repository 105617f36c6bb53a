"""One Llama 3 8B layer in bf16, as a graph against torch.compile, with both replayed from CUDA graphs.

    python benchmarks/llama_layer.py                                  # both cases, untuned and tuned
    python benchmarks/llama_layer.py --case decode --stages           # and the time of each of our problems
    python benchmarks/llama_layer.py --budget 0                       # untuned only

Both sides have fused QKV and gate-and-up weights, and write the new keys and values into a cache. PyTorch
gets the faster of its attention back ends. Both are checked against the layer in f32, and timed in shuffled
turns from a cold cache. PyTorch compiles in other processes while ours is tuned.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from matmul import ROUNDS, median_times
from torch.nn.attention import SDPBackend, sdpa_kernel

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter
from workbench.space.knobs import format_config
from workbench.tuning.workers import locks

WIDTH, HIDDEN, HEADS, KV_HEADS, D, EPS, THETA = 4096, 14336, 32, 8, 128, 1e-5, 500_000
QKV = [HEADS * D, KV_HEADS * D, KV_HEADS * D]
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
MOST_ERROR = 0.02  # of the result's norm; bf16 alone gives about a quarter of this


class Case(NamedTuple):
    batch: int
    tokens: int  # new ones, in each sequence
    keys: int  # the new ones included


CASES = {"prefill": Case(1, 2048, 2048), "decode": Case(16, 1, 2048)}


def random_tensors(case):
    """Weights are (outputs, inputs) as in nn.Linear, and the caches are (batch, sequence, heads, d)."""
    torch.manual_seed(0)

    def normal(*shape, spread=1.0):
        return (spread * torch.randn(shape, device="cuda")).bfloat16()

    positions = torch.arange(case.keys - case.tokens, case.keys, device="cuda")
    angles = positions[:, None] * THETA ** -(torch.arange(0, D, 2, device="cuda") / D)
    sizes = {
        "qkv": (sum(QKV), WIDTH),
        "o": (WIDTH, WIDTH),
        "gate_up": (2 * HIDDEN, WIDTH),
        "down": (WIDTH, HIDDEN),
    }
    return {
        "x": normal(case.batch, case.tokens, WIDTH),
        "cos": angles.cos().bfloat16(),
        "sin": angles.sin().bfloat16(),
        **{name: 1 + normal(WIDTH, spread=0.1) for name in ("norm1", "norm2")},
        **{f"w_{name}": normal(*size, spread=size[1] ** -0.5) for name, size in sizes.items()},
        **{name: normal(case.batch, case.keys, KV_HEADS, D) for name in ("k_cache", "v_cache")},
        "positions": positions,
    }


def pytorch_layer(x, cos, sin, norm1, norm2, w_qkv, w_o, w_gate_up, w_down, k_cache, v_cache, positions):
    def rotated(heads):
        a, b = heads.chunk(2, -1)
        return torch.cat([a * cos[:, None] - b * sin[:, None], b * cos[:, None] + a * sin[:, None]], -1)

    qkv = F.linear(F.rms_norm(x, (WIDTH,), norm1, EPS), w_qkv)
    q, k, v = (part.unflatten(-1, (-1, D)) for part in qkv.split(QKV, -1))
    k_cache[:, positions], v_cache[:, positions] = rotated(k), v
    x = x + F.linear(pytorch_attention(rotated(q), k_cache, v_cache).flatten(-2), w_o)
    gate, up = F.linear(F.rms_norm(x, (WIDTH,), norm2, EPS), w_gate_up).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, w_down)


def pytorch_attention(*qkv):
    q, k, v = (each.transpose(1, 2) for each in qkv)
    return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True).transpose(1, 2)


def our_arguments(case, tensors):
    """The earlier keys and values are views of the caches, so joining the new ones to them moves neither."""
    arguments = {name: t for name, t in tensors.items() if name != "positions"}
    for name in "kv":
        cache = arguments[f"{name}_cache"] = tensors[f"{name}_cache"].transpose(1, 2)
        if case.keys > case.tokens:
            arguments[f"{name}_past"] = cache[:, :, : -case.tokens]
    return arguments | {"y": torch.empty_like(tensors["x"])}


def our_graph(case, arguments):
    g = wb.Graph("llama layer")

    def tensor(name):
        return g.tensor(name, arguments[name].shape, "bf16", strides=arguments[name].stride())

    def cached(name, new):
        whole = g.concat([tensor(f"{name}_past"), new], 2) if f"{name}_past" in arguments else new
        return g.output(f"{name}_cache", whole, strides=arguments[f"{name}_cache"].stride())

    x, cos, sin = tensor("x"), tensor("cos"), tensor("sin")
    qkv = g.rms_norm(x, tensor("norm1"), eps=EPS) @ tensor("w_qkv").T
    q, k, v = (
        g.transpose(g.reshape(part, (case.batch, case.tokens, -1, D)), (0, 2, 1, 3))
        for part in g.split(qkv, QKV, -1)
    )
    q, k, v = g.rotary(q, cos, sin), cached("k", g.rotary(k, cos, sin)), cached("v", v)
    heads = g.attention(q, k, v, causal="bottom_right")
    x = x + g.reshape(g.transpose(heads, (0, 2, 1, 3)), x.shape) @ tensor("w_o").T
    gate, up = g.split(g.rms_norm(x, tensor("norm2"), eps=EPS) @ tensor("w_gate_up").T, HIDDEN, -1)
    g.output("y", x + (g.silu(gate) * up) @ tensor("w_down").T)
    return g


def captured(call):
    """Replays `call` from a CUDA graph, and gives what it returned when it was captured."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = call()
    return graph.replay, result


def checker(case, tensors):
    """A function that runs a side, and refuses a result or a cache that is not the f32 layer's."""
    wide = {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}
    expected = [pytorch_layer(**wide), *(wide[f"{name}_cache"][:, -case.tokens :].clone() for name in "kv")]

    def check(side, replay, y):
        found = [y, *(tensors[f"{name}_cache"][:, -case.tokens :] for name in "kv")]
        for each in found:
            each.zero_()
        replay()
        errors = [
            float((ours - right).norm() / right.norm()) for ours, right in zip(found, expected, strict=True)
        ]
        if not all(error <= MOST_ERROR for error in errors):
            raise SystemExit(f"{side} is wrong: the errors of the result and the two caches are {errors}.")
        return errors[0]

    return check


def timed(calls, meter):
    """On a GPU, evicting any buffer flushes the whole of L2."""
    with locks.timing(meter.engine.device, threading.Event()):
        return median_times(calls, [Buffer(0, 0)], meter)


@cache
def gpu_meter():
    """The process's meter, whose stream becomes PyTorch's too."""
    meter = open_meter(find_device("cuda"))
    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    torch.set_grad_enabled(False)
    return meter


def compiled_pytorch(tensors, attention):
    # Inductor must time its kernels' configs afresh, as the process that filled its cache shared the GPU.
    options = {"autotune_local_cache": False}
    layer = torch.compile(pytorch_layer, dynamic=False, fullgraph=True, options=options)
    with sdpa_kernel(BACKENDS[attention]):
        return captured(lambda: layer(**tensors))


def prepare_pytorch(case):
    """Gives the faster attention back end, and leaves the layer in Inductor's cache."""
    meter, tensors, attentions = gpu_meter(), random_tensors(case), {}
    q = torch.randn(case.batch, case.tokens, HEADS, D, device="cuda", dtype=torch.bfloat16)
    for name, backend in BACKENDS.items():
        with sdpa_kernel(backend):
            attentions[name], _ = captured(
                lambda: pytorch_attention(q, tensors["k_cache"], tensors["v_cache"])
            )
    times = timed(attentions, meter)
    best = min(times, key=times.get)
    compiled_pytorch(tensors, best)
    return best


def our_plans(case, budget, history):
    graph = our_graph(case, our_arguments(case, random_tensors(case)))
    plans = {"untuned": wb.plan(graph, history=False)}
    if budget:
        wb.sweep(graph, budget=budget, baseline=False, history=history, progress=False)
        plans["tuned"] = wb.plan(graph, history=history)
    return plans


def print_stages(plan, call):
    print("\n| Problem | Alone and warm, µs | Solver |\n|---|--:|---|")
    samples = zip(*(call.kernel_times_us() for _ in range(ROUNDS)), strict=True)
    for problem, solver, config, times in zip(
        plan.problems, plan.solvers, plan.configs, samples, strict=True
    ):
        print(f"| {problem} | {statistics.median(times):.1f} | `{solver}` {format_config(config, solver)} |")
    print()


def measure(name, plans, attention, has_stages):
    """The table's rows for one case."""
    case, tensors = CASES[name], random_tensors(CASES[name])
    check, arguments = checker(case, tensors), our_arguments(case, tensors)
    theirs, y = compiled_pytorch(tensors, attention)
    their_error, rows = check("PyTorch", theirs, y), []
    for label, plan in plans.items():
        bound = plan.bind(arguments)
        ours, _ = captured(bound)
        error = check(f"Our {label} plan", ours, arguments["y"])
        times = timed({"ours": ours, "theirs": theirs}, gpu_meter())
        rows.append(
            f"| {name} | {label} | {times['ours']:.1f} | {error:.4f} | {times['theirs']:.1f} "
            f"| {their_error:.4f} | {attention} | {times['theirs'] / times['ours']:.3f} |"
        )
        if has_stages:
            print_stages(plan, bound)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", choices=CASES)
    parser.add_argument("--budget", type=int, default=8, help="configs for each problem; 0 tunes nothing")
    parser.add_argument("--stages", action="store_true", help="print the time of each of our problems")
    options, started = parser.parse_args(), time.perf_counter()
    names = [options.case] if options.case else list(CASES)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
        with ProcessPoolExecutor(len(names), multiprocessing.get_context("spawn")) as pool:
            attentions = pool.map(prepare_pytorch, [CASES[name] for name in names])
            device = gpu_meter().engine.device
            plans = [our_plans(CASES[name], options.budget, f"{folder}/history") for name in names]
        print(f"{device.name}, PyTorch {torch.__version__}; medians of {ROUNDS}")
        print("| Case | Plan | Ours, µs | Error | torch.compile, µs | Error | Its attention | Ratio |")
        print("|---|---|--:|--:|--:|--:|---|--:|")
        for case in zip(names, plans, attentions, strict=True):
            print(*measure(*case, options.stages), sep="\n", flush=True)
    print(f"\nIt took {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
