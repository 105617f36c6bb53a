"""Objectives in old histories, saved plans, replays, the front, the command line and the panel."""

import json
import shutil
from pathlib import Path

import pytest
from history.invented import stored, trial
from objectives.invented_card import TIMES_US, WATTS, energy_delay, kernel, v_of, work_a_second
from panels.panel_driver import Driver, cells, run_python
from tuning.twins import sweep

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.* never uses the knob")
ENERGY = {"objective": "energy", "timing_method": "hot-events-1-energy"}


def test_an_old_history_means_time(tmp_path):
    old = wb.History(shutil.copytree(Path(__file__).parents[1] / "fixtures/history-v1", tmp_path / "old"))
    assert old.frame().objective.isna().all() and len(old.query(objective="time")) == len(old.frame())
    assert set(old.runs().objective) == {"time"} and old.runs().best_value.equals(old.runs().best_us)
    winners = old.winners()
    assert set(winners.objective) == {"time"} and winners.objective_value.equals(winners.time_us)


def test_old_and_new_trials_of_time_are_ranked_together(history):
    store = stored(history, trial(100.0, 0), trial(90.0, 1, objective="time"), trial(120.0, 1))
    assert v_of(store.winners()) == [0]


@pytest.mark.parametrize(("status", "best"), [("wrong", 1), ("crashed", 1), ("timeout", 0)])
def test_a_fault_counts_under_every_objective_and_a_timeout_does_not(history, status, best):
    store = stored(history, trial(100.0, 0), trial(110.0, 1), trial(None, 0, status=status, **ENERGY))
    assert v_of(store.winners()) == [best]


def test_a_plan_warns_of_a_default_that_another_objective_found_wrong(script):
    script.first = lambda config: "wrong" if config["V"] == 0 else 100.0
    sweep(kernel(), objective="energy")
    with pytest.warns(wb.UncheckedWarning, match="failed its last trial as wrong"):
        wb.plan(kernel())


def test_a_saved_plan_keeps_its_objective(script, tmp_path):
    sweep(kernel(), objective="energy")
    wb.plan(kernel(), objective="energy").save(path := tmp_path / "plan.json")
    saved = json.loads(path.read_text())
    saved["problems"][0]["device"] = "another"
    path.write_text(json.dumps(saved))
    with pytest.warns(UserWarning, match="Planned afresh"):
        loaded = wb.Plan.load(path, kernel())
    assert (loaded.objective, loaded.configs) == ("energy", [{"V": 3}]) and "by energy" in repr(loaded)


def test_a_recording_is_replayed_by_what_it_measured(script, history):
    sweep(kernel(), objective="energy")
    for objective, best in (("energy", 3), ("sustained", 1), (energy_delay, 2)):
        assert v_of(sweep(wb.Replay(history), objective=objective, history=False).best) == [best]
    with pytest.raises(wb.Error, match="hot-wall-1-energy, which cannot be ranked by time"):
        sweep(wb.Replay(history), history=False)


def test_the_front_has_the_configs_that_none_beats_in_both(script):
    with pytest.raises(wb.Error, match='Sweep with objective="energy"'):
        wb.plots.energy_front(sweep(kernel()).frame)
    result = sweep(kernel(), objective=energy_delay)
    assert "It won by energy_delay@" in " ".join(wb.plots.limits(result.frame))
    traces = {trace.name: trace for trace in wb.plots.energy_front(wb.History().frame()).data}
    points = [(time, time * watts / 1000) for time, watts in zip(TIMES_US, WATTS, strict=True)]
    front = sorted(p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points))
    assert len(front) == 3 and list(traces["front"].x) == [time for time, _ in front]
    assert list(traces["front"].y) == pytest.approx([energy for _, energy in front])
    assert (traces["fastest"].x, traces["least energy"].x) == ((100,), (180,))
    assert traces["twice"].error_y.array == pytest.approx([0.02 * energy for _, energy in points])


def test_the_command_line_takes_a_name_or_a_function_in_a_file(script, workbench, tmp_path):
    script.first, script.watts = lambda config: 100.0, lambda config: 300.0
    tune = "tune --engine cpu --budget 2 16x16:16x16"
    status, output, _ = workbench(f"{tune} 8x8:8x8 --objective energy")
    assert status == 0 and "best: 30 mJ ± 2.0% in 100 µs at 300 W" in output and "60 mJ in 200 µs" in output
    (tmp_path / "mine.py").write_text("def cost(row):\n    return 2 * row['time_us']\n")
    assert "by cost@" in workbench(f"{tune} --objective mine.py:cost")[1]
    assert "energy" in workbench("history runs")[1]
    for given, words in (
        ("mine.py:cots", "mean 'cost'"),
        ("gone.py:f", "Cannot run gone.py"),
        ("x", "Unknown"),
    ):
        status, _, errors = workbench(f"{tune} --objective {given}")
        assert status == 2 and words in errors


def test_the_panel_sweeps_ranks_and_plans_by_the_chosen_objective(script):
    driver = Driver(panel := wb.Workbench(kernel=kernel(), objective=work_a_second)).open("Sweep")
    driver.sweep()
    assert cells(driver.table("Leaderboard"))[0][-1] == "V=6" and panel.plan.configs == [{"V": 6}]
    assert v_of(run_python(panel.python(), kernel=kernel(), objective=work_a_second)["result"].best) == [6]
    driver.fill(Objective="energy")
    driver.sweep()
    assert cells(driver.table("Leaderboard"))[0][:3] == ["1", "43.2 mJ ± 2.0%", "180 µs"]
    assert "43.2 mJ least energy" in driver.text and "Time against energy" in driver.text
    assert 'objective="energy"' in panel.python() and panel.plan.configs == [{"V": 3}]
    assert "It won by energy" in driver.open("Analyse").text
    assert "43.2 mJ energy" in cells(driver.open("History").table("Past runs"))[0]
    driver.sweep("Replay")
    assert v_of(panel.result.best) == [3] and "wb-error" not in driver.html


def test_the_panel_says_at_once_that_a_device_has_no_meter():
    driver = Driver(wb.Workbench(kernel=kernel())).open("Sweep")
    driver.fill(Budget=1)
    driver.sweep()
    driver.fill(Objective="energy")
    assert "has no energy meter" in driver.text
