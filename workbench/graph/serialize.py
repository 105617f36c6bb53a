"""Graphs as versioned JSON. docs/graphs.md describes the format."""

import json
import math
from typing import Any

from workbench.core.errors import Error, unknown
from workbench.graph.graph import Graph, Tensor

FORMAT = "workbench-graph"
VERSION = 1

_OUTPUT_FIELDS = ("name", "node", "dtype", "layout", "strides")
_KINDS = {str: "text", list: "a list", dict: "an object", int: "a whole number"}


def graph_to_json(graph: Graph) -> str:
    nodes = [
        {
            "name": node.name,
            "op": node.op,
            "operands": [o.name if isinstance(o, Tensor) else {"number": _encode(o)} for o in node.operands],
            "attributes": {name: _encode(value) for name, value in node.attributes.items()},
        }
        for node in graph.nodes.values()
    ]
    outputs = [
        {"name": name, "node": output.tensor.name, "dtype": output.spec.dtype, "layout": output.spec.layout}
        | ({"strides": output.spec.strides} if output.spec.is_view else {})
        for name, output in graph.outputs.items()
    ]
    document = {"format": FORMAT, "version": VERSION, "name": graph.name, "nodes": nodes, "outputs": outputs}
    return json.dumps(document, indent=1, allow_nan=False)


def graph_from_json(text: str) -> Graph:
    try:
        document = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Error(f"A graph must be JSON, and this is not: {error}.") from None
    if isinstance(document, dict) and document.get("format") == "workbench-drawing":
        raise Error("This graph is unfinished. Load it in the panel's Graph tab, and finish it there.")
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f'This JSON is not a graph: it lacks "format": "{FORMAT}".')
    version = _field(document, "version", int, "The graph")
    if not 1 <= version <= VERSION:
        raise Error(
            f"The graph has format version {version}, and this release reads 1 to {VERSION}. Upgrade."
        )
    graph = Graph(_field(document, "name", str, "The graph"))
    for index, entry in enumerate(_field(document, "nodes", list, "The graph")):
        _add_node(graph, entry, f"Node {index}")
    for index, entry in enumerate(_field(document, "outputs", list, "The graph")):
        where = f"Output {index}"
        tensor = _earlier_node(graph, _field(entry, "node", str, where), where)
        name = _field(entry, "name", str, where)
        for key in entry.keys() - _OUTPUT_FIELDS:  # a mistyped optional field would change the result
            raise Error(f"{where}: {unknown('field', key, _OUTPUT_FIELDS)}")
        graph.output(name, tensor, **{key: entry.get(key) for key in ("dtype", "layout", "strides")})
    return graph


def _add_node(graph: Graph, entry: Any, where: str) -> None:
    name = _field(entry, "name", str, where)
    where = f"Node {name!r}"
    op = _field(entry, "op", str, where)
    operands = [
        _decode(operand.get("number")) if isinstance(operand, dict) else _earlier_node(graph, operand, where)
        for operand in _field(entry, "operands", list, where)
    ]
    attributes = _field(entry, "attributes", dict, where)
    if "name" in attributes:
        raise Error(f"{where}: 'name' is not an attribute.")
    graph.node(op, *operands, name=name, **{key: _decode(value) for key, value in attributes.items()})


def _field(entry: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(entry, dict) or type(entry.get(key)) is not kind:
        raise Error(f"{where} needs the field {key!r}, as {_KINDS[kind]}.")
    return entry[key]


def _earlier_node(graph: Graph, name: Any, where: str) -> Tensor:
    if not isinstance(name, str) or name not in graph.nodes:
        raise Error(f"{where}: {unknown('earlier node', name, graph.nodes)}")
    return graph.nodes[name]


def _encode(value: Any) -> Any:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _decode(value: Any) -> Any:
    return float(value) if value in ("inf", "-inf") else value
