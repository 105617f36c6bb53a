"""What every tab does alike: it redraws only while it is on show, and turns a mistake into a message."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import ipywidgets
import traitlets

from workbench.panels.jobs.runner import Runner
from workbench.panels.state.shared import PanelState
from workbench.panels.state.warned import collected_warnings
from workbench.panels.widgets import markup

T = TypeVar("T")


class Tab(ipywidgets.Box):
    # Rises whenever `python()` may have changed.
    revision = traitlets.Int()
    # Whether Start, Resume and the words about them show above it.
    offers_start = True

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

    def action(self, act: Callable[..., object], place: ipywidgets.HTML | None = None) -> Callable[..., None]:
        """A handler for what the user does. Errors and warnings show in `place`, or in the tab's message."""

        def handle(*arguments: Any) -> None:
            with self.state.drawing:
                if not self._is_writing:
                    with self.showing_errors(place):
                        act(*arguments)
                    self.revision += 1

        return handle

    def button(
        self, label: str, act: Callable[[], object], hint: str = "", place: ipywidgets.HTML | None = None
    ) -> ipywidgets.Button:
        return markup.button(label, self.action(act, place), hint)

    def watch(
        self, act: Callable[[], object], *controls: ipywidgets.Widget, place: ipywidgets.HTML | None = None
    ) -> None:
        def on_change(change: Any) -> None:
            with self.writing():  # a live redraw may have overwritten it while this waited its turn
                change.owner.value = change.new
            act()

        for control in controls:
            control.observe(self.action(on_change, place), "value")

    def watch_enter(
        self, act: Callable[[], object], text: ipywidgets.Text, place: ipywidgets.HTML | None = None
    ) -> None:
        """For a field that names a file, which may have changed though its name has not."""
        handle = self.action(act, place)
        text.on_msg(lambda _, content, __: handle() if content.get("event") == "submit" else None)

    def bind(
        self, trait: str, controls: Mapping[str, ipywidgets.Widget], place: ipywidgets.HTML | None = None
    ) -> None:
        """Makes each control show, and set, the field of that name in one of the state's settings."""

        def show(_: object = None) -> None:
            with self.state.drawing, self.writing():
                for name, control in controls.items():
                    control.value = getattr(getattr(self.state, trait), name)

        def take(name: str) -> None:
            settings = replace(getattr(self.state, trait), **{name: controls[name].value})
            setattr(self.state, trait, settings)
            settings.options()

        show()
        self.state.observe(show, trait)
        for name, control in controls.items():
            self.watch(partial(take, name), control, place=place)

    def in_background(
        self, work: Callable[[], T], then: Callable[[T], object], errors: ipywidgets.HTML | None = None
    ) -> None:
        """Keeps Stop and other cells alive during slow work.

        Errors and warnings show in `errors`, or in the tab's message. Newer work for that place voids older.
        """
        place = errors or self.message
        self._latest_work[place] = work

        def run() -> None:
            with collected_warnings() as warned:
                try:
                    answer = work()
                    with self.state.drawing, self.writing():
                        if self._latest_work.get(place) is work:
                            then(answer)
                            place.value += markup.warning_boxes(warned)
                    self.revision += 1
                except Exception as error:
                    with self.state.drawing:  # after the action that began the work, which clears the message
                        if self._latest_work.get(place) is work:
                            place.value = markup.error_box(error) + markup.warning_boxes(warned)

        threading.Thread(target=run, daemon=True).start()

    def cancel(self, place: ipywidgets.HTML) -> None:
        """Clears a place, and voids the work that would write there."""
        self._latest_work.pop(place, None)
        place.value = ""

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        was_writing, self._is_writing = self._is_writing, True
        try:
            yield
        finally:
            self._is_writing = was_writing

    @contextlib.contextmanager
    def showing_errors(self, place: ipywidgets.HTML | None = None) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody has open."""
        place = place or self.message
        place.value = ""
        with collected_warnings() as warned:
            try:
                yield
            except Exception as error:
                place.value = markup.error_box(error)
        place.value += markup.warning_boxes(warned)
