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
)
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


def plain(text: object) -> str:
    """Plotly reads tags in labels, and MathJax what lies between dollar signs. A user's words are neither."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def wrapped(text: object, lines: int = 6) -> str:
    """Plain text for a hover label, which does not wrap by itself."""
    return "<br>".join(map(plain, textwrap.wrap(str(text), 60, max_lines=lines, placeholder=" …")))


def time_unit(microseconds: float) -> tuple[str, float]:
    """The unit to read such a time in, and its size in microseconds."""
    return ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("µs", 1.0)
