"""Graphs as versioned JSON. docs/graphs.md describes the format."""

import json
import math
from typing import Any

from workbench.core.documents import field_of, parse_json
from workbench.core.errors import Error, unknown, whole_number
from workbench.graph.graph import Graph, Tensor
from workbench.tensors.dims import Dim, Product, Size, dims_in, product

FORMAT = "workbench-graph"
VERSION = 2  # which adds Dims. A graph without any is written as version 1, for earlier releases.

_OUTPUT_FIELDS = ("name", "node", "dtype", "layout", "strides")


def graph_to_json(graph: Graph) -> str:
    nodes = [
        {
            "name": node.name,
            "op": node.op,
            "operands": [o.name if isinstance(o, Tensor) else {"number": _encode(o)} for o in node.operands],
            "attributes": {name: encode_attribute(value) for name, value in node.attributes.items()},
        }
        for node in graph.nodes.values()
    ]
    outputs = [
        {"name": name, "node": output.tensor.name, "dtype": output.spec.dtype, "layout": output.spec.layout}
        | ({"strides": output.strides} if output.strides else {})
        for name, output in graph.outputs.items()
    ]
    version = VERSION if graph.dims else 1
    document = {"format": FORMAT, "version": version, "name": graph.name, "nodes": nodes, "outputs": outputs}
    return json.dumps(document, indent=1, allow_nan=False)


def graph_from_json(text: str) -> Graph:
    document = parse_json(text, "A graph")
    if isinstance(document, dict) and document.get("format") == "workbench-drawing":
        raise Error("This graph is unfinished. Load it in the panel's Graph tab, and finish it there.")
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f'This JSON is not a graph: it lacks "format": "{FORMAT}".')
    version = field_of(document, "version", int, "The graph")
    if not 1 <= version <= VERSION:
        raise Error(
            f"The graph has format version {version}, and this release reads 1 to {VERSION}. Upgrade."
        )
    graph = Graph(field_of(document, "name", str, "The graph"))
    for index, entry in enumerate(field_of(document, "nodes", list, "The graph")):
        _add_node(graph, entry, f"Node {index}")
    for index, entry in enumerate(field_of(document, "outputs", list, "The graph")):
        where = f"Output {index}"
        tensor = _earlier_node(graph, field_of(entry, "node", str, where), where)
        name = field_of(entry, "name", str, where)
        for key in entry.keys() - _OUTPUT_FIELDS:  # a mistyped optional field would change the result
            raise Error(f"{where}: {unknown('field', key, _OUTPUT_FIELDS)}")
        graph.output(name, tensor, **{key: entry.get(key) for key in ("dtype", "layout", "strides")})
    return graph


def _add_node(graph: Graph, entry: Any, where: str) -> None:
    name = field_of(entry, "name", str, where)
    where = f"Node {name!r}"
    op = field_of(entry, "op", str, where)
    operands = [
        _decode(operand.get("number")) if isinstance(operand, dict) else _earlier_node(graph, operand, where)
        for operand in field_of(entry, "operands", list, where)
    ]
    attributes = field_of(entry, "attributes", dict, where)
    if "name" in attributes:
        raise Error(f"{where}: 'name' is not an attribute.")
    try:
        decoded = {key: decode_attribute(value) for key, value in attributes.items()}
    except Error as error:
        raise Error(f"{where}: {error}") from None
    graph.node(op, *operands, name=name, **decoded)


def _earlier_node(graph: Graph, name: Any, where: str) -> Tensor:
    if not isinstance(name, str) or name not in graph.nodes:
        raise Error(f"{where}: {unknown('earlier node', name, graph.nodes)}")
    return graph.nodes[name]


def encode_attribute(value: Any) -> Any:
    if isinstance(value, Dim):
        return {"dim": value.name, "max": value.max}
    if isinstance(value, Product):
        return {"product": encode_attribute(value.factors)}
    return list(map(encode_attribute, value)) if dims_in(value) else _encode(value)


def decode_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode_size(each) if isinstance(each, dict) else each for each in value]
    return _decode_size(value) if isinstance(value, dict) else _decode(value)


def _decode_size(entry: dict[str, Any]) -> Size:
    def dim(each: dict[str, Any]) -> Dim:
        return Dim(field_of(each, "dim", str, "A size"), field_of(each, "max", int, "A size"))

    if "product" not in entry:
        return dim(entry)
    factors = field_of(entry, "product", list, "A size")
    return product(
        dim(each) if isinstance(each, dict) else whole_number("A factor", each) for each in factors
    )


def _encode(value: Any) -> Any:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _decode(value: Any) -> Any:
    return float(value) if value in ("inf", "-inf") else value
