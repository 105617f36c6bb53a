"""The whole way: `workbench lab`, a real browser, and the mouse."""

import re
import shutil
from urllib.parse import urlsplit

import pandas as pd
import pytest
from panels.lab_server import running_lab

pytestmark = pytest.mark.browser

# Chromium's own look-ups, which no test needs.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def playwright():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    api.expect.set_options(timeout=120_000)
    return api


@pytest.fixture
def page(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as started:
        browser = started.chromium.launch(executable_path=path, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 1100})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def test_a_newcomer_tunes_a_matmul(page, playwright, tmp_path, history):
    expect = playwright.expect
    hosts, scripts_sent, errors = set(), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page.on(
        "websocket", lambda socket: socket.on("framereceived", lambda f: scripts_sent.append(len(f) > 2**20))
    )

    with running_lab(tmp_path, "--LabApp.expose_app_in_browser=True") as lab:
        page.goto(f"{lab.url}?token={lab.token}")
        expect(page.get_by_text("Python 3 (workbench) | Idle")).to_be_visible()
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        panel = page.locator(".wb-panel").first
        start, stop = (panel.get_by_role("button", name=name, exact=True) for name in ("Start", "Stop"))
        expect(panel.locator(".wb-header")).to_contain_text(re.compile("(cpu|cuda) engine"))

        def fill(label, text):
            panel.get_by_label(label, exact=True).fill(text)
            page.keyboard.press("Tab")

        fill("M", "0")
        expect(panel.get_by_role("alert")).to_contain_text("M must be a whole number")
        for size in "MNK":
            fill(size, "192")
        expect(panel.get_by_role("alert")).to_have_count(0)
        panel.get_by_label("Dtype").select_option("f32")
        chip = panel.locator(".wb-chip-row:visible").nth(1).locator("[aria-pressed=true]").first
        knob, dropped = chip.locator("../..").get_attribute("aria-label"), chip.inner_text()
        chip.click()
        fill("Label", "<b>first</b>")
        fill("Budget", "100000")

        start.click()
        expect(panel.locator(".wb-figure .scatterlayer .point").nth(4)).to_be_attached()
        expect(panel.locator(".wb-status")).to_contain_text("Running")
        stop.click()
        expect(panel.locator(".wb-status")).to_contain_text("Stopped")
        expect(panel.locator(".wb-config")).to_contain_text("=")
        expect(panel.locator(".wb-figure .ytitle")).to_contain_text(re.compile(r"Time \((µs|ms)"))
        stored = pd.read_parquet(history)
        trials = stored[~stored.is_baseline]
        # Each trial is a point, and the default has a ring as well.
        expect(panel.locator(".wb-figure .scatterlayer .point")).to_have_count(len(trials) + 1)
        assert stored.problem.str.contains("192x192:192x192").all()
        assert not stored.config.str.contains(f'"{knob}": {dropped}[,}}]').any()

        panel.get_by_role("gridcell", name="<b>first</b>").click()
        expect(panel.locator(".wb-status")).to_contain_text("Past run")

        light = panel.locator(".wb-figure .xtitle").evaluate("title => title.style.fill")
        page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
        expect(panel.locator(".wb-figure .xtitle")).not_to_have_css("fill", light)

        # The rest of the notebook uses the results, and opens a second panel.
        page.get_by_role("heading", name="Use the results").click()
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-below')")
        expect(page.locator(".wb-given")).to_contain_text("gelu_tanh")
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

    assert errors == []
    assert sum(scripts_sent) == 1
    assert hosts <= {"127.0.0.1", None}
