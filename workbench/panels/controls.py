"""Small widgets that ipywidgets lacks."""

import anywidget
import traitlets

from workbench.panels.assets import asset


class TabBar(anywidget.AnyWidget):
    """One of several views, chosen by mouse or arrow keys."""

    _esm = asset("tab_bar.js")
    label = traitlets.Unicode().tag(sync=True)  # for screen readers
    options = traitlets.List(traitlets.Unicode()).tag(sync=True)
    value = traitlets.Unicode().tag(sync=True)


class TextEditor(anywidget.AnyWidget):
    """Code with line numbers. `value` follows the typing after a pause."""

    _esm = asset("text_editor.js")
    label = traitlets.Unicode().tag(sync=True)
    value = traitlets.Unicode().tag(sync=True)
    placeholder = traitlets.Unicode().tag(sync=True)
    lines = traitlets.Int(12).tag(sync=True)  # the most that show at once
    marked = traitlets.List(traitlets.Int()).tag(sync=True)  # the numbers of the lines at fault
    is_read_only = traitlets.Bool().tag(sync=True)  # if so, it has a Copy button
