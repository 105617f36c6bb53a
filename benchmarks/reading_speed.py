"""How long problem sets take to read, and runaway ones to refuse. Each case has a process of its own.

python benchmarks/reading_speed.py [--sizes 100000 1000000]
"""

import argparse
import gzip
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from workbench.core.errors import Error
from workbench.problems.reading import read_problems

TAGS, TYPES = ("ab", "ba", "any"), ("f32:f32:f32", "f16:f16:f32", "bf16:bf16:bf16", "u8:s8:s32")

# A header, and the line for problem i. No two lines are alike.
FORMATS: dict[str, tuple[str, Callable[[int], str]]] = {
    "matmul descriptors": ("", lambda i: f'{i + 1}x64:64x{i % 977 + 1}_n"net:fc{i}*2"'),
    "synthdnn lines": (
        "",
        lambda i: (
            f"--reset --stag={TAGS[i % 3]} --wtag={TAGS[i // 3 % 3]} --dtag=ab --dt={TYPES[i % 4]}  "
            f"{i + 1}x64:64x{i % 977 + 1}"
        ),
    ),
    "conv descriptors": ("", lambda i: f'mb{i + 1}ic64ih{i % 97 + 3}oc128kh3sh2ph1n"net:conv{i}"'),
    "bnorm descriptors": ("", lambda i: f'mb{i + 1}ic64ih{i % 97 + 3}n"net:bn{i}"'),
    "CSV rows": ("name,m,n,k,dtype,count", lambda i: f"fc{i},{i + 1},{i % 977 + 1},64,bf16,2"),
    "MIOpenDriver lines": (
        "",
        lambda i: (
            f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n {i + 1} -c 48 -H 30 "
            f"-W {i % 97 + 3} -k 96 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
        ),
    ),
}


def read(path: Path) -> str:
    started, used = time.perf_counter(), time.process_time()
    try:
        outcome = f"{len(read_problems(path)):,} problems"
    except Error:
        outcome = "refused"
    seconds, used = time.perf_counter() - started, time.process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{outcome:>20} {seconds:7.2f} s {used:7.2f} s of CPU {peak:6.0f} MiB"


def report(case: str, path: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        print(f"{case:<34}{pool.submit(read, path).result()}", flush=True)


def write(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def write_format(path: Path, name: str, count: int) -> Path:
    header, line = FORMATS[name]
    return write(path, (header if i < 0 else line(i) for i in range(-1, count)))


def refusals(folder: Path) -> None:
    path = folder / "set"
    report("an include cycle", write(path, ["--batch=set"]))
    write(folder / "0", [])
    for level in range(1, 31):
        write(folder / str(level), [f"--batch={level - 1}"] * 2)
    report("includes that double 30 times", folder / "30")
    lists = [f"--{name}={','.join(['ab'] * 1000)}" for name in ("stag", "wtag", "dtag")]
    report("a product of a billion", write(path, [*lists, "2x2:2x2"]))
    for name in ("matmul descriptors", "CSV rows"):
        report(f"1,100,000 {name}", write_format(path, name, 1_100_000))
    with path.open("wb") as file:
        file.truncate(2 << 30)
    report("a file of 2 GiB", path)
    with gzip.open(path, "wb", compresslevel=1) as packed:
        packed.writelines([b" " * (1 << 24)] * 128)
    report("2 GiB, gzipped", path)
    path.write_bytes(gzip.compress(b" " * (1 << 24)) * 128)
    report("2 GiB, in 128 gzip members", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as folder:
        for name in FORMATS:
            for size in sizes:
                report(name, write_format(Path(folder) / "set", name, size))
        refusals(Path(folder))


if __name__ == "__main__":
    main()
