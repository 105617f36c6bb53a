"""Ratios of times, with their uncertainty: one line for each problem."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from workbench.core.errors import Error
from workbench.history.comparison import OF_VALUES, VERDICTS, Comparison
from workbench.objectives.stored import is_a_time, objective_of
from workbench.plots import style
from workbench.plots.trials import problem_label

# A ratio and half of its interval, or None where a problem has none.
Point = tuple[float, float] | None

_MOST_LINES = 40
_NAME_LETTERS = 52
_VERDICT_MARKERS = {
    "slower": {"color": style.FAILED, "symbol": "triangle-right", "size": 11},
    "faster": {"color": style.BEST, "symbol": "triangle-left", "size": 11},
    "same": {"color": style.NEUTRAL, "symbol": "circle", "size": 8},
    "unclear": style.series_marker(1) | {"symbol": "diamond-open", "size": 9},
}
_VERDICT_MARKERS |= {word: _VERDICT_MARKERS[verdict] for verdict, word in OF_VALUES.items()}


def changes(comparison: Comparison) -> go.Figure:
    """Each problem's new time over its base time, with the noise as a bar. Of many, those that moved most."""
    if not isinstance(comparison, Comparison):
        raise Error(f"Expected what wb.compare returns, not {type(comparison).__name__}.")
    timed = [row for row in comparison.rows if row["change"] is not None]
    if not timed:
        raise Error("No problem has a time on both sides.")
    timed.sort(key=lambda row: (row["verdict"] not in ("slower", "faster"), -abs(math.log1p(row["change"]))))
    rows = sorted(timed[:_MOST_LINES], key=lambda row: -row["change"])
    series = {
        verdict: [
            (ratio := 1 + row["change"], ratio * (row["noise"] or 0)) if row["verdict"] == verdict else None
            for row in rows
        ]
        for verdict in VERDICTS
    }
    what = "time" if all(is_a_time(objective_of(row)) for row in rows) else "value"
    series = {
        name if what == "time" else OF_VALUES.get(name, name): points for name, points in series.items()
    }
    title = f"New {what} over base {what} (log scale)"
    title += f": {len(rows)} of {len(timed):,} problems" * (len(rows) < len(timed))
    return ratios([(row["problem_name"], row["problem"]) for row in rows], series, title)


def ratios(
    problems: Sequence[tuple[Any, Any]], series: Mapping[str, Sequence[Point]], title: str
) -> go.Figure:
    """Each problem is its name and its key. The axis has the names if they tell the lines apart."""
    names = [name or key for name, key in problems]
    names = names if len(set(names)) == len(names) else [key for _, key in problems]
    drawn = {name: points for name, points in series.items() if any(points)}
    if not drawn:
        raise Error("There is no ratio to draw.")
    sharing = [[name for name, points in drawn.items() if points[line]] for line in range(len(names))]
    is_shared, labels = max(map(len, sharing)) > 1, [problem_label(*problem) for problem in problems]
    traces = [
        _trace(name, index, points, labels, sharing) for index, (name, points) in enumerate(drawn.items())
    ]
    ends = [(math.log(p[0]), math.log1p(p[1] / p[0])) for points in drawn.values() for p in points if p]
    low, high = min(-0.03, *(at - half for at, half in ends)), max(0.03, *(at + half for at, half in ends))
    low, high = low - (high - low) / 20, high + (high - low) / 20
    level = {"type": "line", "yref": "paper", "x0": 1, "x1": 1, "y0": 0, "y1": 1}
    return style.figure(
        traces,
        showlegend=True,
        height=92 + 18 * len(drawn) + max(len(names), 2) * (30 if is_shared else 24),
        shapes=[level | {"line": {"color": style.NEUTRAL, "width": 1}}],
        xaxis=style.log_axis(title, math.exp(low), math.exp(high))
        | {"range": [low / math.log(10), high / math.log(10)], "ticksuffix": "×"},
        yaxis={
            "range": [len(names) - 0.5, -0.5],
            "tickvals": list(range(len(names))),
            "ticktext": [style.shortened(name, _NAME_LETTERS) for name in names],
            "fixedrange": True,
        },
    )


def _trace(
    name: str, index: int, points: Sequence[Point], labels: Sequence[str], sharing: Sequence[list[str]]
) -> dict[str, Any]:
    """`sharing` lists the series that share each line.

    Their markers are offset so that they do not overlap.
    """
    present = [(line, *point) for line, point in enumerate(points) if point]
    marker = _VERDICT_MARKERS.get(name) or style.series_marker(index) | {"size": 9}
    return {
        "mode": "markers",
        "name": style.legend_name(name),
        "x": [ratio for _, ratio, _ in present],
        "y": [
            line + 0.3 * (sharing[line].index(name) - (len(sharing[line]) - 1) / 2) for line, _, _ in present
        ],
        "marker": marker,
        "error_x": {
            "array": [error for _, _, error in present],
            "arrayminus": [ratio - ratio**2 / (ratio + error) for _, ratio, error in present],
            "color": marker["color"],
            "thickness": 1.2,
            "width": 0,
        },
        "hovertext": [
            f"<b>{r:.3f}× ± {e:.3f}</b>, {style.wrapped(name)}<br>{labels[line]}" for line, r, e in present
        ],
        "hoverinfo": "text",
    }
