"""Opening a file in a real JupyterLab, with real keys and clicks."""

import pytest
from panels.lab_server import running_lab

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

from panels.lab_page import LabPage, chromium, chromium_path  # noqa: E402

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not chromium_path(), reason="chromium is not on PATH")]

SOURCE = (
    '#include "step.h"\nvoid clear(float *y) { y[0] = 0; }\n'
    + "\n" * 200
    + "void twice(float *y, const float *x, int n) {\n"
    "  for (int i = 0; i < n; i += STEP) for (int j = 0; j < STEP; j++) y[i + j] = 2 * x[i + j];\n}\n"
)


def test_a_path_is_typed_and_its_form_outlasts_a_bad_one(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "step.h").write_text("#define STEP 4\n")
    (tmp_path / "mine" / "twice.c").write_text(SOURCE)
    with running_lab(tmp_path, "--notebook-dir", str(tmp_path)) as lab, chromium() as browser:
        ui = LabPage(browser)
        ui.new_notebook(lab, tmp_path, "import workbench as wb\nwb.Workbench(engine='cpu')")
        ui.run_cell()
        ui.open("Kernel")
        ui.type("Source file", "mine/twice.c\n")
        expect(ui.lines("Source").filter(has_text="void twice")).to_be_in_viewport()
        ui.button("+ STEP").click()
        ui.expect_status("Ready: 3 legal configs")
        ui.type("Source file", "absent.c\n")
        expect(ui.panel.get_by_role("alert")).to_contain_text("No such file")
        ui.control("Browse").select_option("twice.c")
        expect(ui.control("Knobs")).to_have_text("STEP = 4, 2, 8")
        ui.expect_tidy()
        retune_on_save(ui, tmp_path / "mine" / "twice.c")
        assert ui.errors == []


def retune_on_save(ui, path):
    outcome = ui.find(".wb-retuning")
    ui.button("Re-tune on save").click()
    expect(outcome).to_contain_text("Press Ctrl-S")
    path.write_text(SOURCE.replace("2 * x", "3 * x"))
    expect(outcome).to_contain_text("Now ")
    ui.lines("Source").filter(has_text="3 * x").click()
    for key in ("End", "x", "Control+s"):
        ui.page.keyboard.press(key)
    expect(outcome).to_contain_text("Not tuned")
    for key in ("Backspace", "Space", "Control+s"):
        ui.page.keyboard.press(key)
    expect(outcome).to_contain_text("Before: ")
    ui.expect_status("Done: 3 of 3 trials.")
    expect(ui.control("Source")).to_be_focused()
    ui.expect_tidy()
