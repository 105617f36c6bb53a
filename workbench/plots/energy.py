"""The front of time against energy."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Error
from workbench.core.units import energy_unit
from workbench.objectives.stored import ENERGY
from workbench.plots import style
from workbench.plots.trials import contenders, fair_baselines, points, require, rows_of, thinned

_MOST_MARKERS = 1000
_GLANCED = "Hollow markers are losers, read briefly before the card had settled."


def energy_front(frame: pd.DataFrame, *, problem: str | None = None) -> go.Figure:
    """Each config's energy against its sustained time, with a line through those that none beats in both.

    It takes the trials of every objective that read energy.
    """
    require(frame)
    metered = frame.reindex(columns=frame.columns.union(["energy_j", "energy_error", "sampling"], sort=False))
    # A failure stays, since it may cancel an earlier pass.
    metered = metered[(metered["energy_j"] > 0) | (metered["status"] != "ok")].assign(objective=ENERGY)
    refusal = Error('No passing trial has its energy. Sweep with objective="energy".')
    if not (metered["energy_j"] > 0).any():
        raise refusal
    rows = rows_of(metered, problem).assign(objective_error=lambda each: each.energy_j * each.energy_error)
    if (timed := contenders(rows)).empty:
        raise refusal
    ordered = timed.sort_values(["time_us", "energy_j"])
    front = ordered[ordered["energy_j"] < ordered["energy_j"].cummin().shift(fill_value=np.inf)]
    drawn = thinned(timed, _MOST_MARKERS, pd.Series(timed.index.isin(front.index)))
    baselines, notes = fair_baselines(rows)
    (time_unit, time_size), (unit, size) = (
        style.time_unit(timed["time_us"].min()),
        energy_unit(front["energy_j"].min()),
    )

    def markers(name: str, group: pd.DataFrame, marker: dict[str, Any]) -> dict[str, Any]:
        return points(name, group, group["time_us"] / time_size, group["energy_j"] / size, marker)

    def with_bars(name: str, group: pd.DataFrame, marker: dict[str, Any]) -> dict[str, Any]:
        """A glance's wide bar would hide the rest, so only its hover text has it."""
        is_glance = group["sampling"].eq("loser").fillna(False).to_numpy(bool)
        errors = np.where(is_glance, 0, group["objective_error"].fillna(0) / size)
        shapes = {"symbol": [marker["symbol"] + "-open" * bool(each) for each in is_glance]}
        bars = {"array": errors.tolist(), "color": marker["color"], "thickness": 1, "width": 0}
        return markers(name, group, marker | shapes) | {"error_y": bars}

    line = {"mode": "lines", "name": "front", "line": {"color": style.BEST, "width": 2, "shape": "hv"}}
    line |= {"x": (front["time_us"] / time_size).tolist(), "y": (front["energy_j"] / size).tolist()}
    traces = [line | {"hoverinfo": "skip"}] * (len(front) > 1)
    solvers = drawn.groupby("solver", sort=False)
    traces += [with_bars(solver, group, style.series_marker(i)) for i, (solver, group) in enumerate(solvers)]
    for label in baselines["baseline_label"].tail(1):
        marker = {"color": style.NEUTRAL, "symbol": "square", "size": 10}
        traces.append(with_bars(label, baselines.tail(1), marker))
    ring = {"symbol": "circle-open", "size": 17, "color": style.BEST, "line": {"width": 1.5}}
    traces += [
        markers("fastest", front.head(1), ring),
        markers("least energy", front.tail(1), style.winner_marker()),
    ]
    notes += style.thinning_note(len(drawn), len(timed)) + [_GLANCED] * bool(
        drawn["sampling"].eq("loser").any()
    )
    times, lowest = drawn["time_us"], (drawn["energy_j"] / (1 + drawn["energy_error"].fillna(0))).min()
    return style.figure(
        traces,
        showlegend=True,
        **style.footnotes(notes),
        xaxis=style.log_axis(f"Sustained time ({time_unit}, log scale)", times.min(), times.max()),
        yaxis=style.log_axis(f"Energy a launch ({unit}, log scale)", lowest, drawn["energy_j"].max()),
    )
