"""The built-in strategies, on made-up landscapes."""

import numpy as np
import pytest

from workbench.space.knobs import Knob
from workbench.space.space import Space
from workbench.tuning.strategies.base import Arm
from workbench.tuning.strategies.registry import STRATEGIES


def grid(rules=(), **knobs):
    return Space([Knob.of(name, values) for name, values in knobs.items()], rules)


def search(name, arms, time_of, budget, seed=0, batch=3):
    """The (solver, config) pairs in the order asked."""
    strategy, tried = STRATEGIES[name](arms, seed), []
    while len(tried) < budget and (choices := strategy.ask(min(batch, budget - len(tried)))):
        for number, point in choices:
            config = arms[number].space.config(point)
            strategy.tell((number, point), time_of(arms[number].solver, config))
            tried.append((arms[number].solver, config))
    return tried


def bowl(solver, config):
    return 1 + sum((value - 7) ** 2 for value in config.values()) / 20


@pytest.mark.parametrize("name", ["model", "random", "exhaustive"])
def test_visits_every_legal_config_once_and_the_default_first(name):
    first = Arm("first", grid(["a <= b"], a=range(5), b=range(5)), [{"a": 2, "b": 3}])
    second = Arm("second", grid(kind=["x", "y", "z"], scale=[0.5, 2.0]))
    tried = search(name, [first, second], lambda solver, config: None if config.get("a") == 1 else 5.0, 1000)
    assert tried[0] == ("first", {"a": 2, "b": 3})
    pairs = [(a, b) for a in range(5) for b in range(a, 5)] + [(k, s) for k in "xyz" for s in (0.5, 2.0)]
    assert sorted(str(tuple(config.values())) for _, config in tried) == sorted(map(str, pairs))


@pytest.mark.parametrize("name", ["model", "random"])
def test_the_seed_decides_the_order(name):
    arms = [Arm("only", grid(a=range(20), b=range(20)))]
    assert search(name, arms, bowl, 25, seed=1) == search(name, arms, bowl, 25, seed=1)
    assert search(name, arms, bowl, 25, seed=1) != search(name, arms, bowl, 25, seed=2)


@pytest.mark.parametrize("name", ["model", "random", "exhaustive"])
def test_copes_with_no_knobs_and_with_nothing_but_failures(name):
    assert search(name, [Arm("bare", grid())], bowl, 10) == [("bare", {})]
    assert len(search(name, [Arm("doomed", grid(a=range(50)))], lambda *_: None, 30)) == 30


def test_the_model_gets_nearer_the_optimum_than_random_search():
    arms = [Arm("only", grid(**dict.fromkeys("abcd", range(16))))]
    best = {name: min(bowl(*pair) for pair in search(name, arms, bowl, 120)) for name in ("model", "random")}
    assert best["model"] <= 1.05 < best["random"]  # 1.05 is one step from the bottom


def test_the_model_walks_a_space_too_large_to_list():
    arms = [Arm("only", grid(["(a + b) % 2 == 0"], **dict.fromkeys("abcdef", range(100))))]
    best = {"model": [], "random": []}
    for name, found in best.items():
        for seed in range(3):
            tried = search(name, arms, bowl, 80, seed)
            assert all((config["a"] + config["b"]) % 2 == 0 for _, config in tried)
            found.append(min(bowl(*pair) for pair in tried))
    assert np.median(best["model"]) < np.median(best["random"]) / 2


def test_the_model_tries_every_solver_and_then_feeds_the_fastest():
    arms = [Arm(name, grid(a=range(20), b=range(20))) for name in ("slow", "fast", "slower")]
    tried = search(
        "model", arms, lambda solver, config: bowl(solver, config) * (1 if solver == "fast" else 50), 60
    )
    counts = dict(zip(*np.unique([solver for solver, _ in tried], return_counts=True), strict=True))
    assert min(counts.values()) >= 3
    assert counts["fast"] >= 40


def test_the_model_opens_with_guesses_and_nearby_winners_that_are_legal():
    guesses, hints = [{"a": 1}, {"a": 2}], [{"a": 13}, {"a": 999}, {"other": 1}, {"a": 30}]
    tried = search("model", [Arm("only", grid(["a != 13"], a=range(50)), guesses, hints)], bowl, 3)
    assert [config for _, config in tried] == [{"a": 1}, {"a": 30}, {"a": 2}]
