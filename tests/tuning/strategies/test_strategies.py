"""The built-in strategies, on made-up landscapes."""

from dataclasses import replace

import numpy as np
import pytest

from workbench.space.knobs import Knob
from workbench.space.space import Space
from workbench.tuning.strategies.base import Arm
from workbench.tuning.strategies.features import Features
from workbench.tuning.strategies.gaussian import Forecast, GaussianProcess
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


def cliffs(solver, config):
    """Shaped like a kernel: best at 256 threads, with a penalty off the powers of two, and a limit."""
    x, y = config["x"], config["y"]
    if x * y > 1024:
        return None
    slowdown = {"plain": 1.3, "shared": 1.0, "texture": 2.0}[config["way"]] * (1.25 if x & (x - 1) else 1)
    return slowdown * (
        1 + np.log2(x * y / 256) ** 2 / 8 + np.log2(y / 4) ** 2 / 16 + abs(config["t"] - 3) / 8
    )


KERNEL = Arm(
    "k", grid(x=range(8, 264, 8), y=[1, 2, 4, 8, 16], t=range(1, 9), way=["plain", "shared", "texture"])
)
WINNER = "k", {"x": 64, "y": 4, "t": 3, "way": "shared"}


def trials_to_win(arm, seed):
    return [*search("model", [arm], cliffs, 60, seed), WINNER].index(WINNER)


def with_prior(value_of):
    tried = search("random", [KERNEL], cliffs, 300, seed=9)
    assert WINNER not in tried
    return replace(KERNEL, priors=[[(config, value_of(cliffs(solver, config))) for solver, config in tried]])


def test_a_prior_shortens_the_search_and_a_misleading_one_does_not_prevent_it():
    helped, misled = with_prior(lambda time: time), with_prior(lambda time: -(time or 99))
    cold, helped, misled = ([trials_to_win(arm, s) for s in range(3)] for arm in (KERNEL, helped, misled))
    assert sum(helped) < sum(cold) and max(*cold, *misled) < 60  # of 3,840 configs


def test_the_model_sees_only_the_order_of_the_values():
    def shifted(solver, config):
        time = cliffs(solver, config)
        return time and 1e9 * (time - 1.5)

    assert search("model", [KERNEL], shifted, 30) == search("model", [KERNEL], cliffs, 30)


def test_the_model_learns_to_avoid_failures():
    def mostly_failing(solver, config):
        return None if config["a"] > 5 else bowl(solver, config)

    tried = search("model", [Arm("only", grid(a=range(20), b=range(20), c=range(20)))], mostly_failing, 60)
    assert sum(config["a"] > 5 for _, config in tried[20:]) < 14  # 28 at random


def test_the_model_goes_on_past_the_trials_that_it_can_fit():
    tried = search("model", [Arm("only", grid(a=range(15), b=range(15)))], bowl, 1000, batch=20)
    assert len({str(config) for _, config in tried}) == len(tried) == 225


def test_the_model_takes_extreme_knob_values():
    knobs = {"a": [1, 2**62, 2**63 - 1], "b": [-(2**63), 0, 5], "c": [1e-300, 1.0, 1e300], "d": range(5000)}
    knobs |= {"e": [2**60, 2**60 + 1, 2**60 + 2], "f": [f"name{number}" for number in range(100)]}
    with np.errstate(all="raise", under="ignore"):
        assert len(search("model", [Arm("odd", grid(**knobs))], lambda _, config: config["d"], 20)) == 20


def test_the_forecast_is_that_of_scikit_learns_gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    features, rng = Features(KERNEL.space), np.random.default_rng(0)
    coordinates = features.encode(rng.choice(KERNEL.space.listing.points, 40, replace=False))
    process, scores, ones = GaussianProcess(features, doubt=1e3), rng.normal(size=25), np.ones((40, 1))

    def reference(count):
        kernel = kernels.RationalQuadratic(length_scale=0.5**0.5, alpha=1) + kernels.ConstantKernel(1)
        theirs = GaussianProcessRegressor(kernel, alpha=process.noise, optimizer=None)
        return theirs.fit(process.place(coordinates[:count]), np.resize(scores, count))

    likelihoods = []
    for _ in range(3):
        likelihoods.append(reference(25).log_marginal_likelihood_value_)
        process.fit(coordinates[:25], ones[:25], scores, steps=5)
    assert likelihoods == sorted(set(likelihoods))

    forecast, placed = (
        Forecast(process, coordinates, ones, scores, pending=4),
        process.place(coordinates[29:]),
    )
    forecast.add_pending(0)
    np.testing.assert_allclose(forecast.mean, reference(25).predict(placed), atol=1e-8)
    np.testing.assert_allclose(
        forecast.deviation, reference(30).predict(placed, return_std=True)[1], atol=1e-8
    )
