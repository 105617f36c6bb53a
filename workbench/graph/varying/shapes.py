"""Says which axes of a node vary. Its Op has already checked it with every Dim at its maximum."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from workbench.core.errors import Error, Unsupported
from workbench.graph.node import Tensor
from workbench.ops.attention.masks import BOTTOM_RIGHT
from workbench.ops.base import Node
from workbench.ops.matmul import by_rows
from workbench.ops.pointwise import POINTWISE
from workbench.ops.rotary import table_shape
from workbench.tensors.dims import (
    Dim,
    Size,
    Varying,
    VaryingShape,
    dims_in,
    factors_of,
    is_prefix,
    multiplier,
    product,
)

# Takes the node, the attributes as the user gave them, and its tensor operands' shapes.
Rule = Callable[..., Sequence[Size]]
# The one attribute of an operation that may hold a Dim.
_SIZE_ATTRIBUTES = {"tensor": "shape", "reshape": "shape", "conv_dgrad": "x_shape", "slice": "stop"}


def varying_node(node: Tensor, given: Mapping[str, Any], shapes: Sequence[VaryingShape]) -> Tensor:
    """With its Dims back in its shape and its attributes. `shapes` are those of its tensor operands."""
    sized = _SIZE_ATTRIBUTES.get(node.op)
    for name in given.keys() - {sized}:
        _fixed(name, given[name])
    rule = _RULES.get(node.op, _pointwise if node.op in POINTWISE else None)
    if rule is None:
        raise Unsupported(f"It takes only fixed sizes, and {dims_in(shapes)[0]} varies.")
    shape, attributes = tuple(rule(node, given, *shapes)), dict(node.attributes)
    if sized and sized in attributes:
        attributes[sized] = given[sized] if sized == "stop" else shape
    if given.get("strides") is not None:  # they may be dense at the maximum, and at no other size
        attributes |= {"strides": tuple(map(int, given["strides"])), "layout": "any"}
    return replace(node, attributes=attributes, varying_shape=shape if dims_in(shape) else None)


def _fixed(what: str, sizes: Any) -> None:
    for dim in dims_in(sizes):
        raise Unsupported(f"{what} must be fixed, and {dim} varies.")


def _same(what: str, *sizes: Size) -> Size:
    if len(distinct := list(dict.fromkeys(sizes))) > 1:
        first, second = distinct[:2]
        is_reordered = multiplier(first) == multiplier(second) and _dims(first) == _dims(second)
        hint = " The order of the factors is that of the axes that were joined." * is_reordered
        raise Error(f"{what} must be equal in every call, and are {first} and {second}.{hint}")
    return sizes[0]


def _dims(size: Any) -> Counter[Dim]:
    return Counter(dims_in(size))


def _broadcast(*shapes: VaryingShape) -> VaryingShape:
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(_same("Sizes that broadcast", *([s for s in axis if s != 1] or [1])) for axis in axes)[::-1]


def _as_shape(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else [given]


def _input(node: Node, given: Mapping[str, Any]) -> list[Size]:
    """Numbers go last in a product, since the axis is then just shorter when the Dim is smaller."""
    pairs = zip(_as_shape(given["shape"]), node.spec.shape, strict=True)
    return [product([*dims_in(size), multiplier(size)]) if dims_in(size) else most for size, most in pairs]


def _pointwise(node: Node, given: Mapping[str, Any], *shapes: VaryingShape) -> VaryingShape:
    return _broadcast(*shapes)


def _per_channel(
    node: Node, given: Mapping[str, Any], x: VaryingShape, *channels: VaryingShape
) -> VaryingShape:
    _fixed("The channels", [x[1], channels])
    return x


def _matmul(
    node: Node, given: Mapping[str, Any], a: VaryingShape, b: VaryingShape, *quantisation: VaryingShape
) -> VaryingShape:
    _same("The inner sizes", a[-1], b[-2])
    if any(isinstance(a_scales, Node) for a_scales in node.operands[4:]):
        quantisation, rows = quantisation[:-1], by_rows(quantisation[-1])
        for scaled, size in zip(rows[-2::-1], a[-2::-1], strict=False):
            _same("The rows of a and of a_scales", size, size if scaled == 1 else scaled)
        _fixed("The last size of a_scales", rows[-1:])
    if quantisation:
        _fixed("The shape of quantised weights", [b, quantisation])
    return (*_broadcast(a[:-2], b[:-2]), a[-2], b[-1])


def _images(node: Node, given: Mapping[str, Any], x: VaryingShape, *weights: VaryingShape) -> VaryingShape:
    x_shape = _as_shape(given.get("x_shape", x))
    _fixed("Every size but the number of images", [x[1:], x_shape[1:], weights])
    return (_same("The numbers of images", x[0], x_shape[0]), *node.spec.shape[1:])


def _filter_gradient(node: Node, given: Mapping[str, Any], x: VaryingShape, dy: VaryingShape) -> VaryingShape:
    _fixed("Every size but the number of images", [x[1:], dy[1:]])
    _same("The numbers of images", x[0], dy[0])
    return node.spec.shape


def _reduction(node: Node, given: Mapping[str, Any], x: VaryingShape) -> list[Size]:
    axes, keeps = node.attributes["axes"], node.attributes["keepdims"]
    return [1 if axis in axes else size for axis, size in enumerate(x) if keeps or axis not in axes]


def _rotary(
    node: Node, given: Mapping[str, Any], x: VaryingShape, cos: VaryingShape, sin: VaryingShape
) -> VaryingShape:
    _fixed("The head size", [x[-1], cos[-1], sin[-1]])
    tables = (table_shape(x, table)[:-1] for table in (cos, sin))  # type: ignore[arg-type]
    for ours, both in zip(x, _broadcast(x[:-1], *tables), strict=False):
        _same("The rows of x and of the angles", ours, both)
    return x


def _attention(
    node: Node,
    given: Mapping[str, Any],
    q: VaryingShape,
    k: VaryingShape,
    v: VaryingShape,
    *others: VaryingShape,
) -> VaryingShape:
    _fixed("The heads and their sizes", [each[1::2] for each in (q, k, v)])
    scores = (
        _same("The batch sizes", q[0], k[0], v[0]),
        q[1],
        q[2],
        _same("The keys and values", k[2], v[2]),
    )
    has_lengths = len(node.operands) == 5
    if has_lengths:
        _same("The batch sizes of q and kv_lengths", q[0], others[-1][0])
    for ours, both in zip(scores, _broadcast(scores, *others[: len(others) - has_lengths]), strict=True):
        _same("The sizes of the scores and the bias", ours, both)
    if not is_prefix(k[2]):
        raise Unsupported(f"The number of keys must be one Dim, or a multiple of one, and is {k[2]}.")
    if node.attributes["causal"] == BOTTOM_RIGHT and dims_in(q[2]) and (has_lengths or q[2] != k[2]):
        raise Unsupported(
            f'With causal="{BOTTOM_RIGHT}" the number of queries must be fixed, or be that of the keys, '
            f"and {q[2]} varies apart from it."
        )
    return (*q[:3], v[3])


def _transpose(node: Node, given: Mapping[str, Any], x: VaryingShape) -> list[Size]:
    return [x[axis] for axis in node.attributes["axes"]]


def _slice(node: Node, given: Mapping[str, Any], x: VaryingShape) -> list[Size]:
    shape, attributes, stop = list(x), node.attributes, given.get("stop")
    axis, most = attributes["axis"], node.spec.shape[attributes["axis"]]
    is_from_the_start = (attributes["start"], attributes["step"]) == (0, 1)
    if is_from_the_start and stop in (None, x[axis]):
        return shape
    _fixed("An axis that is sliced", x[axis])
    if isinstance(stop, Varying) and not (is_from_the_start and is_prefix(stop)):
        raise Unsupported(f"A slice that stops at {stop} must start at 0, with a step of 1.")
    if isinstance(stop, Varying) and most != attributes["stop"]:
        raise Error(f"{stop} can be {attributes['stop']}, and the axis has only {x[axis]} elements.")
    shape[axis] = stop if isinstance(stop, Varying) else most
    return shape


def _concat(node: Node, given: Mapping[str, Any], *parts: VaryingShape) -> list[Size]:
    along = node.attributes["axis"] % len(parts[0])
    _fixed("The axis along which tensors are joined", [part[along] for part in parts])
    return [
        node.spec.shape[axis] if axis == along else _same("The other sizes", *sizes)
        for axis, sizes in enumerate(zip(*parts, strict=True))
    ]


def _reshape(node: Node, given: Mapping[str, Any], x: VaryingShape) -> list[Size]:
    """Regroups the factors, which keep their order: padding then stays padding."""
    wanted, whole = _as_shape(given["shape"]), product(x)
    if whole == 0:
        return [most if size == -1 else size for size, most in zip(wanted, node.spec.shape, strict=True)]
    if -1 in wanted:
        at = wanted.index(-1)
        rest = product([*wanted[:at], *wanted[at + 1 :]])
        left_over = (_dims(whole) - _dims(rest)).elements()
        wanted[at] = product([*left_over, multiplier(whole) // max(multiplier(rest), 1)])
    if _dims(wanted) != _dims(whole) or multiplier(product(wanted)) != multiplier(whole):
        raise Error(f"The shape {given['shape']} cannot hold the elements of {x} in every call.")
    remaining, shape = deque(factors_of(whole)), []
    for size in wanted:
        if (taken := _take(remaining, size)) is None:
            raise Unsupported(
                f"Reshaping {x} to {given['shape']} would cut an axis that varies, or change its place. "
                "Only fixed axes can be cut, and any axes can be joined."
            )
        shape.append(taken)
    return shape


def _take(remaining: deque[Dim | int], size: Size) -> Size | None:
    """Removes the leading factors that make up a size. None if they make up another."""
    dims, number, taken = _dims(size), multiplier(size), []
    while dims.total() or number > 1:
        factor = remaining.popleft()
        if isinstance(factor, Dim):
            if not dims[factor]:
                return None
            dims[factor] -= 1
        elif number % factor == 0:
            number //= factor
        elif factor % number == 0 and not dims.total():
            remaining.appendleft(factor // number)
            factor, number = number, 1
        else:
            return None
        taken.append(factor)
    return product(taken)


_RULES: dict[str, Rule] = {
    "tensor": _input,
    **dict.fromkeys(["matmul", "scaled_matmul"], _matmul),
    **dict.fromkeys(["conv", "conv_dgrad", "max_pool", "avg_pool"], _images),
    "conv_wgrad": _filter_gradient,
    **dict.fromkeys(["sum", "mean", "amax"], _reduction),
    **dict.fromkeys(["softmax", "rms_norm", "layer_norm"], _pointwise),
    **dict.fromkeys(["batchnorm_inference", "batchnorm_inference_inv"], _per_channel),
    "rotary": _rotary,
    "attention": _attention,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "reshape": _reshape,
}
