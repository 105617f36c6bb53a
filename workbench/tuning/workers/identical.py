"""Notices configs that compile to the same code and launch it alike, so that it is timed only once."""

import json
from collections.abc import Sequence

from workbench.core.files import digest
from workbench.engines.sources import Binary
from workbench.space.knobs import config_json
from workbench.tuning.measure.jobs import Assignment, Candidate, Job, Outcome


class IdenticalTrials:
    """Holds the current assignment's passed trials. A failure is not shared, since it may not recur."""

    def __init__(self) -> None:
        self._assignment, self._passed = "", dict[str, Outcome]()

    def key(self, assignment: Assignment, job: Job, binaries: Sequence[Binary]) -> str | None:
        """None if the job must be measured whatever has gone before."""
        if assignment.id != self._assignment:
            self._assignment, self._passed = assignment.id, {}
        candidate = job.candidates[0]
        if not job.may_share or candidate.launch_identity is None:
            return None
        try:
            code = [digest(b.path.read_bytes(), b.symbol, json.dumps(b.metadata)) for b in binaries]
        except OSError:  # loading it will say what is wrong
            return None
        return digest(candidate.builder, candidate.launch_identity, *code)

    def recall(self, key: str | None) -> Outcome | None:
        return dict(self._passed[key]) if key in self._passed else None

    def add(self, key: str | None, candidate: Candidate, outcome: Outcome) -> None:
        if key and outcome["status"] == "ok":
            self._passed[key] = outcome | {"same_as": config_json(candidate.config)}
