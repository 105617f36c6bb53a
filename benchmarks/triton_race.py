"""Races `triton.autotune` over the 112 configs of a 4096³ f16 matmul. It takes about 100 s.

    python benchmarks/triton_race.py [--every N] [--only workbench]

Both sides get the same decorated function and PyTorch tensors. Each runs in a new process with cold caches,
and the clock covers that process from start to exit. We also check each config's result; Triton does not.
The two winners are then launched by Triton, and timed in turns by its own `do_bench`.
"""

import argparse
import compileall
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import triton
import triton.language as tl

SIZE, TURNS = 4096, 9
# An accumulator that needs over 128 registers a thread would only spill, and nobody would list it.
CONFIGS = [
    triton.Config({"BM": m, "BN": n, "BK": k, "GROUP": 8}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product(
        (64, 128, 256), (64, 128, 256), (32, 64), (4, 8), (2, 3, 4, 5)
    )
    if m * n <= 128 * 32 * warps
]


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // tl.cdiv(N, BN),
        tl.program_id(0) % tl.cdiv(N, BN),
        tl.cdiv(M, BM),
        tl.cdiv(N, BN),
        GROUP,
    )
    rows, columns, depth = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    a += (rows % M)[:, None] * K + depth[None, :]
    b += depth[:, None] * N + (columns % N)[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        sums = tl.dot(tl.load(a, depth[None, :] < K - k, 0), tl.load(b, depth[:, None] < K - k, 0), sums)
        a += BK
        b += BK * N
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * N + columns[None, :], sums.to(tl.float16), inside)


def grid(meta):
    return (triton.cdiv(SIZE, meta["BM"]) * triton.cdiv(SIZE, meta["BN"]),)


def arguments():
    torch.manual_seed(0)
    a, b, c = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.float16) for _ in range(3))
    return {"a": a, "b": b, "c": c, "M": SIZE, "N": SIZE, "K": SIZE}


def run_ours(autotuned):
    import workbench as wb

    kernel = wb.Kernel(autotuned, args=arguments(), grid=grid, outputs="c", expect=lambda a, b: a @ b)
    result = wb.sweep(kernel, strategy="exhaustive", progress=False)
    print(result, file=sys.stderr)
    return kernel.triton_config(result)


def run_theirs(autotuned):
    autotuned[grid](**arguments())
    torch.cuda.synchronize()
    return autotuned.best_config


TUNERS = {"workbench": run_ours, "triton.autotune": run_theirs}


def race(tuner, every):
    with tempfile.TemporaryDirectory() as folder:
        caches = ("WORKBENCH_CACHE", "WORKBENCH_HISTORY", "TRITON_CACHE_DIR")
        cold = {**os.environ, "CUDA_CACHE_DISABLE": "1", **{name: f"{folder}/{name}" for name in caches}}
        command = [sys.executable, __file__, "--every", str(every), "--run", tuner]
        started = time.perf_counter()
        done = subprocess.run(command, env=cold, stdout=subprocess.PIPE, check=True)
        return time.perf_counter() - started, json.loads(done.stdout.splitlines()[-1])


def time_in_turns(winners):
    args, times = arguments(), [[] for _ in winners]
    for _ in range(TURNS):
        for winner, own in zip(winners, times, strict=True):
            time.sleep(0.1)  # so that neither inherits the other's power draw
            launch = lambda winner=winner: matmul[grid](**args, **winner)  # noqa: E731
            own.append(1000 * triton.testing.do_bench(launch, warmup=2, rep=10, return_mode="median"))
    return [statistics.median(own) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth config")
    parser.add_argument("--only", choices=TUNERS, help="run one side")
    parser.add_argument("--run", choices=TUNERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    configs = CONFIGS[:: options.every]
    if options.run:
        winner = TUNERS[options.run](triton.autotune(configs, key=["M", "N", "K"])(matmul))
        print(json.dumps(winner.all_kwargs()))
        return
    # An installed package has its bytecode, as PyTorch and Triton have here. A checkout may not.
    compileall.compile_dir(os.path.dirname(importlib.util.find_spec("workbench").origin), quiet=2)
    tuners = [options.only] if options.only else list(TUNERS)
    seconds, winners = zip(*(race(tuner, options.every) for tuner in tuners), strict=True)
    times = time_in_turns(winners)
    cores = len(os.sched_getaffinity(0))
    print(f"{torch.cuda.get_device_name()}, {cores} cores, Triton {triton.__version__}\n")
    print("| Tuner | Configs | Start to exit, s | Winner, µs | Winner |\n|---|--:|--:|--:|---|")
    for tuner, took, time_us, winner in zip(tuners, seconds, times, winners, strict=True):
        config = " ".join(f"{name}={value}" for name, value in winner.items())
        print(f"| {tuner} | {len(configs)} | {took:.1f} | {time_us:.1f} | {config} |")
    if not options.only:
        print(f"\n{seconds[1] / seconds[0]:.1f}× sooner, and our winner is {times[0] / times[1] - 1:+.1%}")


if __name__ == "__main__":
    main()
