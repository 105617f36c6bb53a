"""`torch.compile(model, backend="workbench")`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from workbench.core.errors import Error, unknown
from workbench.history.history import History
from workbench.models.aten.nodes import layer_of
from workbench.models.record import ModelRecord
from workbench.models.running.capture import Capture, compile_fx, why_failed
from workbench.models.running.choices import Choices
from workbench.plans.choosing import Decision

_OPTIONS = ("history", "choices", "explain")


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    options = options or {}
    if mode not in (None, "default"):
        raise Error(f"The workbench back end takes no mode, and was given {mode!r}.")
    for name in options.keys() - _OPTIONS:
        raise unknown("option", name, _OPTIONS)
    history, path = options.get("history"), options.get("choices")
    folder = None if history is False else History(history).folder
    choices = Choices(folder, None if path is None else ModelRecord.load(path))
    return compile_with(
        choices, graph, example_inputs, print if options.get("explain") else lambda line: None
    )


def compile_with(
    choices: Choices,
    graph: GraphModule,
    example_inputs: Sequence[Any],
    explain: Callable[[str], object] = lambda line: None,
) -> Callable[..., Any]:
    """A graph with no part of ours is exactly what `torch.compile` alone would make."""
    try:
        capture = Capture(graph, example_inputs)
        decisions = choices.decide(capture.parts)
        chosen = {part: each for part in capture.parts if isinstance(each := decisions[part.key], Decision)}
        if chosen:
            capture.inner = capture.compiled(chosen)
    except Exception as error:  # PyTorch may fail in any way, and its own route must then still be tried
        explain(f"PyTorch runs a whole graph. {why_failed(error)}")
        return compile_fx(graph, example_inputs)
    for part in capture.parts:
        decision, name = decisions[part.key], layer_of(part.nodes[0]) or part.nodes[0].name
        who = f"PyTorch. {decision}" if isinstance(decision, str) else decision.search_space.solver.id
        explain(f"{name} ({part.operation}): {who}")
    for (target, reason), count in Counter((node.target, why) for node, why in capture.left.items()).items():
        explain(f"{count} × {target}: PyTorch. {reason}")
    return capture.call if chosen else compile_fx(graph, example_inputs)
