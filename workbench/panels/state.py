"""What the tabs of one panel share. It has no widgets: each tab watches the traits that it draws."""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import traitlets

from workbench.core.errors import Error
from workbench.core.folders import history_folder
from workbench.engines.device import Device
from workbench.graph.graph import Graph
from workbench.history.store import History
from workbench.panels.shown import nothing_shown
from workbench.solvers.offers import Request
from workbench.solvers.own.kernel import Kernel

FROM_KNOBS, FROM_TILES, FROM_RECORDING = "knobs", "tiles", "recording"
FIRST_BUDGET = 40  # enough to see a search at work, in well under a minute

T = TypeVar("T")


@dataclass(frozen=True)
class Recording:
    """One problem of a history, to replay."""

    folder: Path
    problem: str
    device: str


@dataclass(frozen=True)
class Subject:
    value: Graph | Kernel
    python: str  # assigns it to `variable`

    @property
    def variable(self) -> str:
        return "g" if isinstance(self.value, Graph) else "kernel"


class PanelState(traitlets.HasTraits):
    # While the user's settings are at fault, each of these three holds the Error instead: see `usable`.
    subject: Any = traitlets.Any()
    narrowing: Any = traitlets.Any()  # a sweep's `solver` and `knobs`
    search: Any = traitlets.Any()  # its `strategy`, `budget`, `seed`, `reuse` and `label`

    device: Any = traitlets.Any()
    tiles: Any = traitlets.Tuple()  # texts
    recording: Any = traitlets.Any()
    configs_from = traitlets.Unicode(FROM_KNOBS)

    graph_to_edit: Any = traitlets.Any()  # another tab's request to the Graph tab

    shown: Any = traitlets.Any()
    problem = traitlets.Unicode()  # the one of `shown` that the user picked; empty for the newest
    # Rises when the history may have gained rows.
    history_version = traitlets.Int()

    def __init__(self, device: Device, history: History | None) -> None:
        super().__init__(device=device, shown=nothing_shown(), narrowing={})
        self.search = {"strategy": "model", "budget": FIRST_BUDGET}
        self.graph_device, self.history = device, history
        # A sweep's thread draws, and so does the thread that handles clicks.
        self.drawing = threading.RLock()

    @cached_property
    def store(self) -> History:
        """The history. A panel that keeps none has a passing one, so that it can still resume and plan."""
        if self.history:
            return self.history
        self._scratch = tempfile.TemporaryDirectory(prefix="workbench-")
        return History(self._scratch.name)

    @property
    def history_option(self) -> dict[str, Any]:
        """How a script says where this panel keeps its trials."""
        if self.history is None:
            return {"history": False}
        return (
            {}
            if self.history.folder == history_folder().absolute()
            else {"history": str(self.history.folder)}
        )

    @property
    def shown_problem(self) -> str | None:
        problems = self.shown.problems
        return self.problem if self.problem in problems else problems[-1] if problems else None

    def request(self, solver: Any = None) -> Request:
        return Request.of(usable(self.subject).value, self.device.engine, solver, will_check=False)

    def set_subject(self, subject: Subject | Error) -> None:
        """A kernel runs where its language does, which may not be where the panel runs graphs."""
        device = self.graph_device
        if isinstance(subject, Subject) and isinstance(subject.value, Kernel):
            try:
                device = Request.of(subject.value, None, None, will_check=False).find_device(None)
            except Error as error:
                subject = error
        with self.hold_trait_notifications():
            self.device, self.subject = device, subject
            if self.configs_from == FROM_RECORDING or getattr(subject, "variable", "g") != "g":
                self.configs_from = FROM_KNOBS


def usable(setting: T | Error) -> T:
    if isinstance(setting, Error):
        raise setting.with_traceback(None)
    return setting


def or_refusal(make: Callable[[], T]) -> T | Error:
    try:
        return make()
    except Error as error:
        return error
