"""Finds the Program for what a user passed in, and the kind of Workload that made a stored row."""

from collections.abc import Callable
from typing import Any

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.workloads.base import Program, Workload
from workbench.workloads.function.function import Function
from workbench.workloads.function.workload import FunctionProgram, FunctionWorkload
from workbench.workloads.graph.varying import VaryingProgram
from workbench.workloads.graph.workload import GraphProgram, GraphWorkload
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.source.workload import KernelProgram, KernelWorkload
from workbench.workloads.triton.kernel import TritonKernel
from workbench.workloads.triton.program import TritonProgram

PROGRAMS: dict[type, Callable[[Any], Program]] = {
    Graph: lambda graph: VaryingProgram(graph) if graph.dims else GraphProgram(graph),
    TritonKernel: TritonProgram,
    Kernel: KernelProgram,
    Function: FunctionProgram,
}
# By the `operation` column. Every other value of it names an operation of a graph.
_STORED_WORKLOADS: dict[str | None, type[Workload]] = {
    Kernel.operation: KernelWorkload,
    Function.operation: FunctionWorkload,
}


def is_tunable(subject: Any) -> bool:
    return isinstance(subject, tuple(PROGRAMS))


def program_of(subject: Any) -> Program:
    for kind, make in PROGRAMS.items():
        if isinstance(subject, kind):
            return make(subject)
    known = " or ".join(f"a wb.{kind.__name__}" for kind in PROGRAMS if kind is not TritonKernel)
    raise Error(f"Expected {known}, not {type(subject).__name__}.")


def stored_workload(operation: str | None) -> type[Workload]:
    """For a stored row, which may come from an import or a later release and name any operation, or none."""
    return _STORED_WORKLOADS.get(operation, GraphWorkload)
