"""Reads a plan's file as plain data. docs/shipping.md describes the format."""

import json
import numbers
from dataclasses import dataclass
from typing import Any

from workbench.core.documents import field_of, parse_json
from workbench.core.errors import Error, unknown
from workbench.graph.graph import Graph
from workbench.graph.serialize import graph_from_json
from workbench.objectives.registry import find_objective
from workbench.objectives.stored import TIME
from workbench.plans.export import FORMAT, VERSION
from workbench.solvers.settings import BUSY_WAIT, DETERMINISTIC, WORKSPACE_LIMIT

SETTINGS = (BUSY_WAIT, DETERMINISTIC, WORKSPACE_LIMIT)  # the knobs that a plan keeps beside its configs

_OTHER_FORMATS = {
    "workbench-graph": " It is a graph: pass wb.Graph.load(path) to wb.plan.",
    "workbench-model": " It holds a tuned model's choices.",
}


@dataclass(frozen=True)
class SavedChoice:
    """Its config has not been checked against any solver."""

    engine: str
    device: str
    solver: str
    config: dict[str, Any]
    time_us: float | None
    source_hash: str | None


@dataclass(frozen=True)
class SavedPlan:
    choices: dict[str, SavedChoice]  # by problem
    settings: dict[str, Any]
    graph: Graph | None
    subject: str | None  # the name of what was planned; None in a file from `plan.export`
    objective: str = TIME

    @staticmethod
    def from_json(text: str) -> "SavedPlan":
        document = parse_json(text, "A saved plan")
        found = document.get("format") if isinstance(document, dict) else None
        if found != FORMAT:
            hint = _OTHER_FORMATS.get(str(found), "")
            raise Error(f'This JSON is not a plan: it lacks "format": "{FORMAT}".{hint}')
        if (version := field_of(document, "version", int, "The plan")) != VERSION:
            raise Error(f"The plan has format version {version}, and this release reads {VERSION}. Upgrade.")
        choices: dict[str, SavedChoice] = {}
        for index, entry in enumerate(field_of(document, "problems", list, "The plan")):
            problem, choice = field_of(entry, "problem", str, f"Problem {index}"), _choice(entry, index)
            first = choices.setdefault(problem, choice)
            if (first.solver, first.config) != (choice.solver, choice.config):
                raise Error(
                    f"Problem {index} has another config than an earlier `{problem}`. They share one."
                )
        settings = _optional(document, "settings", dict, "The plan") or {}
        check_setting_names(settings)
        graph = _optional(document, "graph", dict, "The plan")
        return SavedPlan(
            choices,
            settings,
            None if graph is None else graph_from_json(json.dumps(graph)),
            _optional(document, "subject", str, "The plan"),
            find_objective(_optional(document, "objective", str, "The plan")).name,
        )


def check_setting_names(settings: Any) -> None:
    for id, value in settings.items():
        if id not in SETTINGS:
            raise unknown("setting", id, SETTINGS)
        if not isinstance(value, numbers.Integral):
            raise Error(f"The setting {id} must be a whole number, not {value!r}.")


def _choice(entry: Any, index: int) -> SavedChoice:
    where = f"Problem {index}"
    engine, device, solver = (field_of(entry, key, str, where) for key in ("engine", "device", "solver"))
    return SavedChoice(
        engine,
        device,
        solver,
        field_of(entry, "config", dict, where),
        _optional(entry, "time_us", float, where),
        _optional(entry, "source_hash", str, where),
    )


def _optional(entry: dict[str, Any], key: str, kind: type, where: str) -> Any:
    return None if entry.get(key) is None else field_of(entry, key, kind, where)
