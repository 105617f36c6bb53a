"""The Graph tab in a real JupyterLab, with real keys and clicks."""

import pandas as pd
import psutil
import pytest
from panels.lab_server import running_lab, survivors

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

from panels.lab_page import EXPOSED, LabPage, chromium, chromium_path  # noqa: E402

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not chromium_path(), reason="chromium is not on PATH")]

OPEN_PANEL = "import workbench as wb\npanel = wb.Workbench(engine='cpu')\npanel"


@pytest.fixture
def ui():
    with chromium() as browser:
        page = LabPage(browser, width=900, height=1700)
        yield page
        assert page.errors == []
        assert page.hosts <= {"127.0.0.1", None}


def test_drawing_a_graph_and_writing_a_kernel(ui, tmp_path, history):
    with running_lab(tmp_path, EXPOSED, "--notebook-dir", str(tmp_path)) as lab:
        ui.new_notebook(lab, tmp_path, OPEN_PANEL, "sorted(node.op for node in panel.graph.nodes.values())")
        ui.run_cell()
        look_at_the_presets(ui)
        add_a_value(ui)
        type_in_the_other_editors(ui)
        draw_with_the_mouse(ui, tmp_path / "graph.json")
        edit_with_the_keyboard(ui)
        ui.run_cell(1)
        expect(ui.page.locator(".jp-OutputArea-output").last).to_have_text(
            "['matmul', 'relu', 'tensor', 'tensor']"
        )
        replace_a_file(ui, tmp_path / "graph.json")
        source = type_in_the_editor(ui)
        mend_a_kernel(ui, source)
        type_and_start_at_once(ui, history)
        expect(ui.page.locator(".jp-CodeCell")).to_have_count(2)
        restart_during_a_sweep(ui, lab)
    assert ui.codemirror_sent == 1


def look_at_the_presets(ui):
    for preset, name in (("MLP", "w1"), ("Attention matmuls", "q"), ("Matmul", "a")):
        ui.control("Preset").select_option(preset)
        ui.node(name).click()
        expect(ui.control("name")).to_have_value(name)
        assert ui.overlaps(".wb-node, .wb-group-label, .wb-inspector, .wb-button, .wb-field") == []


def add_a_value(ui):
    ui.open("Knobs")
    ui.find(".wb-chip-row input").first.click()
    ui.page.keyboard.type("37\n")
    expect(ui.button("37")).to_have_attribute("aria-pressed", "true")
    ui.button("37").click()
    ui.expect_status("Ready: ")
    ui.open("Graph")


def type_in_the_other_editors(ui):
    keys = ui.page.keyboard
    for tabs, label in ((["Tiles"], "Lowering config"), (["Problems", "Paste"], "Problems to read")):
        for tab in tabs:
            ui.open(tab)
        lines = ui.lines(label)
        expect(lines.first).to_contain_text("2")
        before = lines.all_text_contents()
        ui.type(label, "a\nb")
        keys.press("Tab")
        assert lines.all_text_contents() == ["a", "b  "]
        expect(ui.panel.get_by_role("alert")).to_have_count(1)  # so Python has the text
        keys.press("Control+f")
        keys.type("b\n")
        expect(ui.find(".cm-searchMatch")).to_have_count(1)
        keys.press("Escape")
        for _ in range(10):
            if lines.all_text_contents() != before:
                keys.press("Control+z")
        assert lines.all_text_contents() == before
        expect(ui.panel.get_by_role("alert")).to_have_count(0)
    ui.open("Graph")


def draw_with_the_mouse(ui, file):
    ui.control("Preset").select_option("Empty canvas")
    expect(ui.find(".wb-node")).to_have_count(0)
    for op, name in (("tensor", "x"), ("tensor", "x_1"), ("matmul", "matmul")):
        ui.button(op).click()
        expect(ui.node(name)).to_have_attribute("aria-pressed", "true")
    expect(ui.node("matmul")).to_contain_text("Nothing is connected to b.")
    ui.button("tensor").click()
    ui.type("shape", "many\n")
    expect(ui.node("x_2")).to_contain_text("many")
    assert ui.overlaps(".wb-node:not(.wb-faulty), .wb-node-error") == []
    ui.button("Delete").click()
    ui.node("matmul").click()
    save_and_load_half_a_graph(ui, file)
    ui.drag(ui.node("x").locator(".wb-result"), ui.node("matmul").locator("[data-position='1']"))
    expect(ui.node("matmul")).to_contain_text("512×512 f32")

    ui.node("x").click()
    expect(ui.control("name")).to_have_value("x")
    ui.type("shape", "48x64\n")
    expect(ui.node("matmul")).to_contain_text("inner sizes must match")
    ui.page.keyboard.press("Control+z")
    expect(ui.control("shape")).to_have_value("512, 512")
    ui.type("shape", "512x64\n")
    expect(ui.node("matmul")).to_contain_text("512×64 f32")

    ui.drag(ui.button("output"), ui.node("matmul"), by=(0, 120))
    ui.drag(ui.node("matmul").locator(".wb-result"), ui.node("y"))
    expect(ui.find(".wb-group")).to_contain_text("33.55 MFLOP")
    ui.drag(ui.node("y").locator("[data-position='0']"), ui.node("y"), by=(-120, 0))
    expect(ui.node("y")).to_contain_text("Nothing is connected to it.")
    ui.button("Undo").click()
    ui.expect_status("Ready: ")

    first, second = (ui.node("matmul").locator(f"[data-position='{position}']") for position in (0, 1))
    ui.drag(first, second)
    expect(ui.node("matmul")).to_contain_text("Nothing is connected to a.")
    ui.page.keyboard.press("Control+z")
    expect(ui.node("matmul")).to_contain_text("512×64 f32")

    def place():
        return ui.node("y").evaluate("node => node.style.left")

    before = place()
    ui.drag(ui.node("y"), ui.node("y"), by=(60, 0))
    assert place() != before
    ui.button("Undo").click()
    expect(ui.node("y")).to_have_css("left", before)
    ui.node("y").click()
    for _ in range(3):  # the key repeats
        ui.page.keyboard.down("ArrowRight")
    ui.page.keyboard.up("ArrowRight")
    expect(ui.node("y")).not_to_have_css("left", before)
    ui.page.keyboard.press("Control+z")
    expect(ui.node("y")).to_have_css("left", before)


def save_and_load_half_a_graph(ui, file):
    ui.button("Save").dblclick()
    expect(ui.panel).to_contain_text("It is unfinished")
    assert file.exists()
    ui.button("Delete").click()
    expect(ui.node("matmul")).to_have_count(0)
    ui.button("Load").click()
    expect(ui.node("matmul")).to_contain_text("Nothing is connected to b.")
    ui.type("File", "absent.json")
    ui.button("Load").click()
    expect(ui.panel).to_contain_text("Cannot read")
    expect(ui.panel).not_to_contain_text("Loaded")
    ui.fill("File", "")
    expect(ui.panel).not_to_contain_text("Cannot read")


def replace_a_file(ui, file):
    ui.button("Save").dblclick()
    ui.button("Keep it").click()
    expect(ui.panel).to_contain_text("Nothing was written")
    assert '"relu"' not in file.read_text()
    ui.button("Save").click()
    ui.button("Replace").click()
    expect(ui.panel).to_contain_text("Saved as")
    assert '"relu"' in file.read_text()


def edit_with_the_keyboard(ui):
    keys = ui.page.keyboard
    ui.node("matmul").focus()
    ui.button("relu").focus()
    keys.press("Enter")
    expect(ui.node("relu")).to_have_attribute("aria-pressed", "true")
    ui.node("y").focus()
    ui.control("tensor").select_option(label="relu")
    expect(ui.find(".wb-group")).to_contain_text("matmul + 1 fused")
    ui.node("relu").focus()
    keys.type("dd")  # which JupyterLab would take for "delete this cell"
    keys.press("Delete")
    expect(ui.node("relu")).to_have_count(0)
    keys.press("Control+z")
    expect(ui.find(".wb-group")).to_contain_text("matmul + 1 fused")
    ui.panel.get_by_role("tab", name="Graph").focus()
    keys.press("ArrowRight")
    expect(ui.find(".wb-chip-row").first).to_contain_text("solvers")
    keys.press("Home")


def type_in_the_editor(ui):
    """It leaves the example as it was, and gives its text."""
    keys, lines = ui.page.keyboard, ui.lines("Source")
    ui.open("Kernel")
    expect(ui.find(".wb-compiler")).to_contain_text("It compiles")
    expect(ui.find(".tok-keyword").first).to_have_text("const")
    example = lines.all_text_contents()
    ui.control("Source").click()
    keys.press("Control+End")
    keys.type("{\ndd;")
    for key in ("Shift+Enter", "Tab", "b", ";", "Enter", "}"):
        keys.press(key)
    assert lines.all_text_contents()[-4:] == ["{", "  dd;", "    b;", "}"]
    for _ in range(20):
        keys.press("Control+z")
    assert lines.all_text_contents() == example
    keys.press("Control+Shift+Z")
    assert lines.all_text_contents() != example
    keys.press("Control+z")
    keys.press("Control+f")
    keys.type("COLUMNS\n")
    expect(ui.find(".cm-searchMatch")).to_have_count(2)
    for key in ("Escape", "Escape", "Tab"):
        keys.press(key)
    expect(ui.control("Source")).not_to_be_focused()
    return "\n".join(example)


def mend_a_kernel(ui, source):
    ui.paste("Source", source.replace("x[i * n + j]", "oops"))
    ui.expect_status("Not ready: the kernel does not compile")
    expect(ui.find(".cm-lintRange-error").first).to_contain_text("y[j")
    ui.find(".cm-lint-marker-error").hover()
    expect(ui.find(".cm-tooltip")).to_contain_text("oops")
    ui.control("Source").press("Control+z")
    ui.expect_status("Ready: 20 legal")
    expect(ui.find(".cm-lintRange-error")).to_have_count(0)
    assert ui.overlaps(".wb-field, .wb-text-editor, .wb-compiler, .wb-code") == []
    ui.expect_tidy()


def type_and_start_at_once(ui, history):
    ui.paste("Source", "void fill(float *y) { y[0] = 1; while (MODE > 2) {} }")
    expect(ui.control("Bytes a call")).to_have_value("")
    ui.type("Knobs", "MODE = range(3)")
    ui.button("Start").click()
    ui.expect_status("Done: 3 of 3")
    assert set(pd.read_parquet(history).config) == {f'{{"MODE": {mode}}}' for mode in range(3)}


def restart_during_a_sweep(ui, lab):
    ui.open("Graph")
    ui.type("Knobs", "MODE = -1, 3")  # the first ends, and the second hangs
    ui.button("Start").click()
    ui.expect_status("Running")
    processes = psutil.Process(lab.pid).children(recursive=True)
    assert len(processes) > 1
    ui.command("kernelmenu:restart")
    ui.page.get_by_role("button", name="Confirm Kernel Restart").click()
    assert survivors(processes) == []
    ui.run_cell()
    ui.expect_status("Ready: ")
