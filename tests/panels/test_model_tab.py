"""The Model tab without a browser. Its tunings are real, and short."""

import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from IPython.core.events import EventManager, available_events
from panel_driver import Driver, cells, run_python

import workbench as wb
from workbench.core.units import format_time

SAVED = Path(__file__).parents[1] / "fixtures" / "model-v1.json"
FILE = "File: .json choices, .html report or .md summary"
OPEN = "Open a report, history or saved file"


@pytest.fixture(autouse=True)
def shell(monkeypatch, tmp_path):
    """Stands in for the notebook."""
    monkeypatch.chdir(tmp_path)
    made = SimpleNamespace(user_ns={})
    made.events = EventManager(made, available_events)
    for module in ("state.models", "tabs.model"):
        monkeypatch.setattr(f"workbench.panels.{module}.get_ipython", lambda: made)
    return made


@pytest.fixture
def torch(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("workbench.models.tuning.sweeping._FIRST_BUDGET", 1)
    config = pytest.importorskip("torch._inductor.config")
    with config.patch({"cpp.vec_isa_ok": True, "compile_threads": 1}):
        yield torch


def model_tab(**options):
    return Driver(wb.Workbench(engine="cpu", **options)).open("Model")


def test_without_pytorch_it_says_how_to_install_it_and_opens_earlier_tunings(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # importing it now fails
    wb.History().merge(SAVED)
    driver = model_tab()
    assert "pip install torch" in driver.text and not driver.offers("Tune") and not driver.offers("Start")
    (label,) = (label for label, _ in driver.control("Show").options if "(yours)" in label)
    driver.control("Show").label = label
    assert "81.06 µs the original this one is used" in driver.text and "on the host's clock" in driver.text
    assert cells(driver.table("Parts"))[0][:5] == ["hidden.0", "matmul, add, relu", "2", "75.9%", "40.11 µs"]
    assert run_python(driver.panel.python("Model"))["record"] == wb.model_records(SAVED)[0]
    assert not driver.offers("Put in the notebook") and driver.panel.tuned is None
    driver.sweep("Save")
    driver.wait_until(lambda: "Wrote" in driver.text)
    assert wb.model_records("choices.json") == wb.model_records(SAVED)
    driver.press("Save")
    assert "Replace it?" in driver.text
    assert driver.open("Sweep").offers("Start")


def test_a_file_is_opened_as_text_and_a_bad_one_is_named():
    Path("sent.json").write_text(json.dumps(json.loads(SAVED.read_text()) | {"name": "<img src=x>"}))
    Path("cut.json").write_text(SAVED.read_text()[:99])
    driver = model_tab(history=False)
    for path, words in (
        ("sent.json", "<img src=x> on"),
        ("cut.json", "cut.json is damaged"),
        (SAVED.with_name("history-v1"), "holds no tuning"),
    ):
        driver.fill(**{OPEN: str(path)})
        driver.wait_until(lambda: words in driver.text)  # noqa: B023
        assert "<img" not in driver.html and "<img src=x> on" in driver.text


def test_a_module_is_picked_profiled_tuned_stopped_and_used(torch, shell, monkeypatch, history):
    searching = threading.Event()
    monkeypatch.setattr(
        "workbench.models.tuning.sweeping.Sweeps.search",
        lambda self, *_: searching.set() or self.stop.wait(120),
    )
    driver, net, x = model_tab(), torch.nn.Linear(32, 16).eval(), torch.randn(8, 32)
    shell.user_ns |= {"net": net, "x": x, "_": net, "tuned": 3}
    shell.events.trigger("post_run_cell", None)
    assert [value for _, value in driver.control("Modules in the notebook").options] == ["", "net"]
    driver.fill(**{"Modules in the notebook": "net", "Tensors in the notebook": "x"})
    driver.sweep("Profile")
    ((*_, share, before, ours, after, runs_on, why),) = cells(driver.table("Parts"))
    assert (share, ours, after, runs_on, why) == ("100.0%", "–", "–", "", "") and before.endswith("s")
    assert "wb.profile_model(net, x)" in driver.panel.python("Model") and not history.exists()

    driver.press("Tune")
    assert searching.wait(120), driver.text
    assert "Running: tuning" in driver.text and not driver.offers("Save")
    assert all(driver.control(name).disabled for name in ("Tune", "Profile", "Start"))
    with pytest.raises(wb.Error, match="Another model is being tuned"):
        wb.profile_model(net, x)
    driver.sweep("Stop")
    tuned = driver.panel.tuned
    assert tuned.interrupted and "Stopped: the tuning of Linear" in driver.text
    assert all(format_time(us) in driver.text for us in tuned.record.times_us.values())
    assert cells(driver.table("Parts"))[0][-2:] == tuned.frame.loc[0, ["runs_on", "reason"]].tolist()
    assert sum("Linear" in label for label, _ in driver.control("Show").options) == 1

    driver.press("Put in the notebook")
    assert "Choose another name" in driver.text and shell.user_ns["tuned"] == 3
    driver.fill(Variable="fast")
    driver.press("Put in the notebook")
    with torch.no_grad():
        torch.testing.assert_close(shell.user_ns["fast"].model(x), net(x))
    driver.fill(**{FILE: "summary.md"})
    driver.press("Save")
    driver.wait_until(lambda: "Wrote" in driver.text)
    assert Path("summary.md").read_text() == wb.report(tuned, "direct.md").read_text()

    driver.fill(**{"Example inputs": "x, x"})
    driver.sweep("Tune")
    assert "failed on the example inputs" in driver.text and driver.panel.tuned is tuned


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "Pick or type the example inputs"),
        ({"Example inputs": "absent"}, "absent raised NameError"),
        ({"Example inputs": "torch.ones("}, "raised SyntaxError"),
        ({"Example inputs": "torch.ones(2)", "Model": "torch.relu"}, "must be a torch.nn.Module"),
        ({"Example inputs": "torch.ones(2)", "Seconds": 0}, "Seconds must be"),
    ],
)
def test_a_mistake_is_a_message(fields, message, torch):
    driver = Driver(wb.Workbench(model=torch.nn.Linear(2, 2), tabs=["Knobs", "Model"], engine="cpu"))
    driver.fill(**fields)
    driver.sweep("Tune")
    assert message in driver.text and not driver.control("Tune").disabled


def test_a_model_that_is_no_module_is_refused():
    with pytest.raises(wb.Error, match=r"model must be a torch\.nn\.Module, not str"):
        wb.Workbench(model="resnet50")
