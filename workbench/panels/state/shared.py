"""What the tabs of one panel share. It has no widgets: each tab watches the traits that it draws."""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import traitlets

from workbench.core.errors import Error
from workbench.core.folders import history_folder
from workbench.engines.device import Device
from workbench.graph.graph import Graph
from workbench.history.history import History
from workbench.objectives.base import BUILT_IN, BaseObjective
from workbench.objectives.registry import find_objective
from workbench.panels.state.knob_menu import Choices, KnobMenu
from workbench.panels.state.models import GivenModel, ModelRun
from workbench.panels.state.problem_sets import NO_SET, Collected, ProblemSet
from workbench.panels.state.settings import GIVEN_OBJECTIVE, CollectSettings, SearchSettings
from workbench.panels.state.shown import nothing_shown
from workbench.workloads.search_spaces import Request
from workbench.workloads.user.tunable import Tunable

FROM_KNOBS, FROM_TILES, FROM_RECORDING = "knobs", "tiles", "recording"
# The traits that decide which configs Start may try.
CONFIG_TRAITS = ("subject", "all_choices", "tiles", "recording", "preferred_source")

T = TypeVar("T")


@dataclass(frozen=True)
class Recording:
    """One problem of a history, to replay."""

    history: History
    path: str  # by which a script opens it
    problem: str
    device: str


@dataclass(frozen=True)
class Subject:
    value: Graph | Tunable
    python: str
    variable: str  # the name that `python` assigns it to
    takes_tiles: bool


class _Unrunnable(Error):
    """A sound kernel, whose device this machine lacks."""

    def __init__(self, cause: Error, subject: Subject) -> None:
        super().__init__(f"{subject.value.name} cannot run here. {cause}")
        self.subject = subject


class PanelState(traitlets.HasTraits):
    subject: Any = traitlets.Any()  # or, while the Graph tab is at fault, the Error: see `usable`
    device: Any = traitlets.Any()
    compile_fault = traitlets.Unicode()  # Start is still allowed, since other configs may compile

    all_choices: Any = traitlets.Dict()  # the graphs' `choices` and the kernels', by `Subject.variable`
    tiles: Any = traitlets.Tuple()  # texts
    edited_tiles: Any = traitlets.Any()  # the Tiles tab's text; None while it follows the problem's default
    recording: Any = traitlets.Any()
    preferred_source = traitlets.Unicode(FROM_KNOBS)  # see `configs_from`

    search: Any = traitlets.Any(SearchSettings())

    problem_reader: Any = traitlets.Any()
    problem_set: Any = traitlets.Any(NO_SET)  # what that last gave, or its Error
    reopened_set: Any = traitlets.Any()  # a stopped run's, which the Problems tab offers beside its own
    collecting: Any = traitlets.Any(CollectSettings())

    graph_to_edit: Any = traitlets.Any()  # another tab's request to the Graph tab

    shown: Any = traitlets.Any()
    problem = traitlets.Unicode()  # the one of `shown` that the user picked; empty for the newest
    # Rises when the history may have gained rows.
    history_version = traitlets.Int()

    def __init__(self, device: Device, history: History | None) -> None:
        super().__init__(device=device, shown=nothing_shown())
        self._menu: tuple[Subject, KnobMenu] | None = None
        self._collected: dict[str, Collected] = {}
        self.graph_device, self.history = device, history
        self.given_model = GivenModel()
        self.given_objective: BaseObjective | None = None  # a function, beside the built-in ones
        self.model_run: ModelRun | None = None  # the latest profile or tuning
        self.tuned_run: ModelRun | None = None  # the latest that gave a model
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
    def described(self) -> Subject:
        """The subject, even if it needs a GPU and there is none."""
        return self.subject.subject if isinstance(self.subject, _Unrunnable) else usable(self.subject)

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
    def objective(self) -> Any:
        """What `objective=` is to be given."""
        return self.with_objective(self.search.objective)

    def with_objective(self, setting: str | None) -> Any:
        return self.given_objective if setting == GIVEN_OBJECTIVE else setting

    def offer_objective(self, given: Any) -> None:
        objective = find_objective(given)
        objective.check_usable()
        self.given_objective = None if objective.name in BUILT_IN else objective
        self.search = replace(self.search, objective=self.setting_for(objective.name))

    def setting_for(self, name: str) -> str | None:
        """The setting that ranks by a stored objective. None for a function that this panel lacks."""
        if self.given_objective and find_objective(self.given_objective).name == name:
            return GIVEN_OBJECTIVE
        return name if name in BUILT_IN else None

    @property
    def shown_problem(self) -> str | None:
        problems = self.shown.problems
        return self.problem if self.problem in problems else problems[-1] if problems else None

    @property
    def has_usable_tiles(self) -> bool:
        """Added tilings wait while the subject is a kernel, which takes none."""
        return bool(self.tiles) and (not isinstance(self.subject, Subject) or self.subject.takes_tiles)

    @property
    def configs_from(self) -> str:
        if self.preferred_source == FROM_TILES and not self.has_usable_tiles:
            return FROM_KNOBS
        return self.preferred_source

    @property
    def menu(self) -> KnobMenu:
        subject = usable(self.subject)
        if self._menu is None or self._menu[0] is not subject:
            self._menu = subject, KnobMenu(self.request(), self.device)
        return self._menu[1]

    @property
    def choices(self) -> Choices:
        """They outlast the subject, so that neither a half-typed edit nor a change of mode loses them."""
        return self.all_choices.get(usable(self.subject).variable, {})

    def choose(self, choices: Choices) -> None:
        """Start then sweeps the knobs."""
        with self.hold_trait_notifications():
            self.all_choices = self.all_choices | {usable(self.subject).variable: choices}
            if self.configs_from != FROM_KNOBS:
                self.preferred_source = FROM_KNOBS

    def collected_of(self, problem_set: ProblemSet) -> Collected:
        """It follows the set's problems, whatever their source."""
        return self._collected.setdefault(problem_set.hash, Collected())

    def reopen_set(self, problem_set: ProblemSet) -> None:
        with self.hold_trait_notifications():
            self.problem_set = self.reopened_set = problem_set
            self.problem_reader = lambda: problem_set

    def request(self, solver: Any = None) -> Request:
        return Request.of(usable(self.subject).value, self.device.engine, solver)

    def set_subject(self, subject: Subject | Error) -> None:
        """A kernel runs where its language does, which may not be where the panel runs graphs."""
        device = self.graph_device
        if isinstance(subject, Subject) and isinstance(subject.value, Tunable):
            try:
                device = Request.of(subject.value).find_device(None)
            except Error as error:
                subject = _Unrunnable(error, subject)
        with self.hold_trait_notifications():
            self.device, self.subject = device, subject
            if self.preferred_source == FROM_RECORDING:
                self.preferred_source = FROM_KNOBS


def usable(setting: T | Error) -> T:
    if isinstance(setting, Error):
        raise setting.with_traceback(None)
    return setting


def or_refusal(make: Callable[[], T]) -> T | Error:
    try:
        return make()
    except Error as error:
        return error
