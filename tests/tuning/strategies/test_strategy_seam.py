"""The contract, users' own strategies in real sweeps, and Optuna's samplers."""

import functools
import json
import sys
import threading

import numpy as np
import pytest
from tuning.scripted import Script
from tuning.twins import by_knob, doubling, sweep

import workbench as wb
from workbench.tuning.strategies.registry import BUILT_IN, find_strategy


class Downwards(wb.Strategy):
    def __init__(self, arms, seed, told=None):
        super().__init__(arms, seed)
        self.told = [] if told is None else told

    def ask(self, count):
        every = (c for n, each in enumerate(self.listings) for c in self.listed(n, range(len(each.points))))
        return self.take(reversed(list(every)), count)

    def tell(self, choice, value):
        self.told.append((self.config(choice), value))


def asking(answer):
    return type("Faulty", (wb.Strategy,), {"ask": lambda self, count: answer(self, count)})


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def kernel(count=8, **options):
    return doubling(knobs={"V": range(count)}, **options)


@pytest.mark.parametrize("strategy", [*BUILT_IN, Downwards])
def test_the_contract(strategy):
    if strategy == "optuna":
        pytest.importorskip("optuna")
    wb.check_strategy(strategy)


class NeedsPositiveValues(Downwards):
    def tell(self, choice, value):
        self.told.append(value is None or 1 / value)


class Unseeded(Downwards):
    def ask(self, count):
        self.rng = np.random.default_rng()
        return self.take(self.shuffled(), count)


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (NeedsPositiveValues, "all zero: .*ZeroDivisionError in tell"),
        (Unseeded, "same seed"),
        (asking(lambda self, count: []), "stopped after 1 of the 27"),
    ],
)
def test_the_contract_names_what_a_strategy_fails(strategy, words):
    with pytest.raises(wb.Error, match=words):
        wb.check_strategy(strategy)


def test_a_users_strategy_follows_the_default_and_is_told_each_value(script):
    script.first, told = lambda config: "wrong" if config["V"] == 6 else 100.0 + config["V"], []
    result = sweep(kernel(), strategy=functools.partial(Downwards, told=told), budget=4)
    assert list(by_knob(result.frame)) == [0, 7, 6, 5]
    assert told == [({"V": 0}, 100), ({"V": 7}, 107), ({"V": 6}, None), ({"V": 5}, 105)]


def test_a_strategy_may_wait_for_its_pending_trials(script):
    class OneAtATime(Downwards):
        def ask(self, count):
            return super().ask(1) if len(self.told) == len(self.taken) else []

    assert list(by_knob(sweep(kernel(4), strategy=OneAtATime).frame)) == [0, 3, 2, 1]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda self, count: [(0, (0,))], "chose {'V': 0} again"),
        (lambda self, count: [(0, (3,))], "chose {'V': 3}, which is not legal"),
        (lambda self, count: [(0, (-1,))], "not a choice"),
        (lambda self, count: [(1, (1,))], "not a choice"),
        (lambda self, count: [(0, (1, 1))], "not a choice"),
        (lambda self, count: [{"V": 1}], "not a choice"),
        (lambda self, count: [(0, (1,))] * (count + 1), "gave more"),
        (lambda self, count: None, "TypeError in ask"),
        (lambda self, count: {}["oops"], "KeyError in ask: 'oops'"),
    ],
)
def test_a_faulty_strategy_is_named_and_its_trials_are_kept(script, answer, words):
    class Faulty(Downwards):
        def ask(self, count):
            return answer(self, count) if self.told else []

    with pytest.raises(wb.Error, match=f"Faulty .*{words}") as caught:
        sweep(kernel(where="V != 3"), strategy=Faulty)
    assert list(by_knob(caught.value.result.frame)) == list(by_knob(wb.History().frame())) == [0]


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (3, "Unknown strategy 3"),
        (dict, "derive from wb.Strategy"),
        (wb.Strategy, "abstract"),
        (lambda arms, seed: 1, "not a wb.Strategy"),
        (Downwards([], 0), "pass the class Downwards"),
        (type("Bare", (Downwards,), {"__init__": lambda *_: None}), r"super\(\).__init__"),
    ],
)
def test_what_is_no_strategy_is_refused(script, strategy, words):
    with pytest.raises(wb.Error, match=words):
        sweep(kernel(), strategy=strategy)


def stopped(strategy):
    stop = threading.Event()
    return sweep(kernel(), strategy=strategy, budget=5, stop=stop, on_trial=lambda row: stop.set())


def test_resuming_needs_the_strategy_again_and_keeps_the_budget(script):
    result = stopped(Downwards)
    with pytest.raises(wb.Error, match="strategy was Downwards"):
        sweep(kernel(), strategy=None, resume=result)
    assert list(by_knob(sweep(kernel(), strategy=Downwards, resume=result).frame)) == [0, 7, 6, 5, 4]


def test_a_registered_strategy_resumes_by_its_name(script):
    wb.register_strategy("down", Downwards)
    try:
        resumed = sweep(kernel(), strategy=None, resume=stopped("down"))
    finally:
        wb.unregister_strategy("down")
    assert list(by_knob(resumed.frame)) == [0, 7, 6, 5, 4]
    for refused, words in (
        (lambda: sweep(kernel(), strategy="down"), "Unknown strategy"),
        (lambda: wb.register_strategy("model", Downwards), "built-in"),
        (lambda: wb.register_strategy("a b", Downwards), "letters"),
        (lambda: wb.unregister_strategy("model"), "Unknown registered strategy"),
    ):
        with pytest.raises(wb.Error, match=words):
            refused()


def test_a_missing_optuna_is_named(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(wb.Error, match="pip install optuna"):
        sweep(kernel(), strategy="optuna")


def test_other_samplers_pass_the_contract():
    samplers = pytest.importorskip("optuna").samplers
    wb.check_strategy(samplers.RandomSampler)
    wb.check_strategy(samplers.NSGAIISampler(population_size=4, seed=0))


def test_a_sampler_steers_a_sweep_quietly(script, capfd):
    sampler = pytest.importorskip("optuna").samplers.TPESampler(n_startup_trials=6, seed=0)
    script.first = lambda config: 100.0 + abs(config["V"] - 700)
    frame = sweep(kernel(1000), strategy=sampler, budget=40).frame
    late = [json.loads(config)["V"] for config in frame.config[20:]]
    assert np.median(np.abs(np.subtract(late, 700))) < 120  # at random it is 250
    assert capfd.readouterr().err == ""


def test_optuna_learns_of_the_configs_that_ran_and_not_of_those_it_proposed():
    pytest.importorskip("optuna")
    space = wb.Space([wb.Knob.of("a", [8, 1, 4, 2]), wb.Knob.of("b", range(4))], ["a > b"])
    strategy = find_strategy("optuna")([wb.Arm("only", space)], 0)
    while choices := strategy.ask(2):
        for choice in choices:
            strategy.tell(choice, 10.0 * strategy.config(choice)["a"] + strategy.config(choice)["b"])
    told = [trial for trial in strategy.study.trials if trial.value is not None]
    assert len(told) == len(space) == 11
    assert all(trial.value == 10 * 2 ** trial.params["a"] + trial.params["b"] for trial in told)


@pytest.mark.filterwarnings("ignore:.* is experimental")
def test_samplers_may_run_out_and_may_name_a_knobs_values():
    samplers = pytest.importorskip("optuna").samplers
    space = wb.Space([wb.Knob.of("a", [8, 1, 4, 2]), wb.Knob.of("b", ["y", "x"])])

    def tried(sampler, most=99):
        strategy, found = find_strategy(sampler)([wb.Arm("only", space)], 0), []
        while len(found) < most and (choices := strategy.ask(1)):
            strategy.tell(choices[0], 1.0)
            found.append(tuple(strategy.config(choices[0]).values()))
        return sorted(found)

    assert tried(samplers.BruteForceSampler()) == [(a, b) for a in (1, 2, 4, 8) for b in "xy"]
    assert tried(samplers.GridSampler({"a": [2, 8], "b": ["x"]})) == [(2, "x"), (8, "x")]
    fixed = samplers.PartialFixedSampler({"a": 2, "b": "x"}, samplers.RandomSampler(0))
    assert tried(fixed, 1) == [(2, "x")]
