"""A drawing as a file. docs/graph-tab.md describes both formats.

A complete graph is saved as a graph, with its places in a field that wb.Graph ignores. An unfinished one has
a format of its own, so that no program can take the part that works for the whole.
"""

import json
from dataclasses import replace
from graphlib import CycleError
from pathlib import Path
from typing import Any

from workbench.core import limits
from workbench.core.errors import Error, unknown
from workbench.core.files import read_text
from workbench.graph.graph import Graph
from workbench.panels.editor.draft import OUTPUT, Draft, Node, Operand, operation_of
from workbench.panels.editor.drawing import Version
from workbench.panels.editor.layout import Place

FORMAT = "workbench-drawing"
VERSION = 1


def drawing_json(version: Version) -> str:
    nodes = version.draft.nodes
    if version.is_complete:
        places: dict[str, dict[str, Place]] = {"nodes": {}, "outputs": {}}
        for id, node in nodes.items():
            places[_section(node)][node.name] = version.places[id]
        return json.dumps(json.loads(version.built.graph.to_json()) | {"places": places}, indent=1)
    positions = {id: position for position, id in enumerate(nodes)}
    entries = [
        {
            "name": node.name,
            "op": node.op,
            "operands": [positions[o] if isinstance(o, int) else o for o in node.operands],
            "attributes": dict(node.attributes),
            "place": version.places[id],
        }
        for id, node in nodes.items()
    ]
    return json.dumps(
        {"format": FORMAT, "version": VERSION, "name": version.draft.name, "nodes": entries}, indent=1
    )


def load_drawing(path: Path) -> Version:
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None  # wb.Graph says what is wrong with it
    try:
        if isinstance(document, dict) and document.get("format") == FORMAT:
            return _unfinished(document)
        return _placed(Version.of(Graph.from_json(text)), document.get("places"))
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _section(node: Node) -> str:
    return "outputs" if node.op == OUTPUT else "nodes"


def _placed(version: Version, places: Any) -> Version:
    """Places that no longer fit the graph, as after an edit by hand, give way to a fresh arrangement."""
    try:
        found = {id: _place(places[_section(node)][node.name]) for id, node in version.draft.nodes.items()}
    except (Error, KeyError, TypeError):
        return version
    return replace(version, places=found)


def _unfinished(document: dict[str, Any]) -> Version:
    if document.get("version") != VERSION:
        raise Error(
            f"The drawing has format version {document.get('version')}, and this release reads {VERSION}."
        )
    name, entries = document.get("name"), document.get("nodes")
    if not isinstance(name, str) or not isinstance(entries, list):
        raise Error("A drawing needs a name, and a list of nodes.")
    nodes, places = {}, {}
    for id, entry in enumerate(entries):
        try:
            nodes[id], places[id] = _node(entry), _place(entry.get("place"))
        except Error as error:
            raise Error(f"Node {id}: {error}") from None
    results = {id for id, node in nodes.items() if node.op != OUTPUT}
    if len(results) > limits.GRAPH_NODES:
        raise Error(f"A graph has at most {limits.GRAPH_NODES:,} nodes.")
    for id, node in nodes.items():
        if not results.issuperset(node.sources):
            raise Error(f"Node {id} reads a node that is missing, or that is an output.")
    draft = Draft(name, nodes)
    try:
        return Version(draft, draft.build(), places)
    except CycleError:
        raise Error("A node depends on its own result.") from None


def _node(entry: Any) -> Node:
    match entry:
        case {"name": str(name), "op": str(op), "operands": list(operands), "attributes": dict(attributes)}:
            operation = operation_of(op)
        case _:
            raise Error("It needs a name, an op, a list of operands, and attributes.")
    if len(operands) in operation.operand_counts:  # an operation may have gained optional operands since
        operands = operands + [None] * (len(operation.operands) - len(operands))
    is_counted = len(operands) == len(operation.operands) or (operation.is_variadic and operands)
    if not is_counted or not all(isinstance(o, Operand) for o in operands):
        raise Error(f"{op} has {len(operation.operands)} operands, each a node's position, text or null.")
    for attribute, text in attributes.items():
        if attribute not in operation.attributes:
            raise unknown("attribute", attribute, operation.attributes)
        if not isinstance(text, str):
            raise Error(f"Its {attribute} must be text, as it was typed.")
    return Node(name, op, tuple(operands), attributes)


def _place(place: Any) -> Place:
    match place:
        case [int(x) | float(x), int(y) | float(y)] if abs(x) < 1e9 and abs(y) < 1e9:
            return x, y
    raise Error("Its place must be two numbers.")
