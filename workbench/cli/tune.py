"""`workbench tune`: every problem of a set, as one run."""

import contextlib
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.cli.totals import Layer, weighted_totals
from workbench.core.errors import Error, LimitError, Unsupported, unknown
from workbench.engines.device import Device
from workbench.engines.registry import why_no_gpu
from workbench.history.text import some
from workbench.problems.reading import read_arguments
from workbench.space.knobs import Knob
from workbench.tuning.search.options import Options
from workbench.tuning.sweep import Sweeper
from workbench.workloads.search_spaces import Request

_CONNECT_SECONDS = 10
_CONVERTERS: dict[str, Callable[[str], Any]] = {"int64": int, "float64": float, "string": str}


@dataclass(frozen=True)
class Selection:
    engine: str | None
    device: int | None
    solvers: Sequence[str] | None
    knobs: Sequence[str]
    tiles: Sequence[str] | None
    scheduler: str | None


@dataclass(frozen=True)
class _Entry:
    """A listed problem that has a graph."""

    name: str
    weight: float
    request: Request


def tune_problems(
    words: Sequence[str], selection: Selection, options: Options, history: str | None, label: str | None
) -> int:
    """The exit status."""
    listed = read_arguments(words) if words else []
    if not listed:
        raise Error(
            "Give a matmul, such as 1024x1024:1024x1024, a conv, bnorm or attention, or a file that has one."
        )
    entries, layers, skipped = [], [], []
    for item in listed:
        if item.graph is None:
            skipped.append(f"{item.name}: {item.reason}")
            layers.append(Layer(item.name, item.weight, []))
        else:
            request = Request.of(item.graph, selection.engine, selection.solvers)
            entries.append(_Entry(item.name, float(item.weight), request))
            if keys := [workload.key for workload in request.program.workloads]:
                layers.append(Layer(item.name, item.weight, keys))
    if not entries:
        raise Error(f"No problem can be run. {skipped[0]}")
    request = entries[0].request
    titles: list[str] = []  # one for each study, in the order that they run
    turns = iter(titles)

    def show(summary: str) -> None:
        title = next(turns)  # a matmul with no name goes by its sizes, which the summary has
        print(summary if f" {title} " in summary.partition("\n")[0] else f"{title}: {summary}", flush=True)

    with (
        _client(selection.scheduler) as client,
        Sweeper(options, history, label=label, progress=sys.stderr.isatty(), on_summary=show) as sweeper,
    ):
        for device in sweeper.open_devices(request, selection.device, client):
            titles += _add_problems(sweeper, device, entries, selection, skipped)
            excuse = why_no_gpu() if request.engine is None and client is None else None
            print(f"Tuning with the {device}.", *filter(None, [excuse]), flush=True)
        result = sweeper.run()
    if len(layers) > 1 or any(layer.weight != 1 for layer in layers):
        winners = result.best.astype(object).where(result.best.notna(), None).to_dict("records")
        for line in weighted_totals(layers, winners):
            print(line)
    for entry in entries:
        if not entry.request.program.steps:
            print(f"{entry.name}: the result is empty, so there is nothing to tune.")
    for line in [*(f"Skipped {reason}" for reason in skipped), *result.notes]:
        print(line)
    if result.interrupted:
        print("Stopped early.")
    if sweeper.folder:
        print(f"The history is in {sweeper.folder}")
    return 130 if result.interrupted else 1 if skipped or len(result.best) < len(titles) else 0


def _add_problems(
    sweeper: Sweeper, device: Device, entries: Sequence[_Entry], selection: Selection, skipped: list[str]
) -> list[str]:
    """The names of each problem that it adds. It says in `skipped` why it left any out."""
    usable = []
    for entry in entries:
        try:
            usable.append((entry, entry.request.catalog(device)))
        except (Unsupported, LimitError) as error:
            skipped.append(f"{entry.name}: {error}")
    if not usable:
        raise Error(f"No problem can be run. {skipped[-1]}")
    # A knob need only exist for one of the problems.
    knobs = {id: knob for _, catalog in usable for id, knob in catalog.knobs.items()}
    settings = _parse_knobs(selection.knobs, knobs)
    for id in settings:
        if id not in knobs:
            raise usable[0][1].unknown_knob(id, knobs)
    # A problem that is listed twice is tuned once, with both weights.
    weights: dict[str, float] = defaultdict(float)
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for entry, catalog in usable:
        for workload in catalog.program.workloads:
            weights[workload.key] += entry.weight
            names[workload.key][entry.name] = None
    titles = []
    for entry, catalog in usable:
        if not any(workload.key in weights for workload in catalog.program.workloads):
            continue
        own = catalog.check({id: values for id, values in settings.items() if id in catalog.knobs})
        for task in catalog.tasks(own, selection.tiles):
            if (weight := weights.pop(task.workload.key, None)) is not None:
                sweeper.add(task, problem_name=entry.name, weight=weight)
                titles.append(some(names[task.workload.key], 5))
    return titles


def read_objective(text: str) -> Any:
    """A name stays as it is. For FILE.py:NAME, the file is run."""
    path, _, name = text.rpartition(":")
    if not path.endswith(".py"):
        return text
    try:
        defined = runpy.run_path(path, run_name="objective")
    except (Exception, SystemExit) as error:
        raise Error(f"Cannot run {path} for its objective: {type(error).__name__}: {error}") from None
    if name not in defined:
        raise unknown(f"function in {path}", name, [key for key in defined if callable(defined[key])])
    return defined[name]


def _parse_knobs(texts: Sequence[str], table: Mapping[str, Knob]) -> dict[str, list[Any]]:
    settings: dict[str, list[Any]] = {}
    for text in texts:
        id, equals, values = text.partition("=")
        if not equals:
            raise Error(f"--knob takes ID=VALUE, or ID=VALUE,VALUE to sweep several, not {text!r}.")
        convert = _CONVERTERS[table[id].type] if id in table else str
        for word in values.split(","):
            value: Any = word
            with contextlib.suppress(ValueError):  # the knob's own check then names its type
                value = convert(word)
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
