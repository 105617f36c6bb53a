"""How a search went, trial by trial, and how a problem has fared from run to run."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Error
from workbench.plots import style
from workbench.plots.trials import (
    best_first,
    config_labels,
    contenders,
    fair_baselines,
    flag,
    ids,
    objective_in,
    passed,
    points,
    rows_of,
    thinned,
)
from workbench.plots.values import ValueAxis

_MOST_FAILURES = 1000


def progress(frame: pd.DataFrame, *, problem: str | None = None, objective: Any = None) -> go.Figure:
    """Each trial's value in the order tried, with the best so far, the vendor baseline and the failures.

    `frame` holds trials of one device, such as `result.frame`. `problem` is needed if it holds several.
    Of several objectives it draws time, unless `objective` names another.
    """
    rows = rows_of(frame, problem, ("message", "is_default"), objective)
    baselines, notes = fair_baselines(rows)
    trials = rows[~flag(rows, "is_baseline")].assign(number=lambda kept: np.arange(1, len(kept) + 1))
    timed, baselines = (each.dropna(subset="value") for each in (passed(trials), baselines))
    failed, values = trials[trials["status"] != "ok"], pd.concat([timed["value"], baselines["value"]])
    if ruled_out := len(passed(trials)) - len(timed):
        notes.append(f"The objective ruled out {ruled_out:,} of the trials that passed.")
    axis = ValueAxis.of(objective_in(rows), values)
    size, last = axis.size, max(len(trials), 5)
    drawn = thinned(timed, keep=flag(timed, "is_default"))

    def markers(name: str, group: pd.DataFrame, marker: dict[str, Any]) -> dict[str, Any]:
        return points(name, group, group["number"], group["value"] / size, marker)

    traces = [
        markers(solver, group, style.series_marker(index))
        for index, (solver, group) in enumerate(drawn.groupby("solver", sort=False))
    ]
    if len(standing := contenders(trials)):
        traces.append(_best_so_far(standing, len(trials), size))
        if "timing_method" in rows:
            baselines = baselines[baselines["timing_method"].isin(standing["timing_method"])]
    if len(defaults := drawn[flag(drawn, "is_default")]):
        ring = {"symbol": "circle-open", "size": 15, "color": style.NEUTRAL, "line": {"width": 1.5}}
        traces.append(markers("default", defaults, ring) | {"hoverinfo": "skip"})
    if len(baselines):
        traces.append(_baseline(baselines.iloc[-1], last, size))
    layout: dict[str, Any] = {
        "xaxis": {
            "title": {"text": "Trial"},
            "range": [0.5 - last / 100, last * 1.01 + 0.5],
            "showgrid": False,
        },
        "yaxis": axis.layout(values),
    }
    if last < 10:
        layout["xaxis"]["dtick"] = 1
    if len(crosses := thinned(failed, _MOST_FAILURES)):
        # A failure has no time, so it gets a strip of its own above the slowest trial.
        traces.append(_failures(crosses))
        layout["yaxis"]["domain"] = [0, 0.9]
        layout["yaxis2"] = {"domain": [0.92, 1], "tickvals": [0], "ticktext": ["failed"], "fixedrange": True}
    notes = style.thinning_note(len(drawn) + len(crosses), len(timed) + len(failed)) + notes
    return style.figure(traces, showlegend=True, **style.footnotes(notes), **layout)


def samples(trial: Any) -> go.Figure:
    """The samples behind one trial's time. `trial` is its row."""
    taken = trial["samples_us"]
    if not isinstance(taken, list | np.ndarray) or not len(taken):
        raise Error("This trial has no samples.")
    unit, size = style.time_unit(trial["time_us"])
    numbers = list(range(1, len(taken) + 1))
    dots = {"mode": "markers", "name": "sample", "x": numbers, "y": [time / size for time in taken]}
    name = "median" if np.isclose(np.median(taken), trial["time_us"], rtol=1e-9) else "time"
    line = {"mode": "lines", "name": name, "x": [0.5, len(taken) + 0.5], "hoverinfo": "skip"}
    return style.figure(
        [
            dots | {"marker": style.series_marker(0), "hovertemplate": f"%{{y:.4g}} {unit}<extra></extra>"},
            line | {"y": [trial["time_us"] / size] * 2, "line": {"color": style.BEST, "width": 1.5}},
        ],
        xaxis={"title": {"text": "Sample"}, "showgrid": False, "dtick": 1 if len(taken) < 10 else None},
        yaxis={"title": {"text": f"Time ({unit})"}},
    )


def trend(frame: pd.DataFrame, *, problem: str | None = None, objective: Any = None) -> go.Figure:
    """A problem's best value in each run, oldest first, beside the baseline's in that run."""
    rows = rows_of(frame, problem, ("run_id", "timestamp", "label", "timing_method"), objective)
    starts = rows.groupby("run_id")["timestamp"].min().sort_values()
    rows = rows.assign(run=rows["run_id"].map(pd.Series(np.arange(1, len(starts) + 1), starts.index)))
    ours, (baselines, notes) = passed(rows), fair_baselines(rows)
    ours, baselines = (
        best_first(timed).drop_duplicates("run").sort_values("run") for timed in (ours, baselines)
    )
    if ours.empty:
        raise Error("No config of this problem has passed, so it has no best time.")
    axis = ValueAxis.of(objective_in(rows), ours["value"])

    def line(name: str, best: pd.DataFrame, index: int, dash: str) -> dict[str, Any]:
        marker = style.series_marker(index)
        trace = points(name, best, best["run"], best["value"] / axis.size, marker)
        labels = zip(best["timestamp"], best["label"].fillna(""), trace["hovertext"], strict=True)
        return trace | {
            "mode": "lines+markers",
            "line": {"color": marker["color"], "width": 1.5, "dash": dash},
            "hovertext": [
                f"{at:%Y-%m-%d %H:%M} UTC {style.plain(tag)}<br>{text}" for at, tag, text in labels
            ],
        }

    # Times taken by different methods are not steps of one line.
    methods = ours.groupby(ours["timing_method"].fillna(""), sort=False)
    traces = [
        line(f"best, {method}" if len(methods) > 1 else "best", best, index, style.series_dash(index))
        for index, (method, best) in enumerate(methods)
    ]
    for index, (label, best) in enumerate(baselines.groupby("baseline_label"), len(traces)):
        traces.append(line(_baseline_name(str(label)), best, index, "dash"))
    runs = {"title": {"text": "Run, oldest first"}, "showgrid": False, "range": [0.5, len(starts) + 0.5]}
    return style.figure(
        traces,
        showlegend=True,
        **style.footnotes(notes),
        xaxis=runs | {"dtick": 1 if len(starts) < 15 else None},
        yaxis={"title": {"text": axis.title("Best")}, "rangemode": "tozero"},
    )


def _best_so_far(timed: pd.DataFrame, trials: int, size: float) -> dict[str, Any]:
    best = timed[["number"]].assign(value=timed["value"].cummin()).drop_duplicates("value")
    values = (best["value"] / size).tolist()
    return {
        "mode": "lines",
        "name": "best so far",
        "x": [*best["number"].tolist(), trials],
        "y": [*values, values[-1]],
        "line": {"color": style.BEST, "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
    }


def _baseline(row: pd.Series, last: int, size: float) -> dict[str, Any]:
    return {
        "mode": "lines",
        "name": style.legend_name(_baseline_name(row["baseline_label"])),
        "x": [0, last + 1],
        "y": [row["value"] / size] * 2,
        "line": {"color": style.NEUTRAL, "width": 1.5, "dash": "dash"},
        "hoverinfo": "skip",
    }


def _baseline_name(label: str) -> str:
    """A label that has a caveat ends in a bracket already."""
    if "baseline" in label:
        return label
    return f"baseline: {label}" if label.endswith(")") else f"{label} (baseline)"


def _failures(failed: pd.DataFrame) -> dict[str, Any]:
    labels = zip(
        failed["number"], failed["status"], config_labels(failed), failed["message"].fillna(""), strict=True
    )
    return {
        "mode": "markers",
        "name": "failed",
        "showlegend": False,
        "x": failed["number"].tolist(),
        "y": [0] * len(failed),
        "customdata": ids(failed),
        "yaxis": "y2",
        "marker": {"color": style.FAILED, "symbol": "x", "size": 8},
        "hovertext": [
            f"<b>{style.plain(status)}</b>, trial {n}<br>{config}<br>{style.wrapped(message[:400])}"
            for n, status, config, message in labels
        ],
        "hoverinfo": "text",
    }
