"""Selects the trials that a figure draws from a frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.errors import Error, unknown
from workbench.core.units import format_time
from workbench.history.analysis.standings import preferred
from workbench.history.analysis.winners import ranked
from workbench.history.store.schema import SCHEMA, Row
from workbench.objectives.registry import find_objective
from workbench.objectives.stored import TIME, is_a_time, objective_of, value_text
from workbench.plots import style
from workbench.plots.values import objectives_of, values_of
from workbench.solvers.baselines.labels import SUPERSEDED, baseline_label, is_superseded
from workbench.space.knobs import config_of, format_config

MOST_DRAWN = 5000
_COLUMNS = ("problem", "device", "solver", "config", "status", "time_us", "is_baseline")


def require(frame: pd.DataFrame, *columns: str) -> None:
    needed = (*_COLUMNS, *columns)
    if not isinstance(frame, pd.DataFrame) or not set(needed) <= set(frame.columns):
        raise Error(f"Expected a frame of trials, such as result.frame, with {', '.join(needed)}.")


def rows_of(
    frame: pd.DataFrame, problem: str | None, columns: Sequence[str] = (), objective: Any = None
) -> pd.DataFrame:
    """One problem's trials by one objective, each with its `value`. They must be of one device.

    Of several objectives, the default is time, or else the last.
    """
    require(frame, *columns)
    problems = list(frame["problem"].unique())
    if problem is None and len(problems) > 1:
        raise Error(f"The frame holds {len(problems)} problems. Name one, such as problem={problems[0]!r}.")
    if problem is not None and problem not in problems:
        raise unknown("problem", problem, map(str, problems))
    rows = frame if len(problems) < 2 else frame[frame["problem"] == problem]
    objectives = objectives_of(rows)
    known = list(objectives.unique())
    name = objective if objective is None or objective in known else find_objective(objective).name
    if name not in (None, *known):
        raise Error(f"The frame has no trial by the objective {name}. It has {', '.join(known) or 'none'}.")
    if len(known) > 1:
        rows = rows[objectives == (name or (TIME if TIME in known else objectives.iloc[-1]))]
    require_one_device(rows)
    return rows.assign(value=values_of(rows)).reset_index(drop=True)


def objective_in(rows: pd.DataFrame) -> str:
    """Of what `rows_of` gave."""
    return str(objectives_of(rows.head(1)).iloc[0]) if len(rows) else TIME


def require_one_device(rows: pd.DataFrame) -> None:
    if len(devices := rows["device"].unique()) > 1:
        raise Error(
            f"Times from different devices cannot be ranked together: {', '.join(map(str, devices))}."
        )


def flag(rows: pd.DataFrame, column: str) -> pd.Series:
    """A boolean column, in which null is false."""
    return rows[column].eq(True).fillna(False).astype(bool)


def passed(rows: pd.DataFrame, *, baselines: bool = False) -> pd.DataFrame:
    """Our trials that have a time, or else the baselines that do."""
    return rows[(flag(rows, "is_baseline") == baselines) & (rows["status"] == "ok") & (rows["time_us"] > 0)]


def best_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Those that have a value, with it as `value`. They must be of one objective."""
    valued = rows.assign(value=values_of(rows)).dropna(subset="value")
    return valued.sort_values(["value", "time_us"], kind="stable")


def contenders(rows: pd.DataFrame) -> pd.DataFrame:
    """One problem's trials that can win: not replaced or ruled out, and of one method and objective."""
    sittings = [name for name in ("run_id", "timing_method", "objective") if name in rows]
    is_forgotten = "forgotten" in rows and flag(rows, "forgotten").any()
    if not is_forgotten and all(rows[name].nunique() < 2 for name in sittings):
        return passed(rows[values_of(rows).notna()])
    standing = ranked(preferred([row | {"place": place} for place, row in enumerate(records(rows))]))
    places = [row["place"] for row in standing if _sitting(row) == _sitting(standing[0])]
    return passed(rows.iloc[sorted(places)])


def _sitting(row: Row) -> tuple[Any, ...]:
    return row["timing_method"], objective_of(row)


def fair_baselines(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The current baselines, with a `baseline_label`, and a note if a problem has only superseded ones."""
    timed = passed(rows, baselines=True)
    found = records(timed)
    is_fair = np.array([not is_superseded(row) for row in found], bool)
    fair = timed.assign(baseline_label=list(map(baseline_label, found)))[is_fair]
    return fair, [SUPERSEDED] * (not set(timed["problem"]) <= set(fair["problem"]))


def records(rows: pd.DataFrame) -> list[Row]:
    """As a history's rows, with every column, and None for what is missing."""
    known = rows.drop(columns=["samples_us", "timestamp"], errors="ignore")
    columns = [known[name].astype(object).where(known[name].notna(), None).tolist() for name in known]
    blank = dict.fromkeys((*SCHEMA.names, "forgotten"))
    return [blank | dict(zip(known.columns, values, strict=True)) for values in zip(*columns, strict=True)]


def thinned(rows: pd.DataFrame, most: int = MOST_DRAWN, keep: pd.Series | None = None) -> pd.DataFrame:
    """About `most` rows, evenly spaced. The best are always among them, and so are those in `keep`."""
    if len(rows) <= most:
        return rows
    chosen = np.zeros(len(rows), bool) if keep is None else keep.to_numpy(bool, copy=True)
    fastest = most // 10
    chosen[
        np.argsort(rows["value" if "value" in rows else "time_us"].to_numpy(float), kind="stable")[:fastest]
    ] = True
    chosen[np.linspace(0, len(rows) - 1, most - fastest).astype(int)] = True
    return rows[chosen]


def config_labels(rows: pd.DataFrame) -> list[str]:
    pairs = list(zip(rows["config"].tolist(), rows["solver"].tolist(), strict=True))
    labels = {
        (config, solver): style.wrapped(format_config(config_of({"config": config}), solver))
        for config, solver in set(pairs)
    }
    return [labels[pair] for pair in pairs]


def problem_labels(rows: pd.DataFrame) -> list[str]:
    """For hover text: each row's problem by name, where it has one, and by key."""
    names = rows["problem_name"].fillna("").tolist() if "problem_name" in rows else [""] * len(rows)
    pairs = list(zip(names, rows["problem"].fillna("").tolist(), strict=True))
    labels = {pair: problem_label(*pair) for pair in set(pairs)}
    return [labels[pair] for pair in pairs]


def problem_label(name: object, key: object) -> str:
    return "<br>".join(style.wrapped(text, 2) for text in dict.fromkeys((name, key)) if text)


def points(name: str, rows: pd.DataFrame, x: pd.Series, y: pd.Series, marker: dict) -> dict:
    """A marker for each trial. Its `customdata` is the trial's id, so that a click can find the row."""
    numbers = [f", trial {n}" for n in rows["number"]] if "number" in rows else [""] * len(rows)
    labels = zip(_figures(rows), numbers, config_labels(rows), problem_labels(rows), strict=True)
    return {
        "type": style.scatter_type(len(rows)),
        "mode": "markers",
        "name": style.legend_name(name),
        "x": x.tolist(),
        "y": y.tolist(),
        "customdata": ids(rows),
        "marker": marker,
        "hovertext": [f"<b>{t}</b>{n}<br>{config}<br>{problem}" for t, n, config, problem in labels],
        "hoverinfo": "text",
    }


def _figures(rows: pd.DataFrame) -> list[str]:
    """Each trial's time, after its value if that is something else."""
    times = list(map(format_time, rows["time_us"].tolist()))
    if all(map(is_a_time, objectives_of(rows).unique())):
        return times
    return [
        time if is_a_time(objective_of(row)) else f"{value_text(row)} in {time}"
        for row, time in zip(records(rows), times, strict=True)
    ]


def ids(rows: pd.DataFrame) -> list[str] | None:
    return rows["trial_id"].tolist() if "trial_id" in rows else None
