"""`workbench history COMMAND`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.core.errors import Error
from workbench.history import text
from workbench.objectives.stored import TIME, format_value, title_of

if TYPE_CHECKING:
    import pandas as pd

    from workbench.history.history import History

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List, label, merge, export and compact.")

HistoryOption = Annotated[
    str | None,
    typer.Option("--history", metavar="FOLDER", help="Default: WORKBENCH_HISTORY, or the user's own."),
]
_Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="NAME=VALUE", help="A column, run, since or until. May be repeated."),
]


@app.command()
def runs(history: HistoryOption = None) -> None:
    """List the runs, newest first."""
    frame = _existing(history).runs()
    columns = {"timestamp": "min", "label": "first", "device": "first", "problem": "nunique", "trials": "sum"}
    columns |= {"finished": "all", "objective": "first"}
    listed = frame.groupby("run_id", dropna=False).agg(columns).sort_values("timestamp", ascending=False)
    has_others = (listed["objective"] != TIME).any()
    cells = [
        _run(run)
        | {"Device": run["device"], "Problems": f"{run['problem']:,}", "Trials": f"{run['trials']:,}"}
        | {"State": "finished" if run["finished"] else "unfinished"}
        | ({"Objective": run["objective"]} if has_others else {})
        for run in _records(listed.reset_index())
    ]
    print(text.plain_table(cells) or "There are no runs.")


@app.command()
def label(
    run: Annotated[str, typer.Argument(help="An id or its start, a label, latest or previous.")],
    new_label: Annotated[str, typer.Argument(metavar="LABEL", help="Empty text removes the label.")],
    history: HistoryOption = None,
) -> None:
    """Rename a run."""
    print(f"Labelled {text.counted(_existing(history).label(run, new_label or None), 'run')}.")


@app.command()
def merge(
    sources: Annotated[
        list[str], typer.Argument(help="Histories, reports, logs, Kernel Tuner caches or T4 files.")
    ],
    history: HistoryOption = None,
) -> None:
    """Add other trials to the history. Merging the same again changes nothing."""
    from workbench.history.history import History
    from workbench.reports.sources import with_logs

    store = History(history)
    _say_added(store.merge(*map(with_logs, sources)), store)


@app.command("import")
def import_results(
    file: Annotated[str, typer.Argument(help="A Kernel Tuner cache or a T4 file, plain or gzipped.")],
    label: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
    problem: Annotated[str | None, typer.Option(help="A name for the problem.")] = None,
    device: Annotated[str | None, typer.Option(help="The device's name, which T4 does not record.")] = None,
    history: HistoryOption = None,
) -> None:
    """Add another tuner's results to the history."""
    from workbench.history.history import History

    store = History(history)
    _say_added(store.import_results(file, label=label, problem=problem, device=device), store)


@app.command()
def export(
    target: Annotated[str, typer.Argument(help="A folder, or a .csv file.")],
    where: _Where = None,
    history: HistoryOption = None,
) -> None:
    """Copy trials to another history, or to CSV.

    Example: workbench history export passed.csv --where run=latest --where status=ok
    """
    count = _existing(history).export(target, **_filters(where or []))
    print(f"Wrote {text.counted(count, 'trial')} to {target}")


@app.command()
def compact(history: HistoryOption = None) -> None:
    """Join the parts into a few large ones. Sweeps may carry on meanwhile."""
    print(_existing(history).compact())


@app.command()
def steps(
    threshold: Annotated[
        float | None, typer.Option(help="The least change that counts. Default: 0.03.")
    ] = None,
    where: _Where = None,
    history: HistoryOption = None,
) -> None:
    """List the runs at which a problem's best time moved and stayed."""
    cells = [
        _run(step)
        | {
            "Before": format_value(step["objective"], step["before_value"]),
            "After": format_value(step["objective"], step["after_value"]),
            "Change": text.change(step["change"]),
            "Runs since": str(step["runs_after"]),
            "Problem": step["problem"] + f", by {title_of(step['objective'])}" * (step["objective"] != TIME),
            "Device": step["device"],
            "What changed": step["changed"],
        }
        for step in _records(_existing(history).steps(threshold=threshold, **_filters(where or [])))
    ]
    print(text.plain_table(cells) or "No problem's best time has moved to a new level.")


def _existing(folder: str | None) -> History:
    from workbench.history.history import History

    store = History(folder)
    if folder is not None and not store.path.exists():
        raise Error(f"There is no history at {store.path}.")
    return store


def _say_added(count: int, store: History) -> None:
    print(f"Added {text.counted(count, 'trial')} to {store.path}")


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), "").to_dict("records")


def _run(row: Mapping[str, Any]) -> dict[str, str]:
    when = row["timestamp"] and f"{row['timestamp']:%Y-%m-%d %H:%M}"
    return {"Run": row["run_id"], "When (UTC)": when, "Label": row["label"]}


def _filters(words: Sequence[str]) -> dict[str, Any]:
    """A name that is given twice matches either value."""
    import pyarrow as pa

    from workbench.history.store.schema import SCHEMA

    kinds = {field.name: field.type for field in SCHEMA} | {"forgotten": pa.bool_()}
    filters: dict[str, Any] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name in ("path", "threshold", "self"):
            raise Error(f"--where takes COLUMN=VALUE, such as status=ok, not {word!r}.")
        if name in ("since", "until"):
            filters[name] = value
            continue
        try:
            filters.setdefault(name, []).append(pa.scalar(value).cast(kinds.get(name, pa.string())).as_py())
        except (pa.ArrowException, UnicodeError):
            raise Error(
                f"The column {name} holds {kinds.get(name, 'text')} values, which {value!r} cannot match."
            ) from None
    return filters
