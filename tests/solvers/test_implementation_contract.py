"""What a trial relies on, for every kind of Implementation."""

import json

import numpy as np
import pytest
from tuning.twins import X

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device, open_meter
from workbench.solvers.baselines.registry import BASELINES, LibraryBaseline
from workbench.solvers.implementation import BaselineImplementation, Implementation
from workbench.tuning.measure.jobs import BASELINE, Assignment, Candidate
from workbench.tuning.measure.trials import Trials
from workbench.workloads.bench import Wrong
from workbench.workloads.function.solver import FunctionCall
from workbench.workloads.search_spaces import Request
from workbench.workloads.user.calls.baseline import UserBaseline


def graph():
    g = wb.Graph()
    g.output("y", g.relu(g.tensor("x", (1000,)) * 2))
    return g


def function():
    args = {"y": np.zeros_like(X), "x": X}
    return wb.Function(
        lambda x, y: 2 * x, args, name="twice", outputs="y", expect=2 * X, baseline=lambda x: x + x
    )


# What to tune, and the assignment's builder, for each kind. One that has none here fails every test.
BUILDERS = {
    wb.Solution: (graph, "cpu_pointwise"),
    LibraryBaseline: (graph, BASELINE),
    FunctionCall: (function, "twice"),
    UserBaseline: (function, BASELINE),
}
KINDS = {*Implementation.__subclasses__(), *BaselineImplementation.__subclasses__(), *BUILDERS}


class Case:
    def __init__(self, make, builder):
        self.device = find_device("cpu")
        ((first, *_),) = Request.of(make(), "cpu").catalog(self.device).search_spaces
        self.builder, self.config, self.meter = builder, first.guesses[0], open_meter(self.device)
        self.meter.busy_at = float("inf")  # it then needs no warming
        self.assignment = Assignment.of(first.workload, [first.solver], is_cold=False, timeout=60)

    def build(self):
        return self.assignment.builders[self.builder](self.device, self.config)


@pytest.fixture(params=sorted(KINDS - {BaselineImplementation}, key=str), ids=lambda kind: kind.__name__)
def case(request):
    case = Case(*BUILDERS[request.param])
    assert type(case.build()) is request.param
    return case


def test_its_fingerprint_is_json_and_the_same_each_time(case):
    assert json.dumps(case.build().fingerprint_parts) == json.dumps(case.build().fingerprint_parts)


def test_binding_runs_nothing_and_each_launch_gives_the_result(case):
    bench, engine = case.assignment.workload.open_bench(case.meter), case.meter.engine
    bench.restore()
    implementation = case.build().select(engine, bench.params, race=lambda tiers: next(iter(tiers)))
    invocation = implementation.bind(
        engine, compile_all(implementation.compiled_ahead, case.device), bench.params
    )
    for _ in range(2):
        with pytest.raises(Wrong, match="never written"):
            bench.check()
        engine.run(invocation.launch, case.meter.stream)
        bench.receive(invocation.publish())
        assert bench.check(is_fused=implementation.is_fused) == 0
        bench.restore()


def test_it_is_checked_timed_and_retimed_like_any_other(case):
    candidate, trials = (
        Candidate.of(case.builder, case.config, 0, case.build()),
        Trials(case.meter, case.assignment),
    )
    if candidate.has_alternatives:
        trials.select(candidate)
    binaries = compile_all(candidate.kernels, case.device)
    outcomes = [
        trials.measure(candidate, binaries, None, is_reference=False),
        *trials.retime([(candidate, binaries)]),
    ]
    assert [(outcome["status"], outcome["time_us"] > 0) for outcome in outcomes] == [("ok", True)] * 2


def test_a_missing_baseline_raises(monkeypatch):
    case = Case(graph, BASELINE)
    monkeypatch.delitem(BASELINES, ("pointwise", "cpu"))
    with pytest.raises(wb.Error, match="no baseline for the operation pointwise on the cpu engine"):
        Trials(case.meter, case.assignment).select(Candidate.of(BASELINE, {}, 0, case.build()))
