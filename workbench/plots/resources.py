"""Plots of trials against the device's roofs, and against their workspace size."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Error
from workbench.core.units import format_rate
from workbench.history.analysis.roofs import DOUBTS, Roofs, format_bandwidth
from workbench.history.analysis.work import ON_WIDER_WEIGHTS, roof_dtype
from workbench.history.store.schema import Row
from workbench.plots import style
from workbench.plots.trials import (
    best_first,
    contenders,
    fair_baselines,
    objective_in,
    passed,
    points,
    records,
    require,
    require_one_device,
    rows_of,
    thinned,
)
from workbench.plots.values import ValueAxis

_MOST_MARKERS = 1000
_SIZES = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))


def roofline(frame: pd.DataFrame, *, problem: str | None = None, roofs: Roofs | None = None) -> go.Figure:
    """Each trial's rate against its FLOPs per byte, under the device's roofs. It takes many problems at once.

    `roofs` defaults to the device's published peaks, or else to the best rates in `frame`.
    """
    require(frame, "flops", "bytes", "dtypes")
    rows = frame if problem is None else rows_of(frame, problem)
    require_one_device(rows)
    rows = rows[(rows["flops"] > 0) & (rows["bytes"] > 0)].reset_index(drop=True)
    rows = rows.assign(intensity=rows["flops"] / rows["bytes"], rate=rows["flops"] / rows["time_us"] * 1e6)
    if (timed := passed(rows)).empty:
        raise Error(
            "A roofline needs passing trials with FLOPs and bytes. "
            "A wb.Kernel or wb.Function takes flops= and bytes=."
        )
    baselines, notes = fair_baselines(rows)
    baselines = baselines[~baselines["solver"].isin(ON_WIDER_WEIGHTS)]
    standing = (best_first(contenders(group)) for _, group in rows.groupby("problem"))
    winners = rows.loc[[ranking.index[0] for ranking in standing if len(ranking)]]
    drawn = thinned(timed, _MOST_MARKERS)
    shown = rows.loc[drawn.index.union(winners.index).union(baselines.index)]
    roofs, found = _held_against_roofs(records(shown), frame, roofs)
    caveats = pd.Series(found, shown.index)
    unit, size = ("TFLOP/s", 1e12) if max(timed["rate"].max(), roofs.flops or 0) >= 1e12 else ("GFLOP/s", 1e9)
    ridge = [roofs.flops / roofs.bandwidth] if roofs.flops and roofs.bandwidth else []
    left, right = min([rows["intensity"].min(), *ridge]) / 8, max([rows["intensity"].max(), *ridge]) * 4

    def markers(name: str, group: pd.DataFrame, marker: dict[str, Any]) -> list[dict[str, Any]]:
        trace = points(name, group, group["intensity"], group["rate"] / size, marker)
        labels = zip(trace["hovertext"], caveats[group.index], strict=True)
        hover = [f"{text}<br><b>{caveat}</b>" if caveat else text for text, caveat in labels]
        return [trace | {"hovertext": hover}] * (len(group) > 0)

    def believed(group: pd.DataFrame) -> pd.DataFrame:
        return group[~caveats[group.index].isin(DOUBTS)]

    traces = _roof(roofs, left, right, size)
    kinds = believed(drawn).groupby(caveats)
    for index, (caveat, group) in enumerate(kinds):
        name = f"trials, {caveat}" if caveat else "trials"
        traces += markers(name, group, style.series_marker(index) | {"size": 5})
    for index, (label, group) in enumerate(believed(baselines).groupby("baseline_label"), len(kinds)):
        traces += markers(str(label), group, style.series_marker(index) | {"size": 10})
    traces += markers("best", believed(winners), style.winner_marker())
    for index, (doubt, group) in enumerate(shown[caveats.isin(DOUBTS)].groupby(caveats)):
        traces += markers(str(doubt), group, {"color": style.FAILED, "symbol": "x" + "-open" * (index % 2)})
    notes = style.thinning_note(len(drawn), len(timed)) + notes
    notes += ["The roof is that of the fastest type."] * (len(set(map(roof_dtype, records(winners)))) > 1)
    notes += ["The memory roof does not bound data that is in cache."] * bool(set(found) - {"", *DOUBTS})
    heights = [height for trace in traces for height in trace["y"]]
    return style.figure(
        traces,
        showlegend=True,
        **style.footnotes(notes),
        xaxis=style.log_axis("Intensity (FLOP/byte, log scale)", left, right)
        | {"range": np.log10([left, right]).tolist(), "dtick": 1},
        yaxis=style.log_axis(f"Rate ({unit}, log scale)", min(heights), max(heights)),
    )


def workspace(frame: pd.DataFrame, *, problem: str | None = None, objective: Any = None) -> go.Figure:
    """Each trial's value against its workspace size, with the best that is possible within each size."""
    timed = passed(rows_of(frame, problem, ("workspace_bytes",), objective))
    timed = timed.dropna(subset=["workspace_bytes", "value"])
    if timed.empty:
        raise Error("No passing trial records its workspace.")
    axis = ValueAxis.of(objective_in(timed), timed["value"])
    size, most = axis.size, timed["workspace_bytes"].max()
    bytes_unit, bytes_size = next(pair for pair in _SIZES if max(most, 1) >= pair[1])
    ordered = timed[["workspace_bytes", "value"]].sort_values(["workspace_bytes", "value"])
    front = ordered.assign(value=ordered["value"].cummin()).drop_duplicates("value")
    drawn = thinned(timed, _MOST_MARKERS, pd.Series(timed.index.isin(front.index)))
    traces = [
        points(
            solver, rows, rows["workspace_bytes"] / bytes_size, rows["value"] / size, style.series_marker(i)
        )
        for i, (solver, rows) in enumerate(drawn.groupby("solver", sort=False))
    ]
    steps = {
        "mode": "lines",
        "name": "best within",
        "x": [*(front["workspace_bytes"] / bytes_size), most / bytes_size],
        "y": [*(front["value"] / size), front["value"].min() / size],
        "line": {"color": style.BEST, "width": 2, "shape": "hv"},
        "hoverinfo": "skip",
    }
    return style.figure(
        [*traces, steps] if most else traces,
        showlegend=True,
        **style.footnotes(style.thinning_note(len(drawn), len(timed))),
        xaxis={"title": {"text": f"Workspace ({bytes_unit})"}, "tickvals": None if most else [0]},
        yaxis=axis.layout(timed["value"]),
    )


def _held_against_roofs(
    trials: list[Row], frame: pd.DataFrame, given: Roofs | None
) -> tuple[Roofs, list[str]]:
    """Returns the highest roofs, to draw, and each trial's caveat under the roofs of its own dtype."""
    dtypes = [roof_dtype(trial) for trial in trials]
    roofs = {dtype: given or Roofs.of(trials[0]["device"], dtype, frame) for dtype in dict.fromkeys(dtypes)}
    for dtype, trial in zip(dtypes, trials, strict=True):
        roofs[dtype] = roofs[dtype].raised_by(trial)
    caveats = [roofs[dtype].caveat(trial) for dtype, trial in zip(dtypes, trials, strict=True)]
    return max(roofs.values(), key=lambda each: each.flops or np.inf), caveats


def _roof(roofs: Roofs, left: float, right: float, size: float) -> list[dict[str, Any]]:
    if not roofs.flops and not roofs.bandwidth:
        return []
    corner = [roofs.flops / roofs.bandwidth] if roofs.flops and roofs.bandwidth else []
    intensities = [left, *corner, right]
    rates = [min(roofs.flops or np.inf, (roofs.bandwidth or np.inf) * x) for x in intensities]
    figures = [f"{roofs.source}: {format_rate(roofs.flops)}"] if roofs.flops else []
    figures += [f"{roofs.source_of('bytes')}: {format_bandwidth(roofs.bandwidth)}"] if roofs.bandwidth else []
    line = {
        "mode": "lines",
        "name": "roof",
        "x": intensities,
        "y": [rate / size for rate in rates],
        "line": {"color": style.NEUTRAL, "width": 2},
        "hovertext": "<br>".join(map(style.plain, figures)),
        "hoverinfo": "text",
    }
    return [line]
