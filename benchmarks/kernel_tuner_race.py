"""Races Kernel Tuner on a tiled SGEMM: whole wall time, cold caches, both checking results.

    python benchmarks/kernel_tuner_race.py sgemm.cu [--route nvcuda] [--repeats 3]

The file defines `sgemm(C, A, B, M, N, K)` over the knobs below. Each run is a new process, and the clock
covers it from start to exit. There are two races: through every config, and each with its default search.
Kernel Tuner's default is to try every config, so its one run counts in both. Unless `--route` names one, it
gets whichever of its three CUDA back ends is fastest on a few configs. All winners are then timed in turns.
"""

import argparse
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

SIZE, ATOL = 2048, 1e-2
KNOBS = {"BM": [32, 64, 128], "BN": [32, 64, 128], "BK": [8, 16, 32], "TM": [2, 4, 8], "TN": [2, 4, 8]}
FEW_KNOBS = {"BM": [64], "BN": [64, 128], "BK": [16], "TM": [4], "TN": [4, 8]}
ROUTES = ("nvcuda", "cupy", "pycuda")
CLOSE = 1.02


def arrays():
    import numpy as np

    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    size = np.int32(SIZE)
    return {"C": np.zeros_like(a), "A": a, "B": b, "M": size, "N": size, "K": size}, a @ b


def our_kernel(source, where="64 <= BM*BN // (TM*TN) <= 1024"):
    import workbench as wb

    args, product = arrays()
    launch = {"block": "BM*BN // (TM*TN)", "grid": ("N // BN", "M // BM")}
    check = {"expect": {"C": product}, "outputs": ["C"], "atol": ATOL, "rtol": 1e-5}
    return wb.Kernel(source, "sgemm", args=args, knobs=KNOBS, where=[where], **launch, **check)


def ours(source, **options):
    import workbench as wb

    frame = wb.sweep(our_kernel(source), progress=False, **options).frame
    timed = frame[frame.status == "ok"]
    return {
        "trials": [(json.loads(r.config), r.time_us, r.timestamp.timestamp()) for r in timed.itertuples()]
    }


def theirs(source, route, knobs=KNOBS):
    started = time.perf_counter()
    if importlib.util.find_spec("torch"):  # Kernel Tuner imports it wherever it is installed
        import torch  # noqa: F401
    torch_seconds = time.perf_counter() - started
    from kernel_tuner import tune_kernel

    args, product = arrays()
    results, _ = tune_kernel(
        "sgemm",
        source.read_text(),
        (SIZE, SIZE),
        list(args.values()),
        {**knobs, "block_size_x": [64, 128, 256, 512, 1024]},
        restrictions=["block_size_x*TM*TN==BM*BN"],
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        answer=[product, *[None] * 5],
        atol=ATOL,
        lang=route,
        quiet=True,
    )
    timed = [each for each in results if "__error__" not in each]
    trials = [
        (
            {k: int(r[k]) for k in KNOBS},
            1000 * float(r["time"]),
            datetime.fromisoformat(r["timestamp"]).timestamp(),
        )
        for r in timed
    ]
    # The first config is run twice, so its time does not show the route's.
    pace = statistics.mean(b[2] - a[2] for a, b in itertools.pairwise(trials))
    return {"trials": trials, "torch_seconds": torch_seconds, "pace": pace}


def paces(source):
    """Seconds a config on each route, or why it cannot be used."""
    found = {}
    for route in ROUTES:
        try:
            found[route] = theirs(source, route, FEW_KNOBS)["pace"]
        except Exception as error:
            found[route] = repr(error)[:200]
    return found


def cold(source, function, **options):
    """Calls one of the functions above in a new process, with empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        caches = ("WORKBENCH_CACHE", "WORKBENCH_HISTORY", "PYCUDA_CACHE_DIR", "CUPY_CACHE_DIR")
        variables = {**os.environ, "CUDA_CACHE_DISABLE": "1", **{name: f"{folder}/{name}" for name in caches}}
        command = [sys.executable, __file__, source, "--call", json.dumps([function.__name__, options])]
        began, started = time.time(), time.perf_counter()
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - started
    return json.loads(done.stdout.splitlines()[-1]), began, seconds


def race(name, source, function, **options):
    run, began, seconds = cold(source, function, **options)
    winner, best_us, _ = min(run["trials"], key=lambda trial: trial[1])
    first_close = min(at for _, time_us, at in run["trials"] if time_us <= CLOSE * best_us) - began
    print(
        f"{name}: {len(run['trials'])} configs timed in {seconds:.2f} s; "
        f"the first within 2% of its winner at {first_close:.2f} s; {winner}",
        flush=True,
    )
    return run | {"seconds": seconds, "winner": winner}


def fastest_route(source):
    found = cold(source, paces)[0]
    print(f"Kernel Tuner's seconds a config: {found}", flush=True)
    return min((route for route in found if isinstance(found[route], float)), key=found.get)


def times_in_turns(source, winners):
    import workbench as wb

    either = " or ".join(" and ".join(f"{k} == {v}" for k, v in winner.items()) for winner in winners)
    frame = wb.sweep(our_kernel(source, either), strategy="exhaustive", history=False, progress=False).frame
    times = dict(zip(frame.config, frame.time_us, strict=True))
    return frame.device[0], [times[json.dumps(winner, sort_keys=True)] for winner in winners]


def compile_bytecode():
    """As an installer does. A checkout, or an unpacked wheel, would otherwise pay for it at every start."""
    for package in ("workbench", "kernel_tuner", "constraint", "pycuda"):
        if spec := importlib.util.find_spec(package):
            subprocess.run([sys.executable, "-m", "compileall", "-q", *spec.submodule_search_locations])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--route", choices=ROUTES, help="Kernel Tuner's back end")
    parser.add_argument("--repeats", type=int, default=3, help="of each of our runs; the median counts")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    source, seeds = options.source, range(options.repeats)
    if options.call:
        print(json.dumps(globals()[options.call[0]](source, **options.call[1])))
        return
    compile_bytecode()
    route = options.route or fastest_route(source)
    races = {
        "every config": [race("ours, every config", source, ours, strategy="exhaustive") for _ in seeds],
        "default search": [race(f"ours, default search, seed {s}", source, ours, seed=s) for s in seeds],
    }
    rival = race(f"Kernel Tuner, {route}", source, theirs, route=route)
    runs = [rival, *races["every config"], *races["default search"]]
    device, times = times_in_turns(source, [run["winner"] for run in runs])
    for run, time_us in zip(runs, times, strict=True):
        run["behind"] = time_us / min(times) - 1
    print(f"{device}, {len(os.sched_getaffinity(0))} cores. The best takes {min(times):.1f} µs.")
    print(f"Kernel Tuner's winner is {rival['behind']:.1%} behind it.")
    for name, own in races.items():
        seconds = statistics.median(run["seconds"] for run in own)
        print(
            f"{name}: {rival['seconds']:.1f} s / {seconds:.2f} s = {rival['seconds'] / seconds:.1f}×, or "
            f"{(rival['seconds'] - rival['torch_seconds']) / seconds:.1f}× without its import of PyTorch. "
            f"Our winners are {', '.join(format(run['behind'], '.1%') for run in own)} behind."
        )


if __name__ == "__main__":
    main()
