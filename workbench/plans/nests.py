"""The loop nest that a tiling makes on each backend: its levels, memory and padding."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from workbench.core.errors import Unsupported
from workbench.core.units import ceil_div, round_up
from workbench.engines.device import Device
from workbench.plans.picture import Nesting, draw
from workbench.space.tiling import Tiling

# What computes a level 2 tile, in the families that use tensor cores.
WORKERS = {"mma": "warp", "wgmma": "warpgroup", "skinny": "warp", "quantised": "warpgroup"}
# Every NVIDIA GPU since Kepler has 65,536 registers of 4 bytes on an SM.
_REGISTER_FILE = 256 << 10


class Capacity(NamedTuple):
    what: str
    used: int
    limit: int  # in bytes; 0 if it is not known


@dataclass(frozen=True)
class Nest(ABC):
    block_owner: ClassVar[str]
    inner_loops: ClassVar[str]
    staging_verb: ClassVar[str]

    batch: int
    m: int
    n: int
    k: int
    tiling: Tiling
    stages: int
    operand_bytes: int
    weight_bits: int | None = None  # if B stays narrower than A until it is in registers

    @property
    def _sizes(self) -> tuple[int, int, int, int, int]:
        return (*self.tiling.block, *(self.tiling.inner or self.tiling.block), self.tiling.step)

    @property
    def blocks(self) -> int:
        return self.batch * ceil_div(self.m, self.tiling.block[0]) * ceil_div(self.n, self.tiling.block[1])

    def levels(self) -> list[str]:
        block_m, block_n, tile_m, tile_n, step = self._sizes
        tiles = ceil_div(block_m, tile_m) * ceil_div(block_n, tile_n)
        output = f"{'the' if self.batch == 1 else 'each'} {self.m}×{self.n} output"
        return [
            f"Level 1: {output} is cut into {block_m}×{block_n} blocks, {self.block_owner}: "
            f"{self.blocks} in all.",
            f"Level 2: a block's parallel loops are cut into {tile_m}×{tile_n} tiles of accumulators, "
            f"{self._tile_owner}: {tiles} a block.",
            f"Level 3: the reduction over K = {self.k} goes in steps of {step}: "
            f"{ceil_div(self.k, step)} in all.",
        ]

    def loops(self) -> str:
        block_m, block_n, tile_m, tile_n, step = self._sizes
        slices = f"{block_m}×{step} of A and {step}×{block_n} of B"
        loops = [(f"b in range({self.batch})", "in parallel")] * (self.batch > 1) + [
            (f"m0 in range(0, {self.m}, {block_m})", "level 1, in parallel"),
            (f"n0 in range(0, {self.n}, {block_n})", "level 1, in parallel"),
            (f"k0 in range(0, {self.k}, {step})", f"level 3: {self.staging_verb} {slices}"),
            (f"n1 in range(n0, n0 + {block_n}, {tile_n})", self.inner_loops),
            (f"m1 in range(m0, m0 + {block_m}, {tile_m})", self.inner_loops),
        ]
        heads = ["  " * depth + f"for {loop}:" for depth, (loop, _) in enumerate(loops)]
        width = max(map(len, heads))
        lines = [f"{head:<{width}}  # {remark}" for head, (_, remark) in zip(heads, loops, strict=True)]
        rows, columns = f"m1:m1+{tile_m}", f"n1:n1+{tile_n}"
        depth, b = f"k0:k0+{step}", "b, " * (self.batch > 1)
        body = [f"C[{b}{rows}, {columns}] += A[{b}{rows}, {depth}] @ B[{b}{depth}, {columns}]"]
        if block_m % tile_m or block_n % tile_n:
            body.insert(0, "# What a tile has past its block's edge is dropped.")
        return "\n".join(lines + ["  " * len(loops) + line for line in body])

    def memory(self) -> dict[str, int]:
        block_m, block_n, tile_m, tile_n, step = self._sizes
        copies, place = self._staging
        row_bits = 8 * self.operand_bytes * block_m + (self.weight_bits or 8 * self.operand_bytes) * block_n
        return {
            "a level 1 block's sums": 4 * block_m * block_n,
            "a level 2 tile's sums": 4 * tile_m * tile_n,
            f"level 3's slices of A and B, {place}": copies * row_bits * step // 8,
        }

    def waste(self) -> float:
        padded = math.prod(self._computed())
        return 1 - self.m * self.n * self.k / padded if padded else 0.0

    def svg(self) -> str:
        block_m, block_n, tile_m, tile_n, step = self._sizes
        m, n, k = self._computed(pad_every_block=False)
        block = (block_m, block_n)
        return draw(
            Nesting((self.m, self.n), block, (m, n)),
            Nesting(block, (tile_m, tile_n), (round_up(block_m, tile_m), round_up(block_n, tile_n))),
            Nesting((block_m, self.k), (block_m, step), (block_m, k)),
        )

    @abstractmethod
    def capacities(self, device: Device) -> list[Capacity]:
        """How much of each of the device's memories the nest takes."""

    @property
    @abstractmethod
    def _tile_owner(self) -> str: ...

    @property
    @abstractmethod
    def _staging(self) -> tuple[int, str]:
        """How many copies of level 3's slices are kept, and where."""

    @abstractmethod
    def _computed(self, pad_every_block: bool = True) -> tuple[int, int, int]:
        """M, N and K with their padding."""


class GpuNest(Nest):
    block_owner = "one for each thread block"
    inner_loops = "level 2, in parallel"
    staging_verb = "stage"

    @property
    def _tile_owner(self) -> str:
        return f"one for each {WORKERS.get(self.tiling.family, 'thread')}"

    @property
    def _staging(self) -> tuple[int, str]:
        return self.stages, f"{self.stages} deep in shared memory"

    def capacities(self, device: Device) -> list[Capacity]:
        block, _, slices = self.memory().values()
        return [
            Capacity("Shared memory, for the slices of A and B", slices, device.shared_memory),
            Capacity("Registers, for a block's accumulators", block, _REGISTER_FILE),
        ]

    def _computed(self, pad_every_block: bool = True) -> tuple[int, int, int]:
        """A GPU pads the problem to whole blocks and steps."""
        block_m, block_n, _, _, step = self._sizes
        return round_up(self.m, block_m), round_up(self.n, block_n), round_up(self.k, step)


class CpuNest(Nest):
    block_owner = "distributed to threads"
    inner_loops = "level 2"
    staging_verb = "pack"
    _tile_owner = "computed one after another"
    _staging = (1, "packed")

    def capacities(self, device: Device) -> list[Capacity]:
        block, tile, slices = self.memory().values()
        registers = 4 * device.vector_lanes * device.vector_registers
        return [
            Capacity("Vector registers, for a tile's accumulators", tile, registers),
            Capacity("L2 cache, for the slices and a block's accumulators", slices + block, device.l2_bytes),
        ]

    def _computed(self, pad_every_block: bool = True) -> tuple[int, int, int]:
        """The CPU pads each block to whole tiles."""
        block_m, block_n, tile_m, tile_n, _ = self._sizes

        def padded(extent: int, block: int, tile: int) -> int:
            whole, rest = divmod(extent, block)
            return whole * (round_up(block, tile) if pad_every_block else block) + round_up(rest, tile)

        return padded(self.m, block_m, tile_m), padded(self.n, block_n, tile_n), self.k


_NESTS: dict[str, type[Nest]] = {"cuda": GpuNest, "cpu": CpuNest}


def nest_type(device: Device) -> type[Nest]:
    if device.engine not in _NESTS:
        raise Unsupported(f"Tiles cannot be explained for the {device.engine} engine.")
    return _NESTS[device.engine]
