"""Fused pointwise operations on any GPU: kernels/cuda/pointwise/pointwise.cu."""

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.lowering.codegen import specialised_source
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import VECTOR_BYTES
from workbench.solvers.base import Solution
from workbench.solvers.passes import one_cuda_kernel
from workbench.solvers.pointwise.common import PointwiseSolver
from workbench.space.knobs import Config
from workbench.space.space import Space

_VECTORS = (1, 2, 4, 8)


class CudaPointwise(PointwiseSolver):
    id = "cuda_pointwise"
    engine = "cuda"

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        vectors = [size for size in _VECTORS if size <= gemm.n]
        # A vector pays only where the output's rows let it be stored in one instruction.
        widest = min(vectors[-1], VECTOR_BYTES // gemm.out.itemsize, gemm.out.alignment(gemm.axes.n))
        return Space(
            [
                self.knob("threads", (128, 256, 512, 1024), "Threads in a block", default=256),
                self.knob("vector", _VECTORS, "Elements in one access", default=widest, choices=vectors),
                self.knob(
                    "unroll",
                    (1, 2, 4, 8),
                    "Vectors for each thread",
                    default=1 if widest > 2 and len(gemm.epilogue_inputs) < 4 else 4,
                ),
            ]
        )

    def kernel(self, gemm: GemmDescriptor, config: Config) -> Solution:
        knobs = self.settings(config)
        vectors = gemm.batch * max(gemm.n // knobs["vector"], 1)
        is_copy = gemm.out.scratch_at is not None
        defines = self.defines(config) | {"IS_COPY": int(is_copy), "DEPENDENT_LAUNCH": int(not is_copy)}
        return one_cuda_kernel(
            specialised_source("cuda/pointwise/pointwise.cu", "pointwise", gemm, defines),
            gemm,
            blocks=ceil_div(vectors, knobs["threads"] * knobs["unroll"]),
            threads=knobs["threads"],
            # Only the later copies overlap. The first, at offset 0, waits for the kernels before it.
            dependent_launch=bool(gemm.out.scratch_at),
        )
