"""The lowering of each operation. An operation whose solvers use no implicit-GEMM descriptor needs none."""

from functools import lru_cache

from workbench.core.registry import Registry
from workbench.graph.problem import Problem
from workbench.lowering.attention import VARYING_AXES
from workbench.lowering.base import Lowering
from workbench.lowering.conv import ConvLowering
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.matmul import MatmulLowering
from workbench.lowering.pointwise import PointwiseLowering
from workbench.lowering.pool import AvgPoolLowering, MaxPoolLowering
from workbench.lowering.reduce import BatchnormLowering, SumLowering
from workbench.lowering.rotary import RotaryLowering
from workbench.lowering.rows import NormLowering, RowsLowering
from workbench.lowering.sliding import DataGradient, FilterGradient, Forward
from workbench.ops.attention.op import Attention

LOWERINGS: Registry[str, Lowering] = Registry(
    "lowering for the operation {}",
    {
        "matmul": MatmulLowering(),
        "gated_matmul": MatmulLowering(is_gated=True),
        "conv": ConvLowering(Forward),
        "conv_dgrad": ConvLowering(DataGradient),
        "conv_wgrad": ConvLowering(FilterGradient),
        "max_pool": MaxPoolLowering(),
        "avg_pool": AvgPoolLowering(),
        "batchnorm": BatchnormLowering(),
        "batchnorm_backward": BatchnormLowering(),
        "sum": SumLowering(),
        "rotary": RotaryLowering(),
        "mean": RowsLowering(),
        "amax": RowsLowering(),
        "softmax": NormLowering(),
        "rms_norm": NormLowering(),
        "layer_norm": NormLowering(),
        "pointwise": PointwiseLowering(),
    },
)


def can_vary(problem: Problem) -> bool:
    """Whether the built-in kernels can stop short of the capacity along the problem's `varying_axis`."""
    if problem.operation == Attention.name:
        return problem.varying_axis in VARYING_AXES
    return problem.operation in LOWERINGS and LOWERINGS[problem.operation].can_vary(problem)


def stops_exactly(problem: Problem) -> bool:
    """Whether the built-in kernels touch nothing past the actual size of a `varying_axis`."""
    return (
        problem.varying_axis == 0 if problem.operation == Attention.name else problem.varying_axis is not None
    )


@lru_cache(maxsize=256)
def descriptor_of(problem: Problem) -> GemmDescriptor:
    return LOWERINGS[problem.operation].descriptor(problem)
