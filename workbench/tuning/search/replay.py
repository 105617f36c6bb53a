"""Searching recorded results instead of measuring: for testing strategies, and for teaching without a GPU."""

import os
from collections import defaultdict
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.core.files import PathLike
from workbench.history.exchange.embedded import is_report
from workbench.history.exchange.foreign import read_foreign
from workbench.history.history import History
from workbench.history.store.schema import Row
from workbench.space.knobs import Config, config_json, config_of
from workbench.space.space import Space
from workbench.tuning.search.loop import Study, finished
from workbench.tuning.search.options import Options
from workbench.tuning.search.priors import with_priors
from workbench.tuning.search.run import Run
from workbench.tuning.strategies.base import Arm
from workbench.workloads.search_spaces import check_settings

# These say who made a row, or point into its own history, so a replayed row does not inherit them.
_NOT_REPLAYED = ("run_id", "label", "fingerprint", "source_hash", "graph_hash", "build", "workbench_version")


class Replay:
    """A Kernel Tuner cache, a T4 file (plain or gzipped) or a history. Only recorded configs are legal."""

    def __init__(
        self, source: PathLike | History, *, problem: str | None = None, device: str | None = None
    ) -> None:
        if not isinstance(source, str | os.PathLike | History):
            raise Error(f"A Replay reads a file or a history, not {type(source).__name__}.")
        self.source = source.path if isinstance(source, History) else Path(source).expanduser()
        is_history = self.source.is_dir() or is_report(self.source)
        rows = History(self.source).rows() if is_history else read_foreign(self.source)
        for column, wanted in (("problem", problem), ("device", device)):
            known = dict.fromkeys(row[column] for row in rows)
            if wanted is not None and wanted not in known:
                raise unknown(f"recorded {column}", wanted, map(str, known))
            rows = [row for row in rows if wanted in (None, row[column])]
        groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
        for row in rows:
            groups[row["problem"], row["device"], row["timing_method"]].append(row)
        self._recordings = [r for r in map(_Recording, groups.values()) if r.trials]
        if not self._recordings:
            raise Error(f"{self.source} holds no trials to replay.")

    def __repr__(self) -> str:
        return f"<Replay of {self.source.name}: {sum(len(r.trials) for r in self._recordings)} configs>"

    def studies(self, solver: Any, knobs: Any, options: Options, history: Path | None) -> list[Study]:
        """`history` may give priors."""
        objective = options.objective
        recordings = [each for each in self._recordings if objective.can_rank(each.first)]
        if not recordings:
            methods = ", ".join(dict.fromkeys(str(each.first["timing_method"]) for each in self._recordings))
            raise Error(
                f"{self.source} was measured as {methods}, which cannot be ranked by {objective.name}. "
                "Pass the objective that it was recorded for."
            )
        every = [arm for recording in recordings for arm in recording.arms]
        names = solver if isinstance(solver, list | tuple | set | None) else [solver]
        if names is not None and not names:
            raise Error("solver is an empty list. Leave it out to allow every solver.")
        for name in names or ():
            if name not in (known := dict.fromkeys(arm.solver for arm in every)):
                raise unknown("recorded solver", name, known)
        values = check_settings(knobs, {knob.id: knob for arm in every for knob in arm.space.knobs})
        studies: list[Study] = []
        for recording in recordings:
            arms = [
                Arm(arm.solver, arm.space.with_choices(values) if values else arm.space, arm.guesses)
                for arm in recording.arms
                if names is None or arm.solver in names
            ]
            if arms:
                where = str(recording.first["problem"]), str(recording.first["device"])
                arms = with_priors(arms, history, *where, options)
                studies.append(_ReplayedStudy(recording, arms, options.baseline))
        return studies


class _Recording:
    """One problem on one device. Of several rows for a config, the last counts."""

    def __init__(self, rows: list[Row]) -> None:
        self.first = rows[0]
        self.trials = {(row["solver"], row["config"]): row for row in rows if not row.get("is_baseline")}
        self.baselines = [row for row in rows if row.get("is_baseline")][-1:]

    @cached_property
    def arms(self) -> list[Arm]:
        configs: dict[tuple[str, tuple[str, ...]], list[Config]] = defaultdict(list)
        defaults = {}
        for (solver, _), row in list(self.trials.items()):
            config = config_of(row)
            self.trials[solver, config_json(config)] = row
            configs[solver, tuple(sorted(config))].append(config)
            if row.get("is_default"):
                defaults[solver, tuple(sorted(config))] = [config]
        arms = [
            Arm(key[0], Space.of_configs(listed), defaults.get(key, ())) for key, listed in configs.items()
        ]
        return sorted(arms, key=lambda arm: not arm.guesses)


class _ReplayedStudy(Study):
    def __init__(self, recording: _Recording, arms: list[Arm], baseline: bool) -> None:
        self._recording, self.arms = recording, arms
        self._baselines = recording.baselines if baseline else []
        self.name = f"replay of {arms[0].solver}"

    def room(self, pending: int, learns: bool) -> int:
        return 0 if pending else 2

    def submit(self, arm: int, config: Config) -> Future[Row]:
        # A knob of floats may have been recorded as 1 where the space now says 1.0, so compare by value.
        solver, trials = self.arms[arm].solver, self._recording.trials
        row = trials.get((solver, config_json(config))) or next(
            row for (name, _), row in trials.items() if name == solver and config_of(row) == config
        )
        return finished(_replayed(row))

    def finish(self, run: Run, deadline: float) -> None:
        run.note("These times are replayed from a recording. Nothing was measured.")
        for row in self._baselines:
            run.record(_replayed(row))


def _replayed(row: Row) -> Row:
    kept = {name: value for name, value in row.items() if name not in _NOT_REPLAYED}
    return {"is_baseline": False, "is_default": False, **kept, "origin": "replayed"}
