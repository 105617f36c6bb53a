"""A listing does bounded work however slow or tight its restrictions are, timed here by a clock of calls."""

import random
import types

import numpy as np
import pytest
from plans.plan_helpers import run_script

import workbench as wb
from workbench.space import patience
from workbench.space.space import EmptySpace

BILLION = {name: range(1000) for name in "abc"}


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    clock.monotonic = clock.thread_time = lambda: clock.now
    monkeypatch.setattr(patience, "time", clock)

    def costing(seconds, test):
        def rule(**config):
            clock.now += seconds
            return test(**config)

        return rule

    clock.costing = costing
    return clock


def kernel_of(knobs, where):
    source = f"void k(float *y) {{ y[0] = {' + '.join(knobs)}; }}"
    return wb.Kernel(source, "k", args={"y": np.zeros(1, np.float32)}, knobs=knobs, where=where)


def space_of(knobs, *rules):
    return wb.Space([wb.Knob.of(name, values) for name, values in knobs.items()], map(wb.Rule, rules))


@pytest.mark.parametrize("ask", [wb.knobs, wb.plan, wb.sweep])
@pytest.mark.parametrize("cost", [1e-4, 0.5])
def test_a_function_that_nothing_satisfies_is_given_up_on(clock, ask, cost):
    with pytest.raises(wb.Error, match=r"No legal config was found.*as an expression"):
        ask(kernel_of(BILLION, clock.costing(cost, lambda a, b, c: False)))
    assert clock.now < 5


def test_an_expression_that_nothing_satisfies_is_given_up_on(clock):
    clock.thread_time = iter(np.arange(0, 5, 0.01)).__next__
    with pytest.raises(EmptySpace, match="was found"):
        len(space_of(BILLION, "a * b * c == 1009"))


def test_a_slow_function_gives_a_fair_sample_and_size(clock):
    space = space_of(BILLION, clock.costing(1e-4, lambda a, b, c: a < b))
    values = space.columns(space.listing.points)
    assert clock.now < 5 and (values["a"] < values["b"]).all()
    assert len(space) == pytest.approx(5e8, rel=0.1) and values["b"].mean() == pytest.approx(667, rel=0.1)


def test_the_default_config_is_found_where_samples_miss_it(clock):
    assert wb.plan(kernel_of(BILLION, clock.costing(1e-3, lambda a, b, c: a + b + c == 0))).configs == [
        dict.fromkeys("abc", 0)
    ]


def test_a_small_space_is_listed_whole_unless_a_time_limit_forbids(clock):
    knobs, rule = {"a": range(100), "b": range(100)}, clock.costing(1e-3, lambda a, b: a < b)
    whole = space_of(knobs, rule).listing
    assert whole.is_complete and whole.points.tolist() == [
        [a, b] for a in range(100) for b in range(a + 1, 100)
    ]
    clock.now = 0
    with patience.listing_within(3):
        assert not space_of(knobs, rule).listing.is_complete
    assert clock.now < 1.5


def test_a_function_is_asked_once_for_each_combination_of_its_knobs():
    asked = []
    assert len(space_of({"a": range(50), "b": range(7)}, lambda b: not asked.append(b))) == 350
    assert sorted(asked) == list(range(7))


def test_the_users_functions_leave_the_random_state_alone():
    def draw():
        return random.random() + np.random.normal() < 99

    def next_draws():
        return random.random(), np.random.normal()

    random.seed(1), np.random.seed(1)
    usual = next_draws()
    random.seed(1), np.random.seed(1)
    kernel = kernel_of({"a": [1]}, lambda a: draw())
    kernel.expect = lambda: [draw()]
    wb.sweep(kernel, progress=False)
    wb.plan(kernel)
    assert next_draws() == usual


def test_the_models_imports_leave_the_random_state_alone():
    run_script("""
        import random
        state = random.getstate()
        import workbench as wb
        from workbench.tuning.strategies.model import ModelGuided
        from workbench.tuning.strategies.base import Arm

        strategy = ModelGuided([Arm("s", wb.Space([wb.Knob.of("a", range(40))]))], 0)
        for number in range(16):
            strategy.tell(*strategy.ask(1), 1.0 + number)
        assert random.getstate() == state
    """)
