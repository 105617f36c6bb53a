"""A graph as a Program, with a Workload for each of its problems."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.errors import Error
from workbench.engines.base import Meter
from workbench.engines.device import Device
from workbench.graph.buffers import as_part
from workbench.graph.fusion import Stage, fuse
from workbench.graph.graph import Graph
from workbench.graph.memory import place_intermediates
from workbench.graph.problem import Problem
from workbench.ops.conv import CONVOLUTIONS
from workbench.solvers.base import Solver
from workbench.solvers.baselines.registry import LibraryBaseline
from workbench.solvers.gemm.common import has_f16_operand
from workbench.solvers.registry import all_solvers
from workbench.solvers.settings import DETERMINISTIC, WORKSPACE_LIMIT
from workbench.space.space import Space
from workbench.tensors.dtypes import INTEGERS, NIBBLES, numpy_dtype
from workbench.tensors.specs import TensorSpec
from workbench.workloads.base import Program, ProgramStep, Row, Workload
from workbench.workloads.bench import Bench
from workbench.workloads.graph.bench import ProblemBench
from workbench.workloads.ports import Limits, Port


class GraphWorkload(Workload):
    has_one_source = False
    states_its_work = False
    trusts_solvers = True

    def __init__(self, problem: Problem) -> None:
        self.problem: Problem = problem
        self.key, self.nbytes = problem.key, problem.nbytes
        self.takes_tiles, self.needs_fp16_alt = problem.op.is_contraction, has_f16_operand(problem)
        self.leaves_state = not type(problem.op).__module__.startswith("workbench.")
        self.is_plain_copy = not problem.steps and problem.inputs == problem.outputs
        self.has_views = any(spec.is_view for spec in (*problem.inputs, *problem.outputs))
        self.has_varying_size = problem.varying_axis is not None

    def columns(self, reference_config: str | None = None) -> Row:
        # Inputs are random, and a verdict is taken to hold for any, so no data is hashed.
        return self.problem.columns() | {"problem": self.key, "check": "reference", "data_hash": None}

    def space(self, solver: Solver, device: Device) -> Space:
        """Several solvers share one table of knobs, so each must prefix its own."""
        space = solver.space(self.problem, device)
        for knob in space.knobs:
            if not knob.id.startswith(f"{solver.id}."):
                raise Error(f"Solver {solver.id}: its knob {knob.id!r} must be named '{solver.id}.<name>'.")
        return space

    def open_bench(self, meter: Meter) -> Bench:
        return ProblemBench(meter, self.problem)

    def shares_bench_with(self, other: Workload) -> bool:
        return (self.key, self.problem) == (other.key, other.problem)

    def baseline(self, device: Device) -> LibraryBaseline:
        return LibraryBaseline(self.problem, device)


class GraphProgram(Program):
    def __init__(self, graph: Graph, stages: Sequence[Stage] | None = None) -> None:
        self._graph, self.name, stages = (
            copy.copy(graph),
            graph.name,
            fuse(graph) if stages is None else stages,
        )
        # The user may go on adding to the graph, and a plan is saved as it was made.
        self._graph.nodes, self._graph.outputs = dict(graph.nodes), dict(graph.outputs)
        workloads = {stage.problem: GraphWorkload(stage.problem) for stage in stages}
        self.steps = [ProgramStep(workloads[stage.problem], stage.inputs, stage.outputs) for stage in stages]
        self.offsets, self.intermediate_bytes = place_intermediates(stages)
        self._longest = _length_limits(graph, stages)
        has_convolution = any(problem.operation in CONVOLUTIONS for problem in workloads)
        self.global_knobs = (DETERMINISTIC, WORKSPACE_LIMIT) if has_convolution else (DETERMINISTIC,)

    def solvers(self) -> list[Solver]:
        return all_solvers()

    def ports(self) -> dict[str, Port]:
        inputs, outputs = self._graph.inputs, self._graph.outputs
        ports = {name: port_for(name, tensor.spec, is_output=False) for name, tensor in inputs.items()}
        for workload, sources, targets in self.steps:
            (source, *_), (whole, start) = sources, as_part(targets[0])
            if workload.is_plain_copy and source in inputs and isinstance(whole, str):
                ports[str(source)] = replace(ports[str(source)], copied_to=(whole, start))
        for name, longest in self._longest.items():
            ports[name] = replace(ports[name], limits=Limits(0, longest, "the lengths of sequences"))
        return ports | {name: port_for(name, output.spec, is_output=True) for name, output in outputs.items()}

    def graph_json(self) -> str:
        return self._graph.to_json()


def _length_limits(graph: Graph, stages: Sequence[Stage]) -> dict[str, int]:
    """The inputs that are read, whole, as lengths, each with the longest that all its readers allow."""
    limits: dict[str, int] = {}
    for stage in stages:
        for position, longest in stage.problem.op.length_limits(stage.problem.call).items():
            name, size = stage.inputs[position], stage.problem.inputs[position].size
            if isinstance(name, str) and name in graph.inputs and graph.inputs[name].spec.size == size:
                limits[name] = min(longest, limits.get(name, longest))
    return limits


def port_for(name: str, spec: TensorSpec, *, is_output: bool) -> Port:
    limits = (
        Limits(*INTEGERS[spec.dtype], "4-bit values, one in each byte") if spec.dtype in NIBBLES else None
    )
    port = Port(name, spec.shape, numpy_dtype(spec.dtype), spec.order, is_output, not is_output)
    takes_bool = spec.dtype == "u8" and not is_output
    return replace(port, limits=limits, takes_bool=takes_bool, view=spec if spec.is_view else None)
