"""A table of text, in which a row can be picked by mouse or keyboard."""

import anywidget
import traitlets

from workbench.panels.assets import asset


class Table(anywidget.AnyWidget):
    _esm = asset("table.js")
    columns = traitlets.List(traitlets.Dict()).tag(
        sync=True
    )  # each {"label", "kind"}; the kind is a CSS class
    rows = traitlets.List(traitlets.Dict()).tag(sync=True)  # each {"id", "cells"}
    value = traitlets.Unicode("").tag(sync=True)  # the id of the picked row
    disabled = traitlets.Bool(False).tag(sync=True)
