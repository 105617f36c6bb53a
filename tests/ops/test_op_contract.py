"""What every registered Op promises, and what the layers above do about an operation that they lack."""

import pickle

import numpy as np
import pytest
from op_cases import CASES, USED_BY_THE_OTHERS
from solvers.solver_cases import made_up_gpu

import workbench as wb
from workbench.core.errors import Unsupported
from workbench.engines.registry import find_device
from workbench.graph.fusion import fuse, problems_of
from workbench.graph.keys import outline_of
from workbench.graph.reference import bounds_of_outputs, tolerance
from workbench.graph.trial_data import input_spreads, non_negative_inputs
from workbench.lowering.registry import descriptor_of
from workbench.ops.base import Anchor
from workbench.ops.reduce import Sum
from workbench.ops.registry import OPERATIONS, register
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines.registry import BASELINES, library_calls
from workbench.solvers.registry import all_solvers
from workbench.workloads.graph.device_reference import reference_sources

every_op = pytest.mark.parametrize("op", CASES)
every_anchor = pytest.mark.parametrize("op", [op for op in CASES if isinstance(OPERATIONS[op], Anchor)])


def keys(graph):
    return [problem.key for problem in problems_of(graph)]


def solvers_that_take(problem, device):
    return [s.id for s in all_solvers() if s.engine == device.engine and not s.refusal(problem, device)]


def test_every_registered_op_has_a_case():
    assert CASES.keys() | USED_BY_THE_OTHERS == OPERATIONS.keys()


@every_op
def test_every_attribute_reaches_the_key(op):
    case = CASES[op]
    assert {name for change in case.changes for name in change} - {"operands"} == set(
        OPERATIONS[op].attributes
    )
    variants = [tuple(keys(case.graph(op, **change))) for change in [{}, *case.changes]]
    assert len(set(variants)) == len(variants)


@every_op
def test_json_and_pickle_keep_the_graph_and_its_problems(op):
    for change in [{}, *CASES[op].changes]:
        graph = CASES[op].graph(op, **change)
        for copy in (wb.Graph.from_json(graph.to_json()), pickle.loads(pickle.dumps(graph))):
            assert (copy.to_json(), keys(copy)) == (graph.to_json(), keys(graph))
        (problem,) = problems_of(graph)
        assert pickle.loads(pickle.dumps(problem)).columns() == problem.columns()


@every_op
def test_the_key_gives_back_the_tensors_and_the_traffic(op):
    for change in [{}, *CASES[op].changes]:
        (problem,) = problems_of(CASES[op].graph(op, **change))
        outline = outline_of(problem.key)
        assert (outline.inputs, outline.outputs) == (problem.inputs, problem.outputs)
        assert problem.bytes_written < outline.traffic == problem.traffic <= problem.nbytes
        assert (problem.flops > 0) == bool(problem.steps)


@every_op
def test_the_bounds_hold_the_textbook_answer_and_not_a_near_miss(op):
    graph, rng = CASES[op].graph(op), np.random.default_rng(0)
    (stage,) = fuse(graph)
    problem, memory = stage.problem, {}
    for index, (name, spread) in enumerate(zip(stage.inputs, input_spreads(problem), strict=True)):
        values = rng.normal(0, spread, graph.inputs[name].spec.span).astype(np.float32)
        memory[name] = np.abs(values) if index in non_negative_inputs(problem) else values
    inputs = [spec.view(memory[name]) for name, spec in zip(stage.inputs, problem.inputs, strict=True)]
    answers = CASES[op].answer(
        *(
            memory[f"x{index}"].reshape(each).astype(float) if isinstance(each, tuple) else each
            for index, each in enumerate(CASES[op].operands)
        )
    )
    every = bounds_of_outputs(problem, inputs, tolerance(problem))
    for answer, bounds in zip(answers if isinstance(answers, list) else [answers], every, strict=True):
        answer, is_checked = np.asarray(answer, float), np.isfinite(bounds.low.astype(float))
        low, high = (each.astype(float)[is_checked] for each in (bounds.low, bounds.high))
        right = answer.astype(bounds.low.dtype).astype(float)[is_checked]
        assert is_checked.mean() > 0.3 and ((low <= right) & (right <= high)).all()
        assert not ((low <= 1.02 * right) & (1.02 * right <= high))[np.abs(right) > 0.05].any()


@every_op
def test_a_bad_node_is_refused_by_name(op):
    case = CASES[op]
    with pytest.raises(wb.Error, match=rf"\({op} of .*Unknown attribute 'colour'"):
        case.graph(op, colour=1)
    with pytest.raises(wb.Error, match=rf"\({op} of .*operands, and has"):
        case.graph(op, [*case.operands, *[(1,)] * 4])
    for name in OPERATIONS[op].attributes:
        with pytest.raises(wb.Error, match=rf"\({op} of "):
            case.graph(op, **{name: "nonsense"})


@every_anchor
def test_it_fuses_what_it_declares(op):
    anchor, case = OPERATIONS[op], CASES[op]
    assert len(fuse(case.graph(op, first=wb.Graph.tanh))) == 2 - anchor.takes_prologue
    assert len(fuse(case.graph(op, then=wb.Graph.tanh))) == 2 - anchor.takes_epilogue


@every_op
def test_a_shipped_op_has_a_solver_and_a_baseline_on_each_engine_and_a_device_reference(op):
    (problem,) = problems_of(CASES[op].graph(op))
    for device in (find_device("cpu"), made_up_gpu(90)):
        assert solvers_that_take(problem, device) and (problem.operation, device.engine) in BASELINES
    assert reference_sources(problem)


def test_an_op_that_is_only_registered_takes_no_other_operations_code(monkeypatch):
    class Total(Sum):
        name = "total"

    monkeypatch.setitem(OPERATIONS, "total", Total())
    (problem,) = problems_of(CASES["sum"].graph("total"))
    for device in (find_device("cpu"), made_up_gpu(90)):
        assert not solvers_that_take(problem, device)
        with pytest.raises(Unsupported, match=f"no baseline for the operation total on the {device.engine}"):
            library_calls(problem, device, InvokeParams(()))
    with pytest.raises(Unsupported, match="no lowering for the operation total"):
        descriptor_of(problem)
    with pytest.raises(Unsupported, match="no device reference for the operation total on the cuda engine"):
        reference_sources(problem)


def test_a_name_is_registered_once():
    with pytest.raises(wb.Error, match="'sum' is already registered"):
        register(Sum())
