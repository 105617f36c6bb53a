"""Shows a plotly figure.

Plotly's own FigureWidget sends its 5 MB script with every figure, queues every update, and ignores the theme.
"""

from importlib.resources import files
from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets

from workbench.panels.assets import asset


class FigureView(anywidget.AnyWidget):
    _esm = asset("figure.js")
    figure_json = traitlets.Unicode("").tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self.add_class("wb-figure")
        self.on_msg(_send_plotly)

    def show(self, figure: go.Figure, *, subject: str) -> None:
        """The user's zoom outlasts a redraw for as long as `subject` stays the same."""
        self.figure_json = figure.update_layout(uirevision=subject).to_json()


def _send_plotly(view: FigureView, content: Any, buffers: Any) -> None:
    # The page asks, because only it knows whether it has the script: a reload loses it, a restart does not.
    if content == {"want": "plotly.js"}:
        script = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
        view.send({"here": "plotly.js"}, [script])
