"""Kernels that are slowed by one cause each. With the knob SLOW at 0, each is its own mended twin."""

import csv
import functools
import json
import lzma
import re
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from workbench.profiling.reading import read_launches
from workbench.profiling.record import ProfileRecord

M = 1 << 20
# The pages that Nsight Compute printed for all of these. benchmarks/profile_times.py records them.
RECORDING = Path(__file__).parents[1] / "fixtures/ncu-pages.json.xz"


@dataclass(frozen=True)
class Case:
    cause: str
    name: str
    arrays: dict[str, int]  # their lengths; the first is the result
    grid: Any
    block: Any = 256
    scalars: dict[str, int] = field(default_factory=dict)
    dtype: type = np.float32

    @property
    def names(self) -> tuple[str, str]:
        """In the recording, by the value of SLOW."""
        return f"{self.name}-mended", f"{self.name}-slow"

    def kernel(self) -> wb.Kernel:
        """Its floats are small whole numbers, so a sum is the same in any order."""
        (result, size), *inputs = self.arrays.items()
        draw = np.random.default_rng(0).integers
        values = {
            name: draw(0, 3 if self.dtype is np.float32 else 1 << 30, count).astype(self.dtype)
            for name, count in inputs
        }
        return wb.Kernel(
            Path(__file__).parent / "slowed" / f"{self.cause.replace(' ', '_')}.cu",
            self.name,
            args={result: np.zeros(size, self.dtype), **values, **self.scalars},
            knobs={"SLOW": [0, 1]},
            grid=self.grid,
            block=self.block,
        )


def _both(count):
    return {"y": count, "x": count}


_SQUARES = {"c": M, "a": M, "b": M}
_U = np.uint32

CASES = [
    Case("uncoalesced", "scale_matrix", _both(4 * M), 4 * M // 256, scalars={"side": 2048}),
    Case("uncoalesced", "row_sums", {"y": M // 8, "x": 8 * M}, M // 8 // 256),
    Case("bank conflicts", "transpose", _both(4 * M), (64, 64), (32, 8), {"side": 2048}),
    Case("bank conflicts", "running_values", _both(M), M // 256, scalars={"turns": 64}),
    Case("spills", "many_states", _both(M // 2), M // 512, scalars={"turns": 16}, dtype=_U),
    Case("spills", "rolled_array", _both(M // 2), M // 512, scalars={"turns": 16}, dtype=_U),
    Case("too few blocks", "add_one", _both(4 * M), "8 if SLOW else 4096", scalars={"n": 4 * M}),
    Case(
        "too few blocks",
        "hash_chain",
        _both(M),
        "132 if SLOW else 16384",
        64,
        {"n": M, "turns": 100},
        _U,
    ),
    Case("divergence", "four_ways", _both(M), M // 256, scalars={"turns": 300}, dtype=_U),
    Case("divergence", "uneven_loop", _both(M), M // 256, scalars={"turns": 600}, dtype=_U),
    Case("atomics", "total", {"y": 1, "x": 2 * M}, 1024, scalars={"n": 2 * M}),
    Case("atomics", "block_totals", {"y": 1024, "x": M}, 1024, scalars={"n": M}),
]
# The rules were drafted without these, and then checked on them.
HELD_OUT = [
    Case("uncoalesced", "plain_matmul", _SQUARES, (32, 128), (32, 8), {"side": 1024}),
    Case("bank conflicts", "tiled_matmul", _SQUARES, (32, 32), (32, 32), {"side": 1024}),
    Case("spills", "outer_products", {"y": 64 * 528 * 256, "x": M}, 528, scalars={"turns": 256}),
    Case(
        "too few blocks",
        "row_maxima",
        {"y": 8192, "x": 8 * M},
        "64 if SLOW else 8192",
        scalars={"rows": 8192},
    ),
    Case("divergence", "odd_or_even", _both(M), M // 256, scalars={"turns": 200}),
    Case("atomics", "histogram", {"y": 256, "x": 8 * M}, 528, scalars={"n": 8 * M}, dtype=_U),
    Case("uncoalesced", "chunk_sums", {"y": M // 2, "x": 8 * M}, M // 512),
    Case("uncoalesced", "gather", {"y": 2 * M, "x": 16 * M}, 2 * M // 256),
    Case("bank conflicts", "scattered_stores", _both(M), M // 256, scalars={"turns": 32}),
    Case("spills", "private_table", _both(M // 2), M // 512, scalars={"turns": 128}, dtype=_U),
    Case("too few blocks", "tree_sum", {"y": 1, "x": 4 * M}, "1 if SLOW else 264", 1024, {"n": 4 * M}),
    Case("divergence", "short_branches", _both(M), M // 256, scalars={"turns": 50}),
    Case("divergence", "lanes_in_turn", _both(M // 2), M // 512, scalars={"turns": 128}),
    Case("atomics", "tickets", _both(4 * M), 4 * M // 256, dtype=_U),
    Case("atomics", "shared_maximum", _both(M), M // 256, scalars={"turns": 32}, dtype=_U),
    Case("uncoalesced", "scale_records", _both(8 * M), M // 256),
    Case("bank conflicts", "tile_row_sums", {"y": M // 4, "x": 8 * M}, 2048, 128),
    Case("divergence", "predicated", _both(M), M // 256, scalars={"turns": 300}, dtype=_U),
    Case("atomics", "integer_total", {"y": 4, "x": 4 * M}, 4 * M // 256, dtype=_U),
]


def _matmul(m, n, k, dtype="bf16"):
    g = wb.Graph("matmul")
    g.output("c", g.matmul(g.tensor("a", (m, k), dtype), g.tensor("b", (k, n), dtype, layout="ba")))
    return g


def _of(operation, shape, names="x"):
    g = wb.Graph(operation)
    g.output("y", getattr(g, operation)(*(g.tensor(name, shape, "bf16") for name in names)))
    return g


# The built-in solvers' default configs on problems that suit them, by name: a graph and its solver.
FAST = {
    "matmul_4096": lambda: (_matmul(4096, 4096, 4096), "cuda_wgmma"),
    "matmul_1024": lambda: (_matmul(1024, 1024, 1024), "cuda_wgmma"),
    "matmul_512": lambda: (_matmul(512, 512, 512), "cuda_wgmma"),
    "matmul_128_rows": lambda: (_matmul(128, 4096, 4096), "cuda_wgmma"),
    "matmul_1_row": lambda: (_matmul(1, 4096, 4096), "cuda_skinny"),
    "matmul_mma": lambda: (_matmul(2048, 2048, 2048), "cuda_mma"),
    "matmul_f32": lambda: (_matmul(2048, 2048, 2048, "f32"), "cuda_simt"),
    "matmul_long_k": lambda: (_matmul(256, 256, 32768), "cuda_wgmma"),
    "matmul_short_k": lambda: (_matmul(512, 3072, 768), "cuda_wgmma"),
    "matmul_unaligned": lambda: (_matmul(2047, 2049, 2051), "cuda_repack"),
    "matmul_16_rows": lambda: (_matmul(16, 14336, 4096), "cuda_wgmma"),
    "softmax": lambda: (_of("softmax", (4096, 4096)), "cuda_rows"),
    "attention": lambda: (_of("attention", (4, 16, 1024, 128), "qkv"), "cuda_attention_wgmma"),
}


@functools.cache
def pages(path=RECORDING):
    """By name: the `device`, and the `raw` and `source` pages of its launches."""
    return json.loads(lzma.decompress(path.read_bytes()))


def recorded(name, path=RECORDING):
    own = pages(path)[name]
    launches = [launch for _, launch in read_launches(own["raw"], own["source"])]
    return ProfileRecord(name, own["device"], name, {}, launches)


def split_pages(names, device, raw, source):
    """Those of one report, in which each name launched on a stream of its own."""
    header, units, *rows = raw[raw.index('"ID"') :].splitlines(keepends=True)
    tables = re.split(r'^(?="Kernel Name",)', source, flags=re.MULTILINE)[1:]
    streams = (row["Stream"] for row in csv.DictReader([header, *rows]))
    split = {}
    for name, (_, own) in zip(
        names, groupby(zip(streams, rows, tables, strict=True), itemgetter(0)), strict=True
    ):
        _, rows, tables = zip(*own, strict=True)
        split[name] = {"device": device, "raw": "".join([header, units, *rows]), "source": "".join(tables)}
    return split
