"""Solvers that copy the operands into the workspace, and then run another solver's kernel on the copies."""

from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any

from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.conv import ConvLowering, is_depthwise
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.packing import Packed, as_matrices
from workbench.lowering.registry import LOWERINGS, descriptor_of
from workbench.lowering.tma import BOX
from workbench.ops.conv import CONVOLUTIONS
from workbench.solvers.base import Solution
from workbench.solvers.gemm.common import GemmSolver, Settings
from workbench.solvers.gemm.cpu_tiled import CpuTiled
from workbench.solvers.gemm.cuda_mma import CudaMma
from workbench.solvers.gemm.cuda_simt import CudaSimt
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.solvers.gemm.tensor_cores import HOPPER, TURING, operand_dtypes
from workbench.solvers.pointwise.common import PointwiseSolver
from workbench.solvers.pointwise.cpu_pointwise import CpuPointwise
from workbench.solvers.pointwise.cuda_pointwise import CudaPointwise
from workbench.space.knobs import Config
from workbench.space.space import Space
from workbench.space.tiles import LoweringConfig
from workbench.space.tiling import Tiling

_MMA_DEPTH = 16


class CopyingSolver(GemmSolver):
    """Its kernel and knobs are those of the first of `kinds` that takes the copies."""

    kinds: tuple[type[GemmSolver], ...]
    copier: PointwiseSolver
    gained_knobs = MappingProxyType(CudaMma.gained_knobs | CudaWgmma.gained_knobs)
    workspace_knobs: tuple[str, ...] | None = CudaWgmma.workspace_knobs
    rival_knob = CudaWgmma.rival_knob
    guesses_fewer_stages = CudaWgmma.guesses_fewer_stages

    def why_not_packed(self, problem: Problem, device: Device) -> str | None:
        packed = self.packed(problem, device)
        if not packed.copies:
            return "no copy of the operands would help"
        if packed.nbytes + problem.nbytes > device.memory // 2:
            return "its copies would take too much of the memory"
        return super().why_not_packed(problem, device)

    def why_not(self, gemm: GemmDescriptor, device: Device) -> str | None:
        return self._inner(gemm, device).why_not(gemm, device)

    def space_of(self, gemm: GemmDescriptor, device: Device) -> Space:
        return self._inner(gemm, device).space_of(gemm, device)

    def cycles(self, gemm: GemmDescriptor, device: Device, **knobs: Any) -> Any:
        return self._inner(gemm, device).cycles(gemm, device, **knobs)

    def kernel(
        self, gemm: GemmDescriptor, device: Device, knobs: Settings, alt: bool, scratch_at: int
    ) -> Solution:
        return self._inner(gemm, device).kernel(gemm, device, knobs, alt, scratch_at)

    def scratch_size(self, gemm: GemmDescriptor, device: Device, knobs: Settings) -> int:
        return self._inner(gemm, device).scratch_size(gemm, device, knobs)

    def copy(self, gemm: GemmDescriptor, device: Device) -> Solution:
        return self.copier.untuned(gemm, device)

    def families_for(self, problem: Problem, device: Device) -> tuple[str, ...]:
        return self._inner(self.packed(problem, device).gemm, device).tile_families

    def from_tiling(self, problem: Problem, tiling: Tiling) -> dict[str, int]:
        kind = next(kind for kind in self.kinds if tiling.family in kind.tile_families)
        return _named(kind, self.id).from_tiling(problem, tiling)

    def to_tiles(self, problem: Problem, config: Config) -> LoweringConfig | None:
        own = self.settings(config)
        kind = CudaWgmma if "cluster_m" in own else CudaMma if "warp_m" in own else self.kinds[-1]
        return _named(kind, self.id).to_tiles(problem, config)

    def _inner(self, gemm: GemmDescriptor, device: Device) -> GemmSolver:
        solvers = [_named(kind, self.id) for kind in self.kinds]
        return next((solver for solver in solvers if not solver.why_not(gemm, device)), solvers[-1])


class CudaRepack(CopyingSolver):
    """Copies operands that the tensor cores cannot read, because of their layout, alignment or dtype."""

    id = "cuda_repack"
    engine = "cuda"
    priority = 35
    copier = CudaPointwise()
    kinds = (CudaWgmma, CudaMma)
    tile_families = ("wgmma", "mma")

    def packed(self, problem: Problem, device: Device) -> Packed:
        return _repacked(problem, device.capability)

    def priority_for(self, problem: Problem, device: Device) -> float:
        """With plain matrices and a very short K, the tensor cores save less time than the copies take."""
        gemm = descriptor_of(problem)
        is_outer_product = gemm.pixel_axis is None and gemm.k < 16
        return CudaSimt.priority - 1 if is_outer_product else self.priority


class CudaGrouped(CudaRepack):
    """Merges a convolution's narrow groups, each of which would leave most of a tile empty."""

    id = "cuda_grouped"
    operations = tuple(CONVOLUTIONS)
    scope = "convolutions"
    priority = 36

    def packed(self, problem: Problem, device: Device) -> Packed:
        return _merged(problem, device) or Packed(descriptor_of(problem))

    def why_not_packed(self, problem: Problem, device: Device) -> str | None:
        if is_depthwise(problem) or not _merged(problem, device):
            return "it is for groups that are narrow, and have more than one channel or filter"
        # A weight gradient may need no copy.
        return GemmSolver.why_not_packed(self, problem, device)


class _Im2col(CopyingSolver):
    """Writes out each window of the image as a row of a matrix, and multiplies that."""

    operations = tuple(CONVOLUTIONS)
    scope = "convolutions"
    priority = 5

    def packed(self, problem: Problem, device: Device) -> Packed:
        has_tensor_cores = device.capability >= TURING
        return _unfolded(
            problem, operand_dtypes(descriptor_of(problem), device.capability) if has_tensor_cores else None
        )


class CudaIm2col(_Im2col):
    id = "cuda_im2col"
    engine = "cuda"
    copier = CudaPointwise()
    kinds = (CudaWgmma, CudaMma, CudaSimt)
    tile_families = ("wgmma", "mma", "portable", "simt")


class CpuIm2col(_Im2col):
    id = "cpu_im2col"
    engine = "cpu"
    copier = CpuPointwise()
    kinds = (CpuTiled,)
    tile_families = CpuTiled.tile_families
    workspace_knobs = CpuTiled.workspace_knobs


@cache
def _named(kind: type[GemmSolver], id: str) -> GemmSolver:
    solver = kind()
    solver.id = id
    return solver


@lru_cache(maxsize=256)
def _repacked(problem: Problem, capability: int) -> Packed:
    if packed := LOWERINGS[problem.operation].repacked(problem):
        return packed
    dtypes = operand_dtypes(descriptor_of(problem), capability)
    return (
        _unfolded(problem, dtypes, aligns=capability == HOPPER) if dtypes else Packed(descriptor_of(problem))
    )


@lru_cache(maxsize=256)
def _merged(problem: Problem, device: Device) -> Packed | None:
    """Merging multiplies zeros, so it goes no further than a box of TMA, or else the depth of mma.sync."""
    lowering = LOWERINGS[problem.operation]
    assert isinstance(lowering, ConvLowering)
    boxed = lowering.with_groups_merged(problem, BOX) if device.capability == HOPPER else None
    if boxed and not CudaWgmma().why_not(boxed.gemm, device):
        return boxed
    return lowering.with_groups_merged(problem, _MMA_DEPTH)


@lru_cache(maxsize=256)
def _unfolded(problem: Problem, dtypes: tuple[str, str] | None, *, aligns: bool = False) -> Packed:
    gemm = descriptor_of(problem)
    return as_matrices(gemm, dtypes, aligns=aligns) if problem.reduction_length else Packed(gemm)
