"""What sweeps and plans rely on, for every kind of Program and Workload."""

import importlib
import pickle

import cloudpickle
import numpy as np
import pytest
from tuning.twins import X, doubling, sweep

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device, open_meter
from workbench.history.store.schema import SCHEMA
from workbench.workloads.bench import Overrun, Wrong
from workbench.workloads.registry import PROGRAMS, program_of, stored_workload
from workbench.workloads.search_spaces import Request
from workbench.workloads.triton.kernel import TritonKernel


def doubling_graph():
    g = wb.Graph("twice")
    g.output("y", g.tensor("x", (1000,)) * 2)
    return g


# Each writes 2x into y. A kind that is registered without an example here fails every test.
EXAMPLES = {
    wb.Graph: doubling_graph,
    wb.Kernel: lambda: doubling(expect=lambda x: 2 * x),
    wb.Function: lambda: wb.Function(
        lambda y, x: np.multiply(x, 2, out=y),
        {"y": np.zeros_like(X), "x": X},
        outputs="y",
        expect={"y": 2 * X},
    ),
    TritonKernel: lambda: importlib.import_module("workloads.triton_kernels.examples").doubling(),
}
NEEDS = {TritonKernel: pytest.mark.gpu}


@pytest.fixture(
    params=[pytest.param(kind, marks=NEEDS.get(kind, ())) for kind in PROGRAMS],
    ids=lambda kind: kind.__name__,
)
def make(request):
    return EXAMPLES[request.param]


@pytest.fixture
def task(make):
    engine = program_of(make()).choose_engine(None) or "cpu"
    (task,) = Request.of(make(), engine).catalog(find_device(engine)).tasks()
    return task


@pytest.fixture
def solved(task):
    """A bench on which the first guess has just run, from a workload that has been sent to a worker."""
    workload = pickle.loads(cloudpickle.dumps(task.workload.with_expected()))
    meter, first = open_meter(task.device), task.search_spaces[0]
    solution = first.solver.solution(workload.problem, task.device, first.guesses[0])
    with meter.engine.active():
        bench = workload.open_bench(meter)
        bench.restore()
        invocation = solution.bind(
            meter.engine, compile_all(solution.compiled_ahead, task.device), bench.params
        )
        meter.engine.run(invocation.launch, meter.stream)
        yield bench


def test_its_key_and_columns_are_the_same_each_time_and_fit_the_history(make):
    one, other = (program_of(make()).workloads[0].with_expected() for _ in range(2))
    columns = one.columns()
    assert columns == other.columns() and columns["problem"] == one.key == str(one)
    assert {"operation", "check", "data_hash"} <= columns.keys() <= set(SCHEMA.names)
    assert issubclass(stored_workload(columns["operation"]), type(one))


def test_each_guess_is_in_its_solvers_space(task):
    for each in task.search_spaces:
        space = task.workload.space(each.solver, task.device)
        assert each.solver.id in [solver.id for solver in task.program.solvers()]
        assert all(space.point(guess) is not None and not space.broken_rule(guess) for guess in each.guesses)


def test_its_bench_passes_a_right_result_and_not_one_that_is_left_over(task, solved):
    assert sum(slot.buffer.nbytes for slot in solved.slots) == task.workload.nbytes
    assert solved.check() == 0 and solved.is_intact()
    solved.restore()
    with pytest.raises(Wrong, match="never written"):
        solved.check()


def test_its_bench_sees_a_write_to_an_input_or_past_a_buffer(solved):
    slot = [*solved.read_only, *solved.in_place][0]
    buffer = slot.buffer
    solved.meter.fill(buffer.pointer, 1, 4)
    if slot in solved.read_only:
        with pytest.raises(Wrong, match="may only read"):
            solved.check()
    else:  # a function may write any of its arguments
        assert solved.unchecked_writes() == ["x"]
    solved.meter.fill(buffer.pointer + buffer.nbytes, 0, 4)
    with pytest.raises(Overrun, match="past the end"):
        solved.check()


def test_its_steps_use_only_its_ports_and_intermediates(task):
    program, ports = task.program, task.program.ports()
    used = {buffer for step in program.steps for buffer in (*step.inputs, *step.outputs)}
    assert used == {*ports, *program.offsets}
    assert [(ports[name].is_read, ports[name].is_written) for name in "xy"] == [(True, False), (False, True)]


def test_a_sweeps_trials_hold_for_a_plan(make, task):
    frame = sweep(make(), engine=task.device.engine, budget=1).frame
    assert set(frame.status) == {"ok"}
    assert frame.is_baseline.any() == (task.workload.baseline(task.device) is not None)
    rows = wb.History().rows()
    assert task.workload.stored_trials(rows, task.device) == (rows, None)
    assert not any(map(task.workload.predates_a_check, rows))
    plan, x = wb.plan(make(), engine=task.device.engine), np.arange(1000, dtype=np.float32)
    assert plan.origins == ["stored"]
    np.testing.assert_array_equal(plan(x=x)["y"], 2 * x)


@pytest.mark.parametrize("use", [program_of, wb.sweep, wb.plan, wb.knobs])
def test_a_kind_that_is_not_registered_is_refused(use):
    with pytest.raises(
        wb.Error, match=r"Expected a wb\.Graph or a wb\.Kernel or a wb\.Function, not builtin_function"
    ):
        use(print)


def test_an_expect_function_is_called_once_and_is_not_sent_to_the_worker():
    class Expect:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return 2 * x

        def __reduce__(self):
            raise TypeError("it cannot be pickled")

    (workload,) = program_of(doubling(expect=(expect := Expect()))).workloads
    assert expect.calls == 0
    assert workload.with_expected() is workload.with_expected() and expect.calls == 1
    assert pickle.loads(cloudpickle.dumps(workload.with_expected())).problem.expected
