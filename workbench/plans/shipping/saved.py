"""Reads a plan's file as plain data. docs/shipping.md describes the format."""

import json
import numbers
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.graph.graph import Graph
from workbench.graph.serialize import graph_from_json
from workbench.plans.export import FORMAT, VERSION
from workbench.solvers.settings import BUSY_WAIT, DETERMINISTIC, WORKSPACE_LIMIT

SETTINGS = (BUSY_WAIT, DETERMINISTIC, WORKSPACE_LIMIT)  # the knobs that a plan keeps beside its configs

_KINDS = {str: "text", list: "a list", dict: "an object", int: "a whole number", float: "a number"}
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

    @staticmethod
    def from_json(text: str) -> "SavedPlan":
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Error(f"A saved plan must be JSON, and this is not: {error}.") from None
        found = document.get("format") if isinstance(document, dict) else None
        if found != FORMAT:
            hint = _OTHER_FORMATS.get(str(found), "")
            raise Error(f'This JSON is not a plan: it lacks "format": "{FORMAT}".{hint}')
        if (version := _field(document, "version", int, "The plan")) != VERSION:
            raise Error(f"The plan has format version {version}, and this release reads {VERSION}. Upgrade.")
        choices: dict[str, SavedChoice] = {}
        for index, entry in enumerate(_field(document, "problems", list, "The plan")):
            problem, choice = _field(entry, "problem", str, f"Problem {index}"), _choice(entry, index)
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
        )


def check_setting_names(settings: Any) -> None:
    for id, value in settings.items():
        if id not in SETTINGS:
            raise unknown("setting", id, SETTINGS)
        if not isinstance(value, numbers.Integral):
            raise Error(f"The setting {id} must be a whole number, not {value!r}.")


def _choice(entry: Any, index: int) -> SavedChoice:
    where = f"Problem {index}"
    engine, device, solver = (_field(entry, key, str, where) for key in ("engine", "device", "solver"))
    return SavedChoice(
        engine,
        device,
        solver,
        _field(entry, "config", dict, where),
        _optional(entry, "time_us", float, where),
        _optional(entry, "source_hash", str, where),
    )


def _field(entry: Any, key: str, kind: type, where: str) -> Any:
    found = type(entry.get(key)) if isinstance(entry, dict) else None
    if found is not kind and (found, kind) != (int, float):
        raise Error(f"{where} needs the field {key!r}, as {_KINDS[kind]}.")
    return entry[key]


def _optional(entry: dict[str, Any], key: str, kind: type, where: str) -> Any:
    return None if entry.get(key) is None else _field(entry, key, kind, where)
