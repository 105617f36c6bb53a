"""Redraws the manual's pictures of recorded trials: a report, and time against workspace and energy."""

import sys
import tempfile
from pathlib import Path

import workbench as wb

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from panels.lab_page import chromium  # noqa: E402


def photograph(browser, html, name, width, height):
    page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=1.5)
    page.goto(html.as_uri())
    page.wait_for_timeout(3000)
    page.screenshot(path=HERE / f"{name}.png")


def main():
    history = wb.History(ROOT / "data/sample-history")
    frame = history.frame()
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        report, plot, matmuls = Path(name, "report.html"), Path(name, "plot.html"), Path(name, "matmuls")
        history.export(matmuls, run="BERT")
        wb.report(matmuls, report, title="BERT's matmuls")
        photograph(browser, report, "report", 1100, 760)
        figure = wb.plots.workspace(frame[frame.problem_name.str.startswith("workspace/")])
        figure.update_layout(height=380).write_html(plot, config={"displayModeBar": False})
        photograph(browser, plot, "workspace", 820, 400)
        figure = wb.plots.energy_front(wb.History(ROOT / "data/energy-sweep").frame())
        figure.update_layout(height=380).write_html(plot, config={"displayModeBar": False})
        photograph(browser, plot, "energy-front", 820, 400)


if __name__ == "__main__":
    main()
