"""One contract for every attention solver: on awkward problems, its configs give the textbook's answer."""

from dataclasses import replace

import numpy as np
import pytest
from attention_cases import ATTENTIONS, AttentionCase
from solver_cases import made_up_gpu
from test_contract import EVERY, HOPPER, configs_to_try

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import problems_of
from workbench.graph.reference import bounds_of_outputs, tolerance
from workbench.solvers.attention.common import AttentionSolver
from workbench.solvers.base import InvokeParams
from workbench.solvers.registry import BUILT_IN
from workbench.tensors.dtypes import numpy_dtype
from workbench.workloads.bench import download, upload
from workbench.workloads.graph.device_reference import device_bounds, reference_sources

SOLVERS = [solver for solver in BUILT_IN if isinstance(solver, AttentionSolver)]
# The CPU's one kernel has few paths, and each case costs a compile.
ON_THE_CPU = ("chunk", "sliding-past-the-keys", "lengths-chunk", "everything", "decode-lengths", "no-keys")
ON_THE_CPU += ("f32", "odd-heads", "odd-fused-qkv")


def problem_of(case):
    (problem,) = problems_of(case.graph())
    return problem


def applying(cases):
    return [
        pytest.param(
            solver, name, id=f"{solver.id}-{name}", marks=[pytest.mark.gpu] * (solver.engine == "cuda")
        )
        for solver in SOLVERS
        for name, case in cases.items()
        if solver.refusal(problem_of(case), HOPPER) is None
        and (solver.engine == "cuda" or name in ON_THE_CPU or name not in ATTENTIONS)
    ]


def check_solver(solver, case, drawn):
    """Its guess, and `drawn` other configs."""
    problem, device = problem_of(case), find_device(solver.engine)
    configs = configs_to_try(solver, problem, device, drawn)
    compile_all([k for c in configs for k in solver.solution(problem, device, c).all_kernels], device)
    for config in configs:
        found = wb.plan(case.graph(), solver=solver.id, knobs=config, history=False)(case.inputs())["y"]
        try:
            case.check(found)
        except AssertionError as error:
            raise AssertionError(f"{config}: {error}") from None


@pytest.mark.parametrize(("solver", "name"), applying(ATTENTIONS))
def test_solver_gives_the_textbook_answer(solver, name):
    check_solver(solver, ATTENTIONS[name], drawn=1)


BAD_LENGTHS = {
    "prefill": AttentionCase((4, 2, 1, 140, 200, 64), causal="bottom_right", lengths=(-1, 201, 2**31 - 1, 9)),
    "one-query": AttentionCase((4, 4, 1, 1, 700, 64), lengths=(-(2**31), 701, 2**31 - 1, 9)),
}


@pytest.mark.parametrize(("solver", "name"), applying(BAD_LENGTHS))
def test_a_length_that_only_the_device_sees_is_clamped(solver, name):
    case, device = BAD_LENGTHS[name], find_device(solver.engine)
    problem, meter = problem_of(case), open_meter(device)
    solution = solver.solution(problem, device, configs_to_try(solver, problem, device, 0)[0])
    with meter.engine.active():
        arrays = zip(problem.inputs, case.operands().values(), strict=True)
        inputs = [upload(meter, spec.flatten(array)) for spec, array in arrays]
        out, workspace = map(meter.engine.allocate, (problem.output.nbytes, solution.workspace_size))
        params = InvokeParams(tuple(each.pointer for each in inputs), (out.pointer,), workspace.pointer)
        invoker = solution.build(meter.engine)
        meter.engine.run(invoker.bind(replace(params, stream=meter.stream)), meter.stream)
        found = download(meter, out.pointer, problem.output.size, numpy_dtype(case.dtype))
    case.check(problem.output.view(found))


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.id)
def test_every_solver_takes_several_cases(solver):
    assert sum(param.values[0] is solver for param in applying(ATTENTIONS)) >= 3


@pytest.mark.parametrize("capability", [EVERY[0], 80, 90, EVERY[-1]])
def test_cuda_kernels_compile_without_spills(capability):
    pytest.importorskip("cuda.bindings")
    device, sources = made_up_gpu(capability), []
    for solver in (solver for solver in SOLVERS if solver.engine == "cuda"):
        problems = (problem_of(ATTENTIONS[name]) for name in ("lengths-chunk", "decode-drafts"))
        if problem := next((each for each in problems if solver.refusal(each, device) is None), None):
            sources += solver.solution(
                problem, device, *configs_to_try(solver, problem, device, 0)
            ).all_kernels
    if capability == EVERY[0]:
        sources += reference_sources(problem_of(ATTENTIONS["everything"]))
    for binary in compile_all(sources, device):
        assert binary.spill_bytes == 0 and "Potential Performance Loss" not in binary.log


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["everything", "sliding-past-the-keys", "wide-values", "f32", "odd-heads"])
def test_device_bounds_equal_numpys(name):
    case, meter = replace(ATTENTIONS[name], out_dtype="f32"), open_meter(find_device("cuda"))
    problem, operands = problem_of(case), case.operands()
    arrays = [operands[name] for name in ("q", "k", "v", "bias", "kv_lengths") if name in operands]
    (bounds,), out = bounds_of_outputs(problem, arrays, tolerance(problem)), problem.output
    with meter.engine.active():
        inputs = [
            upload(meter, spec.flatten(array)) for spec, array in zip(problem.inputs, arrays, strict=True)
        ]
        (buffers,) = device_bounds(meter, problem, tuple(each.pointer for each in inputs), True)
        for buffer, expected in zip(buffers, (bounds.expected, bounds.low, bounds.high), strict=True):
            found = out.view(download(meter, buffer.pointer, out.size, np.float32))
            np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-12)
