"""A plan's choices, for use outside Python."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.core import version
from workbench.core.cautions import UncheckedWarning, warn
from workbench.core.errors import Error
from workbench.objectives.stored import TIME
from workbench.plans.choosing import Decision
from workbench.workloads.base import Program

FORMAT = "workbench-plan"
VERSION = 1


def as_json(decisions: Sequence[Decision]) -> str:
    return json.dumps(_document(decisions), indent=1)


def as_saved(program: Program, decisions: Sequence[Decision], settings: Mapping[str, Any]) -> str:
    """The choices, with all that it takes to make the plan again but a user's own code."""
    document, graph = _document(decisions), program.graph_json()
    for entry, decision in zip(document["problems"], decisions, strict=True):
        entry["source_hash"] = decision.source_hash
    document |= {"release": version.VERSION, "subject": program.name, "settings": settings}
    return json.dumps(document | {"graph": graph and json.loads(graph)}, indent=1) + "\n"


def _document(decisions: Sequence[Decision]) -> dict[str, Any]:
    warn_if_unchecked(decisions)
    problems = [
        {
            "problem": decision.search_space.problem.key,
            "engine": decision.search_space.device.engine,
            "device": decision.search_space.device.name,
            "solver": decision.search_space.solver.id,
            "config": decision.config,
            "origin": decision.origin,
            "time_us": decision.time_us,
            **decision.solution.geometry,
        }
        for decision in decisions
    ]
    by = {"objective": decisions[0].objective} if decisions and decisions[0].objective != TIME else {}
    return {"format": FORMAT, "version": VERSION, **by, "problems": problems}


def as_header(decisions: Sequence[Decision]) -> str:
    if len(decisions) != 1:
        raise Error(f"A header holds one config, and this plan has {len(decisions)} problems. Export JSON.")
    warn_if_unchecked(decisions)
    (decision,) = decisions
    solver = decision.search_space.solver
    facts = [
        f"{solver.id} on {decision.search_space.device.name} ({decision.origin})",
        decision.search_space.problem.key,
    ]
    facts += [f"{name}: {value}" for name, value in decision.solution.geometry.items()]
    macros = decision.solution.macros or solver.defines(decision.config)
    guard = f"WORKBENCH_{re.sub(r'[^A-Z0-9]', '_', solver.id.upper())}_CONFIG_H"
    lines = ["/* " + " ".join(fact.replace("*/", "* /").split()) + " */" for fact in facts]
    lines += [
        f"#ifndef {guard}",
        f"#define {guard}",
        *(f"#define {k} {v}" for k, v in macros.items()),
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def comment(lines: Sequence[str]) -> str:
    """A C comment that no name in it can end early."""
    text = "\n".join(f" * {line}".rstrip() for line in "\n".join(lines).splitlines())
    return "/*\n" + re.sub(r"\*(?=[/\\])|/(?=\*)", r"\g<0> ", text) + "\n */"


def warn_if_unchecked(decisions: Sequence[Decision]) -> None:
    for each in decisions:
        has_trial = each.trial is not None or each.saved_time_us is not None
        if warning := each.doubt or each.search_space.workload.export_warning(each.config, has_trial):
            warn(warning, UncheckedWarning)
