"""Picks out of a frame of trials what a figure draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.core.errors import Error, unknown
from workbench.core.units import format_time
from workbench.history.winners import config_of
from workbench.plots import style
from workbench.space.knobs import format_config

MOST_DRAWN = 5000
_COLUMNS = ("problem", "device", "solver", "config", "status", "time_us", "is_baseline")


def require(frame: pd.DataFrame, *columns: str) -> None:
    needed = (*_COLUMNS, *columns)
    if not isinstance(frame, pd.DataFrame) or not set(needed) <= set(frame.columns):
        raise Error(f"Expected a frame of trials, such as result.frame, with {', '.join(needed)}.")


def rows_of(frame: pd.DataFrame, problem: str | None, columns: Sequence[str] = ()) -> pd.DataFrame:
    """One problem's trials, which must be of one device."""
    require(frame, *columns)
    problems = list(frame["problem"].unique())
    if problem is None and len(problems) > 1:
        raise Error(f"The frame holds {len(problems)} problems. Name one, such as problem={problems[0]!r}.")
    if problem is not None and problem not in problems:
        raise unknown("problem", problem, map(str, problems))
    rows = frame if len(problems) < 2 else frame[frame["problem"] == problem]
    require_one_device(rows)
    return rows.reset_index(drop=True)


def require_one_device(rows: pd.DataFrame) -> None:
    if len(devices := rows["device"].unique()) > 1:
        raise Error(
            f"Times from different devices cannot be ranked together: {', '.join(map(str, devices))}."
        )


def flag(rows: pd.DataFrame, column: str) -> pd.Series:
    """A boolean column, in which null is false."""
    return rows[column].fillna(False).astype(bool)


def passed(rows: pd.DataFrame, *, baselines: bool = False) -> pd.DataFrame:
    """Our trials that have a time, or else the baselines that do."""
    return rows[(flag(rows, "is_baseline") == baselines) & (rows["status"] == "ok") & (rows["time_us"] > 0)]


def thinned(rows: pd.DataFrame, most: int = MOST_DRAWN, keep: pd.Series | None = None) -> pd.DataFrame:
    """About `most` rows, evenly spaced. The fastest are always among them, and so are those in `keep`."""
    if len(rows) <= most:
        return rows
    chosen = np.zeros(len(rows), bool) if keep is None else keep.to_numpy(bool, copy=True)
    fastest = most // 10
    chosen[np.argsort(rows["time_us"].to_numpy(float), kind="stable")[:fastest]] = True
    chosen[np.linspace(0, len(rows) - 1, most - fastest).astype(int)] = True
    return rows[chosen]


def config_labels(rows: pd.DataFrame) -> list[str]:
    pairs = list(zip(rows["config"].tolist(), rows["solver"].tolist(), strict=True))
    labels = {
        (config, solver): style.wrapped(format_config(config_of({"config": config}), solver))
        for config, solver in set(pairs)
    }
    return [labels[pair] for pair in pairs]


def points(name: str, rows: pd.DataFrame, x: pd.Series, y: pd.Series, marker: dict) -> dict:
    """A marker for each trial. Its `customdata` is the trial's id, so that a click can find the row."""
    numbers = [f", trial {n}" for n in rows["number"]] if "number" in rows else [""] * len(rows)
    labels = zip(rows["time_us"].tolist(), numbers, config_labels(rows), strict=True)
    return {
        "type": style.scatter_type(len(rows)),
        "mode": "markers",
        "name": style.plain(name),
        "x": x.tolist(),
        "y": y.tolist(),
        "customdata": ids(rows),
        "marker": marker,
        "hovertext": [f"<b>{format_time(time)}</b>{number}<br>{config}" for time, number, config in labels],
        "hoverinfo": "text",
    }


def ids(rows: pd.DataFrame) -> list[str] | None:
    return rows["trial_id"].tolist() if "trial_id" in rows else None
