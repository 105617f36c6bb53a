"""`start=` puts configs first."""

import pytest
from tuning.scripted import Script
from tuning.twins import DOUBLE, doubling, sweep

import workbench as wb

KNOBS = {"V": range(12)}


@pytest.fixture
def script(monkeypatch):
    script = Script(monkeypatch)
    script.first = lambda config: 200.0 - 10 * config["V"]
    return script


@pytest.mark.parametrize("strategy", ["exhaustive", "random", "model"])
def test_an_edited_kernel_starts_from_the_last_winners(script, strategy):
    before = sweep(doubling(knobs=KNOBS), history=False)
    script.measured()
    edited = doubling(source=f"{DOUBLE} // edited", knobs=KNOBS | {"W": [3, 4]})
    result = sweep(edited, start=before, strategy=strategy, budget=7, history=False)
    assert list(result.frame.config[:2]) == ['{"V": 11, "W": 3}', '{"V": 10, "W": 3}']
    assert script.measured()[:6] == [11, 10, 9, 8, 7, 0] and len(result.frame) == 7


def test_without_expect_the_default_config_is_still_the_reference(script):
    result = sweep(doubling(knobs=KNOBS, expect=None), start={"V": 7}, budget=3)
    assert script.measured()[:3] == [0, 7, 1] and '({"V": 0})' in result.summary()


@pytest.mark.parametrize("config", [{"V": 99}, {"V": [1]}, {"other": 1}])
def test_a_config_that_is_not_legal_is_named_and_passed_over(script, config):
    result = sweep(doubling(knobs=KNOBS), start=[config, {"V": 3}], budget=1)
    assert script.measured()[0] == 3 and "could not start with" in result.summary()


@pytest.mark.parametrize("start", ["best", [3], 3])
def test_anything_else_is_refused(start):
    with pytest.raises(wb.Error, match="start must be"):
        sweep(doubling(), start=start)


def test_trials_stand_for_their_configs(script):
    before = sweep(doubling(knobs=KNOBS), history=False)
    for start in (before.best, before.best.iloc[0], before.rows[-1:]):
        result = sweep(doubling(knobs=KNOBS), start=start, budget=1, history=False)
        assert list(result.frame.config) == ['{"V": 11}'] and not result.notes
