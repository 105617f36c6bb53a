"""Small widgets that ipywidgets lacks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from workbench.panels.widgets.assets import STATIC, asset, script, serve_library


class TabBar(anywidget.AnyWidget):
    """One of several views, chosen by mouse or arrow keys."""

    _esm = script("keys.js", "tab_bar.js")  # every panel has a tab bar
    label = traitlets.Unicode().tag(sync=True)  # for screen readers
    options = traitlets.List(traitlets.Unicode()).tag(sync=True)
    value = traitlets.Unicode().tag(sync=True)


class EditedWidget(anywidget.AnyWidget):
    """A widget whose `value` the page sends as a message, with edits.js.

    ipywidgets holds a trait's change back until the kernel has taken the last, so a click on Start could
    overtake it. Messages keep their order.
    """

    last_edit = traitlets.Unicode().tag(sync=True)  # tells the page that `value` has caught up

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.on_msg(self._take_edit)

    def _take_edit(self, _: object, content: Any, __: object) -> None:
        if "edit" in content:
            try:
                self.value = content["value"]
            finally:
                self.last_edit = content["edit"]


class TextEditor(EditedWidget):
    """CodeMirror. `value` follows the typing after a pause, and at once when the focus leaves."""

    _esm = script("dom.js", "library.js", "edits.js", "text_editor.js")
    _css = asset("text_editor.css")
    label = traitlets.Unicode().tag(sync=True)
    value = traitlets.Unicode().tag(sync=True)
    placeholder = traitlets.Unicode().tag(sync=True)
    language = traitlets.Enum(["plain", "c", "python"], "plain").tag(sync=True)  # "c" covers CUDA
    lines = traitlets.Int(12).tag(sync=True)  # the most that show at once
    marked = traitlets.List(traitlets.Int()).tag(sync=True)  # the numbers of the lines at fault
    # By a line's number, as text. On a line that is not marked, it is a warning.
    messages = traitlets.Dict(traitlets.Unicode()).tag(sync=True)
    top_line = traitlets.Int(1).tag(sync=True)  # a change scrolls to it
    is_read_only = traitlets.Bool().tag(sync=True)  # if so, it has a Copy button
    takes_save = traitlets.Bool().tag(sync=True)  # if so, Ctrl-S sends the text and raises `saves`
    saves = traitlets.Int()

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        serve_library(self, "codemirror", STATIC / "codemirror" / "codemirror.min.js")
        self.on_msg(self._take_save)

    def _take_save(self, _: object, content: Any, __: object) -> None:
        self.saves += "save" in content


@dataclass(frozen=True, eq=False)
class UploadedFile:
    name: str
    content: bytes


class Upload(anywidget.AnyWidget):
    """A button that takes a file from the browser. Every upload changes `value`, even of the same file.

    ipywidgets' FileUpload differs between versions 7 and 8, and sends a file as one message, however large.
    """

    _esm = script("dom.js", "upload.js")
    label = traitlets.Unicode("Choose a file").tag(sync=True)
    value = traitlets.Instance(UploadedFile, allow_none=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._received = bytearray()
        self.on_msg(self._take_piece)

    def _take_piece(self, _: object, piece: Any, buffers: list[memoryview]) -> None:
        self._received[piece["offset"] :] = b"".join(buffers)
        if len(self._received) == piece["size"]:
            content, self._received = bytes(self._received), bytearray()
            self.value = UploadedFile(piece["name"], content)


class Download(anywidget.AnyWidget):
    """Hands the browser a file from where the kernel runs. Its bytes travel only on a click."""

    _esm = script("download.js")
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
