"""Works a panel as a user does, by what is on it, but without a browser."""

import html
import re
import time

import ipywidgets

from workbench.panels.chips import Chips
from workbench.panels.figure import FigureView
from workbench.panels.table import Table


class Driver:
    def __init__(self, panel):
        self.panel = panel
        self.chips, self.figure = self.all(Chips)[0], self.all(FigureView)[0]

    def all(self, kind):
        def walk(widget):
            yield widget
            for child in getattr(widget, "children", ()):
                yield from walk(child)

        return [widget for widget in walk(self.panel) if isinstance(widget, kind)]

    @property
    def table(self):
        return self.all(Table)[0]

    @property
    def html(self):
        return re.sub(
            "<style>.*?</style>", "", " ".join(w.value for w in self.all(ipywidgets.HTML)), flags=re.S
        )

    @property
    def text(self):
        return html.unescape(re.sub("<[^>]*>", "", self.html))

    def control(self, label):
        (found,) = (w for w in self.all(ipywidgets.Widget) if getattr(w, "description", None) == label)
        return found

    def fill(self, **values):
        for label, value in values.items():
            self.control(label).value = value

    def choose(self, row, *options):
        self.chips.value = self.chips.value | {row: list(options)}

    def press(self, label):
        assert not self.control(label).disabled
        self.control(label).click()

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.text
            time.sleep(0.02)

    def wait_for_end(self):
        self.wait_until(lambda: not self.control("Start").disabled)

    def sweep(self):
        self.press("Start")
        self.wait_for_end()
