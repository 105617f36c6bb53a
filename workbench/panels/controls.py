"""Small widgets that ipywidgets lacks."""

from pathlib import Path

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


class Download(anywidget.AnyWidget):
    """Hands the browser a file from where the kernel runs. Its bytes travel only on a click."""

    _esm = asset("download.js")
    name = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self.on_msg(lambda *_: self._send_file())

    def offer(self, path: Path | None) -> None:
        self._path, self.name = path, path.name if path else ""

    def _send_file(self) -> None:
        try:
            self.send({}, [self._path.read_bytes()] if self._path else [])
        except OSError as error:
            self.send({"error": f"Cannot read it: {error.strerror}"})
