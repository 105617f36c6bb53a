"""Processes are kept warm between sweeps, and nothing of one sweep reaches the next."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tuning.processes import is_running, psutil, until
from tuning.twins import DOUBLE, X, doubling, statuses, sweep

import workbench as wb
from workbench.tuning.workers import standby
from workbench.tuning.workers.worker_host import WorkerHost


def helpers(module=""):
    found = set()
    for process in psutil.Process().children(recursive=True):
        try:
            if f"workbench.tuning.workers.{module}" in " ".join(process.cmdline()):
                found.add(process)
        except psutil.NoSuchProcess:
            pass
    return found


def measurers():
    """The forks, without their template."""
    workers = helpers("worker")
    return {process for process in workers if process.parent() in workers}


def passes(subject):
    return set(sweep(subject, history=False).frame.status) == {"ok"}


def edited(engine="cpu", **options):
    """New to the cache of compiled kernels."""
    return doubling(engine, f"{DOUBLE} // {os.urandom(8).hex()}", **{"knobs": {"V": [0]}} | options)


def returning(function, expected):
    return wb.Function(lambda: np.float32(function()), args={}, expect=np.float32(expected))


def test_a_second_sweep_starts_no_interpreter_and_release_ends_them(engine):
    wb.release()
    assert passes(edited(engine))
    kept = helpers()
    assert helpers("compile_server") and helpers("worker")
    assert passes(edited(engine)) and helpers() == kept
    wb.release()
    assert not any(map(is_running, kept))


def test_they_end_when_idle_or_at_once(monkeypatch):
    monkeypatch.setenv(standby.VARIABLE, "0.3")
    wb.release()
    assert passes(edited())
    until(lambda: not helpers())
    monkeypatch.setenv(standby.VARIABLE, "0")
    assert passes(edited()) and not helpers()


@pytest.mark.parametrize("text", ["soon", "-1", "nan", "inf"])
def test_a_bad_idle_time_is_named(monkeypatch, text):
    monkeypatch.setenv(standby.VARIABLE, text)
    with pytest.raises(wb.Error, match=f"WORKBENCH_KEEP_WARM .* not '{text}'"):
        sweep(doubling())


def test_processes_that_were_killed_while_idle_cost_no_verdict(engine):
    assert passes(edited(engine))
    for process in helpers():
        process.kill()
    assert passes(edited(engine))


def test_a_kernels_statics_and_environment_start_afresh():
    source = """
    #include <stdlib.h>
    #include <unistd.h>
    static int owner;
    KERNEL twice(float *y, const float *x, int n) {
        if (!owner && getenv("LEFT_BEHIND")) return;
        if (!owner) owner = getpid(), setenv("LEFT_BEHIND", "1", 1);
        EACH(i, n) y[i] = 2 * x[i];
    }"""
    kernel = doubling(source=source, knobs={"V": [0]})
    assert passes(kernel) and not measurers() and passes(kernel)


def test_a_function_sees_what_has_changed_and_not_what_the_last_left(monkeypatch, tmp_path):
    def spoil():
        np.left_behind = True
        return 1

    assert passes(returning(spoil, 1))
    assert passes(returning(lambda: hasattr(np, "left_behind"), 0))
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "7"))
    assert passes(returning(lambda: int(os.environ["WORKBENCH_HISTORY"][-1]), 7))
    monkeypatch.setenv("SOME_SETTING", "3")
    assert passes(returning(lambda: int(os.environ["SOME_SETTING"]), 3))
    (tmp_path / "number").write_text("5")
    monkeypatch.chdir(tmp_path)
    assert passes(returning(lambda: int(Path("number").read_text()), 5))


def test_an_edited_module_is_read_again(engine, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    geometry = {"cpu": "def rule(V): return {}", "cuda": "def rule(V): return 128 * {}"}[engine]
    for value in (1, 100):
        (tmp_path / "users_rules.py").write_text(geometry.format(value))
        monkeypatch.delitem(sys.modules, "users_rules", raising=False)
        importlib.invalidate_caches()
        if engine == "cpu":
            assert passes(returning(lambda: eval("__import__('users_rules').rule(0)"), value))
        else:
            kernel = edited(engine, block=importlib.import_module("users_rules").rule)
            assert statuses(sweep(kernel).frame) == {0: "ok" if value == 1 else "invalid"}


def test_sweeps_in_two_threads_share_nothing(engine):
    kernels = [edited(engine), edited(engine, expect={"y": 3 * X})] * 2
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(passes, kernels)) == [True, False] * 2


SCRIPT = """
import os, sys, time
import numpy as np
import workbench as wb

def sweep():
    kernel = wb.Kernel("void one(float *y) { *y = 1; }", "one", args={"y": np.zeros(1, "f")}, expect=[1])
    return wb.sweep(kernel, history=False, progress=False).frame.status[0]

sweep()
if not (fork := os.fork()):
    print(sweep(), flush=True)
    sys.exit()  # which must not end its parent's processes
os.waitpid(fork, 0)
if not (fork := os.fork()):
    sys.stdin.read()
    os._exit(0)
print(fork, flush=True)
time.sleep(100)
"""


def test_a_fork_neither_uses_them_nor_keeps_them_alive():
    environment = {**os.environ, "PYTHONPATH": str(Path(wb.__file__).parent.parent)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, **pipes) as script:
        try:
            assert script.stdout.readline() == "ok\n"
            fork = psutil.Process(int(script.stdout.readline()))
            kept = set(psutil.Process(script.pid).children(recursive=True)) - {fork}
            assert kept and all(map(is_running, kept))
        finally:
            script.kill()
        until(lambda: not any(map(is_running, kept)))
        assert is_running(fork)


@pytest.mark.gpu
def test_a_gpu_worker_stays_until_a_fault_and_new_data_gets_new_buffers():
    assert passes(edited("cuda"))
    (worker,) = measurers()
    args = {"y": np.zeros_like(X), "x": X + 1, "n": np.int32(X.size)}
    assert passes(edited("cuda", args=args, expect={"y": 2 * (X + 1)}))
    assert not passes(edited("cuda", args=args))
    assert passes(edited("cuda")) and measurers() == {worker}
    assert not passes(doubling("cuda", DOUBLE.replace("y[i]", "*(float *)8"), knobs={"V": [0]}))
    assert not is_running(worker) and passes(edited("cuda"))


@pytest.mark.gpu
def test_an_idle_worker_leaves_when_the_gpu_has_no_room_for_it(monkeypatch):
    assert passes(edited("cuda")) and measurers()
    monkeypatch.setattr(WorkerHost, "_ask", lambda *request: False)
    until(lambda: not measurers())


@pytest.mark.gpu
def test_a_kept_worker_checks_new_code_against_its_own_first_config():
    for factor in "23":
        assert passes(doubling("cuda", DOUBLE.replace("2 *", f"{factor} *"), expect=None))


@pytest.mark.gpu
def test_after_the_users_python_a_spare_worker_opens_the_gpu():
    kernel = edited("cuda", verify=lambda y, x: bool((y == 2 * x).all()))
    assert passes(kernel) and not measurers()
    (spare,) = until(measurers)
    assert passes(edited("cuda")) and measurers() == {spare}
    assert passes(kernel) and not is_running(spare)
