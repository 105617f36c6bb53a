"""What the GEMM solvers share. A convolution reaches them as a matmul whose operands are gathered."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.packing import Packed
from workbench.lowering.registry import LOWERINGS, descriptor_of
from workbench.ops.conv import CONVOLUTIONS
from workbench.solvers.base import Binder, InvokeParams, Invoker, ShippedSolver, Solution
from workbench.solvers.direct import common as direct
from workbench.solvers.passes import one_after_another
from workbench.space.knobs import Config, Knob, config_json
from workbench.space.mlir import Attribute, Word
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.space.tiles import Level, LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import itemsize

GUESSES = 12
SPLITS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
EVEN_TILES = Rule("block_n % 2 == 0 and tile_n % 2 == 0", "a tile holds both products of each gated output")

Settings = dict[str, Any]


class GemmSolver(ShippedSolver):
    """An implicit-GEMM kernel. `packed` gives its descriptor of a problem, and any copies that it needs."""

    operations: tuple[str, ...] = ("matmul", "gated_matmul", *CONVOLUTIONS)
    scope = "matmuls and convolutions"
    workspace_knobs: tuple[str, ...] | None = ("split_k",)
    gained_knobs = MappingProxyType({"split_k": 1})
    inner_tile = "tile"  # what its knobs call the tile inside a block
    settled_knobs: tuple[str, ...] = ("stages", "group_m", "staged")  # the model chooses them for each tile
    rival_knob = ""  # a knob that the model chooses poorly, so the guesses try more than one value
    guesses_fewer_stages = False  # whether the best guess is also tried with a shallower pipeline

    @abstractmethod
    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None: ...

    @abstractmethod
    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space: ...

    @abstractmethod
    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        """A rough cost model. Each knob is an array with one value for each config."""

    @abstractmethod
    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        """`alt` multiplies f16 operands as bfloat16."""

    def scratch_size(self, gemm: GemmDescriptor, device: Device, knobs: Settings) -> int:
        sums = knobs["split_k"] * gemm.batch * gemm.m * gemm.n
        return sums * itemsize(gemm.accumulator) if knobs["split_k"] > 1 else 0

    def packed(self, problem: Problem, device: Device) -> Packed:
        return Packed(descriptor_of(problem))

    def copy(self, gemm: GemmDescriptor, device: Device) -> Solution:
        raise NotImplementedError

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return super().refusal(problem, device) or self.why_not_packed(problem, device)

    def why_not_packed(self, problem: Problem, device: Device) -> str | None:
        packed = self.packed(problem, device)
        if any(each.varying and not each.varying_axis for each in (packed.gemm, *packed.copies)):
            return "its copies would not keep the axis that varies outermost"
        return self.why_not(packed.gemm, device)

    def space(self, problem: Problem, device: Device) -> Space:
        return self.space_of(self.packed(problem, device).gemm, device)

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        columns = space.columns(space.listing.points)
        tiles = self._best_tiles(self.packed(problem, device).gemm, device, space, columns)
        shallower = self._shallower(tiles[0], columns) if self.guesses_fewer_stages else []
        return [*tiles[: GUESSES // 2], *shallower, *tiles[GUESSES // 2 :]]

    def _shallower(self, config: Config, columns: Settings) -> list[Config]:
        """The legal config, if there is one, that differs only in having the next fewer stages."""
        knobs = self.settings(config)
        if "stages" not in knobs:
            return []
        agrees = np.all([columns[name] == value for name, value in knobs.items() if name != "stages"], axis=0)
        depths = columns["stages"][agrees & (columns["stages"] < knobs["stages"])]
        return [{**config, f"{self.id}.stages": int(depths.max())}] if depths.size else []

    def _best_tiles(
        self, gemm: GemmDescriptor, device: Device, space: Space, columns: Settings
    ) -> list[Config]:
        costs = self.cycles(gemm, device, **columns)
        best, sides = self._distinct_tiles(space, costs), columns.get(self.rival_knob)
        if sides is None or len(np.unique(sides)) < 2:
            return best
        others = self._distinct_tiles(
            space, costs + 1e12 * (sides == self.settings(best[0])[self.rival_knob])
        )
        in_turns = {config_json(c): c for pair in zip(best, others, strict=False) for c in pair}
        return list(in_turns.values())[:GUESSES]

    def _distinct_tiles(self, space: Space, costs: np.ndarray) -> list[Config]:
        by_tiles: dict[tuple[Any, ...], Config] = {}
        for config in space.cheapest(lambda **_: costs, 16 * GUESSES):
            tiles = (v for name, v in self.settings(config).items() if name not in self.settled_knobs)
            by_tiles.setdefault(tuple(tiles), config)
        return list(by_tiles.values())[:GUESSES]

    def workspace_size(self, problem: Problem, device: Device, config: Config) -> int:
        packed = self.packed(problem, device)
        return packed.nbytes + self.scratch_size(packed.gemm, device, self.settings(config))

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        packed, knobs = self.packed(problem, device), self.settings(config)
        gemm, before, after = packed.gemm, [self.copy(each, device) for each in packed.copies], []
        if (splits := knobs.get("split_k", 1)) > 1:
            gemm, sums = gemm.split(splits, packed.nbytes)
            after.append(direct.sum_of_splits(sums, device))
        size = self.workspace_size(problem, device, config)

        def in_mode(alt: bool, alternate: Solution | None = None) -> Solution:
            product = self.kernel(gemm, device, knobs, alt, packed.nbytes)
            return one_after_another([*before, product, *after], size, alternate)

        if not has_f16_operand(problem):
            return in_mode(False)
        return in_mode(False, in_mode(any(operand.dtype == "f16" for operand in gemm.operands)))

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        oriented = descriptor_of(problem).oriented
        knobs = dict(zip(("block_m", "block_n"), oriented(tiling.block), strict=True))
        if tiling.inner:
            names = (f"{self.inner_tile}_m", f"{self.inner_tile}_n")
            knobs |= dict(zip(names, oriented(tiling.inner), strict=True))
        return {**self.gained_knobs, **tiling.extras, **knobs, "block_k": tiling.step}

    def tile_extras(self, knobs: Settings, *names: str) -> dict[str, int]:
        """The knobs that a tile configuration spells out. `from_tiling` restores those left out."""
        gained = {
            name: knobs[name] for name, usual in self.gained_knobs.items() if knobs.get(name, usual) != usual
        }
        return {name: knobs[name] for name in names} | gained

    def split_knob(self, gemm: GemmDescriptor, values: tuple[int, ...], least_depth: int) -> Knob:
        useful = [value for value in values if value == 1 or value * least_depth <= gemm.k]
        if gemm.varying_axis == "batch":  # the splits would come before it
            values, useful = (1,), [1]
        return self.knob("split_k", values, "Parts that K is cut into, and summed from", choices=useful)


def defines_of(knobs: Settings, alt: bool) -> dict[str, Any]:
    """`split_k` is left out, because kernels get it from the descriptor."""
    return {name.upper(): value for name, value in knobs.items() if name != "split_k"} | {
        "FP16_ALT": int(alt)
    }


def split_rule(parts: str = "split_k") -> Rule:
    """It reads `split_constants`. `parts` is the expression for how many pieces K is cut into."""
    return Rule(
        f"{parts} == 1 or {parts} * batch * ceil_div(m, block_m) * ceil_div(n, block_n) <= most_blocks",
        "splitting K only serves to fill the GPU",
    )


def gated_rules(gemm: GemmDescriptor, *rules: Rule) -> tuple[Rule, ...]:
    """The rules that only a gated matmul has, in which half of a tile's columns are each product's."""
    return (*rules, Rule("split_k == 1", "a gated matmul stores no partial sums")) if gemm.second_b else ()


def split_constants(gemm: GemmDescriptor, most_blocks: int) -> dict[str, int]:
    return {"batch": gemm.batch, "m": gemm.m, "n": gemm.b_columns, "most_blocks": most_blocks}


def split_cycles(gemm: GemmDescriptor, split_k: Any) -> Any:
    """The cost of a second launch, and of writing the partial sums to L2 and reading them back."""
    return (split_k > 1) * (3000 + split_k * (gemm.batch * gemm.m * gemm.n / 280))


def group_span(gemm: GemmDescriptor, step: int) -> int:
    """How many consecutive K of a step share one scale and one zero point."""
    k = gemm.axes.k
    return math.gcd(
        step, *(1 if t.stride(k) else t.contiguous_extent(k) for t in gemm.quantisation if t.uses(k))
    )


def b_is_ready(gemm: GemmDescriptor, params: InvokeParams) -> bool:
    """Whether a kernel may read B while the kernel before it is still running."""
    return all(b.scratch_at is None and int(b.name[1:]) in params.ready_inputs for b in gemm.factors[1:])


def prepacking_invoker(launches: Binder, packers: Sequence[Function], blocks: int, threads: int) -> Invoker:
    """If there is a packer, it packs B once, and `launches` is given the packed copy in B's place."""

    def on_packed(params: InvokeParams) -> Sequence[Launch]:
        return launches(replace(params, inputs=(params.inputs[0], params.prepacked, *params.inputs[2:])))

    def prepack(params: InvokeParams) -> list[Launch]:
        launching: dict[str, Any] = {"grid": (blocks,), "block": (threads,), "stream": params.stream}
        return [packer.bind(params.inputs[1], params.prepacked, **launching) for packer in packers]

    return Invoker(on_packed, prepack) if packers else Invoker(launches)


def has_f16_operand(problem: Problem) -> bool:
    return problem.op.is_contraction and any(spec.dtype == "f16" for spec in problem.operands[:2])


def tile_count(gemm: GemmDescriptor, block_m: Any, block_n: Any) -> Any:
    """The block sizes may be arrays, as in the cost models."""
    return gemm.batch * ceil_div(gemm.m, block_m) * ceil_div(gemm.b_columns, block_n)


def usable_sms(device: Device) -> int:
    """By clusters of more than two blocks, which leave some SMs of each GPC unused."""
    return device.sm_count * 10 // 11


def waves(tiles: Any, device: Device) -> Any:
    return ceil_div(tiles, device.units)


def batch_loops(problem: Problem) -> int:
    """How many batch loops a tile configuration lists."""
    return LOWERINGS[problem.operation].tiled_loops(problem)[0]


def three_levels(problem: Problem, knobs: Settings) -> LoweringConfig:
    gemm, batch = descriptor_of(problem), batch_loops(problem)
    block = (1,) * batch + gemm.oriented((knobs["block_m"], knobs["block_n"]))
    tile = (0,) * batch + gemm.oriented((knobs["tile_m"], knobs["tile_n"])) + (0,)
    step = (0,) * batch + (0, 0, knobs["block_k"])
    if knobs.get("split_k", 1) == 1:
        return LoweringConfig(tuple(Level("", sizes) for sizes in (block, tile, step)))
    levels = (Level("workgroup", (*block, 0)), Level("reduction", step), Level("thread", tile))
    return LoweringConfig(levels, "iree_gpu", options={"split_k": knobs["split_k"]})


def tensor_core_levels(
    problem: Problem, kind: str, block: tuple[int, int, int], subgroup: tuple[int, int], **extras: int
) -> LoweringConfig:
    """`subgroup` is in elements; it is printed in intrinsic tiles of 16 by 8 by 16."""
    gemm, batch = descriptor_of(problem), batch_loops(problem)
    rows, columns = gemm.oriented(subgroup)
    levels = (
        Level("workgroup", (1,) * batch + gemm.oriented(block[:2]) + (0,)),
        Level("reduction", (0,) * batch + (0, 0, block[2] // 16)),
        Level("subgroup", (0,) * batch + (rows // 16, columns // 8, 0)),
    )
    name = Word(f"NV_{kind}_F32_16x8x16_{problem.inputs[0].dtype.upper()}")
    options = {"mma_kind": Attribute("#iree_gpu.mma_layout", (name,), {}), **extras}
    return LoweringConfig(levels, "iree_gpu", options=options)
