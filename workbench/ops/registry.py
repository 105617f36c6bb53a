"""Every operation that a graph may hold, in the order of the panel's palette."""

from workbench.core.errors import Error, unknown
from workbench.ops.attention.op import Attention
from workbench.ops.base import Anchor, Op
from workbench.ops.batchnorm import BATCHNORMS
from workbench.ops.conv import CONVOLUTIONS
from workbench.ops.matmul import GATED_MATMUL, Matmul, ScaledMatmul
from workbench.ops.norm import NORMS
from workbench.ops.pointwise import IDENTITY, POINTWISE
from workbench.ops.pool import POOLS
from workbench.ops.reduce import Amax, Mean, Sum
from workbench.ops.rotary import Rotary
from workbench.ops.view import Concat, Input, Reshape, Slice, Statistic, Transpose

OPERATIONS: dict[str, Op] = {}
# The anchors that only the fuser makes.
_WITHOUT_NODES = {op.name: op for op in (IDENTITY, GATED_MATMUL)}


def register(*ops: Op) -> None:
    for op in ops:
        if op.name in (*OPERATIONS, *_WITHOUT_NODES):
            raise Error(f"An operation named {op.name!r} is already registered.")
        OPERATIONS[op.name] = op


def find_op(name: str) -> Op:
    if name not in OPERATIONS:
        raise unknown("operation", name, OPERATIONS)
    return OPERATIONS[name]


def find_anchor(name: object) -> Anchor | None:
    """The Op of a problem's `operation`. None if there is none, since a stored row may name anything."""
    op = _WITHOUT_NODES.get(str(name)) or OPERATIONS.get(str(name))
    return op if isinstance(op, Anchor) else None


register(Input(), Matmul(), ScaledMatmul(), Attention(), Rotary())
register(*CONVOLUTIONS.values(), *POOLS.values(), *BATCHNORMS.values(), Statistic(), Sum())
register(Mean(), Amax(), *NORMS.values())
register(*POINTWISE.values(), Transpose(), Reshape(), Slice(), Concat())
