"""One graph that Dynamo hands to a back end."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from workbench.core.errors import Error, Unsupported
from workbench.models.aten.fused_layers import DECOMPOSITIONS, with_batches_first
from workbench.models.aten.nodes import is_training
from workbench.models.aten.normalising import normalise
from workbench.models.aten.parts import Part, cut
from workbench.models.aten.symbols import expression_of, symbols_of
from workbench.models.aten.varying import cut_varying
from workbench.models.running.marks import required_ranges
from workbench.models.running.ranges import Ranges
from workbench.models.running.rewriting import needs_inductor, rewritten
from workbench.plans.choosing import Decision

TRAINING = "The model is in training mode. Call model.eval() first."


class Capture:
    """The graph as functional ATen calls, cut into parts.

    `call` takes Dynamo's arguments, and passes them to `inner`, which starts as the graph itself, uncompiled.
    AOTAutograd stands between the two, and deals with inputs that alias each other or an output.
    """

    def __init__(self, dynamo_graph: GraphModule, example_inputs: Sequence[Any]) -> None:
        """Raises Unsupported, with the reason, if the whole graph must be left to PyTorch."""
        tensors = [each for each in example_inputs if isinstance(each, torch.Tensor)]
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            raise Unsupported("Gradients are enabled. Call the model under torch.no_grad().")
        self.inner: Callable[..., Any]
        options = {"decompositions": DECOMPOSITIONS, "keep_inference_input_mutations": True}
        trace = aot_autograd(fw_compiler=_refuse_gradients, inference_compiler=self._keep, **options)
        self.call = trace(with_batches_first(dynamo_graph), example_inputs)
        nodes = self.module.graph.nodes
        if any(map(is_training, nodes)):
            raise Unsupported(TRAINING)
        self.symbols = symbols_of(self.module)
        # The `min` and `max` that the user gave for a symbol. A guard that narrowed them would be an error.
        self.required = _required_ranges(dynamo_graph, example_inputs)
        shapes = _shape_env(self._inputs)
        with shapes.suppress_guards() if shapes else contextlib.nullcontext():  # a layout suits every size
            normalise(self.module, self._inputs)
        self.cut()
        placeholders = self.module.graph.find_nodes(op="placeholder")
        are_paired = len(placeholders) == len(example_inputs)
        self._weights: set[Node] = {
            node
            for node, each in zip(placeholders, example_inputs, strict=False)
            if are_paired and isinstance(each, torch.nn.Parameter)
        }

    def cut(self, pinned: Collection[sympy.Symbol] = ()) -> None:
        """The `pinned` symbols are taken to keep the values of this call."""
        has_sizes = any(map(_varies, tree_leaves([node.meta.get("val") for node in self.module.graph.nodes])))
        self.parts, self.left = cut_varying(self.module, pinned) if has_sizes else cut(self.module)

    def rewritten(self, chosen: Mapping[Part, Decision | Ranges]) -> GraphModule:
        return rewritten(self.module, chosen, self._weights)

    def compiled(self, chosen: Mapping[Part, Decision | Ranges]) -> Callable[..., Any]:
        """An `inner` that runs these parts on our kernels, and the rest through Inductor."""
        module = self.rewritten(chosen)
        return by_inductor(module, self._inputs) if needs_inductor(module) else partial(_as_it_is, module)

    def _keep(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        self.module, self._inputs, self.inner = module, list(inputs), module
        return make_boxed_func(lambda *arguments: self.inner(*arguments))


def compile_fx(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """What `torch.compile` does by default. Inductor takes a second to import, and may not be needed."""
    from torch._inductor import compile_fx as inductor

    # Inductor caches a graph with its guards, and adds them to any compile that finds it. Ours would then
    # break the range of a mark, even in a program that never imports us, so they go into the key.
    guards = "".join(f" {guard.expr}" for guard in shapes.guards) if (shapes := _shape_env(inputs)) else ""
    with torch.compiler.config.patch(cache_key_tag=torch.compiler.config.cache_key_tag + guards):
        return inductor.compile_fx(module, list(inputs))


def by_inductor(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """Compiles an ATen graph on its own, even in the middle of another compile. Its casts are explicit."""
    with torch._guards.tracing(None), torch._C._DisableAutocast(), torch.no_grad():
        return compile_fx(module, inputs)


def _shape_env(inputs: Sequence[Any]) -> Any:
    return getattr(torch._guards.detect_fake_mode(inputs), "shape_env", None)


def _as_it_is(module: GraphModule, *arguments: Any) -> Any:
    # Like Inductor's results, these must have no `_base`, for which the next graph would be compiled again.
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return module.forward(*arguments)


def _refuse_gradients(module: GraphModule, inputs: Sequence[Any]) -> None:
    raise Unsupported("It computes gradients.")


def _required_ranges(dynamo_graph: GraphModule, example_inputs: Sequence[Any]) -> dict[sympy.Symbol, Any]:
    return {
        expression_of(node.meta["example_value"].shape[axis]): required
        for node, each in zip(dynamo_graph.graph.find_nodes(op="placeholder"), example_inputs, strict=False)
        for axis, required in required_ranges(each).items()
        if 0 <= axis < each.dim()
    }


def _varies(value: Any) -> bool:
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    return any(isinstance(each, torch.SymInt) for each in sizes)


def why_failed(error: Exception) -> str:
    """PyTorch's messages run to pages."""
    first_line = str(error).strip().partition("\n")[0]
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {first_line}"
