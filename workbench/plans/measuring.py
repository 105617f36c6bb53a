"""The sweeps that `wb.plan` runs."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import Error
from workbench.history.store.schema import Row
from workbench.plans.choosing import Decision, Values, from_trials
from workbench.solvers.settings import solver_config
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.tuning.result import SweepResult
from workbench.tuning.search.options import Options
from workbench.tuning.sweep import Sweeper
from workbench.workloads.search_spaces import Task


@dataclass
class Tuner:
    values: Values
    options: Options
    history: Any
    progress: bool

    def tune(self, tasks: list[Task]) -> list[Decision]:
        result, rows = self._sweep(tasks, self.options)
        decisions = []
        for task in tasks:
            own = [row for row in rows if row["problem"] == task.workload.key]
            decision = from_trials(task.search_spaces, own, self.values, "measured")
            if decision is None:
                has_passed = any(row["status"] == "ok" and not row["is_baseline"] for row in own)
                cause = "The objective ruled out every config" if has_passed else "No config passed its check"
                raise Error(f"{cause}, so there is nothing to plan.\n{result.summary()}")
            decisions.append(decision)
        return decisions

    def check_again(self, task: Task, decision: Decision) -> Decision | None:
        """Runs a kernel's stored winner with today's inputs and checks. None if it fails."""
        search_space = decision.search_space
        pair = [
            search_space.guesses[0],
            decision.config,
        ]  # without `expect`, the first is the other's reference
        knobs = search_space.space.with_choices(
            {id: [config[id] for config in pair] for id in decision.config}
        ).knobs
        both = replace(search_space, space=Space(knobs, [Rule(lambda **config: config in pair)]))
        _, rows = self._sweep([replace(task, search_spaces=[both])], replace(self.options, budget=len(pair)))
        if any(row["status"] == "ok" and solver_config(row) == decision.config for row in rows):
            return from_trials([search_space], rows, self.values, decision.origin)
        return None

    def _sweep(self, tasks: list[Task], options: Options) -> tuple[SweepResult, list[Row]]:
        with Sweeper(options, self.history, progress=self.progress) as sweeper:
            for task in tasks:
                sweeper.add(task)
            result = sweeper.run()
        if result.interrupted:
            raise KeyboardInterrupt
        return result, sweeper.rows
