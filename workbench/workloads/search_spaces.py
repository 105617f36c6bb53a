"""From what a user asked for to what may be tried: each workload's solvers, and their spaces."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench.core.errors import Error, LimitError, Unsupported, unknown
from workbench.core.units import format_bytes
from workbench.engines.device import Device
from workbench.engines.registry import find_device, get_backend
from workbench.graph.graph import Graph
from workbench.solvers.base import Solver
from workbench.solvers.settings import (
    DETERMINISTIC,
    WORKSPACE_LIMIT,
    BusyWaits,
    deterministic_knob,
    general_knobs,
    workspace_limit_knob,
)
from workbench.solvers.tiled import tiled_spaces
from workbench.solvers.workspace import within, workspace_sizes
from workbench.space.knobs import Config, Knob, KnobValue, as_values
from workbench.space.space import EmptySpace, Space
from workbench.space.tiles import LoweringConfig, parse_one_or_many
from workbench.workloads.base import Program, Workload
from workbench.workloads.registry import program_of
from workbench.workloads.user.tunable import Tunable

Values = dict[str, list[KnobValue]]  # the user's checked values, by the knob's id


@dataclass(frozen=True)
class SearchSpace:
    """One solver's configs for one workload."""

    workload: Workload
    device: Device
    solver: Solver
    space: Space
    is_narrowed: bool = False  # by the user's knobs or tiles
    is_tiled: bool = False  # the space holds just the configs of the user's tiles

    @property
    def problem(self) -> Any:
        return self.workload.problem

    @property
    def compiler(self) -> str:
        return self.solver.compiler_name(self.device)

    @property
    def parts(self) -> tuple[Solver, Any, Device, Space]:
        return self.solver, self.problem, self.device, self.space

    @cached_property
    def guesses(self) -> list[Config]:
        """Best first. A solver with no idea gets the first legal config."""
        guesses = self.solver.guess(self.problem, self.device, self.space)
        return guesses or [self.space.config(self.space.listing.points[0])]


@dataclass(frozen=True)
class Task:
    """One workload of a program, with all that the user's arguments allow a sweep or a plan to try."""

    program: Program
    search_spaces: list[SearchSpace]  # highest priority first; none of them is empty
    busy_waits: BusyWaits = field(default_factory=BusyWaits)

    @property
    def workload(self) -> Workload:
        return self.search_spaces[0].workload

    @property
    def device(self) -> Device:
        return self.search_spaces[0].device


@dataclass(frozen=True)
class Request:
    """A program, with the options that `sweep`, `plan` and `knobs` share."""

    program: Program
    solvers: list[Solver] | None  # None: any of the program's
    engine: str | None  # None: the default

    @staticmethod
    def of(subject: Any, engine: str | None = None, solver: Any = None) -> "Request":
        engine = None if engine is None else get_backend(engine).name
        program = program_of(subject)
        engine, named = program.choose_engine(engine), _named_solvers(solver, program.solvers())
        if engine is None and named and len({solver.engine for solver in named}) == 1:
            engine = named[0].engine
        return Request(program, named, engine)

    def find_device(self, index: int | None) -> Device:
        return find_device(self.engine, index)

    def applicable(self, workload: Workload, device: Device) -> list[SearchSpace]:
        """Highest priority first. It is an error if there is none."""
        if workload.nbytes > device.memory:
            raise LimitError(
                f"The tensors of `{workload}` take {format_bytes(workload.nbytes)}, over the limit of "
                f"{format_bytes(device.memory)} of memory on {device.name}."
            )
        search_spaces, reasons = [], []
        for solver in self.solvers or [s for s in self.program.solvers() if s.engine == device.engine]:
            if reason := _refusal(solver, workload, device):
                reasons.append(f"{solver.id}: {reason}")
            else:
                search_spaces.append(SearchSpace(workload, device, solver, workload.space(solver, device)))
        if not search_spaces:
            raise Unsupported(f"No solver applies to `{workload}` on {device.name}. {'; '.join(reasons)}.")
        return sorted(search_spaces, key=lambda each: -each.solver.priority_for(workload.problem, device))

    def catalog(self, device: Device) -> "Catalog":
        return Catalog(self.program, device, [self.applicable(w, device) for w in self.program.workloads])


@dataclass(frozen=True)
class Catalog:
    """The search spaces of each workload on one device, worked out once. The knobs are read from them."""

    program: Program
    device: Device
    search_spaces: list[list[SearchSpace]]  # a list of its own for each workload

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        """By id. `with_defaults` has the same, at the cost of a guess for each solver."""
        return _table(self.search_spaces) | self._global_knobs

    def with_defaults(self) -> dict[str, Knob]:
        """A solver's default is its guess for the first workload that it applies to."""
        table = general_knobs() | self._global_knobs
        for own in self.search_spaces:
            for each in without_empty(own):
                for knob in each.space.knobs:
                    table.setdefault(knob.id, replace(knob, default=each.guesses[0][knob.id]))
        return table

    def check(self, knobs: Mapping[str, Any] | None) -> Values:
        table = _table(self.search_spaces)
        if isinstance(knobs, Mapping) and not knobs.keys() <= table.keys():  # the limit's range takes work
            table = self.knobs
            for id in knobs:
                if id not in table:
                    raise self.unknown_knob(id, table)
        return check_settings(knobs, table)

    def tasks(self, values: Values | None = None, tiles: Any = None, *, only_set: bool = False) -> list[Task]:
        """A task for each workload, under the user's checked values and tiles.

        With `only_set`, setting a solver's knobs asks for that solver, and leaves the others out.
        """
        values, tilings = values or {}, [] if tiles is None else parse_one_or_many(tiles)
        if tilings and not any(own[0].workload.takes_tiles for own in self.search_spaces):
            raise Error("tiles are for matmuls and convolutions, and there is none here.")
        narrowed = [self._narrow(own, values, tilings) for own in self.search_spaces]
        in_use = {*_table(narrowed), *self.program.global_knobs}
        if unused := [id for id in values if id not in in_use]:
            raise Error(
                f"The knob {unused[0]} belongs to a solver that the tiles do not select, "
                "or that another knob rules out."
            )
        if only_set:
            narrowed = [[each for each in own if each.is_narrowed] or own for own in narrowed]
        return [Task(self.program, without_empty(own), BusyWaits.of(values)) for own in narrowed]

    def unknown_knob(self, id: Any, table: Mapping[str, Knob]) -> Error:
        """The knob's solver may exist, and only not apply here."""
        if id == WORKSPACE_LIMIT:
            return Error(f"Unknown knob {id!r}: only a graph with a convolution has it.")
        prefix = f"{id}".partition(".")[0]
        offered = {each.solver.id for own in self.search_spaces for each in own}
        owner = next((solver for solver in self.program.solvers() if solver.id == prefix), None)
        is_in_use = prefix in offered or any(known.startswith(f"{prefix}.") for known in table)
        if owner is None or is_in_use or not self.search_spaces:
            return unknown("knob", id, table)
        reasons = [_refusal(owner, own[0].workload, self.device) for own in self.search_spaces]
        reason = reasons[0] if all(reasons) else "solver= leaves it out"
        return Error(f"Unknown knob {id!r}: {owner.id} does not apply here, as {reason}.")

    @cached_property
    def _global_knobs(self) -> dict[str, Knob]:
        makers = {DETERMINISTIC: deterministic_knob, WORKSPACE_LIMIT: self._workspace_limit_knob}
        return {id: makers[id]() for id in self.program.global_knobs}

    def _workspace_limit_knob(self) -> Knob:
        sizes = [
            {size for each in without_empty(own) for size in workspace_sizes(*each.parts)}
            for own in self.search_spaces
        ]
        # The problems take turns with the scratch memory, so the one that needs most decides.
        least, most = (self.program.intermediate_bytes + max(map(end, sizes)) for end in (min, max))
        return workspace_limit_knob(least, most)

    def _narrow(
        self, own: list[SearchSpace], values: Values, tilings: list[LoweringConfig]
    ) -> list[SearchSpace]:
        workload, own = own[0].workload, self._under_global_knobs(own, values)
        if not (tilings and workload.takes_tiles):
            return [_with_values(each, values) for each in own]
        spaces = {each.solver: each.space for each in own}
        tiled = tiled_spaces(workload.problem, self.device, spaces, tilings, values)
        return [SearchSpace(workload, self.device, solver, space, True, True) for solver, space in tiled]

    def _under_global_knobs(
        self, own: list[SearchSpace], values: Mapping[str, Sequence[Any]]
    ) -> list[SearchSpace]:
        for id in (DETERMINISTIC, WORKSPACE_LIMIT):
            if len(values.get(id, ())) > 1:
                raise Error(f"The knob {id} takes one value, not {values[id]}.")
        workload = own[0].workload
        if values.get(DETERMINISTIC) == [1] and not (
            own := [each for each in own if each.solver.is_deterministic]
        ):
            raise Unsupported(f"None of the allowed solvers for `{workload}` is deterministic.")
        if WORKSPACE_LIMIT not in values:
            return own
        limit = values[WORKSPACE_LIMIT][0] - self.program.intermediate_bytes
        return [replace(each, space=within(limit, *each.parts)) for each in without_empty(own)]


def knobs(
    subject: Graph | Tunable, *, engine: str | None = None, device: int | None = None, solver: Any = None
) -> dict[str, Knob]:
    """Every knob of a graph or kernel on a device, by id."""
    request = Request.of(subject, engine, solver)
    return request.catalog(request.find_device(device)).with_defaults()


def without_empty(search_spaces: Sequence[SearchSpace]) -> list[SearchSpace]:
    """Drops a solver that has no legal config here, unless the user set its knobs or it is the last."""
    usable, error = [], None
    for search_space in search_spaces:
        try:
            search_space.space.listing  # noqa: B018
            usable.append(search_space)
        except EmptySpace as empty:
            if search_space.is_narrowed:
                raise
            error = error or empty
    if error and not usable:
        raise error
    return usable


def check_settings(settings: Mapping[str, Any] | None, table: Mapping[str, Knob]) -> Values:
    if not isinstance(settings, Mapping | None):
        raise Error(f"knobs must be a dict from knob ids to values, not {type(settings).__name__}.")
    values = {}
    for id, setting in (settings or {}).items():
        if id not in table:
            raise unknown("knob", id, table)
        if table[id].deprecated:
            warnings.warn(
                f"The knob {id} is deprecated. {table[id].description}", FutureWarning, stacklevel=4
            )
        values[id] = list(dict.fromkeys(table[id].check(value) for value in as_values(id, setting)))
    return values


def _refusal(solver: Solver, workload: Workload, device: Device) -> str | None:
    if solver.engine != device.engine:
        return f"it is for the {solver.engine} engine"
    if workload.has_views and not solver.takes_views:
        return "it takes only dense tensors, and one here is a view of a larger buffer"
    if workload.has_varying_size and not solver.takes_varying_sizes:
        return "it takes only fixed sizes, and one here is a Dim"
    return solver.refusal(workload.problem, device)


def _table(applicable: Sequence[Sequence[SearchSpace]]) -> dict[str, Knob]:
    return general_knobs() | {
        knob.id: knob for search_spaces in applicable for s in search_spaces for knob in s.space.knobs
    }


def _with_values(search_space: SearchSpace, values: Mapping[str, Sequence[KnobValue]]) -> SearchSpace:
    if not any(knob.id in values for knob in search_space.space.knobs):
        return search_space
    for knob in search_space.space.knobs:  # its range may differ from one problem to the next
        for value in values.get(knob.id, ()):
            knob.check(value)
    space = search_space.space.with_choices(values)
    try:
        space.listing  # noqa: B018
    except EmptySpace:
        # The usual choices suit the problem. The user's values may need the others.
        wider = search_space.space.with_choices({**search_space.space.all_values(), **values})
        if wider.knobs == space.knobs:
            raise
        space = wider
    return replace(search_space, space=space, is_narrowed=True)


def _named_solvers(ids: Any, known: Sequence[Solver]) -> list[Solver] | None:
    if ids is None:
        return None
    names = list(ids) if isinstance(ids, list | tuple | set) else [ids]
    if not names:
        raise Error("solver is an empty list. Leave it out to allow every solver.")
    for name in names:
        if name not in [solver.id for solver in known]:
            raise unknown("solver", name, [solver.id for solver in known])
    return [solver for solver in known if solver.id in names]
