"""`start=`: the configs that a sweep tries first, such as the winners from before an edit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error
from workbench.history.store.schema import Row
from workbench.objectives.stored import rank_key
from workbench.space.knobs import Config, config_of, format_config
from workbench.tuning.result import SweepResult
from workbench.tuning.strategies.base import Arm

LEADERS = 5


@dataclass(frozen=True)
class Start:
    given: Sequence[Config] = ()
    rows: Sequence[Row] = ()  # an earlier sweep's

    @staticmethod
    def of(start: Any) -> "Start":
        if isinstance(start, SweepResult):
            return Start(rows=start.rows)
        if hasattr(start, "to_dict"):  # a frame of trials, or one of its rows
            start = start.to_dict("records") if hasattr(start, "columns") else start.to_dict()
        configs = [start] if isinstance(start, Mapping) else () if start is None else start
        if not isinstance(configs, list | tuple) or not all(isinstance(each, Mapping) for each in configs):
            raise Error(f"start must be a sweep's result, a config or a list of configs, not {start!r}.")
        own = [each for each in configs if not each.get("is_baseline")]
        return Start([config_of(each) if "trial_id" in each else dict(each) for each in own])

    def configs(self, problem: str, arms: Sequence[Arm]) -> tuple[list[tuple[int, Config]], list[str]]:
        """Each legal one with its arm's number, and a note on each given one that is not legal."""
        own = [row for row in self.rows if row["problem"] == problem] or self.rows
        found, notes = [], []
        for config in (*self.given, *leading_configs(own)):
            if fitted := _fitted(config, arms):
                found.append(fitted)
            elif config in self.given:
                notes.append(f"The sweep could not start with {format_config(config)}: it is not legal here.")
        return found, notes


def leading_configs(rows: Iterable[Row]) -> list[Config]:
    """The best few of each problem, best first."""
    passed = defaultdict(list)
    for row in rows:
        if row["status"] == "ok" and not row["is_baseline"] and not row.get("same_as"):
            passed[row["problem"], row["device"]].append(row)
    return [config_of(row) for each in passed.values() for row in sorted(each, key=rank_key)[:LEADERS]]


def _fitted(config: Config, arms: Sequence[Arm]) -> tuple[int, Config] | None:
    """An edit may have added a knob, which gets its default, or removed one."""
    for number, arm in enumerate(arms):
        usual = arm.guesses[0] if arm.guesses else {knob.id: knob.default for knob in arm.space.knobs}
        fitted = {id: config.get(id, value) for id, value in usual.items()}
        is_meant = not config or any(id in config for id in usual if not id.startswith("global."))
        if is_meant and arm.allows(fitted):
            return number, fitted
    return None
