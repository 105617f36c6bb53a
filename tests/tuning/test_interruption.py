"""Ctrl-C and SIGKILL, sent to a real script that has no `__main__` guard."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tuning.processes import is_running, psutil, until
from tuning.scripted import Script
from tuning.twins import by_knob, doubling, sweep

import workbench as wb

# CPU configs go in batches. With one core, the first four finish before the fifth compiles.
SCRIPT = """
import json, os, signal, sys
from pathlib import Path
import numpy as np
import workbench as wb

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print("started")
args = {"y": np.zeros(1, np.float32)}
kernel = wb.Kernel(Path(sys.argv[1]), "one", args=args, expect=[1], knobs={"V": range(6)})
result = wb.sweep(kernel, strategy=sys.argv[2], progress=False)
heavy = "cuda.bindings pycuda pynvml ipywidgets anywidget IPython plotly dask distributed torch triton"
loaded = [name for name in heavy.split() if name in sys.modules]
print(json.dumps({"interrupted": result.interrupted, "reused": list(result.frame.reused), "loaded": loaded}))
"""

# The last config waits at the gate, which is a pipe, in the compiler or in the kernel.
STALLS = {
    "compiler": "#if V == %d\n#include GATE\n#endif\nvoid one(float *y) { *y = 1; }",
    "kernel": 'void one(float *y) { if (V == %d) { FILE *f = fopen(GATE, "r"); getc(f); fclose(f); }'
    "*y = 1; }",
}


class Stalled:
    """A script that has stored some rows, and whose compiler or kernel is now stuck."""

    def __init__(self, folder, strategy, stall, last):
        self.gate, self._command = folder / "gate.h", [sys.executable, "tune.py", "one.c", strategy]
        self._folder, self._scripts = folder, []
        (folder / "tune.py").write_text(SCRIPT)
        source = (STALLS[stall] % last).replace("GATE", f'"{self.gate}"')
        (folder / "one.c").write_text(f"#include <stdio.h>\n{source}")

    def __enter__(self):
        os.mkfifo(self.gate)
        self.script = self.start()
        try:
            self._held = until(self._open_gate)
            until(lambda: len(wb.History().rows()) >= 4)
        except BaseException:
            self.script.kill()
            raise
        self.children = psutil.Process(self.script.pid).children(recursive=True)
        return self

    def __exit__(self, *exception):
        os.close(self._held)
        for script in self._scripts:
            script.kill()
            script.communicate()

    def start(self):
        environment = {**os.environ, "PYTHONPATH": str(Path(wb.__file__).parent.parent)}
        options = {"cwd": self._folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
        self._scripts.append(subprocess.Popen(self._command, **options))
        return self._scripts[-1]

    def _open_gate(self):
        try:
            return os.open(self.gate, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # nobody is reading yet
            return None


def report_of(script):
    started, report = script.stdout.read().splitlines()
    assert started == "started" and script.wait() == 0
    return json.loads(report)


def last_config(monkeypatch, strategy):
    with monkeypatch.context() as patch:
        script = Script(patch)
        sweep(doubling(knobs={"V": range(6)}), strategy=strategy, history=False)
        return script.measured()[-1]


def test_ctrl_c_returns_the_partial_result(tmp_path, history):
    with Stalled(tmp_path, "exhaustive", "kernel", 5) as stalled:
        stalled.script.send_signal(signal.SIGINT)
        report = report_of(stalled.script)
        assert stalled.children and not any(map(is_running, stalled.children))
    assert report["interrupted"] and 4 <= len(report["reused"]) == len(pd.read_parquet(history)) < 6
    assert report["loaded"] == []


@pytest.mark.parametrize(
    ("strategy", "stall"), [("exhaustive", "compiler"), ("random", "kernel"), ("model", "compiler")]
)
def test_after_sigkill_no_child_is_left_and_only_the_rest_is_measured(
    tmp_path, history, monkeypatch, strategy, stall
):
    with Stalled(tmp_path, strategy, stall, last_config(monkeypatch, strategy)) as stalled:
        assert len(stalled.children) >= (3 if stall == "compiler" else 2)
        stalled.script.kill()
        until(lambda: not any(map(is_running, stalled.children)))
        before = set(pd.read_parquet(history).trial_id)
        stalled.gate.unlink()
        # Were the gate a header that exists, the source would count as edited.
        stalled.gate.symlink_to(os.devnull)
        report = report_of(stalled.start())
    assert not report["interrupted"] and len(report["reused"]) == 6
    assert 4 <= sum(report["reused"]) == len(before) < 6
    after = wb.History().frame()
    assert len(after) == len(by_knob(after)) == 6 and set(after.status) == {"ok"}
    assert before < set(after.trial_id)
