"""The loop that every sweep goes through: ask, submit, record, tell."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from workbench.core.errors import Error
from workbench.history.store.schema import Row
from workbench.objectives.stored import value_of
from workbench.space.knobs import Config
from workbench.tuning.search.options import Options
from workbench.tuning.search.run import OutOfTime, Run
from workbench.tuning.strategies.base import Arm, Choice, Exhaustive
from workbench.tuning.strategies.referee import Referee

# The rest of a time limit is left for the re-timing.
_SEARCH_SHARE = 0.85


class Study(ABC):
    """One problem on one kind of device: where trials come from."""

    name: str
    arms: Sequence[Arm]
    overlaps_compiles = False  # whether configs are measured while others compile

    @abstractmethod
    def submit(self, arm: int, config: Config) -> Future[Row]: ...

    @abstractmethod
    def room(self, pending: int, learns: bool) -> int:
        """How many more configs to submit now, with this many unanswered."""

    def resumed(self) -> list[tuple[int, Config]]:
        """The configs that the run held before it was resumed."""
        return []

    def older_winners(self, run: Run) -> list[tuple[int, Config]]:
        """The configs that led before an upgrade and have not been timed since, best first."""
        return []

    def starting(self, run: Run) -> list[tuple[int, Config]]:
        """The configs that the user wants to be tried first."""
        return []

    def stored(self) -> list[tuple[int, Config]]:
        """The configs whose trials would be reused, best first."""
        return []

    def open(self, run: Run, deadline: float) -> None:  # noqa: B027
        """Runs before each trial is recorded."""

    def observe(self, row: Row) -> None:  # noqa: B027
        """Runs after each trial is recorded."""

    def finish(self, run: Run, deadline: float) -> None:  # noqa: B027
        """Runs after the last trial."""


def search(study: Study, options: Options, run: Run, deadline: float) -> None:
    referee = Referee(options.strategy, study.arms, options.seed)
    strategy = referee.strategy
    size = sum(listing.size for listing in strategy.listings)
    is_listed = all(listing.is_complete for listing in strategy.listings)
    if options.strategy is Exhaustive and not is_listed and options.budget == options.seconds == math.inf:
        raise Error(
            f"The space has about {size:.3g} configs, too many to list for an exhaustive sweep. "
            "Give a budget, or narrow the knobs."
        )
    resumed = [c for arm, config in study.resumed() for c in strategy.choices_of(arm, [config])]
    asked = referee.take(resumed, len(resumed))
    left = max(min(options.budget, size), len(asked))
    run.start_progress(study.name, left)
    starting = [c for arm, config in study.starting(run) for c in strategy.choices_of(arm, [config])]
    asked += referee.take(starting, int(min(study.room(len(asked), False), left - len(asked))))
    winners = [c for arm, config in study.older_winners(run) for c in strategy.choices_of(arm, [config])]
    asked += referee.take(winners, int(min(left - len(asked), len(winners))))
    # A strategy that learns would not retrace its steps, so it starts from all that is already known.
    stored = (
        [c for arm, config in study.stored() for c in strategy.choices_of(arm, [config])]
        if strategy.learns
        else []
    )
    asked += referee.take(
        [c for c in strategy.default() if c in stored] + stored, int(min(left - len(asked), len(stored)))
    )
    pending: deque[tuple[Choice, Future[Row]]] = deque()
    now = time.monotonic()
    search_deadline = now + _SEARCH_SHARE * (deadline - now)
    try:
        while True:
            if not asked and (room := int(min(study.room(len(pending), strategy.learns), left))):
                asked = referee.take(starting, room) or referee.ask(room)
            for choice in asked:
                pending.append(
                    (choice, study.submit(choice[0], study.arms[choice[0]].space.config(choice[1])))
                )
            left, asked = left - len(asked), []
            if not pending:
                break
            study.open(run, search_deadline)
            # In the order asked, so that a seed decides the sweep however the compiles race. A strategy
            # that learns follows noisy times in any case, and cannot ask ahead to keep the cores busy.
            awaited = len(pending) if strategy.learns and study.overlaps_compiles else 1
            futures = [future for _, future in itertools.islice(pending, awaited)]
            place = run.first_done(futures, search_deadline)
            choice, future = pending[place]
            row = run.record(future.result())
            del pending[place]
            study.observe(row)
            referee.tell(choice, value_of(row))
    except OutOfTime:
        run.note(f"The time limit of {options.seconds:g} s ended the search.")
    finally:
        for _, future in reversed(pending):
            future.cancel()
    try:
        study.finish(run, deadline)
    except OutOfTime:
        run.note("The time limit left no room to time the finalists again.")


def finished(row: Row) -> Future[Row]:
    future: Future[Row] = Future()
    future.set_result(row)
    return future
