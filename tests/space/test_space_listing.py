import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.space import listing
from workbench.space.space import EmptySpace

TWELVE = "abcdefghijkl"


def space_of(values, *rules, **constants):
    return wb.Space([wb.Knob.of(name, choices) for name, choices in values.items()], rules, constants)


def configs(space):
    return [space.config(point) for point in space.listing.points]


def huge(*rules):
    return space_of(dict.fromkeys(TWELVE, range(1, 11)), *rules)


SMALL = {"a": range(1, 7), "b": range(5), "c": [4, 2, 8], "d": range(1, 6)}
RULES = ["a * c <= 24", "b and a % b == 0", "a < d <= c", "d != 3", "a + b + c + d > 9", "c > b or d == 1"]


@pytest.mark.parametrize("most_listed", [listing.MOST_LISTED, 100])
@given(st.lists(st.sampled_from(RULES), max_size=4))
def test_a_listing_is_the_filtered_product_in_order(most_listed, rules):
    product = [dict(zip(SMALL, row, strict=True)) for row in itertools.product(*SMALL.values())]
    is_legal = [all(eval(rule, {}, config) for rule in rules) for config in product]
    space = space_of(SMALL, *rules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "MOST_LISTED", most_listed)
        patch.setattr(listing, "_CHUNK", 64)
        assert configs(space) == list(itertools.compress(product, is_legal))
    assert space.listing.is_complete and len(space) == sum(is_legal)
    assert space.legal(np.array([space.point(config) for config in product])).tolist() == is_legal
    assert [space.broken_rule(config) is None for config in product[::17]] == is_legal[::17]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, tm: m % tm == 0,
        lambda tm, m, spare=0: m % tm == spare,
        lambda config: config["m"] % config["tm"] == 0,
        lambda **knobs: knobs["m"] % knobs["tm"] == 0,
        lambda m, tm, zero: m % tm == zero,
    ],
)
def test_functions_restrict_as_expressions_do(function):
    values = {"solver.m": [4, 6], "solver.tm": [0, 2, 3], "solver.order": ["row", "col"]}
    assert configs(space_of(values, function, zero=0)) == configs(space_of(values, "m % tm == 0"))


def test_a_function_may_read_no_knob():
    assert len(space_of(SMALL, lambda: True)) == 450
    assert configs(space_of({}, lambda config: True)) == [{}]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("aa > 1", "name 'aa'. Did you mean 'a'"),
        (lambda a, e: True, "name 'e'"),
        (lambda a: [][a], "raised IndexError.*'a': 1"),
        (max, "Wrap it in a lambda"),
        (True, "expression or a function"),
    ],
)
def test_a_bad_rule_is_explained(rule, message):
    with pytest.raises(wb.Error, match=message):
        len(space_of(SMALL, rule))


@pytest.mark.parametrize("make", [lambda *rules: space_of(SMALL, *rules), huge])
def test_an_empty_space_names_the_restriction_that_emptied_it(make):
    guilty = wb.Rule("d > 0 and a * c > 500", "too few threads")
    with pytest.raises(
        EmptySpace, match=r"No config is legal.*c > 500' \(too few threads\).*a in \[1, 2"
    ) as e:
        len(make("a > 1", guilty, "b < 4"))
    assert e.value.rule is guilty


def test_an_empty_sample_is_not_called_an_empty_space(monkeypatch):
    monkeypatch.setattr(listing, "MOST_LISTED", 1000)
    monkeypatch.setattr(listing, "_SAMPLED", 1000)
    monkeypatch.setattr(listing, "_CHUNK", 1000)
    with pytest.raises(EmptySpace, match=r"was found.*== 12'.*samples of the 1,000,000,000,000 points"):
        len(huge(" + ".join(TWELVE) + " == 12"))


def test_a_huge_space_is_sampled_uniformly_in_bounded_memory():
    space = huge("a <= b", "k * l <= 20", "c + d + e + f + g + h + i + j > 0")
    tracemalloc.start()
    try:
        sample = space.listing
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * 2**20
    v = space.columns(sample.points)
    assert not sample.is_complete and (v["a"] <= v["b"]).all() and (v["k"] * v["l"] <= 20).all()
    assert len(np.unique(sample.points @ 10 ** np.arange(12))) == len(sample.points) > 100_000
    pairs = sum(x * y <= 20 for x in range(1, 11) for y in range(1, 11))
    assert sample.size == pytest.approx(55 * pairs * 10**8, rel=0.02)
    np.testing.assert_allclose(np.bincount(v["b"])[1:] / len(v["b"]), np.arange(1, 11) / 55, atol=0.005)
    np.testing.assert_allclose(np.bincount(v["j"])[1:] / len(v["j"]), 0.1, atol=0.005)


def test_a_sample_follows_its_seed():
    space = space_of(dict.fromkeys("abcd", range(1000)), "a != d")
    assert np.array_equal(space.build(1).points, space.build(1).points)
    assert not np.array_equal(space.build(1).points[:100], space.build(2).points[:100])


@pytest.mark.parametrize(
    ("rules", "size"),
    [
        ([" == ".join(TWELVE)], 10),
        ([" and ".join(f"{name} == 7" for name in TWELVE[2:])], 100),
        (["g * h * i * j * k * l == 10**6", "a + b + c + d + e + f == 8"], math.comb(7, 2)),
    ],
)
def test_tight_rules_make_a_huge_space_complete(rules, size):
    found = huge(*rules).listing
    assert (found.is_complete, found.size, len(found.points)) == (True, size, size)


def test_a_tight_rule_on_every_knob_is_still_sampled():
    space = huge(" + ".join(TWELVE) + " == 35")
    assert len(space.listing.points) > 500
    assert (sum(space.columns(space.listing.points).values()) == 35).all()
    ways = (np.polynomial.Polynomial([0] + [1] * 10) ** 12).coef[35]
    assert len(space) == pytest.approx(ways, rel=0.25)


def test_cheapest_and_nearest_give_legal_configs():
    space = space_of({"m": [1, 2, 4], "n": [1, 2, 4], "k": [1, 2]}, "m * n <= 4", "k <= m")
    assert space.cheapest(lambda m, n, k: -(n + k / 8), 2) == [
        {"m": 1, "n": 4, "k": 1},
        {"m": 2, "n": 2, "k": 2},
    ]
    assert space.nearest({"m": 4, "n": 4, "k": 2}) == {"m": 4, "n": 1, "k": 2}
    assert space.point({"m": 3, "n": 1, "k": 1}) is None


def test_other_choices_keep_the_rules():
    space = space_of({"m": [1, 2], "n": [1, 2]}, "m < n")
    changed = space.with_choices({"n": [2, 9, 9]}, [wb.Knob.of("runtime.m", [50])])
    assert [tuple(config.values()) for config in configs(changed)] == [(1, 2, 50), (1, 9, 50), (2, 9, 50)]
    assert changed.broken_rule({"m": 1, "n": 2, "runtime.m": 50}) is None


def test_a_space_of_given_configs_holds_only_those():
    given_configs = [{"m": 2, "o": "x"}, {"m": 1, "o": "y"}]
    space = wb.Space.of_configs(given_configs)
    assert configs(space) == given_configs
    assert not space.legal(np.array([space.point({"m": 1, "o": "x"})]))[0]
    assert configs(space.with_choices({"m": [1]})) == given_configs[1:]
