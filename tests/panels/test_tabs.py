"""Knobs, Tiles, Sweep, Analyse, Problems and History, without a browser. Their sweeps are real."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import psutil
import pytest
from panel_driver import Driver, cells, ours, run_python, scale_kernel, small_matmul
from panels.lab_server import survivors

import workbench as wb
from workbench.history.exchange.bundle import Bundle
from workbench.panels.state import stored
from workbench.panels.state.counting import exclusions

TILES = "[[16, 32], [4, 8, 0], [0, 0, 8]]"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A history of two runs of one small matmul, and one of a kernel."""
    folder = tmp_path_factory.mktemp("swept") / "data" / "sample"
    graph = small_matmul().panel.graph
    for label, budget in (("before", 9), ("after", 2)):
        wb.sweep(graph, engine="cpu", budget=budget, reuse=False, history=folder, label=label, progress=False)
    wb.sweep(scale_kernel(MODE=[0]), history=folder, label="own", progress=False)
    return folder


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Stands in for the folder of recorded histories, and does not exist yet."""
    monkeypatch.setattr(stored, "shipped", lambda name: tmp_path / name)
    return tmp_path / "data"


def pick_run(driver, words):
    driver.open("History").fill(Filter=words)
    assert len(driver.table("Past runs").rows) == 1


def test_exclusions_go_to_the_first_rule_broken():
    knobs = [wb.Knob.of(name, range(10)) for name in "ab"]
    space = wb.Space(knobs, ["a < 5", "a + b < 100", lambda a, b: a != b])
    counts, is_exact = exclusions(space)
    assert (list(counts.values()), is_exact) == ([50, 5], True)
    counts, is_exact = exclusions(wb.Space([wb.Knob.of(name, range(100)) for name in "abcd"], ["a < 25"]))
    assert list(counts.values()) == [pytest.approx(0.75e8, rel=0.02)] and not is_exact


def test_knobs_count_configs_say_why_others_are_out_and_learn_the_pace(swept):
    driver = small_matmul()
    for name, values in {
        "block_m": (8, 16),
        "tile_m": (4, 12),
        "block_n": [64],
        "tile_n": [16],
        "block_k": [32],
    }.items():
        driver.choose(f"cpu_tiled.{name}", *map(str, values))
    driver.choose("runtime.busy_wait_us", "0", "50")
    for words in (
        "6 legal configs of 8 combinations",
        "2 of cpu_tiled: a register tile must fit",
        "A rough guess",
    ):
        assert words in driver.text
    assert "cpu_pointwise does not apply" in driver.text
    assert '"runtime.busy_wait_us": [0, 50]' in driver.panel.python("Knobs")
    driver.choose("runtime.busy_wait_us", "soon")
    assert "cannot be 'soon'" in driver.text
    driver.press("Reset")
    assert "knobs=" not in driver.panel.python("Knobs")
    assert "At the pace of the last sweep" in small_matmul(history=swept).open("Knobs").text


def test_tiles_are_explained_run_and_added_to_the_sweep():
    driver = small_matmul().open("Tiles")
    driver.editor("Lowering config").value = TILES
    assert driver.control("Tile N").value == 8 and "6 blocks in" in driver.text
    driver.sweep("Run")
    assert "Checked, and timed at" in driver.text
    driver.press("Add to sweep")
    driver.fill(**{"K step": 16})
    driver.press("Add to sweep")
    driver.sweep()
    assert sorted(json.loads(c)["cpu_tiled.block_k"] for c in ours(driver.panel.frame).config) == [8, 16]
    driver.open("Tiles").press("Best")
    assert driver.editor("Lowering config").value == str(driver.panel.plan.tiles[0])
    assert len(ours(run_python(driver.panel.python("Tiles"))["result"].frame)) == 1


def test_a_gpus_tiles_are_held_against_a_gpus_limits():
    driver = Driver(wb.Workbench(tabs=["Graph", "Tiles"]))
    driver.fill(M=4096, N=4096, Dtype="bf16")
    driver.open("Tiles").editor("Lowering config").value = (
        "#iree_codegen.compilation_info<lowering_config = <tile_sizes = [[64, 128, 32]]>, "
        "translation_info = <LLVMGPUMatmulTensorCore>, workgroup_size = [64, 2, 1]>"
    )
    assert (
        "Shared memory" in driver.text
        and "2,048 blocks" in driver.text
        and "32 KiB of 256 KiB" in driver.text
    )


def test_stop_ends_a_hung_kernel_ten_times_over_and_resume_goes_on():
    earlier = set(psutil.Process().children(recursive=True))
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[0, 3]), history=False))
    for button in ["Start", *["Resume"] * 9]:
        driver.press(button)
        driver.wait_until(lambda: len(driver.panel.frame))
        driver.sweep("Stop")
        assert list(driver.panel.frame.reused) == [button == "Resume"]
    wb.release()
    assert survivors(set(psutil.Process().children(recursive=True)) - earlier) == []
    assert driver.panel.plan.origins == ["stored"]


def test_the_leaderboard_ranks_pages_and_shows_a_trial(swept):
    driver = small_matmul(history=swept)
    pick_run(driver, "BEFORE")
    driver.press("Open")
    table, trials = driver.table("Leaderboard"), ours(driver.panel.frame).sort_values("time_us")
    assert [row["id"] for row in table.rows] == list(trials.trial_id[:6])
    assert [cell[0].startswith("1") for cell in cells(table)] == list(trials.tied[:6])
    table._handle_custom_msg({"turn": 1}, [])
    assert [row["id"] for row in table.rows] == list(trials.trial_id[6:])
    driver.figures("Sweep")[0]._handle_custom_msg({"picked": trials.trial_id.iloc[-1]}, [])
    samples = json.loads(driver.figures("Sweep")[1].figure_json)["data"][0]["y"]
    assert len(samples) == len(trials.samples_us.iloc[-1]) and "Best config" not in driver.text
    driver.open("Source", bar="Trial")
    source = wb.History(swept).code(trials.iloc[-1]).source
    driver.wait_until(lambda: driver.editor("The trial's code").value == source)


def test_analyse_draws_every_figure_and_its_python_draws_the_same(swept):
    driver = small_matmul(history=swept)
    pick_run(driver, "before")
    driver.press("Analyse")
    shown = [json.loads(view.figure_json)["data"] for view in driver.figures("Analyse")]
    figures = run_python(driver.panel.python("Analyse"))["figures"]
    assert len(shown) == 5 and shown == [json.loads(figure.to_json())["data"] for figure in figures]
    pick_run(driver, "own")
    driver.press("Analyse")
    assert "flops= and bytes=" in driver.text
    assert "No knob of scale" in driver.figures("Analyse")[0].note


def test_measuring_the_roofs_names_the_limit_and_leaves_the_sweep_on_show():
    driver = small_matmul()
    driver.sweep()
    before = driver.panel.frame
    assert "not known yet" in driver.open("Analyse").text
    driver.sweep("Measure the roofs")
    driver.wait_until(lambda: driver.text.count("of the best measured") == 2)
    assert driver.panel.frame is before


def test_history_filters_follows_compares_and_exports(swept, tmp_path):
    driver = small_matmul(history=swept).open("History")
    assert [row[1] for row in cells(driver.table("Past runs"))] == ["own", "after", "before"]
    driver.fill(Filter="matmul 48x32", When="the last day")
    (trend,) = driver.figures("History")
    assert json.loads(trend.figure_json)["data"][0]["x"] == [1, 2]
    driver.press("Compare")
    driver.wait_until(lambda: "1 problem:" in driver.text)
    for name in ("runs.csv", "runs.html"):
        driver.fill(
            **{"Runs": "every listed run", "File: .html report, .md summary or .csv": str(tmp_path / name)}
        )
        driver.press("Export")
        driver.wait_until(lambda name=name: f"Wrote {tmp_path / name}" in driver.text)
    for frame in (pd.read_csv(tmp_path / "runs.csv"), wb.History(tmp_path / "runs.html").frame()):
        assert set(frame.label) == {"before", "after"}
    assert list(run_python(driver.panel.python("History"))["runs"].label) == ["after", "before"]


def test_a_damaged_part_is_reported_and_the_rest_is_listed(swept, history):
    shutil.copytree(swept, history)
    (history / f"part-{'0' * 20}-{'0' * 16}.parquet").write_text("no parquet")
    driver = small_matmul().open("History")
    assert "damaged" in driver.text and len(driver.table("Past runs").rows) == 3


def test_a_recorded_history_is_labelled_explored_and_replayed(swept, data, history):
    assert "No runs yet" in small_matmul().open("History").text
    assert "history=False" in small_matmul(history=False).open("History").text
    shutil.copytree(swept, data / "sample")
    driver = small_matmul()
    pick_run(driver, "before")
    assert driver.control("History").value == "recorded: sample"
    driver.press("Open")
    assert "recorded Past run" in driver.text and driver.panel.frame.problem.iloc[0] in driver.text
    driver.open("History").sweep("Replay")
    assert "replayed Recorded on" in driver.text
    replayed = ours(driver.panel.frame)
    assert list(replayed.origin) == ["replayed"] * 3 and not history.exists()
    assert list(ours(run_python(driver.panel.python("Sweep"))["result"].frame).config) == list(
        replayed.config
    )
    driver.fill(M=16)
    assert "legal configs" in driver.text


def test_problems_are_generated_collected_and_scattered():
    driver = small_matmul().open("Problems")
    driver.fill(Count=3, Smallest=16, Largest=64, **{"Time the baseline": False})
    table = driver.table("Problems")
    driver.fill(**{"Label of the run": "one"})
    driver.press("Collect")  # perhaps before the set has been read
    driver.wait_until(lambda: "Done: 3 of 3 problems" in driver.text)
    driver.wait_for_end()
    driver.fill(**{"Label of the run": "two"})
    driver.sweep("Collect")
    assert [row[3] for row in cells(table)] == ["passed"] * 3
    driver.fill(Measure="flops,speedup")
    flat, solid = (json.loads(view.figure_json)["data"][0] for view in driver.figures("Problems"))
    assert (flat["name"], len(flat["y"]), solid["type"]) == ("two", 3, "scatter3d")
    again = run_python(driver.panel.python("Problems"))
    listed = [set(row[1].split()) for row in cells(table)]
    assert [set(problem.text.split()) for problem in again["problems"]] == listed
    assert len(again["figures"]) == 2
    driver.press("Edit graph")
    assert driver.panel.graph.to_json() == again["problems"][0].graph.to_json()


def test_problems_are_pasted_or_read_from_a_file(tmp_path):
    driver = small_matmul().open("Problems").open("Paste", bar="Source")
    driver.editor("Problems to read").value = "8x8:8y8"
    driver.wait_until(lambda: 'role="alert"' in driver.html)
    assert "8y8" in driver.text
    driver.editor("Problems to read").value = "--dt=f4_e2m1 8x8:8x8"
    driver.wait_until(lambda: "not supported" in driver.text)
    (tmp_path / "set.gz").write_bytes(gzip.compress("4x8:8x2\r\n".encode("utf-16")))
    driver.open("Upload", bar="Source").fill(**{"Or a path where the kernel runs": str(tmp_path / "set.gz")})
    driver.wait_until(lambda: "4x8:8x2" in driver.text)


@pytest.mark.parametrize("name", ["Graph", "Knobs", "Tiles", "Sweep", "Analyse", "Problems", "History"])
def test_each_tab_stands_alone_under_the_header(name):
    driver = Driver(wb.Workbench(tabs=name, engine="cpu"))
    assert "cpu engine" in driver.text and 'role="alert"' not in driver.html


def test_a_tab_in_another_cell_shares_its_panel():
    driver = small_matmul(history=False)
    other = Driver(driver.panel.tab("analyse"))
    other.sweep()
    assert "What limits the winner" in other.text
    a, b = np.ones((48, 32), "f4"), np.ones((32, 64), "f4")
    np.testing.assert_array_equal(driver.panel.plan(a=a, b=b)["y"], a @ b)
    with pytest.raises(wb.Error, match="Did you mean 'Analyse'"):
        driver.panel.tab("Analyze")


def test_analyse_takes_the_roof_of_a_trials_fpmath_mode(swept, history):
    row = next(
        row for row in wb.History(swept).rows() if row["operation"] == "matmul" and not row["is_baseline"]
    )
    row |= {"device": "NVIDIA H100 80GB HBM3", "problem": f"{row['problem']} fpmath=tf32"}
    wb.History(history).merge(Bundle.of_rows([row]))
    driver = small_matmul()
    pick_run(driver, row["label"])
    driver.press("Analyse")
    assert "of the published 494.5 TFLOP/s" in driver.text
