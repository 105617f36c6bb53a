"""One plan with a wb.Dim against a plan tuned for each size, on a linear layer in bf16.

    python benchmarks/varying_sizes.py                      # about 90 s on 16 cores
    python benchmarks/varying_sizes.py --weights 4096x14336 --budget 0

The sizes are drawn evenly on a log scale, with a seed. Both sides are tuned with the same budget for each
problem, in an empty history, and then timed afresh, in turns. With a budget of 0 both take their guesses.
"""

import argparse
import statistics
import tempfile
import threading
import time

import numpy as np
import torch
from matmul import ROUNDS, median_times

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter
from workbench.tensors.specs import read_shape
from workbench.tuning.workers.locks import timing


def layers(sizes, k, n):
    g = wb.Graph()
    w = g.tensor("w", (k, n), "bf16", layout="ba")
    for index, size in enumerate(sizes):
        g.output(f"y{index}", g.tensor(f"x{index}", (size, k), "bf16") @ w)
    return g


def draw_sizes(count, most, seed):
    """One from each of `count` equal parts of the scale, and no two alike."""
    sizes, shares = [0], (np.arange(count) + np.random.default_rng(seed).random(count)) / count
    for share in shares:
        sizes.append(max(round(most**share), sizes[-1] + 1))
    return sizes[1:]


def race(varying, fixed, tokens, w, meter):
    x = torch.randn(tokens, len(w), device="cuda", dtype=w.dtype)
    tensors = {"w": w, "x0": x, "y0": (y := x @ w)}
    calls, expected = {}, y.float()
    for name, plan in {"varying": varying, "fixed": fixed}.items():
        calls[name] = plan.bind(tensors, stream=meter.stream)
        y.zero_()
        calls[name]()
        assert (y.float() - expected).norm() <= 1e-2 * expected.norm()
    return median_times(calls, [Buffer(each.data_ptr(), each.nbytes) for each in tensors.values()], meter)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weights", type=read_shape, default=(4096, 4096), metavar="KxN")
    parser.add_argument("--max", type=int, default=8192)
    parser.add_argument("--sizes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=int, default=24)
    parser.add_argument("--history", help="a folder to tune in, in place of an empty one")
    options = parser.parse_args()
    sizes, meter = draw_sizes(options.sizes, options.max, options.seed), open_meter(find_device("cuda"))
    graph = layers([wb.Dim("tokens", options.max)], *options.weights)
    with tempfile.TemporaryDirectory() as empty:
        where = {"engine": "cuda", "history": options.history or empty}
        for label, subject in {"The ranges": graph, "The sizes": layers(sizes, *options.weights)}.items():
            if options.budget:
                started = time.perf_counter()
                wb.sweep(subject, budget=options.budget, baseline=False, progress=False, **where)
                print(f"{label} took {time.perf_counter() - started:.0f} s to tune.", flush=True)
        varying = wb.plan(graph, **where)
        fixed = {size: wb.plan(graph.at(tokens=size), **where) for size in sizes}
    print(f"{meter.engine.device.name}; medians of {ROUNDS}")
    print("| Tokens | Fixed, µs | With a Dim, µs | Ratio |\n|--:|--:|--:|--:|")
    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    w, ratios = torch.randn(options.weights[::-1], device="cuda", dtype=torch.bfloat16).T, []
    for size in sizes:
        with timing(meter.engine.device, threading.Event()):  # other sweeps may share the machine
            times = race(varying, fixed[size], size, w, meter)
        ratios.append(times["fixed"] / times["varying"])
        print(f"| {size} | {times['fixed']:.1f} | {times['varying']:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
