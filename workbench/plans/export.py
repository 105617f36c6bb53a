"""A plan's choices, for use outside Python."""

import json
import re
from collections.abc import Sequence

from workbench.core.cautions import UncheckedWarning, warn
from workbench.core.errors import Error
from workbench.plans.choosing import Decision


def as_json(decisions: Sequence[Decision]) -> str:
    warn_if_unchecked(decisions)
    problems = [
        {
            "problem": decision.search_space.problem.key,
            "engine": decision.search_space.device.engine,
            "device": decision.search_space.device.name,
            "solver": decision.search_space.solver.id,
            "config": decision.config,
            "origin": decision.origin,
            "time_us": decision.trial and decision.trial["time_us"],
            **decision.solution.geometry,
        }
        for decision in decisions
    ]
    return json.dumps({"format": "workbench-plan", "version": 1, "problems": problems}, indent=1)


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


def warn_if_unchecked(decisions: Sequence[Decision]) -> None:
    for each in decisions:
        if warning := each.doubt or each.search_space.workload.export_warning(each.config, each.trial):
            warn(warning, UncheckedWarning)
