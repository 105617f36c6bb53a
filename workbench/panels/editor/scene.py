"""A draft as the canvas draws it: nodes with their shapes or errors, and the groups that are fused."""

from collections.abc import Mapping
from typing import Any

from workbench.core.errors import Error
from workbench.core.units import format_bytes
from workbench.graph.fusion import fuse
from workbench.graph.graph import Graph
from workbench.ops.attention.masks import BOTTOM_RIGHT
from workbench.ops.matmul import FPMATH_MODES
from workbench.ops.registry import OPERATIONS
from workbench.panels.editor.draft import OUTPUT, SPLIT, Built, Draft, Node, operation_of, spell
from workbench.panels.editor.layout import NODE_HEIGHT, Place, node_width
from workbench.tensors.dtypes import DTYPES, PACKED
from workbench.tensors.specs import TensorSpec

_FLAGS = ("False", "True")
_PREFIXES = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1))


def palette() -> list[dict[str, str]]:
    def hint(op: str) -> str:
        about = (getattr(Graph, op).__doc__ or "") if hasattr(Graph, op) else ""
        return f"{op}({', '.join(operation_of(op).operands)})\n{about}".strip()

    listed = [{"op": op, "hint": hint(op)} for op in dict.fromkeys(["tensor", OUTPUT, *OPERATIONS])]
    return [*listed, {"op": SPLIT, "hint": "Two slices: the halves of the selected node's last axis."}]


def scene_of(draft: Draft, built: Built, places: Mapping[int, Place]) -> dict[str, Any]:
    needed = _needed(draft)
    nodes = [
        {
            "id": id,
            "name": node.name,
            "op": node.op,
            "x": places[id][0],
            "y": places[id][1],
            "width": node_width(node),
            "height": NODE_HEIGHT,
            "result": _describe(built.specs.get(id)),
            "error": built.errors.get(id, ""),
            "isUsed": id in needed,
            "hasResult": node.op != OUTPUT,
            "takesNumbers": operation_of(node.op).takes_numbers,
            "operands": [
                {"name": name, "value": operand}
                for name, operand in zip(node.ports, node.operands, strict=True)
            ],
            "fields": _fields(draft, node),
            "more": ", ".join(operation_of(node.op).statistics),
        }
        for id, node in draft.nodes.items()
    ]
    return {"nodes": nodes, "groups": [] if built.errors else _groups(draft, built.graph)}


def _describe(spec: TensorSpec | None) -> str:
    if spec is None:
        return ""
    layout = ["view"] if spec.is_view else [] if spec == spec.row_major() else [spec.layout]
    return " ".join(["×".join(map(str, spec.shape)) or "scalar", spec.dtype, *layout])


def _format_flops(count: float) -> str:
    prefix, size = next(pair for pair in _PREFIXES if max(count, 1) >= pair[1])
    return f"{count / size:.4g} {prefix}FLOP"


def _needed(draft: Draft) -> set[int]:
    needed = {id for id, node in draft.nodes.items() if node.op == OUTPUT}
    for id in reversed(draft.order()):
        needed.update(draft.nodes[id].sources if id in needed else ())
    return needed


def _fields(draft: Draft, node: Node) -> list[dict[str, Any]]:
    """An attribute with few values gets `options`, in which empty text stands for the default."""
    statistics = [name for source in node.sources for name in operation_of(draft.nodes[source].op).statistics]
    choices = {
        "dtype": (*DTYPES, *PACKED) if node.op == "tensor" else DTYPES,
        "fpmath": FPMATH_MODES,
        "which": statistics,
        "causal": (*_FLAGS, BOTTOM_RIGHT),
    }
    fields = []
    for name, default in operation_of(node.op).attributes.items():
        known = choices.get(name, _FLAGS if isinstance(default, bool) else None)
        text = node.attributes.get(name, "")
        options = (
            None
            if known is None
            else list(dict.fromkeys([*[""] * (default is None), *known, text or spell(default)]))
        )
        fields.append({"name": name, "text": text, "default": spell(default), "options": options})
    return fields


def _groups(draft: Draft, graph: Graph) -> list[dict[str, Any]]:
    ids = {node.name: id for id, node in draft.nodes.items() if node.op != OUTPUT}
    try:
        stages = [stage for stage in fuse(graph) if stage.nodes]
    except Error:  # it has no output yet
        return []
    return [
        {
            "nodes": [ids[name] for name in stage.nodes],
            "title": stage.problem.operation + f" + {len(stage.nodes) - 1} fused" * (len(stage.nodes) > 1),
            "figures": [
                _format_flops(stage.problem.flops),
                format_bytes(stage.problem.traffic),
            ],
            "key": stage.problem.key,
        }
        for stage in stages
    ]
