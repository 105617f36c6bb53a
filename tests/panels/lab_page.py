"""A panel in a real JupyterLab, in Chromium. The tests, the benchmark and the manual's pictures share it."""

import contextlib
import itertools
import json
import shutil
import uuid
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
EXPOSED = "--LabApp.expose_app_in_browser=True"
# Chromium's own look-ups, which no test needs.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def chromium_path():
    """The headless shell is the same engine, and saves seconds a launch by having no windows to draw."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as started:
        browser = started.chromium.launch(executable_path=chromium_path(), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


class LabPage:
    """It notes the page's errors, the hosts that it asks, and how often each library is sent to it."""

    def __init__(self, browser, *, width=1280, height=1400, **options):
        self.page = page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(PATIENCE_MS)
        self.errors, self.hosts, self.plotly_sent, self.codemirror_sent = [], set(), 0, 0
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda request: self.hosts.add(urlsplit(request.url).hostname))
        page.on("websocket", lambda socket: socket.on("framereceived", self._count_libraries))
        self.panel = page.locator(".wb-panel").first

    def _count_libraries(self, frame):
        self.plotly_sent += isinstance(frame, bytes) and b"* plotly.js v" in frame
        self.codemirror_sent += isinstance(frame, bytes) and b"/* CodeMirror 6" in frame

    def visit(self, url):
        self.page.goto(url)
        expect(self.page.get_by_text("Python 3 (workbench) | Idle")).to_be_visible()

    def new_notebook(self, lab, folder, *cells):
        """`folder` is the server's root."""
        name = uuid.uuid4().hex[:8]
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        notebook = {
            "cells": [blank | {"id": str(number), "source": code} for number, code in enumerate(cells)],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        (folder / f"{name}.ipynb").write_text(json.dumps(notebook))
        self.visit(f"{lab.origin}/lab/workspaces/{name}/tree/{name}.ipynb?token={lab.token}")

    def run_cell(self, number=0):
        self.page.locator(".jp-CodeCell .jp-InputArea .cm-content").nth(number).click()
        self.page.keyboard.press("Control+Enter")

    def command(self, name, **arguments):
        self.page.evaluate("([name, all]) => void jupyterapp.commands.execute(name, all)", [name, arguments])

    def shut_down(self):
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        self.page.close()

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def find(self, selector):
        return self.panel.locator(selector).filter(visible=True)

    def control(self, label):
        return self.panel.get_by_label(label, exact=True).filter(visible=True)

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def open(self, tab):
        self.panel.get_by_role("tab", name=tab, exact=True).click()

    def type(self, label, text):
        """Replaces the text of a field or an editor, key by key. The focus stays there."""
        self._select_all(label)
        self.page.keyboard.type(text) if text else self.page.keyboard.press("Delete")

    def paste(self, label, text):
        """Likewise through the clipboard, so that an editor does not indent it."""
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self._select_all(label)
        self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        self.page.keyboard.press("Control+v")

    def fill(self, label, text):
        """Types, and leaves by Tab."""
        self.type(label, text)
        if self.control(label).get_attribute("contenteditable"):
            self.page.keyboard.press("Escape")
        self.page.keyboard.press("Tab")

    def _select_all(self, label):
        self.control(label).click()
        self.page.keyboard.press("Control+a")

    def lines(self, label):
        """Of an editor. Only those near its visible part are on the page."""
        return self.control(label).locator(".cm-line")

    def upload(self, name, content, button="Choose a file"):
        with self.page.expect_file_chooser() as chooser:
            self.panel.get_by_role("button", name=button).click()
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    def node(self, name):
        return self.find(f'.wb-node[data-name="{name}"]')

    def drag(self, source, target, by=(0, 0)):
        def middle(locator):
            box = locator.bounding_box()
            return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

        target.wait_for()
        source.hover()
        x, y = middle(target)
        self.page.mouse.down()
        self.page.mouse.move(x + by[0], y + by[1], steps=4)
        self.page.mouse.up()

    def expect_status(self, words):
        expect(self.find(".wb-status")).to_contain_text(words)

    def expect_tidy(self):
        """No message of a mistake, and nothing that sticks out of the panel."""
        expect(self.panel.get_by_role("alert")).to_have_count(0)
        assert self.panel.evaluate("panel => panel.scrollWidth <= panel.clientWidth")

    def overlaps(self, selector):
        """The texts of each pair of these elements that cover one another."""
        found = self.find(selector).evaluate_all(
            "all => all.map((each) => [each.innerText, each.getBoundingClientRect().toJSON()])"
        )
        return [
            (first, second)
            for (first, a), (second, b) in itertools.combinations(found, 2)
            if min(a["right"], b["right"]) - max(a["left"], b["left"]) > 1
            and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 1
        ]
