"""What every figure shares. The colours read on light and on dark pages, so a figure needs no theme."""

import html
import textwrap
from typing import Any

import plotly.graph_objects as go

# Okabe and Ito's colour-blind-safe palette. Series also differ by symbol, so colour is never the only cue.
BEST = "#009e73"
FAILED = "#d55e00"
NEUTRAL = "#858585"
_SERIES = (
    ("#3b97d3", "circle"),
    ("#e69f00", "diamond"),
    ("#cc79a7", "square"),
    ("#56b4e9", "triangle-up"),
    ("#b8a800", "cross"),
    (NEUTRAL, "triangle-down"),
)
# Bright is fast. Viridis keeps its order in grey, and for colour-blind readers.
FAST_TO_SLOW = "Viridis_r"
# SVG markers slow a page down beyond this many, and a page has only a few WebGL contexts to spend.
_MOST_SVG_MARKERS = 3000
_GRID = "rgba(128, 128, 128, 0.18)"
_CLEAR = "rgba(0, 0, 0, 0)"

_AXIS = {
    "gridcolor": _GRID,
    "linecolor": _GRID,
    "zeroline": False,
    "automargin": True,
    "ticklabelstandoff": 4,
    "title": {"font": {"size": 12}, "standoff": 8},
}
_TEMPLATE = {
    "layout": {
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": NEUTRAL},
        "margin": {"l": 56, "r": 12, "t": 30, "b": 42},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": {"size": 11}},
        "hoverlabel": {"align": "left"},
        "modebar": {"bgcolor": _CLEAR, "color": NEUTRAL, "activecolor": BEST, "orientation": "v"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def figure(traces: list[dict[str, Any]], **layout: Any) -> go.Figure:
    return go.Figure(traces, {"template": _TEMPLATE, **layout})


def series_marker(index: int) -> dict[str, Any]:
    colour, symbol = _SERIES[index % len(_SERIES)]
    return {"color": colour, "symbol": symbol, "size": 7, "opacity": 0.85}


def winner_marker() -> dict[str, Any]:
    return {"color": BEST, "symbol": "star", "size": 15}


def scatter_type(markers: int) -> str:
    return "scatter" if markers <= _MOST_SVG_MARKERS else "scattergl"


def log_axis(title: str, low: float, high: float) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": {"text": title}, "type": "log", "minorloglabels": "complete"}
    # Over a decade or two, plotly would label every digit, and 7, 8 and 9 would overlap.
    if low > 0 and (low == high or high / low > 5):
        axis["dtick"] = "D2" if high / low < 1000 else 1
    return axis


def thinning_note(drawn: int, total: int) -> list[dict[str, Any]]:
    """Annotations that own up to a figure's leaving trials out."""
    text = f"{drawn:,} of {total:,} trials are drawn, the fastest among them"
    place = {"xref": "paper", "yref": "paper", "x": 1, "y": 0, "xanchor": "right", "yanchor": "top"}
    note = {"text": text, "showarrow": False, "yshift": -24, "font": {"size": 10}, **place}
    return [note] if drawn < total else []


def plain(text: object) -> str:
    """Plotly reads tags in labels, and MathJax what lies between dollar signs. A user's words are neither."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def wrapped(text: object, lines: int = 6) -> str:
    """Plain text for a hover label, which does not wrap by itself."""
    if len(str(text)) <= 60:
        return plain(text)
    return "<br>".join(map(plain, textwrap.wrap(str(text), 60, max_lines=lines, placeholder=" …")))


def time_unit(microseconds: float) -> tuple[str, float]:
    """The unit to read such a time in, and its size in microseconds."""
    return ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("µs", 1.0)
