"""The panel without a browser. Its sweeps are real."""

import json
import threading

import pytest
from panel_driver import Driver, ours, scale_kernel, small_matmul

import workbench as wb
from workbench.engines.registry import find_device, why_no_gpu
from workbench.panels.jobs import background

SOLVERS = "solvers to try"


def plotted(driver):
    return {trace["name"]: trace for trace in json.loads(driver.figures("Sweep")[0].figure_json)["data"]}


def test_the_header_names_the_device_and_says_why_it_is_no_gpu():
    text = Driver(wb.Workbench()).text
    assert find_device().name in text
    assert ("No usable GPU" in text) == bool(why_no_gpu())
    assert "No usable GPU" not in Driver(wb.Workbench(engine="cpu")).text


def test_the_form_sets_the_graph():
    driver = small_matmul()
    driver.fill(Batch=5, Dtype="bf16", Bias=True, Activation="gelu_tanh", **{"B (K×N)": "ba"})
    graph = driver.panel.graph
    assert {name: (t.shape, t.dtype, t.layout) for name, t in graph.inputs.items()} == {
        "a": ((5, 48, 32), "bf16", "abc"),
        "b": ((5, 32, 64), "bf16", "acb"),
        "bias": ((64,), "bf16", "a"),
    }
    assert graph.outputs["y"].tensor.op == "gelu_tanh"


def test_knobs_follow_the_problem_except_where_the_user_chose():
    driver = small_matmul()
    driver.choose("cpu_tiled.block_k", "16", "64")
    driver.fill(M=1024)
    knob = wb.knobs(driver.panel.graph, engine="cpu")["cpu_tiled.block_m"]
    (row,) = (row for row in driver.chips.rows if row["id"] == knob.id)
    assert row["options"] == [str(value) for value in knob.constraint.values]
    assert driver.chips.value[knob.id] == [str(value) for value in knob.choices]
    assert driver.chips.value["cpu_tiled.block_k"] == ["16", "64"]


def test_a_sweep_is_shown_kept_and_found_by_the_next_panel():
    driver = small_matmul()
    assert driver.panel.result is None and driver.panel.frame.empty
    driver.choose("cpu_tiled.block_k", "16")
    driver.fill(Label="mine")
    driver.sweep()

    trials, best = ours(driver.panel.frame), driver.panel.result.best.iloc[0]
    assert [json.loads(config)["cpu_tiled.block_k"] for config in trials.config] == [16] * 3
    assert "Done: 3 of 3 trials" in driver.text
    assert f"{best.vs_baseline:.0%} of " in driver.text
    assert "block_k=16" in driver.text
    assert plotted(driver)["cpu_tiled"]["x"] == [1, 2, 3]

    later = small_matmul()
    (row,) = later.open("History").table("Past runs").rows
    assert "mine" in row["cells"]
    later.press("Open")
    assert set(later.panel.frame.trial_id) == set(driver.panel.frame.trial_id)
    assert f"{best.vs_baseline:.0%} of " in later.text
    assert plotted(later)["cpu_tiled"] == plotted(driver)["cpu_tiled"]


def test_a_second_sweep_reuses_the_first():
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[0], GAIN=[1.0, 2.5])))
    driver.choose("GAIN", "1.0")
    driver.sweep()
    driver.choose("GAIN", "1.0", "2.5")
    driver.sweep()
    assert "Done: 2 of 2 trials, 1 reused" in driver.text


def test_without_a_history_nothing_is_stored(history):
    driver = small_matmul(history=False)
    driver.sweep()
    assert len(ours(driver.panel.frame)) == 3
    menu = driver.open("History").control("History")
    assert menu.options[0] == "recorded: sample-history" and "recorded: lessons" in menu.options
    assert all(option.startswith("recorded: ") for option in menu.options) and not history.exists()


def test_a_kernels_failures_are_shown_as_text():
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[0, 1, 2])))
    driver.open("Sweep").fill(Strategy="exhaustive")
    driver.sweep()
    assert driver.panel.graph is None
    assert len(plotted(driver)["failed"]["x"]) == 2
    assert "1 wrong" in driver.text and "1 compile_error" in driver.text
    failures = driver.table("Failures")
    failures.value = next(row["id"] for row in failures.rows if "compile_error" in row["cells"])
    assert "<script>no</script>" in driver.text and "<script>" not in driver.html


def test_a_sweep_in_which_everything_fails_says_why():
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[1])))
    driver.sweep()
    assert "1 wrong" in driver.text and "Best config" not in driver.text


def test_each_problem_of_a_graph_can_be_shown():
    graph = wb.Graph("<i>two</i>")
    x = graph.tensor("x", (16, 32))
    graph.output("y", graph.relu(x @ graph.tensor("w", (32, 48))) @ graph.tensor("v", (48, 8)))
    driver = Driver(wb.Workbench(graph=graph, engine="cpu"))
    assert driver.panel.graph is graph
    assert driver.control("Graph name").value == "<i>two</i>"
    driver.open("Sweep").fill(Budget=1)
    driver.sweep()
    assert len(driver.panel.result.best) == 2
    for best in driver.panel.result.best.itertuples():
        driver.fill(Problem=best.problem)
        assert f"{best.vs_baseline:.0%} of " in driver.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d: d.fill(K=0), "K must be a whole number of at least 1"),
        (lambda d: d.fill(M=10**7, N=10**7), "over the limit"),
        (lambda d: d.fill(Budget=-1), "Budget must be"),
        (lambda d: d.choose(SOLVERS), "at least one solver"),
        (lambda d: d.choose("cpu_tiled.tile_m"), "at least one value of cpu_tiled.tile_m"),
        (lambda d: (d.choose("cpu_tiled.tile_m", "14"), d.choose("cpu_tiled.block_m", "8")), "must fit"),
    ],
)
def test_a_mistake_is_a_message(mistake, message):
    driver = small_matmul()
    mistake(driver)
    driver.sweep()
    assert message in driver.text
    assert driver.panel.result is None


def test_a_sweep_that_raises_leaves_the_panel_usable(monkeypatch):
    def broken(*arguments, **options):
        raise OSError("the disk is full")

    driver = small_matmul()
    with monkeypatch.context() as patch:
        patch.setattr(background, "sweep", broken)
        driver.sweep()
    assert "OSError: the disk is full" in driver.text
    driver.sweep()
    assert "disk is full" not in driver.text and "Done" in driver.text


def test_a_flood_of_rows_is_drawn_in_batches(monkeypatch):
    sizes, drawn, flooded = [], threading.Event(), threading.Event()

    def flood(subject, *, on_trial, **options):
        for number in range(10_000):
            on_trial({"number": number})
        flooded.set()
        drawn.wait(60)

    def draw(sweep):
        flooded.wait(60)
        sizes.append(len(sweep.rows))
        drawn.set()

    monkeypatch.setattr(background, "sweep", flood)
    sweep = background.BackgroundSweep(None, {}, on_progress=draw, on_end=lambda _: None)
    sweep.start()
    assert sweep.wait(60)
    assert set(sizes) == {10_000} and len(sizes) < 10


def test_closing_the_panel_stops_its_sweep():
    driver = small_matmul()
    driver.fill(Budget=100_000)
    driver.press("Start")
    driver.panel.close()
    driver.wait_for_end()
    assert driver.panel.result.interrupted


def test_bad_arguments_are_refused():
    with pytest.raises(wb.Error, match="not both"):
        wb.Workbench(graph=wb.Graph(), kernel=scale_kernel(MODE=[0]))
    with pytest.raises(wb.Error, match=r"must be a wb\.Graph"):
        wb.Workbench(graph="64x64:64x64")
    with pytest.raises(wb.Error, match="Unknown engine"):
        wb.Workbench(engine="tpu")
