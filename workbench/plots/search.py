"""How a search went, trial by trial."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Error, unknown
from workbench.core.units import format_time
from workbench.history.winners import config_of
from workbench.plots import style
from workbench.solvers.baselines import baseline_name
from workbench.space.knobs import format_config

_COLUMNS = (
    "problem",
    "device",
    "solver",
    "config",
    "status",
    "message",
    "time_us",
    "is_baseline",
    "is_default",
)
# SVG markers slow a page down beyond this many, and a page has only a few WebGL contexts to spend.
_MOST_SVG_MARKERS = 3000


def progress(frame: pd.DataFrame, *, problem: str | None = None) -> go.Figure:
    """Each trial's time in the order tried, with the best so far, the vendor baseline and the failures.

    `frame` holds trials of one device, such as `result.frame`. `problem` is needed if it holds several.
    """
    rows = _rows_of(frame, problem)
    is_baseline = rows["is_baseline"].fillna(False).astype(bool)
    baselines = rows[is_baseline & (rows["status"] == "ok")]
    trials = rows[~is_baseline].assign(number=lambda kept: np.arange(1, len(kept) + 1))
    timed, failed = trials[trials["status"] == "ok"], trials[trials["status"] != "ok"]
    unit, size = style.time_unit(rows["time_us"].min() if len(timed) or len(baselines) else 0)
    last = max(len(trials), 5)

    traces = [
        _markers(style.plain(solver), group, size, style.series_marker(index))
        for index, (solver, group) in enumerate(timed.groupby("solver", sort=False))
    ]
    if len(timed):
        traces.append(_best_so_far(timed, len(trials), size))
    if len(defaults := timed[timed["is_default"].fillna(False).astype(bool)]):
        ring = {"symbol": "circle-open", "size": 15, "color": style.NEUTRAL, "line": {"width": 1.5}}
        traces.append(_markers("default", defaults, size, ring) | {"hoverinfo": "skip"})
    if len(baselines):
        traces.append(_baseline(baselines.iloc[-1], last, size))
    layout: dict[str, Any] = {
        "xaxis": {
            "title": {"text": "Trial"},
            "range": [0.5 - last / 100, last * 1.01 + 0.5],
            "showgrid": False,
        },
        "yaxis": {
            "title": {"text": f"Time ({unit}, log scale)"},
            "type": "log",
            "minorloglabels": "complete",
        },
    }
    # Over a decade or two, plotly would label every digit, and 7, 8 and 9 would overlap.
    if len(timed) + len(baselines) == 1 or 5 < rows["time_us"].max() / rows["time_us"].min() < 1000:
        layout["yaxis"]["dtick"] = "D2"
    if last < 10:
        layout["xaxis"]["dtick"] = 1
    if len(failed):
        # A failure has no time, so it gets a strip of its own above the slowest trial.
        traces.append(_failures(failed))
        layout["yaxis"]["domain"] = [0, 0.9]
        layout["yaxis2"] = {"domain": [0.92, 1], "tickvals": [0], "ticktext": ["failed"], "fixedrange": True}
    return style.figure(traces, showlegend=True, **layout)


def _rows_of(frame: pd.DataFrame, problem: str | None) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) or not set(_COLUMNS) <= set(frame.columns):
        raise Error(f"Expected a frame of trials, such as result.frame, with {', '.join(_COLUMNS)}.")
    problems = list(frame["problem"].unique())
    if problem is None and len(problems) > 1:
        raise Error(f"The frame holds {len(problems)} problems. Name one, such as problem={problems[0]!r}.")
    if problem is not None and problem not in problems:
        raise unknown("problem", problem, problems)
    rows = frame if problem is None else frame[frame["problem"] == problem]
    if len(devices := rows["device"].unique()) > 1:
        raise Error(f"Times from different devices cannot be ranked together: {', '.join(devices)}.")
    return rows


def _configs(trials: pd.DataFrame) -> list[str]:
    pairs = zip(trials["config"], trials["solver"], strict=True)
    return [style.wrapped(format_config(config_of({"config": config}), solver)) for config, solver in pairs]


def _markers(name: str, trials: pd.DataFrame, size: float, marker: dict[str, Any]) -> dict[str, Any]:
    labels = zip(trials["number"], trials["time_us"], _configs(trials), strict=True)
    return {
        "type": "scatter" if len(trials) <= _MOST_SVG_MARKERS else "scattergl",
        "mode": "markers",
        "name": name,
        "x": trials["number"].tolist(),
        "y": (trials["time_us"] / size).tolist(),
        "marker": marker,
        "hovertext": [f"<b>{format_time(time)}</b>, trial {n}<br>{config}" for n, time, config in labels],
        "hoverinfo": "text",
    }


def _best_so_far(timed: pd.DataFrame, trials: int, size: float) -> dict[str, Any]:
    best = timed.assign(time_us=timed["time_us"].cummin()).drop_duplicates("time_us")
    times = (best["time_us"] / size).tolist()
    return {
        "mode": "lines",
        "name": "best so far",
        "x": [*best["number"].tolist(), trials],
        "y": [*times, times[-1]],
        "line": {"color": style.BEST, "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
    }


def _baseline(row: pd.Series, last: int, size: float) -> dict[str, Any]:
    return {
        "mode": "lines",
        "name": f"{style.plain(baseline_name(row['solver']))} (baseline)",
        "x": [0, last + 1],
        "y": [row["time_us"] / size] * 2,
        "line": {"color": style.NEUTRAL, "width": 1.5, "dash": "dash"},
        "hoverinfo": "skip",
    }


def _failures(failed: pd.DataFrame) -> dict[str, Any]:
    labels = zip(
        failed["number"], failed["status"], _configs(failed), failed["message"].fillna(""), strict=True
    )
    return {
        "mode": "markers",
        "name": "failed",
        "showlegend": False,
        "x": failed["number"].tolist(),
        "y": [0] * len(failed),
        "yaxis": "y2",
        "marker": {"color": style.FAILED, "symbol": "x", "size": 8},
        "hovertext": [
            f"<b>{style.plain(status)}</b>, trial {n}<br>{config}<br>{style.wrapped(message)}"
            for n, status, config, message in labels
        ],
        "hoverinfo": "text",
    }
