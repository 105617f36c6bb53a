"""The bounds of a problem's outputs, worked out on the GPU by the kernels in kernels/cuda/reference/."""

import struct
from dataclasses import astuple
from typing import Any

from workbench.core.registry import Registry
from workbench.engines.base import Buffer, Meter
from workbench.engines.compiling import compile_all
from workbench.engines.sources import KernelSource, shipped_source
from workbench.graph.problem import Problem
from workbench.graph.reference import tolerance
from workbench.lowering.attention import attention_of, attention_source
from workbench.lowering.codegen import specialised_source, spell
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import Access
from workbench.lowering.pointwise import PointwiseLowering
from workbench.lowering.registry import descriptor_of
from workbench.lowering.rotary import rotary_source
from workbench.ops.conv import Convolution
from workbench.ops.windows import Window
from workbench.solvers.attention.common import tensors_of
from workbench.solvers.base import InvokeParams
from workbench.solvers.passes import pack_tensors
from workbench.solvers.reduce.channels import REDUCTIONS
from workbench.solvers.rows.common import ROW_KERNELS, row_defines
from workbench.tensors.specs import TensorSpec
from workbench.workloads.graph.gaps import allocate_bounds

_MOST_OUTPUTS = 5
_MOST_IMAGE_SHARES = 64


class DeviceReference:
    """One kernel computes the anchor and the fused steps from the problem's own descriptor."""

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        return descriptor_of(problem)

    def tensors(self, problem: Problem, params: InvokeParams) -> bytes:
        return pack_tensors(self.descriptor(problem), params)

    def sources(self, problem: Problem) -> list[KernelSource]:
        """The kernel that writes the bounds, and then any kernel that computes the anchor ahead of it."""
        defines = {"SUMS_SQUARES": tolerance(problem).of_terms > 0}
        return [
            specialised_source("cuda/reference/reference.cu", "reference", self.descriptor(problem), defines)
        ]

    def image_shares(self, problem: Problem) -> int:
        """How many ways the anchor's kernel divides the images of one sum among its blocks."""
        return 1


class _Reduction(DeviceReference):
    def sources(self, problem: Problem) -> list[KernelSource]:
        reduction = REDUCTIONS[problem.operation]
        path = f"cuda/reference/reference_{reduction.kernel}.cu"
        return [specialised_source(path, "reference", self.descriptor(problem), reduction.defines(problem))]


class _Rows(DeviceReference):
    def sources(self, problem: Problem) -> list[KernelSource]:
        path = f"cuda/reference/reference_{problem.operation}.cu"
        return [specialised_source(path, "reference", self.descriptor(problem), row_defines(problem))]


class _Convolution(DeviceReference):
    """A kernel of its own computes the anchor, so that the check does not share the solvers' lowering."""

    def descriptor(self, problem: Problem) -> GemmDescriptor:
        return PointwiseLowering().descriptor(problem)

    def sources(self, problem: Problem) -> list[KernelSource]:
        gemm, out = self.descriptor(problem), problem.output
        anchors = Access.of("anchors", out.dense(), [each.position for each in gemm.out.coordinates])
        defines = {"SUMS_SQUARES": 0, "ANCHOR_OFFSET(batch, n)": spell(anchors.offset, gemm.axes)}
        bounding = specialised_source("cuda/reference/reference.cu", "reference", gemm, defines)
        return [bounding, _windows_source(problem, self.convolution(problem))]

    def convolution(self, problem: Problem) -> Convolution:
        return Convolution.of(problem.call)


class _FilterGradient(_Convolution):
    def image_shares(self, problem: Problem) -> int:
        return min(max(problem.inputs[0].shape[0], 1), _MOST_IMAGE_SHARES)


class _Pool(_Convolution):
    def convolution(self, problem: Problem) -> Convolution:
        windows = problem.attributes.windows
        taps = TensorSpec((1, 1, *(window.taps for window in windows)), "f32", problem.output.layout)
        return Convolution(problem.inputs[0], taps, problem.output.dense(), windows, 1)


class _Rotary(DeviceReference):
    def sources(self, problem: Problem) -> list[KernelSource]:
        return [rotary_source("cuda/reference/reference_rotary.cu", "reference", problem, {})]


class _Attention(DeviceReference):
    def tensors(self, problem: Problem, params: InvokeParams) -> bytes:
        return tensors_of(attention_of(problem), params)

    def sources(self, problem: Problem) -> list[KernelSource]:
        path, defines = "cuda/reference/reference_attention.cu", {"OUT_START": problem.output.offset}
        return [attention_source(path, "reference", attention_of(problem), defines)]


DEVICE_REFERENCES: Registry[tuple[str, str], DeviceReference] = Registry(
    "device reference for the operation {} on the {} engine",
    {
        ("matmul", "cuda"): DeviceReference(),
        ("attention", "cuda"): _Attention(),
        ("gated_matmul", "cuda"): DeviceReference(),
        ("rotary", "cuda"): _Rotary(),
        ("conv", "cuda"): _Convolution(),
        ("conv_dgrad", "cuda"): _Convolution(),
        ("conv_wgrad", "cuda"): _FilterGradient(),
        ("max_pool", "cuda"): _Pool(),
        ("avg_pool", "cuda"): _Pool(),
        ("batchnorm", "cuda"): _Reduction(),
        ("batchnorm_backward", "cuda"): _Reduction(),
        ("sum", "cuda"): _Reduction(),
        **{(operation, "cuda"): _Rows() for operation in ROW_KERNELS},
        ("pointwise", "cuda"): DeviceReference(),
    },
)


def reference_sources(problem: Problem, engine: str = "cuda") -> list[KernelSource]:
    return DEVICE_REFERENCES[problem.operation, engine].sources(problem)


def device_bounds(meter: Meter, problem: Problem, inputs: tuple[int, ...], fused: bool) -> list[list[Buffer]]:
    """For each output: expected, low and high."""
    engine, allowed = meter.engine, tolerance(problem, fused=fused)
    reference = DEVICE_REFERENCES[problem.operation, engine.device.engine]
    bounding, *windows = map(engine.load, compile_all(reference.sources(problem), engine.device))
    blocks, launching = 16 * engine.device.sm_count, {"block": (256,), "stream": meter.stream}
    anchor = engine.allocate(8 * problem.output.size * len(windows))
    meter.fill(anchor.pointer, 0, anchor.nbytes)
    for kernel in windows:
        grid = (blocks, reference.image_shares(problem))
        kernel.bind(inputs[0], inputs[len(problem.operands) - 1], anchor.pointer, grid=grid, **launching)()
    bounds = [allocate_bounds(meter, spec) for spec in problem.outputs]
    pointers = [buffer.pointer for three in bounds for buffer in three]
    arguments = (
        reference.tensors(problem, InvokeParams(inputs, (0,) * len(bounds))),
        struct.pack(f"{len(pointers)}Q{24 * (_MOST_OUTPUTS - len(bounds))}x4d", *pointers, *astuple(allowed)),
        anchor.pointer,
    )
    engine.with_busy_wait(0).run(bounding.bind(*arguments, grid=(blocks,), **launching), meter.stream)
    return bounds


def _windows_source(problem: Problem, conv: Convolution) -> KernelSource:
    missing = 3 - len(conv.windows)

    def shape(spec: TensorSpec) -> str:
        parts = ((*part[:2], *[1] * missing, *part[2:]) for part in (spec.shape, spec.strides))
        return ", ".join(f"{{{', '.join(map(str, part))}}}" for part in parts)

    axes = [Window(1, 1, 1, 0, 0)] * missing + list(conv.windows)
    defines: dict[str, Any] = {
        "OPERATION": problem.operation.upper(),
        "TypeFirst": problem.operands[0].dtype,
        "TypeSecond": problem.operands[-1].dtype,
        "GROUPS": conv.groups,
        "SKIPS_PADDING": int(problem.attributes.skips_padding),
        **{f"{name}_SHAPE": shape(spec) for name, spec in zip("XWY", conv[:3], strict=True)},
        **{
            name: f"{each.stride}, {each.dilation}, {each.before}"
            for name, each in zip(("DEPTH", "HEIGHT", "WIDTH"), axes, strict=True)
        },
    }
    return shipped_source("cuda/reference/reference_windows.cu", "reference_windows", defines)
