"""synthdnn's scatter plots: a rate, or a speedup, against one or two of a matmul's sizes."""

import math
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.batches.scatters import Scatter
from workbench.batches.sources import read_sources
from workbench.plots import style

_NAMES = {"flops": ("GFLOPS", "GFLOP/s"), "bandwidth": ("Bandwidth", "GB/s")}
# Those that 3D plots have too. With more kinds than these, a legend would hide the plot.
_SYMBOLS = ("circle", "diamond", "square", "cross", "x", "circle-open", "diamond-open", "square-open")
_MOST_TICKS = 10


def scatter(sources: Any, spec: str) -> go.Figure:
    """`spec` is `x[,y],metric[,scale]`. `sources` is a log, a history or a result, or a list of them."""
    plot = Scatter.parse(spec)
    is_read = isinstance(sources, pd.DataFrame) and "series" in sources
    frame = (
        sources if is_read else read_sources(*(sources if isinstance(sources, list | tuple) else [sources]))
    )
    points = plot.points(frame)
    points = points.assign(kind=points["dtypes"].fillna("") + " " + points["layouts"].fillna(""))
    series = list(frame["series"].unique())
    heading, label = _titles(plot, series[0])
    if unpaired := plot.scale == "speedup" and int(frame["series"].ne(series[0]).sum()) - len(points):
        heading += f" ({unpaired:,} unpaired left out)"
    sizes = [_size_axis(name, points[name]) for name in plot.axes]
    values = {"title": {"text": label}, "rangemode": "tozero"}
    layout: dict[str, Any] = {
        "title": {"text": heading, "x": 0, "xref": "paper", "font": {"size": 14}},
        "showlegend": True,
        "legend": {"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top"},
        "margin": {"t": 40},
    }
    if len(sizes) == 2:
        walls = {"showbackground": False, "gridcolor": style.NEUTRAL}
        axes = zip(("xaxis", "yaxis", "zaxis"), (*sizes, values), strict=True)
        scene = {name: axis | walls for name, axis in axes}
        view = {"aspectmode": "cube", "camera": {"eye": {"x": -1.4, "y": -1.7, "z": 0.7}}}
        layout |= {"scene": scene | view, "height": 560}
    else:
        layout |= {"xaxis": sizes[0], "yaxis": values}
        if plot.scale == "speedup":
            across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1}
            layout["shapes"] = [across | {"line": {"color": style.NEUTRAL, "dash": "dot", "width": 1}}]
    return style.figure(_traces(plot, points, series), **layout)


def _titles(plot: Scatter, first: str) -> tuple[str, str]:
    name, unit = _NAMES[plot.metric]
    return {
        "absolute": (f"Absolute {name}", unit),
        "relative": (f"Sample Relative {name}", "share of the largest"),
        "speedup": (f"Speedup over {style.plain(first)}", "speedup"),
    }[plot.scale]


def _traces(plot: Scatter, points: pd.DataFrame, series: list[str]) -> list[dict[str, Any]]:
    """A colour for each series, and a symbol for each kind where there are few."""
    kinds = list(points["kind"].unique())
    is_split, is_3d = 1 < len(kinds) <= len(_SYMBOLS), len(plot.axes) == 2
    traces = []
    for (name, *kind), rows in points.groupby(["series", "kind"] if is_split else ["series"], sort=False):
        number = series.index(name)
        symbol = _SYMBOLS[(kinds.index(kind[0]) if is_split else number) % len(_SYMBOLS)]
        columns = [*plot.axes, "value"]
        traces.append(
            {
                "type": "scatter3d" if is_3d else style.scatter_type(len(points)),
                "mode": "markers",
                "name": style.plain(": ".join([name, *kind])),
                "marker": style.series_marker(number) | {"symbol": symbol, "size": 4 if is_3d else 7},
                "hovertext": [_hover(plot, row) for row in rows.itertuples()],
                "hoverinfo": "text",
                **{
                    axis: rows[column].astype(float).tolist()
                    for axis, column in zip("xyz", columns, strict=False)
                },
            }
        )
    return traces


def _hover(plot: Scatter, row: Any) -> str:
    figures = f"{row.rate:.4g} {_NAMES[plot.metric][1]}" + f", {row.value:.3g}×" * (plot.scale == "speedup")
    return "<br>".join([style.wrapped(row.series), style.wrapped(row.problem), figures])


def _size_axis(name: str, sizes: pd.Series) -> dict[str, Any]:
    """Logarithmic, and labelled at powers of two."""
    low, high = math.floor(math.log2(sizes.min())), math.ceil(math.log2(sizes.max()))
    ticks = [2**power for power in range(low, high + 1, (high - low) // _MOST_TICKS + 1)]
    return {
        "title": {"text": name},
        "type": "log",
        "range": [(low - 0.2) * math.log10(2), (high + 0.2) * math.log10(2)],
        "tickvals": ticks,
        "ticktext": list(map(str, ticks)),
    }
