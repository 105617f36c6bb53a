"""Tunes a model for the sizes that its example's marks allow, once its parts have raced at the example's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule

from workbench.models.aten.nodes import layer_of
from workbench.models.aten.varying import VaryingPart
from workbench.models.record import PartRecord
from workbench.models.running.backend import decided
from workbench.models.running.capture import Capture
from workbench.models.running.choices import NO_WINNER, Choices
from workbench.models.running.ranges import range_tasks
from workbench.models.running.twin import Router, twin_of
from workbench.models.tuning.contest import Search
from workbench.models.tuning.example import Example
from workbench.plans.choosing import by_heuristic
from workbench.workloads.search_spaces import without_empty

_CUT_DIFFERENTLY = "It is fused differently there, as when a step reads the size, so it was not tuned."


def range_searches(
    model: torch.nn.Module, example: Example, choices: Choices, solvers: int
) -> tuple[list[Search], list[str]]:
    """The ranges of every part that ours runs, largest first, and why any part has none."""
    searches: dict[str, tuple[int, Search]] = {}
    reasons: list[str] = []

    def list_ranges(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        capture = Capture(graph, inputs)
        for part, ranges in decided(capture, choices).items():
            if ranges == NO_WINNER:  # every part of the example has a verdict, so this is another problem
                reasons.append(_CUT_DIFFERENTLY)
            elif isinstance(part, VaryingPart) and isinstance(ranges, dict):
                for top, task in range_tasks(part, max(ranges)).items():
                    key = task.workload.key
                    task = replace(task, search_spaces=without_empty(task.search_spaces[:solvers]))
                    record = PartRecord(part.operation, [], problem=key, runs_on="workbench", reason="")
                    _, search = searches.setdefault(key, (top, Search(task, record)))
                    search.record.calls += 1
                    search.record.layers.append(layer_of(part.nodes[0]) or part.nodes[0].name)
        reasons.extend(why for why in capture.left.values() if "sizes vary" in why)
        return capture.call

    example.results_of(twin_of(model, Router(type(model), [], list_ranges, list_ranges)))
    return [search for _, search in sorted(searches.values(), key=lambda pair: -pair[0])], reasons


def records_of(searches: Sequence[Search]) -> list[PartRecord]:
    """A range that had no turn gets the solver's guess. One whose configs all failed gets none."""
    for search in searches:
        record = search.record
        if search.winner or not record.reason:
            decision = search.winner or by_heuristic(search.task.search_spaces)
            record.solver, record.config = decision.search_space.solver.id, dict(decision.config)
            record.reason = "It won its sweep." if search.winner else "The time ran out, so it is a guess."
        else:
            record.runs_on = "pytorch"
    return [search.record for search in searches]
