"""Start and Stop in a real kernel, pressed by the messages that a browser would send."""

import ast
import os
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from jupyter_client.manager import KernelManager
from panel_driver import Driver
from panels.lab_server import survivors
from panels.own_kernel import kernel_manager

import workbench as wb

PATIENCE_S = 180

OPEN_PANEL = """
import workbench as wb
from panel_driver import Driver

panel = wb.Workbench(engine={engine!r})
driver = Driver(panel)
driver.fill(M=512, N=512, K=512)
driver.open("Sweep").fill(Budget=100_000)
panel
"""


class Notebook:
    def __init__(self, folder):
        here = Path(__file__).parent
        paths = [str(here), str(here.parent.parent), os.environ.get("PYTHONPATH", "")]
        self.manager = kernel_manager(KernelManager, folder)
        env = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "IPYTHONDIR": str(folder / "ipython")}
        self.manager.start_kernel(cwd=folder, env=os.environ | env)
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.printed = []
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE_S)

    def run(self, code, cell="other", expressions=None):
        content = {"code": code, "silent": False, "user_expressions": expressions or {}}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell})
        self.client.shell_channel.send(request)
        while True:
            reply = self.client.get_shell_msg(timeout=PATIENCE_S)
            if reply["parent_header"]["msg_id"] == request["header"]["msg_id"]:
                assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
                self._collect_printed()
                return reply["content"]

    def value(self, expression):
        answer = self.run("", expressions={"it": f"repr({expression})"})["user_expressions"]["it"]
        assert answer["status"] == "ok", "\n".join(answer["traceback"])
        return ast.literal_eval(ast.literal_eval(answer["data"]["text/plain"]))

    def press(self, label):
        comm_id = self.value(f"driver.control({label!r}).model_id")
        content = {"comm_id": comm_id, "data": {"method": "custom", "content": {"event": "click"}}}
        self.client.shell_channel.send(self.client.session.msg("comm_msg", content))

    def wait_until(self, expression):
        deadline = time.monotonic() + PATIENCE_S
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, self.value("driver.text")
            assert not self.value("'wb-error\"' in driver.html"), self.value("driver.text")
            time.sleep(0.05)

    def start_sweep(self):
        """Returns the processes that work for it."""
        self.press("Start")
        self.wait_until("'Running' in driver.text and len(panel.frame) >= 4")
        workers = self.process.children(recursive=True)
        assert workers
        return workers

    def _collect_printed(self):
        while self.client.iopub_channel.msg_ready():
            message = self.client.get_iopub_msg()
            if message["msg_type"] in ("stream", "error"):
                self.printed.append(message["content"])


@pytest.fixture
def notebook(tmp_path, history, engine):
    opened = Notebook(tmp_path)
    try:
        opened.run(OPEN_PANEL.format(engine=engine), cell="panel")
        yield opened
    finally:
        opened.client.stop_channels()
        if opened.manager.has_kernel:
            opened.manager.shutdown_kernel(now=True)


def test_stop_keeps_the_results_and_leaves_no_worker(notebook, history, engine):
    assert f"{engine} engine" in notebook.value("driver.text")
    for runs in (1, 2):
        notebook.run("driver.control('Stored trials').value = False")
        workers = notebook.start_sweep()
        notebook.press("Stop")
        notebook.wait_until("not driver.control('Start').disabled")

        assert notebook.value("panel.result.interrupted")
        assert "Stopped" in notebook.value("driver.text")
        assert notebook.value("int((panel.result.frame.status == 'ok').sum())") >= 3
        stored = pd.read_parquet(history)
        assert set(notebook.value("panel.frame.trial_id.tolist()")) <= set(stored.trial_id)
        assert set(stored.engine) == {engine}
        assert notebook.value("len(driver.open('History').table('Past runs').rows)") == runs
        notebook.run("wb.release()")
        assert survivors([*workers, *notebook.process.children(recursive=True)]) == []
    assert notebook.printed == []


def test_running_the_cell_again_stops_its_sweep(notebook, engine):
    workers = notebook.start_sweep()
    notebook.run("first = panel")
    notebook.run(OPEN_PANEL.format(engine=engine), cell="panel")
    notebook.wait_until("first.result is not None")
    assert notebook.value("first.result.interrupted")
    notebook.run("wb.release()")
    assert survivors(workers) == []


def test_shutting_the_kernel_down_keeps_the_results_and_leaves_no_worker(notebook, history):
    workers = notebook.start_sweep()
    shown = notebook.value("panel.frame.trial_id.tolist()")
    notebook.manager.shutdown_kernel()
    assert survivors(workers) == []
    assert set(shown) <= set(pd.read_parquet(history).trial_id)


def test_a_run_that_was_killed_is_resumed_by_a_new_kernel(notebook, tmp_path, history, engine):
    notebook.run("driver.fill(Label='cut short')")
    workers = notebook.start_sweep()
    notebook.wait_until("len(wb.History().frame()) >= 2")
    notebook.process.kill()
    assert survivors([notebook.process, *workers]) == []
    before = wb.History(history).frame()

    driver = Driver(wb.Workbench(engine=engine))
    assert "Resume continues the sweep “cut short”" in driver.text
    driver.open("Sweep").fill(Budget=len(before) + 1)
    driver.sweep("Resume")
    assert f"Done: {len(before) + 1} of {len(before) + 1} trials" in driver.text
    assert set(before.trial_id) < set(driver.panel.frame.trial_id)
    assert driver.panel.graph.inputs["a"].shape == (512, 512)
    assert wb.History(history).runs()[["label", "finished"]].values.tolist() == [["cut short", True]]
