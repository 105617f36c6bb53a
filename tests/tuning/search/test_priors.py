"""What a search is told of nearby shapes and other cards, and that none of it becomes a result."""

import json

import numpy as np
import pytest
from tuning.scripted import Script
from tuning.twins import by_knob, doubling, sweep

import workbench as wb


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def sized(size):
    x = np.ones(size, np.float32)
    return doubling(args={"y": x.copy(), "x": x, "n": 8}, expect=2 * x, knobs={"V": range(8)})


def arm_for(subject, **options):
    arms = []

    class Spy(wb.Strategy):
        learns = True

        def ask(self, count):
            arms.extend(self.arms)
            return []

    sweep(subject, strategy=Spy, **options)
    return arms[0]


def recording(path, device, times):
    header = {"device_name": device, "kernel_name": "twice", "problem_size": 8, "tune_params_keys": ["V"]}
    records = {str(value): {"V": value, "time": time} for value, time in times.items()}
    path.write_text(json.dumps(header | {"cache": records}))
    return path


def test_the_four_nearest_shapes_come_nearest_first(script):
    for winner, size in enumerate([10, 500, 900, 1200, 4000, 90_000]):
        script.first = lambda config, winner=winner: 50.0 if config["V"] == winner else "wrong"
        sweep(sized(size))
    arm = arm_for(sized(1000))
    assert [hint["V"] for hint in arm.hints] == [2, 3, 1, 4]
    assert {config["V"]: value for config, value in arm.priors[0]} == dict.fromkeys(range(8)) | {2: 50}
    assert not arm_for(sized(1000), history=False).priors


def test_another_cards_winner_is_tried_early_and_measured_again(script, tmp_path):
    problem = sweep(sized(1000), budget=1, history=False).frame.problem[0]
    other = recording(tmp_path / "other.json", "Other card", {3: 0.002, 6: 0.001, 99: 0.005})
    wb.History().import_results(other, problem=problem)
    script.measured()
    result = sweep(sized(1000), strategy="model", budget=3)
    assert script.measured() == [0, 6, 3]
    assert [row.time_us for row in by_knob(result.frame).values()] == [100, 106, 103]
    assert json.loads(result.best.config[0]) == {"V": 0} and not result.frame.reused.any()


def test_a_problems_own_trials_and_forgotten_ones_are_no_prior(script):
    sweep(sized(1000))
    assert not arm_for(sized(1000), reuse=False).priors
    wb.History().forget(sized(1000))
    assert not arm_for(sized(2000)).priors


def test_trials_of_the_same_objective_are_preferred(script):
    def highest(row):
        return -row["V"]

    sweep(sized(1000))
    assert arm_for(sized(2000), objective=highest).hints == [{"V": 0}]
    sweep(sized(1000), objective=highest)
    assert arm_for(sized(2000), objective=highest).hints == [{"V": 7}]
    assert arm_for(sized(2000)).hints == [{"V": 0}]


def test_a_replay_takes_priors_from_other_cards_but_never_from_its_own_answers(tmp_path):
    own = recording(tmp_path / "own.json", "This card", {1: 3, 2: 1, 3: 2})
    wb.History().import_results(own)
    sweep(wb.Replay(recording(tmp_path / "replayed.json", "Replayed card", {1: 1})))
    assert not arm_for(wb.Replay(own)).priors
    wb.History().import_results(recording(tmp_path / "other.json", "Other card", {1: 3, 2: 2, 3: 1}))
    assert arm_for(wb.Replay(own)).hints == [{"V": 3}]
