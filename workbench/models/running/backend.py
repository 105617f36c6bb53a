"""`torch.compile(model, backend="workbench")`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo import list_backends, register_backend
from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule

from workbench.core.errors import Error, unknown
from workbench.history.history import History
from workbench.models.aten.nodes import layer_of
from workbench.models.aten.parts import Part
from workbench.models.aten.symbols import image_symbols
from workbench.models.record import ModelRecord
from workbench.models.running.capture import Capture, compile_fx, why_failed
from workbench.models.running.choices import Choice, Choices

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


if "workbench" not in list_backends():  # a checkout that is not installed has no entry point
    register_backend(compile_graph, name="workbench")


def compile_with(
    choices: Choices,
    graph: GraphModule,
    example_inputs: Sequence[Any],
    explain: Callable[[str], object] = lambda line: None,
) -> Callable[..., Any]:
    """A graph with no part of ours is exactly what `torch.compile` alone would make."""
    try:
        capture = Capture(graph, example_inputs)
        decisions = decided(capture, choices)
        chosen = {part: each for part, each in decisions.items() if not isinstance(each, str)}
        if chosen:
            capture.inner = capture.compiled(chosen)
    except RestartAnalysis:  # Dynamo traces again, as when a symbolic float must be fixed
        raise
    except Exception as error:  # PyTorch may fail in any way, and its own route must then still be tried
        explain(f"PyTorch runs a whole graph. {why_failed(error)}")
        return compile_fx(graph, example_inputs)
    for part, choice in decisions.items():
        explain(f"{layer_of(part.nodes[0]) or part.nodes[0].name} ({part.operation}): {_described(choice)}")
    for (target, reason), count in Counter((node.target, why) for node, why in capture.left.items()).items():
        explain(f"{count} × {target}: PyTorch. {reason}")
    return capture.call if chosen else compile_fx(graph, example_inputs)


def decided(capture: Capture, choices: Choices) -> dict[Part, Choice]:
    """No Dim can express an image's size. If that keeps our kernels out, the graph is for this one alone."""

    def ours_among(decisions: dict[Part, Choice]) -> int:
        return sum(not isinstance(each, str) for each in decisions.values())

    decisions = choices.decide(capture.parts, capture.required)
    if pinned := (image_symbols(capture.module) & capture.symbols.keys()) - capture.required.keys():
        capture.cut(pinned)
        if ours_among(others := choices.decide(capture.parts, capture.required)) > ours_among(decisions):
            for symbol in pinned:
                int(capture.symbols[symbol].meta["val"])  # which adds the guard
            return others
        capture.cut()
    return decisions


def _described(choice: Choice) -> str:
    if isinstance(choice, str):
        return f"PyTorch. {choice}"
    if not isinstance(choice, dict):
        return choice.search_space.solver.id
    solvers = dict.fromkeys(each.search_space.solver.id for each in choice.values())
    return f"{', '.join(solvers)}, for sizes up to {max(choice)}"
