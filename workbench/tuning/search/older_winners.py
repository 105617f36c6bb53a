"""After an upgrade, a sweep starts from the configs that won before it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.history.analysis.upgrades import version_of
from workbench.history.analysis.winners import ranked
from workbench.history.store.schema import Row
from workbench.solvers.implementation import sources_object
from workbench.space.knobs import Config
from workbench.tuning.search.stored_configs import legal_config, with_gained_knobs
from workbench.workloads.search_spaces import SearchSpace

_LEADERS = 3


def older_winners(search_spaces: Sequence[SearchSpace], trials: Sequence[Row]) -> list[tuple[int, Config]]:
    """The leaders, and each solver's best, that were timed with older code or another compiler.

    Each config comes with the number of its search space. The fastest is first.
    """
    numbers = {each.solver.id: number for number, each in enumerate(search_spaces)}
    own = [
        with_gained_knobs(search_spaces[numbers[row["solver"]]], row)
        for row in trials
        if row["solver"] in numbers
    ]
    if any(each.is_narrowed for each in search_spaces):  # the winner may lie outside the sweep
        own = [row for row in own if _config_in(search_spaces[numbers[row["solver"]]], row) is not None]
    leaders: list[tuple[int, Config, Row]] = []
    for row in ranked(own):
        number = numbers[row["solver"]]
        is_wanted = len(leaders) < _LEADERS or all(number != other for other, _, _ in leaders)
        if is_wanted and (config := _config_in(search_spaces[number], row)) is not None:
            leaders.append((number, config, row))
    return [(n, config) for n, config, row in leaders if _is_outdated(search_spaces[n], config, row)]


def illegal_winners(search_spaces: Sequence[SearchSpace], trials: Sequence[Row]) -> list[Row]:
    """The trials that lead the history's ranking, although their solvers no longer allow their configs."""
    by_id, illegal = {each.solver.id: each for each in search_spaces}, []
    for row in ranked(trials) if search_spaces and search_spaces[0].workload.trusts_solvers else ():
        if (each := by_id.get(row["solver"])) is None:
            break
        whole = replace(each, space=each.workload.space(each.solver, each.device), is_tiled=False)
        if legal_config(whole, with_gained_knobs(whole, row)) is not None:
            break
        illegal.append(row)
    return illegal


def _config_in(search_space: SearchSpace, row: Row) -> Config | None:
    config = legal_config(search_space, row)
    return None if config is None or search_space.space.point(config) is None else config


def _is_outdated(search_space: SearchSpace, config: Config, row: Row) -> bool:
    solver, device = search_space.solver, search_space.device
    with contextlib.suppress(Error):  # a config that cannot be built is no place to start
        source_hash = digest(sources_object(solver.solution(search_space.problem, device, config).kernels))
        is_trusted = search_space.workload.trusts_solvers or source_hash == row["source_hash"]
        return is_trusted and version_of(row) != (solver.id, source_hash, search_space.compiler)
    return False
