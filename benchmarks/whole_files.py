"""How many kernels in a folder of other people's CUDA files compile unedited, and tune.

    python benchmarks/whole_files.py FOLDER [--include DIR] [--sample 20] [--seed 0]
    python benchmarks/whole_files.py FOLDER --sweep FOLDER/kernels.py

The first form needs no GPU. It takes one kernel from each .cu or .cuh file, with arguments made from its
signature. A template gets float for a type, and for a value the first of a few usual ones that compiles.
The second sweeps on a GPU. Its file has a dict KERNELS, from each label to the options of a `wb.Kernel`,
whose `source` is relative to FOLDER. Caches start cold. Each kernel takes 1 to 10 s of one core.
"""

import argparse
import os
import random
import runpy
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache, partial
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.workloads.source.fitting import struct_of

USUAL_VALUES = (32, 1, 256)


def argument(parameter):
    dtype = next(each for each in (struct_of(parameter), parameter.dtype, "f4") if each is not None)
    return np.zeros(8, dtype) if parameter.is_pointer else np.zeros((), dtype)[()]


def build(path, listed, value, folders):
    knobs = {
        knob.name: ["float" if knob.kind == "template type" else value]
        for knob in listed.knobs
        if knob.value is None and knob.kind.startswith("template")
    }
    args = {each.name or f"unnamed_{n}": argument(each) for n, each in enumerate(listed.parameters or ())}
    return wb.Kernel(path, listed.name, args=args, knobs=knobs, block=32, grid=1, include_dirs=folders)


def compile_one(path, folders, seed):
    """The cells of a row, or None if the file has no kernel of its own that writes to an array."""
    warnings.simplefilter("ignore")
    kernels = [
        each
        for each in wb.list_kernels(path, include_dirs=folders)
        if each.file == path.name and any(p.is_pointer and not p.is_const for p in each.parameters or ())
    ]
    if not kernels:
        return None
    listed = random.Random(f"{seed}{path.name}").choice(kernels)
    label, is_open = f"{path.name}: {listed.name}", any(k.kind == "template value" for k in listed.knobs)
    for value in USUAL_VALUES[: None if is_open else 1]:
        try:
            start = time.perf_counter()
            kernel = build(path, listed, value, folders)
            built = time.perf_counter()
            compiled = kernel.compile()
            return (
                label,
                compiled.compiler,
                f"{built - start:.2f}",
                f"{time.perf_counter() - built:.1f}",
                "ok",
            )
        except wb.Error as error:
            failure = first_error(str(error))
    return label, "", "", "", failure


@cache
def kernels_in(file):
    """Each process reads the file itself, because the functions among its options cannot be pickled."""
    return runpy.run_path(file)["KERNELS"]


def sweep_one(label, file, folder, folders):
    warnings.simplefilter("ignore")
    options = kernels_in(file)[label]
    try:
        start = time.perf_counter()
        kernel = wb.Kernel(**{"include_dirs": folders} | options | {"source": folder / options["source"]})
        built = time.perf_counter()
        frame = wb.sweep(kernel, progress=False).frame
    except wb.Error as error:
        return label, "", "", "", first_error(str(error))
    failures = frame[frame.status != "ok"]
    verdict = first_error(f"{failures.status.iloc[0]}: {failures.message.iloc[0]}") if len(failures) else "ok"
    label = f"{label}, {len(frame)} configs"
    return (
        label,
        frame.compiler.iloc[0],
        f"{built - start:.2f}",
        f"{time.perf_counter() - built:.1f}",
        verdict,
    )


def first_error(log):
    line = next((line for line in log.splitlines() if "error" in line), log.partition("\n")[0])
    return line.replace("|", "/")[:200]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--include", action="append", default=[], help="a folder of headers")
    parser.add_argument("--sample", type=int, help="take this many files, at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sweep", metavar="FILE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.sweep:
        work = partial(sweep_one, file=options.sweep, folder=options.folder, folders=options.include)
        cases = list(kernels_in(options.sweep))
    else:
        work = partial(compile_one, folders=options.include, seed=options.seed)
        files = sorted(path for path in options.folder.rglob("*") if path.suffix in (".cu", ".cuh"))
        cases = [path for path in files if b"__global__" in path.read_bytes()]
    if options.sample:
        cases = random.Random(options.seed).sample(cases, min(options.sample, len(cases)))
    task = "Sweep" if options.sweep else "Compile"
    print(f"| Kernel | Compiler | wb.Kernel, s | {task}, s | Result |\n|---|---|--:|--:|---|", flush=True)
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(WORKBENCH_CACHE=f"{scratch}/cache", WORKBENCH_HISTORY=f"{scratch}/history")
        with ProcessPoolExecutor(options.jobs) as pool:
            finished = as_completed([pool.submit(work, case) for case in cases])
            for row in filter(None, (each.result() for each in finished)):
                print(f"| {' | '.join(row)} |", flush=True)
                verdicts.append(row[-1] == "ok")
    print(f"\n{sum(verdicts)} of {len(verdicts)}")


if __name__ == "__main__":
    main()
