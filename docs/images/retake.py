"""Retakes the manual's pictures of the panel. Their trials are those of the sample history.

With a folder as its argument, it sweeps on this machine and writes every tab in both themes there instead.
"""

import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))
from panels.lab_page import EXPOSED, LabPage, chromium, expect  # noqa: E402
from panels.lab_server import running_lab  # noqa: E402

# The manual's pictures, by tab and theme.
NAMES = {
    ("Tiles", "Light"): "panel-tiles",
    ("Graph", "Light"): "panel-graph",
    ("Analyse", "Dark"): "panel-analyse",
}
TABS = ("Sweep", "Analyse", "Problems", "Model", "History", "Knobs", "Tiles", "Graph", "Kernel")


def run(ui, button):
    ui.button(button).click()
    expect(ui.button("Stop")).to_be_enabled()
    expect(ui.button("Start")).to_be_enabled()


def fill_the_panel(ui):
    ui.open("Problems")
    run(ui, "Collect")
    ui.open("Graph")
    for size in "MNK":
        ui.fill(size, "1024")
    ui.open("Sweep")
    ui.fill("Budget", "60")
    run(ui, "Start")
    ui.open("Analyse")
    if ui.find(".wb-account").inner_text() and ui.button("Measure the roofs").count():
        run(ui, "Measure the roofs")


def photograph_a_recorded_sweep(ui):
    ui.open("History")
    ui.control("History").select_option("recorded: sample-history")
    ui.fill("Filter", "21504x1024:1024x4096")
    expect(ui.find("tbody tr")).to_have_count(1)
    ui.button("Open").click()
    ui.page.mouse.move(0, 0)
    ui.page.wait_for_timeout(3000)
    whole, details = ui.panel.bounding_box(), ui.find(".wb-trial").bounding_box()
    ui.page.screenshot(path=HERE / "panel.png", clip=whole | {"height": details["y"] - whole["y"] - 4})


def photograph_an_open_file(ui, home):
    shutil.copytree(HERE.parent.parent / "tests" / "fixtures" / "own_files", home / "project")
    ui.open("Graph")
    ui.open("Kernel")
    ui.type("Source file", "project/training.cu\n")
    ui.control("Kernel").select_option("scale_rows (training.cu:11)")
    expect(ui.find(".wb-compiler")).to_contain_text("It compiles with block_size")
    ui.page.mouse.move(0, 0)
    ui.panel.screenshot(path=HERE / "panel-kernel.png")


def photograph_a_tuned_model(ui, home):
    """`benchmarks/models.py resnet50 --keep` wrote the file, on an H200."""
    shutil.copy(HERE / "resnet50.json", home)
    ui.open("Model")
    ui.type("Open a report, history or saved file", "resnet50.json\n")
    expect(ui.panel).to_contain_text("times as fast")
    ui.page.mouse.move(0, 0)
    ui.page.wait_for_timeout(3000)
    whole, row = ui.panel.bounding_box(), ui.find("tbody tr").nth(5).bounding_box()
    ui.page.screenshot(path=HERE / "panel-model.png", clip=whole | {"height": row["y"] - whole["y"]})


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        home = Path(name)
        with running_lab(home, EXPOSED, "--notebook-dir", name) as lab:
            ui = LabPage(browser, height=2000, device_scale_factor=1 if folder else 1.5)
            ui.new_notebook(lab, home, "import workbench as wb\nwb.Workbench()")
            ui.run_cell()
            if folder:
                fill_the_panel(ui)
            else:
                photograph_an_open_file(ui, home)
                ui.open("Operations")
                photograph_a_recorded_sweep(ui)
                photograph_a_tuned_model(ui, home)
            for tab in TABS if folder else [tab for tab, _ in NAMES]:
                ui.open(tab)
                ui.page.wait_for_timeout(3000)  # a change of theme would stall the tab's widgets as they load
                if tab == "Graph":
                    ui.control("Preset").select_option("MLP")
                    ui.node("w1").click()
                for theme in ("Light", "Dark"):
                    if folder or (tab, theme) in NAMES:
                        ui.set_theme(theme)
                        ui.page.mouse.move(0, 0)
                        ui.page.wait_for_timeout(3000)
                        path = folder / f"{tab}-{theme}.png" if folder else HERE / f"{NAMES[tab, theme]}.png"
                        ui.panel.screenshot(path=path)


if __name__ == "__main__":
    main()
