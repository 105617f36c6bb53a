"""`workbench tune`: every problem of a set, as one run."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, LimitError, Unsupported, unknown
from workbench.engines.selection import why_no_cuda
from workbench.graph.graph import Graph
from workbench.problems.reading import read_arguments
from workbench.solvers.offers import Request
from workbench.solvers.settings import BUSY_WAIT
from workbench.space.knobs import Knob
from workbench.tuning.options import Options
from workbench.tuning.station import Station
from workbench.tuning.sweep import Sweeper

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Selection:
    engine: str | None
    device: int | None
    solvers: Sequence[str] | None
    knobs: Sequence[str]
    tiles: Sequence[str] | None
    scheduler: str | None


def tune_problems(
    words: Sequence[str], selection: Selection, options: Options, history: str | None, label: str | None
) -> int:
    """The exit status."""
    listed = read_arguments(words) if words else []
    if not listed:
        raise Error("Give a matmul, such as 1024x1024:1024x1024, or a batch file that has one.")
    skipped = [f"{item.name}: {item.reason}" for item in listed if item.graph is None]
    runnable = [
        (item, Request.of(item.graph, selection.engine, selection.solvers, will_check=False))
        for item in listed
        if item.graph
    ]
    if not runnable:
        raise Error(f"No problem can be run. {skipped[0]}")
    with (
        _client(selection.scheduler) as client,
        Sweeper(options, history, label=label, progress=sys.stderr.isatty(), on_summary=print) as sweeper,
    ):
        for station in sweeper.open_stations(runnable[0][1], selection.device, client):
            is_fallback = runnable[0][1].engine is None and client is None and station.device.engine == "cpu"
            print(f"Tuning with the {station.device}.", *([why_no_cuda()] if is_fallback else []), flush=True)
            skipped += _add_problems(sweeper, station, runnable, selection)
        result = sweeper.run()
    for line in [*(f"Skipped {reason}" for reason in skipped), *result.notes]:
        print(line)
    if sweeper.folder:
        print(f"{'Stopped early. ' * result.interrupted}The history is in {sweeper.folder}")
    is_solved = len(result.best) == len(result.frame.groupby(["problem", "device"])) > 0
    return 130 if result.interrupted else 0 if is_solved and not skipped else 1


def _add_problems(
    sweeper: Sweeper, station: Station, runnable: Sequence[tuple[Any, Request]], selection: Selection
) -> list[str]:
    """A knob need only exist for one of the problems. Returns the reasons for skipping any."""
    usable, skipped = [], []
    for item, request in runnable:
        try:
            usable.append((item, request, request.knob_table(station.device)))
        except (Unsupported, LimitError) as error:
            skipped.append(f"{item.name}: {error}")
    if not usable:
        raise Error(f"No problem can be run. {skipped[0]}")
    settings = _parse_knobs(
        selection.knobs, {id: knob for _, _, table in usable for id, knob in table.items()}
    )
    seen = set()
    for item, request, table in usable:
        graph: Graph = item.graph
        narrowed, values = (
            request.narrow(
                station.device, {id: v for id, v in settings.items() if id in table}, selection.tiles
            )
            if request.problems
            else ([], {})
        )
        for offers in narrowed:
            if offers[0].problem.key not in seen:
                seen.add(offers[0].problem.key)
                sweeper.add(
                    graph,
                    offers,
                    station,
                    values.get(BUSY_WAIT, []),
                    problem_name=item.name,
                    weight=float(item.weight),
                )
        if not request.problems:
            print(f"{item.name}: the result is empty, so there is nothing to tune.")
    return skipped


def _parse_knobs(texts: Sequence[str], table: Mapping[str, Knob]) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {}
    for text in texts:
        id, equals, values = text.partition("=")
        if not equals:
            raise Error(f"--knob takes ID=VALUE, or ID=VALUE,VALUE to sweep several, not {text!r}.")
        if id not in table:
            raise unknown("knob", id, table)
        for word in values.split(","):
            value: Any = word
            with contextlib.suppress(ValueError):  # the knob's own check then names its type
                value = {"int64": int, "float64": float, "string": str}[table[id].type](word)
            settings.setdefault(id, []).append(value)
    return settings


@contextlib.contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("--scheduler needs dask.distributed: install this package's dask extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot reach the Dask scheduler {address}: {error}.") from None
    with client:
        yield client
