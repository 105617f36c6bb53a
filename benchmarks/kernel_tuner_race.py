"""Races Kernel Tuner over every config of a tiled SGEMM: whole wall time, cold caches, both checking results.

    python benchmarks/kernel_tuner_race.py sgemm.cu

The file defines `sgemm(C, A, B, M, N, K)` over the knobs below. Each tuner runs in a new process, and the
clock covers that process from start to exit. The two winners are then timed in turns.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE, ATOL = 2048, 1e-2
KNOBS = {"BM": [32, 64, 128], "BN": [32, 64, 128], "BK": [8, 16, 32], "TM": [2, 4, 8], "TN": [2, 4, 8]}


def arrays():
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    size = np.int32(SIZE)
    return {"C": np.zeros_like(a), "A": a, "B": b, "M": size, "N": size, "K": size}, a @ b


def our_kernel(source, where="64 <= BM*BN // (TM*TN) <= 1024"):
    import workbench as wb

    args, product = arrays()
    launch = {"block": "BM*BN // (TM*TN)", "grid": ("N // BN", "M // BM")}
    check = {"expect": {"C": product}, "outputs": ["C"], "atol": ATOL, "rtol": 1e-5}
    return wb.Kernel(source, "sgemm", args=args, knobs=KNOBS, where=[where], **launch, **check)


def run_ours(source):
    import workbench as wb

    result = wb.sweep(our_kernel(source), strategy="exhaustive", progress=False)
    return int((result.frame.status == "ok").sum()), json.loads(result.best.config[0])


def run_theirs(source):
    from kernel_tuner import tune_kernel

    args, product = arrays()
    results, _ = tune_kernel(
        "sgemm",
        source.read_text(),
        (SIZE, SIZE),
        list(args.values()),
        {**KNOBS, "block_size_x": [64, 128, 256, 512, 1024]},
        restrictions=["block_size_x*TM*TN==BM*BN"],
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        answer=[product, *[None] * 5],
        atol=ATOL,
        lang="CUDA",
        quiet=True,
    )
    timed = [result for result in results if isinstance(result.get("time"), float | np.floating)]
    best = min(timed, key=lambda result: result["time"])
    return len(timed), {knob: int(best[knob]) for knob in KNOBS}


def race(source, tuner):
    with tempfile.TemporaryDirectory() as folder:
        caches = ("WORKBENCH_CACHE", "WORKBENCH_HISTORY", "PYCUDA_CACHE_DIR")
        cold = {**os.environ, "CUDA_CACHE_DISABLE": "1", **{name: f"{folder}/{name}" for name in caches}}
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, __file__, source, tuner], env=cold, stdout=subprocess.PIPE, check=True
        )
        seconds = time.perf_counter() - started
    count, winner = json.loads(done.stdout.splitlines()[-1])
    print(
        f"{tuner}: {count} configs timed in {seconds:.1f} s, {count / seconds:.2f} a second; {winner}",
        flush=True,
    )
    return count / seconds, winner


def compare_winners(source, winners):
    import workbench as wb

    either = " or ".join(
        "(" + " and ".join(f"{k} == {v}" for k, v in winner.items()) + ")" for winner in winners
    )
    frame = wb.sweep(our_kernel(source, either), strategy="exhaustive", history=False, progress=False).frame
    times = dict(zip(frame.config, frame.time_us, strict=True))
    ours, theirs = (times[json.dumps(winner, sort_keys=True)] for winner in winners)
    print(f"{frame.device[0]}: our winner {ours:.1f} µs, theirs {theirs:.1f} µs, {ours / theirs - 1:+.1%}")


def main():
    source, runners = Path(sys.argv[1]), {"workbench": run_ours, "kernel_tuner": run_theirs}
    if len(sys.argv) > 2:
        print(json.dumps(runners[sys.argv[2]](source)))
        return
    (our_rate, our_winner), (their_rate, their_winner) = (race(source, tuner) for tuner in runners)
    print(f"{our_rate / their_rate:.1f}× Kernel Tuner's configs a second")
    compare_winners(source, [our_winner, their_winner])


if __name__ == "__main__":
    main()
