"""`wb.explain`: what a tile configuration does to a problem, in words, as loops and as a picture."""

import html
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import Error
from workbench.core.units import format_bytes
from workbench.engines.cuda.backend import H100
from workbench.engines.device import Device
from workbench.engines.registry import why_no_gpu
from workbench.graph.graph import Graph
from workbench.graph.problem import Problem
from workbench.lowering.attention import attention_of
from workbench.lowering.registry import descriptor_of
from workbench.ops.attention.op import Attention
from workbench.plans.attention_nest import AttentionNest, names_a_tile, read_tile
from workbench.plans.nests import WORKERS, Capacity, nest_type
from workbench.solvers.base import Solver
from workbench.solvers.gemm.cuda_quantised import weight_bits
from workbench.solvers.gemm.tensor_cores import operand_dtypes
from workbench.solvers.tiled import tiling_of
from workbench.space.knobs import Config
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling
from workbench.tensors.dtypes import itemsize
from workbench.workloads.search_spaces import Catalog, Request


@dataclass(frozen=True)
class Explanation:
    title: str
    levels: list[str]
    loop_nest: str
    memory: dict[str, int]  # bytes, by what holds them
    waste: float  # the share of the multiply-adds that is padding at the edges
    svg: str
    notes: list[str]
    device: Device  # whose limits apply
    blocks: int  # of level 1, in all
    capacities: list[Capacity]

    def __repr__(self) -> str:
        return "\n\n".join([self.title, "\n".join(self.levels), self.loop_nest, "\n".join(self._figures())])

    def _repr_html_(self) -> str:
        def listed(items: list[str]) -> str:
            return "<ul>" + "".join(f"<li>{html.escape(item)}</li>" for item in items) + "</ul>"

        loops = f'<pre style="white-space:pre;overflow-x:auto">{html.escape(self.loop_nest)}</pre>'
        problem, _, tiles = html.escape(self.title).partition("\n")
        title = f"<b>{problem}</b><br><code>{tiles}</code>"
        return f"<div>{title}{listed(self.levels)}{self.svg}{loops}{listed(self._figures())}</div>"

    def _figures(self) -> list[str]:
        # The keys of `memory` were released with the word "sums".
        memory = {what.replace("sums", "accumulators"): count for what, count in self.memory.items()}
        return [
            *(f"Memory for {what}: {format_bytes(count)}." for what, count in memory.items()),
            f"Waste at the edges: {self.waste:.1%} of the multiply-adds are padding.",
            *self.notes,
        ]


def explain(tiles: Any, graph: Graph, *, engine: str | None = None, device: int | None = None) -> Explanation:
    """Explains the graph's first matmul or convolution. It refuses the tiles that a plan would.

    For its first attention, `tiles` is a config with `block_m` and `block_n`, or else (queries, keys).
    """
    if not isinstance(graph, Graph):
        raise Error(f"explain takes tiles and then a wb.Graph, not {type(graph).__name__}.")
    request = Request.of(graph, engine)
    workload = next((workload for workload in request.program.workloads if workload.takes_tiles), None)
    attentions = [
        each.problem for each in request.program.workloads if isinstance(each.problem.op, Attention)
    ]
    if attentions and (workload is None or names_a_tile(tiles)):
        return _explain_attention(attentions[0], *read_tile(tiles), request.find_device(device))
    config = LoweringConfig.parse(tiles)
    if workload is None:
        raise Error("tiles are for matmuls and convolutions, and this graph has none.")
    problem = workload.problem
    tiling = tiling_of(problem, config)
    target = request.find_device(device)
    notes = list(tiling.warnings)
    if engine is None and tiling.family != "portable" and why_no_gpu():
        target = H100
        notes.append("These tiles are for a GPU, and there is none here, so the limits are an H100's.")
    (task,) = Catalog(request.program, target, [request.applicable(workload, target)]).tasks(tiles=config)
    (search_space,) = task.search_spaces
    knobs = search_space.guesses[0]
    notes.append(f"On {target.name} they select {search_space.solver.id}.")
    if tiling.inner is None and (complete := search_space.solver.to_tiles(problem, knobs)):
        tiling = replace(tiling, inner=tiling_of(problem, complete).inner)
        notes.append("They leave level 2 open, so the solver chose it.")
    return _explain_gemm(problem, config, tiling, search_space.solver.settings(knobs), target, notes)


def explain_config(problem: Problem, solver: Solver, config: Config, device: Device) -> Explanation | None:
    """None if the solver's config has no tiles."""
    try:
        settings = {id.removeprefix(f"{solver.id}."): value for id, value in config.items()}
        if isinstance(problem.op, Attention):
            has_tile = {"block_m", "block_n"} <= settings.keys()
            return _explain_attention(problem, *read_tile(settings), device) if has_tile else None
        tiles = solver.to_tiles(problem, config)
    except (KeyError, TypeError, ArithmeticError):  # a stored config may come from anywhere
        raise Error(f"{solver.id} does not know the config {config}.") from None
    return _explain_gemm(problem, tiles, tiling_of(problem, tiles), settings, device, []) if tiles else None


def _explain_gemm(
    problem: Problem,
    config: LoweringConfig,
    tiling: Tiling,
    settings: Config,
    target: Device,
    notes: list[str],
) -> Explanation:
    # The kernels' own view, in which batches that share B are more rows of one matrix.
    gemm = descriptor_of(problem)
    m, n = gemm.oriented((gemm.m, gemm.b_columns))
    if gemm.pixel_axis:
        notes.append(f"The convolution counts as a product of {m}×{gemm.k} by {gemm.k}×{n}.")
    elif gemm.second_b:
        notes.append(f"A gate's two products share each tile, so the output counts as {m}×{n}.")
    elif (m, n) != problem.output.shape[-2:]:
        notes.append(f"Batches that share an operand are stacked, so the output counts as {m}×{n}.")
    on_cores = operand_dtypes(gemm, target.capability)
    nest = nest_type(target)(
        gemm.batch,
        m,
        n,
        gemm.k,
        tiling,
        stages=settings.get("stages", 2),
        # Only tensor cores take narrow operands. Other kernels widen them as they load them.
        operand_bytes=itemsize(on_cores[0] if on_cores and tiling.family in WORKERS else gemm.accumulator),
        weight_bits=weight_bits(gemm) if tiling.family == "quantised" else None,
    )
    title = f"{problem}\n{config}"
    return Explanation(
        title,
        nest.levels(),
        nest.loops(),
        nest.memory(),
        nest.waste(),
        nest.svg(),
        notes,
        target,
        nest.blocks,
        nest.capacities(target),
    )


def _explain_attention(problem: Problem, block_m: int, block_n: int, device: Device) -> Explanation:
    attention = attention_of(problem)
    nest = AttentionNest(attention, block_m, block_n)
    notes = ["These figures are for full key lengths."] * bool(attention.kv_lengths)
    if attention.group > 1:
        notes.append(
            f"A solver may pack the {attention.group} heads that share K and V into one block's rows."
        )
    title = f"{problem}\n{block_m} queries by {block_n} keys"
    figures = (nest.levels(), nest.loops(), nest.memory(), nest.waste(), nest.svg())
    return Explanation(title, *figures, notes, device, nest.blocks, [])
