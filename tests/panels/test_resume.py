"""Start, Stop and Resume, in Sweep and in Problems. With `engine`, they also run on a GPU."""

import json
import threading
from dataclasses import replace

import pytest
from panel_driver import Driver, cells, ours, scale_kernel, small_matmul

import workbench as wb
from workbench.engines.cpu.backend import CpuBackend
from workbench.panels.jobs import background, collect_job
from workbench.tuning.strategies.registry import STRATEGIES

SET = "--dt=f32 16x32:32x16 32x32:32x16 48x32:32x16 64x32:32x16"
TILES = "[[16, 32], [4, 8, 0], [0, 0, 8]]"


@pytest.fixture
def stop_after(monkeypatch):
    """Presses a button, and then Stop once that many trials or problems have arrived."""

    def run(driver, button, count):
        seen = []

        def stopping(function, callback):
            def call(*arguments, **options):
                def on_item(item):
                    options[callback](item)
                    seen.extend([item] * (not isinstance(item, dict) or not item["is_baseline"]))
                    if len(seen) == count:
                        driver.control("Stop").click()

                return function(*arguments, **options | {callback: on_item})

            return call

        with monkeypatch.context() as patch:
            patch.setattr(background, "sweep", stopping(background.sweep, "on_trial"))
            patch.setattr(collect_job, "collect", stopping(collect_job.collect, "on_result"))
            driver.sweep(button)
        assert f"Stopped: {count} of" in driver.text

    return run


def listed_runs(driver):
    """Each one's label and trials."""
    return [(row[1], row[4]) for row in cells(driver.open("History").table("Past runs"))]


def test_a_remeasuring_sweep_goes_on_as_one_run_with_a_new_budget_and_label(engine, stop_after, history):
    driver = small_matmul(engine)
    driver.fill(Budget=4, Strategy="random", Label="old")
    driver.sweep()
    old = set(driver.panel.frame.trial_id)
    assert not driver.offers("Resume")

    driver.fill(**{"Stored trials": False, "Label": "new"})
    stop_after(driver, "Start", 2)
    first = driver.panel.result
    assert listed_runs(driver) == [("new", "2, unfinished"), ("old", "4")]
    driver.open("Sweep").fill(Budget=5, Label="renamed")
    assert "Stopped" in driver.text and "up to 5 trials for each problem, as “renamed”" in driver.text
    driver.sweep("Resume")

    result, trials = driver.panel.result, ours(driver.panel.frame)
    assert "Done: 5 of 5 trials, 2 from before it stopped." in driver.text and not driver.offers("Resume")
    assert result.run_id == first.run_id and set(trials.engine) == {engine}
    assert set(ours(first.frame).trial_id) < set(trials.trial_id) and not old & set(trials.trial_id)
    assert result.best.sampling.tolist() == ["final"]
    assert listed_runs(driver) == [("renamed", "5"), ("old", "4")]
    assert wb.History(history).runs().best_us[0] == result.best.time_us[0]


def test_a_new_panel_resumes_a_sweep_with_its_graph_knobs_and_budget(engine, stop_after):
    driver = small_matmul(engine)
    knob, values = next(
        (id, v) for id, v in driver.chips.value.items() if id.endswith("block_k") and len(v) > 1
    )
    driver.choose("solvers to try", knob.partition(".")[0])
    driver.choose(knob, values[-1])
    driver.fill(Label="overnight")
    stop_after(driver, "Start", 1)

    later = Driver(wb.Workbench(engine=engine))
    assert "Resume continues the sweep “overnight”" in later.text and "opening its graph" in later.text
    later.sweep("Resume")
    assert "Done: 3 of 3 trials" in later.text and later.panel.result.run_id == driver.panel.result.run_id
    assert later.panel.graph.to_json() == driver.panel.graph.to_json()
    assert {str(json.loads(config)[knob]) for config in ours(later.panel.frame).config} == {values[-1]}
    assert (later.control("Budget").value, later.chips.value[knob]) == (3, values[-1:])
    assert not Driver(wb.Workbench(engine=engine)).offers("Resume")


def test_a_collection_goes_on_as_one_run_under_a_label_used_before(engine, stop_after, history):
    driver = small_matmul(engine)
    driver.paste_problems(SET)
    driver.fill(**{"Label of the run": "nightly", "Time the baseline": False})
    driver.sweep("Collect")
    stop_after(driver, "Collect", 1)
    stop_after(driver, "Resume", 2)
    times = [row[4] for row in cells(driver.table("Problems"))]
    assert times[2:] == ["–", "–"]

    later = Driver(wb.Workbench(engine=engine)).open("Problems")
    assert "Resume continues the collection “nightly”" in later.text
    later.fill(**{"Label of the run": "second"})
    later.sweep("Resume")
    assert "Done: 4 of 4 problems" in later.text and not later.offers("Resume")
    rows = cells(later.table("Problems"))
    assert [row[3] for row in rows] == ["passed"] * 4 and [row[4] for row in rows[:2]] == times[:2]
    stored = wb.History(history).frame()
    assert stored.groupby(["label", "run_id"], observed=True).size().droplevel(1).to_dict() == {
        "nightly": 4,
        "second": 4,
    }
    assert set(stored.engine) == {engine}


def test_side_runs_leave_resume_and_another_graph_hides_it(stop_after, monkeypatch):
    monkeypatch.setattr(CpuBackend, "scale", replace(CpuBackend.scale, matmul_side=32))  # for small roofs
    driver = small_matmul(history=False)
    stop_after(driver, "Start", 1)
    run_id = driver.panel.result.run_id
    driver.open("Analyse").sweep("Measure the roofs")
    driver.open("Tiles").editor("Lowering config").value = TILES
    driver.sweep("Run")
    driver.fill(M=16)
    assert not driver.offers("Resume")
    driver.fill(M=48)
    driver.sweep("Resume")
    assert driver.panel.result.run_id == run_id and "Done: 3 of 3 trials" in driver.text


def test_resume_takes_knobs_that_were_changed_and_a_run_that_was_picked(stop_after):
    kernel = scale_kernel(MODE=[0], GAIN=[1, 2, 3, 4])
    driver = Driver(wb.Workbench(kernel=kernel))
    driver.open("Sweep").fill(Label="first", Strategy="exhaustive")
    driver.choose("GAIN", "1", "2")
    stop_after(driver, "Start", 1)
    run_id = driver.panel.result.run_id
    driver.fill(Label="second")
    driver.sweep()
    assert not driver.offers("Resume") and not Driver(wb.Workbench(engine="cpu")).offers("Resume")

    table = driver.open("History").table("Past runs")
    table.value = table.rows[1]["id"]
    driver.choose("GAIN", "1", "4")
    driver.sweep("Resume")
    assert driver.panel.result.run_id == run_id
    assert sorted(json.loads(config)["GAIN"] for config in ours(driver.panel.frame).config) == [1, 4]
    assert {label for label, _ in listed_runs(driver)} == {"first", "second"}


def test_a_collection_keeps_its_times_through_a_bad_label_and_goes_on_untuned(stop_after):
    driver = small_matmul()
    driver.paste_problems(SET)
    driver.fill(**{"Time the baseline": False})
    stop_after(driver, "Collect", 3)
    times, run_id = cells(driver.table("Problems")), driver.panel._runner.sweep.result.run_id
    driver.fill(**{"Label of the run": "a, b"})
    assert "cannot hold a comma" in driver.text
    driver.sweep("Collect")
    assert driver.html.count('role="alert"') == 1 and cells(driver.table("Problems")) == times

    driver.fill(**{"Label of the run": "", "Configs": True})
    assert "It goes on without tuning." in driver.text
    driver.sweep("Resume")
    assert "Done: 4 of 4" in driver.text and driver.panel._runner.sweep.result.run_id == run_id
    assert not driver.control("Configs").value and 'role="alert"' not in driver.html


def test_a_replay_leaves_a_stopped_sweep_its_tilings(stop_after):
    driver = small_matmul().open("Tiles")
    for step in ("8", "16"):
        driver.editor("Lowering config").value = TILES.replace("8]]", f"{step}]]")
        driver.press("Add to sweep")
    stop_after(driver, "Start", 1)
    driver.open("History").sweep("Replay")
    assert "as now set" not in driver.text
    driver.sweep("Resume")
    assert "Done: 2 of 2 trials" in driver.text and driver.control("Configs from").value == "tiles"


@pytest.mark.parametrize("is_registered", [True, False])
def test_the_panel_resumes_a_scripts_run_with_a_strategy_of_its_own(is_registered, monkeypatch):
    class Blind(wb.Strategy):
        def ask(self, count):
            return self.take(self.shuffled(), count)

    driver, stop = small_matmul(), threading.Event()
    if is_registered:
        monkeypatch.setitem(STRATEGIES, "blind", Blind)
    options = {"engine": "cpu", "budget": 2, "baseline": False, "progress": False}
    run = wb.sweep(driver.panel.graph, strategy=Blind, stop=stop, on_trial=lambda _: stop.set(), **options)
    driver.open("History")
    driver.open("Sweep").sweep("Resume")
    assert driver.panel.result.run_id == run.run_id and not driver.panel.result.interrupted
    assert driver.control("Strategy").value == ("blind" if is_registered else "model")
