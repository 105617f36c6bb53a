"""What every tab does alike: it redraws only while it is on show, and turns a mistake into a message."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ipywidgets
import traitlets

from workbench.panels import markup
from workbench.panels.runner import Runner
from workbench.panels.state import PanelState

T = TypeVar("T")


class Tab(ipywidgets.Box):
    # Rises whenever `python()` may have changed.
    revision = traitlets.Int()

    def __init__(self, state: PanelState, runner: Runner, go_to: Callable[[str], None]) -> None:
        super().__init__(_dom_classes=["wb-stack", "wb-tab"])
        self.state, self.runner, self.go_to = state, runner, go_to
        self.message = ipywidgets.HTML()
        self._viewers, self._is_stale, self._is_writing = 0, True, False
        self._latest_work: dict[ipywidgets.HTML, object] = {}

    def draw(self) -> None:
        """Brings the widgets up to date. What it sets does not count as the user's doing."""

    def python(self) -> str:
        """A script that reproduces what the tab shows."""
        raise NotImplementedError

    def redraw_on(self, source: traitlets.HasTraits, *names: str) -> None:
        source.observe(lambda _: self.redraw(), list(names))

    def redraw(self) -> None:
        with self.state.drawing:
            self._is_stale = not self._viewers
            if self._viewers:
                with self.showing_errors(), self.writing():
                    self.draw()
                self.revision += 1

    def add_viewers(self, count: int) -> None:
        self._viewers += count
        if self._viewers and self._is_stale:
            self.redraw()

    def action(self, act: Callable[..., object]) -> Callable[..., None]:
        """A handler for something that the user does."""

        def handle(*arguments: Any) -> None:
            with self.state.drawing:
                if not self._is_writing:
                    with self.showing_errors():
                        act(*arguments)
                    self.revision += 1

        return handle

    def button(self, label: str, act: Callable[[], object], hint: str = "") -> ipywidgets.Button:
        return markup.button(label, self.action(act), hint)

    def watch(self, act: Callable[[], object], *controls: ipywidgets.Widget) -> None:
        def on_change(change: Any) -> None:
            with self.writing():  # a live redraw may have overwritten it while this waited its turn
                change.owner.value = change.new
            act()

        for control in controls:
            control.observe(self.action(on_change), "value")

    def in_background(
        self, work: Callable[[], T], then: Callable[[T], object], errors: ipywidgets.HTML | None = None
    ) -> None:
        """Keeps Stop and other cells alive during slow work.

        A mistake shows in `errors`, or else in the tab's message. Newer work for that place voids older.
        """
        place = errors or self.message
        self._latest_work[place] = work

        def run() -> None:
            try:
                answer = work()
                with self.state.drawing, self.writing():
                    if self._latest_work[place] is work:
                        then(answer)
                self.revision += 1
            except Exception as error:
                with self.state.drawing:  # after the action that began the work, which clears the message
                    if self._latest_work[place] is work:
                        place.value = markup.error_box(error)

        threading.Thread(target=run, daemon=True).start()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        was_writing, self._is_writing = self._is_writing, True
        try:
            yield
        finally:
            self._is_writing = was_writing

    @contextlib.contextmanager
    def showing_errors(self) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody has open."""
        self.message.value = ""
        try:
            yield
        except Exception as error:
            self.message.value = markup.error_box(error)
