"""`wb.explain`: what a tile configuration does to a matmul, in words, as loops and as a picture."""

import html
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import Error
from workbench.core.units import ceil_div, format_bytes, round_up
from workbench.graph.fusion import problems_of
from workbench.graph.graph import Graph
from workbench.graph.problem import Problem
from workbench.plans.picture import Nesting, draw
from workbench.solvers.offers import Request
from workbench.solvers.tiled import tiling_of
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

_WORKERS = {"simt": "thread", "mma": "warp", "wgmma": "warpgroup"}


@dataclass(frozen=True)
class Explanation:
    title: str
    levels: list[str]
    loop_nest: str
    memory: dict[str, int]  # bytes, by what holds them
    waste: float  # the share of the multiply-adds that is padding at the edges
    svg: str
    notes: list[str]

    def __repr__(self) -> str:
        return "\n\n".join([self.title, "\n".join(self.levels), self.loop_nest, "\n".join(self._figures())])

    def _repr_html_(self) -> str:
        def listed(items: list[str]) -> str:
            return "<ul>" + "".join(f"<li>{html.escape(item)}</li>" for item in items) + "</ul>"

        loops = f"<pre>{html.escape(self.loop_nest)}</pre>"
        return (
            f"<b>{html.escape(self.title)}</b>{listed(self.levels)}{self.svg}{loops}{listed(self._figures())}"
        )

    def _figures(self) -> list[str]:
        memory = [f"Memory for {what}: {format_bytes(count)}." for what, count in self.memory.items()]
        return [
            *memory,
            f"Waste at the edges: {self.waste:.1%} of the multiply-adds are padding.",
            *self.notes,
        ]


def explain(tiles: Any, graph: Graph, *, engine: str | None = None, device: int | None = None) -> Explanation:
    """Explains the graph's first matmul. Tiles that its solver would refuse are refused here too."""
    if not isinstance(graph, Graph):
        raise Error(f"explain takes tiles and then a wb.Graph, not {type(graph).__name__}.")
    config = LoweringConfig.parse(tiles)
    problem = next((problem for problem in problems_of(graph) if problem.operation == "matmul"), None)
    if problem is None:
        raise Error("tiles are for matmuls, and this graph has none.")
    tiling, notes = tiling_of(problem, config), []
    request = replace(Request.of(graph, engine, None, will_check=False), problems=[problem])
    target = request.find_device(device)
    is_gpu = target.engine == "cuda" or tiling.family != "portable"
    stages = tiling.extras.get("stages", 2)
    if is_gpu and target.engine == "cpu" and engine is None:
        notes.append("This configuration is for a GPU, and there is none here to check its limits against.")
    else:
        (offer,) = request.narrow(target, None, config)[0][0]
        knobs = offer.guesses[0]
        notes.append(f"On {target.name} it selects {offer.solver.id}.")
        if tiling.inner is None and (complete := offer.solver.to_tiles(problem, knobs)):
            tiling = replace(tiling, inner=tiling_of(problem, complete).inner)
        stages = offer.solver.settings(knobs).get("stages", 2)
    return _describe(problem, config, tiling, is_gpu, stages, notes)


def _describe(
    problem: Problem, config: LoweringConfig, tiling: Tiling, is_gpu: bool, stages: int, notes: list[str]
) -> Explanation:
    (*_, m, n), k = problem.output.shape, problem.reduction_length
    (block_m, block_n), (tile_m, tile_n), step = tiling.block, tiling.inner or tiling.block, tiling.step
    batch = problem.output.size // (m * n)
    blocks = batch * ceil_div(m, block_m) * ceil_div(n, block_n)
    tiles = ceil_div(block_m, tile_m) * ceil_div(block_n, tile_n)
    worker = _WORKERS.get(tiling.family, "thread")
    owner = "one for each thread block" if is_gpu else "distributed to threads"
    holder = f"one for each {worker}" if is_gpu else "computed one after another"
    levels = [
        f"Level 1: the {m}×{n} output is cut into {block_m}×{block_n} blocks, {owner}: {blocks} in all.",
        f"Level 2: a block's parallel loops are cut into {tile_m}×{tile_n} tiles of sums in registers, {holder}: {tiles} a block.",
        f"Level 3: the reduction over K = {k} goes in steps of {step}: {ceil_div(k, step)} of them.",
    ]
    loops = [f"for b in range({batch}):  # in parallel"] * (batch > 1) + [
        f"for m0 in range(0, {m}, {block_m}):  # level 1, in parallel",
        f"for n0 in range(0, {n}, {block_n}):  # level 1, in parallel",
        f"for k0 in range(0, {k}, {step}):  # level 3: {'stage' if is_gpu else 'pack'} {block_m}×{step} of A and {step}×{block_n} of B",
        f"for m1 in range(m0, m0 + {block_m}, {tile_m}):  # level 2{', in parallel' * is_gpu}",
        f"for n1 in range(n0, n0 + {block_n}, {tile_n}):  # level 2{', in parallel' * is_gpu}",
        f"C[m1:m1+{tile_m}, n1:n1+{tile_n}] += A[m1:m1+{tile_m}, k0:k0+{step}] @ B[k0:k0+{step}, n1:n1+{tile_n}]",
    ]
    # Only tensor cores take their operands in 16 bits; the others widen them to f32 on the way in.
    operand_bytes = problem.inputs[0].itemsize if tiling.family in ("mma", "wgmma") else 4
    slices = f"level 3's slices of A and B, {f'{stages} deep in shared memory' if is_gpu else 'packed'}"
    memory = {
        "a level 1 block's sums": 4 * block_m * block_n,
        "a level 2 tile's sums": 4 * tile_m * tile_n,
        slices: (stages if is_gpu else 1) * operand_bytes * (block_m + block_n) * step,
    }

    def computed(extent: int, block: int, tile: int) -> int:
        """A GPU pads to whole blocks; the CPU pads each block to whole tiles."""
        whole, rest = divmod(extent, block)
        return round_up(extent, block) if is_gpu else whole * round_up(block, tile) + round_up(rest, tile)

    padded = (
        computed(m, block_m, tile_m) * computed(n, block_n, tile_n) * (round_up(k, step) if is_gpu else k)
    )
    waste = 1 - m * n * k / padded if padded else 0.0
    picture = draw(
        Nesting((m, n), (block_m, block_n)),
        Nesting((block_m, block_n), (tile_m, tile_n)),
        Nesting((block_m, k), (block_m, step)),
    )
    nest = "\n".join("  " * depth + line for depth, line in enumerate(loops))
    return Explanation(f"{config} on {problem}", levels, nest, memory, waste, picture, notes)
