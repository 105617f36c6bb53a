"""The Lowering interface: how the problems of one operation reach the implicit-GEMM kernels."""

from abc import ABC, abstractmethod

from workbench.graph.problem import Problem
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.packing import Packed


class Lowering(ABC):
    @abstractmethod
    def descriptor(self, problem: Problem) -> GemmDescriptor: ...

    def can_vary(self, problem: Problem) -> bool:
        """Whether its kernels can stop short of the capacity along the problem's `varying_axis`."""
        return self.descriptor(problem).varying_axis is not None

    def tiled_loops(self, problem: Problem) -> tuple[int, int, int, int]:
        """The loops that a tile configuration lists: the number of batch loops, and the sizes M, N and K."""
        gemm = self.descriptor(problem)
        return 0, gemm.m, gemm.n, gemm.k

    def repacked(self, problem: Problem) -> Packed | None:
        """Copies that suit the tensor cores better than plain matrices, if the operation has any."""
        return None
