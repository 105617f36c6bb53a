"""Writes the Python that does what a panel did. A user's words reach it only through `repr`."""

import inspect
import keyword
import math
import re
from collections.abc import Mapping
from typing import Any

from workbench.graph.graph import Graph, Tensor
from workbench.tensors.dims import Dim, Varying, dims_in
from workbench.tensors.specs import Shape

IMPORT = "import workbench as wb"
_WIDTH = 100
_RESERVED = {"g", "wb", "float", "print", "result", "frame", "plan", "panel"}


class Code(str):
    """Text that is already Python."""

    def __repr__(self) -> str:
        return str(self)


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = repr(value)
    # Double quotes read as the manual's examples do, where that is a mere swap.
    return text if isinstance(value, Code) or '"' in text or "\\" in text else text.replace("'", '"')


def call(function: str, /, *arguments: Any, **options: Any) -> Code:
    """Options that are None are left out."""
    parts = [*map(literal, arguments), *(f"{k}={literal(v)}" for k, v in options.items() if v is not None)]
    line = f"{function}({', '.join(parts)})"
    return Code(
        line if len(line) <= _WIDTH else "\n    ".join([f"{function}(", *(f"{p}," for p in parts)]) + "\n)"
    )


def script(*blocks: str) -> str:
    return "\n\n".join([IMPORT, *filter(None, blocks)]) + "\n"


def graph_python(graph: Graph) -> str:
    variables: dict[str, str] = {}
    lines = [f"g = {call('wb.Graph', graph.name)}"]
    dims: dict[Dim, str] = {}
    for dim in graph.dims.values():
        dims[dim] = _variable(dim.name, {*dims.values()})
        lines.append(f"{dims[dim]} = {call('wb.Dim', dim.name, max=dim.max)}")
    for name, node in graph.nodes.items():
        operands = [Code(variables[o.name]) if isinstance(o, Tensor) else o for o in node.operands]
        variables[name] = _variable(name, {*variables.values(), *dims.values()})
        lines.append(f"{variables[name]} = {_node_call(node, operands, dims)}")
    for name, output in graph.outputs.items():
        dtype = None if output.spec.dtype == output.tensor.dtype else output.spec.dtype
        tensor = Code(variables[output.tensor.name])
        lines.append(
            call("g.output", name, tensor, dtype=dtype, **_placement(output.spec.layout, output.strides))
        )
    return "\n".join(lines)


def _node_call(node: Tensor, operands: list[Any], dims: Mapping[Dim, str]) -> str:
    attributes = {name: _with_variables(value, dims) for name, value in node.attributes.items()}
    if node.op == "tensor":
        options = _placement(node.layout, attributes.get("strides")) | {
            "constant": attributes["constant"] or None
        }
        return call("g.tensor", node.name, attributes["shape"], attributes["dtype"], **options)
    if _has_plain_shorthand(node):
        return call(f"g.{node.op}", *operands, **attributes, name=node.name)
    return call("g.node", node.op, *operands, **attributes, name=node.name)


def _with_variables(value: Any, dims: Mapping[Dim, str]) -> Any:
    if isinstance(value, Varying):
        return Code(" * ".join(dims[f] if isinstance(f, Dim) else str(f) for f in value.factors))
    return tuple(_with_variables(each, dims) for each in value) if dims_in(value) else value


def _placement(layout: str, strides: Shape | None) -> dict[str, Any]:
    return {"strides": strides} if strides else {"layout": layout}


def _has_plain_shorthand(node: Tensor) -> bool:
    """One that takes the operands in their order and the attributes by name, and adds just this node."""
    try:
        signature = inspect.signature(getattr(Graph, node.op))
        signature.bind(node.graph, *node.operands, **node.attributes, name=node.name)
    except (AttributeError, TypeError):
        return False
    operands = node.definition.operands
    return not node.statistics and tuple(signature.parameters)[1 : 1 + len(operands)] == operands


def _variable(name: str, taken: set[str]) -> str:
    variable = re.sub(r"\W|^(?=\d|__)", "_", name, flags=re.ASCII)
    if variable.startswith("__"):
        variable = f"t{variable}"
    while variable in taken or variable in _RESERVED or keyword.iskeyword(variable):
        variable += "_"
    return variable
