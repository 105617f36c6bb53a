"""A tiling against the device: how full its memories are, and how evenly its blocks fill it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.units import ceil_div, format_bytes
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.graph.problem import Problem
from workbench.history.analysis.winners import ranked
from workbench.history.store.lookup import latest_trials
from workbench.history.text import counted
from workbench.plans.explain import Explanation
from workbench.space.knobs import config_of
from workbench.workloads.base import Workload
from workbench.workloads.search_spaces import Request, SearchSpace, without_empty


@dataclass(frozen=True)
class Use:
    what: str
    figures: str
    share: float


def uses(explained: Explanation) -> list[Use]:
    device = explained.device
    found = [
        Use(what, f"{format_bytes(used)} of {format_bytes(limit)}", used / limit)
        for what, used, limit in explained.capacities
        if limit
    ]
    waves = max(ceil_div(explained.blocks, device.units), 1)
    units = counted(device.units, get_backend(device.engine).hardware.unit)
    fill = f"{counted(explained.blocks, 'block')} in {counted(waves, 'wave')} on {units}"
    return [
        *found,
        Use("Wave fill", fill, explained.blocks / (waves * device.units)),
        Use("Useful work", f"{explained.waste:.1%} of the multiply-adds are padding", 1 - explained.waste),
    ]


def first_matmul(request: Request) -> Workload:
    for workload in request.program.workloads:
        if workload.problem.operation in ("matmul", "gated_matmul"):
            return workload
    raise Error("Tiles are for a graph's matmuls, and there is none here. Add one in the Graph tab.")


def default_tiles(request: Request, device: Device) -> str:
    for search_space in _search_spaces(request, device):
        if tiles := search_space.solver.to_tiles(search_space.problem, search_space.guesses[0]):
            return str(tiles)
    raise Error("No solver of this matmul takes tiles.")


def tiles_of_sizes(problem: Problem, sizes: Sequence[int]) -> str:
    block_m, block_n, tile_m, tile_n, step = sizes
    batch = [0] * (len(problem.output.shape) - 2)
    return str([[*batch, block_m, block_n], [*batch, tile_m, tile_n, 0], [*batch, 0, 0, step]])


def best_trial(request: Request, device: Device, history: Path) -> tuple[str, float] | None:
    """The tiles and time of the fastest stored config that can be written as tiles."""
    search_spaces = {search_space.solver.id: search_space for search_space in _search_spaces(request, device)}
    for row in ranked(latest_trials(history, first_matmul(request).key, device.name)):
        if (search_space := search_spaces.get(row["solver"])) and (
            tiles := search_space.solver.to_tiles(search_space.problem, config_of(row))
        ):
            return str(tiles), row["time_us"]
    return None


def _search_spaces(request: Request, device: Device) -> list[SearchSpace]:
    return without_empty(request.applicable(first_matmul(request), device))
