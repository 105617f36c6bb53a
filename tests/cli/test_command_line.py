import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from workbench.tuning.search.run import Run

SMALL = "16x16:16x16"


def trials(folder=None):
    return [row for row in wb.History(folder).rows() if not row["is_baseline"]]


def test_tune_stores_checked_rows_that_a_plan_then_uses(workbench, engine):
    line = f"tune --engine {engine} --dt=bf16 --wtag=ba 24x40:40x16 --budget 2 --history runs --label first"
    status, output, errors = workbench(line)
    assert (status, errors) == (0, "")
    assert f"Tuning with the {engine} engine" in output and "best:" in output
    assert [(row["status"], row["label"]) for row in trials("runs")] == [("ok", "first")] * 2
    assert trials() == []
    (problem,) = wb.read_problems("--dt=bf16 --wtag=ba 24x40:40x16")
    assert wb.plan(problem.graph, engine=engine, history="runs").origins == ["stored"]


def test_rows_are_reused_unless_fresh(workbench):
    line = f"tune --engine=cpu --budget=1 {SMALL}"
    for extra, stored in (("", 1), ("", 1), ("--fresh", 2)):
        assert workbench(f"{line} {extra}")[0] == 0 and len(trials()) == stored


def test_a_batch_file_is_one_run_and_a_skipped_problem_gives_status_1(workbench, tmp_path):
    text = f"# two layers\n{SMALL}_na*2 16x8:8x16 {SMALL}_nb*3 0x8:8x8\n--dt=f4_e2m1 {SMALL}\n"
    (tmp_path / "my layers").write_text(text)
    status, output, _ = workbench("tune --engine cpu --budget 1 'my layers'")
    assert status == 1 and "Skipped" in output and "f4_e2m1" in output and "nothing to tune" in output
    rows = trials()
    assert [(row["k"], row["weight"]) for row in rows] == [(16, 5), (8, 1)]
    assert len({row["run_id"] for row in rows}) == 1


def test_knobs_are_fixed_or_swept(workbench):
    fixed = " ".join(
        f"--knob cpu_tiled.{each}" for each in ("block_m=8", "block_n=16", "tile_m=4", "tile_n=8")
    )
    line = f"tune --engine cpu {fixed} --knob cpu_tiled.block_k=8,16 --knob=runtime.busy_wait_us=0 {SMALL}"
    assert workbench(line)[0] == 0
    assert sorted(json.loads(row["config"])["cpu_tiled.block_k"] for row in trials()) == [8, 16]
    assert {row["busy_wait_us"] for row in trials()} == {0}


def test_tiles_may_be_repeated(workbench):
    tiles = " ".join(f"--tiles '[[8, 16], [4, 8], [0, 0, {step}]]'" for step in (8, 16))
    assert workbench(f"tune --engine cpu {tiles} {SMALL}")[0] == 0
    assert sorted(json.loads(row["config"])["cpu_tiled.block_k"] for row in trials()) == [8, 16]


def test_an_empty_problem_is_no_failure_and_an_unmeasured_one_is(workbench):
    assert workbench("tune --engine cpu 0x8:8x8")[0] == 0
    assert workbench(f"tune --engine cpu --seconds 1e-6 {SMALL}")[0] == 1


def test_ctrl_c_keeps_the_rows_so_far(workbench, monkeypatch):
    record = Run.record

    def record_then_interrupt(run, row):
        if not record(run, row)["is_baseline"]:
            raise KeyboardInterrupt
        return run.rows[-1]

    monkeypatch.setattr(Run, "record", record_then_interrupt)
    status, output, _ = workbench(f"tune --engine cpu --budget 2 {SMALL}")
    assert status == 130 and "Stopped early" in output and len(trials()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give a matmul"),
        ("--dt=f32", "Give a matmul"),
        ("16x16:17x16", "K must be the same"),
        ("missing.txt", "no file 'missing.txt'"),
        (".", "Is a directory"),
        (f"--dt=f99 {SMALL}", "Unknown data type 'f99'"),
        (f"--dt=f4_e2m1 {SMALL}", "No problem can be run"),
        ("9999999x9999999:9999999x9999999", "over the limit"),
        (f"--budgt 5 {SMALL}", "Did you mean '--budget'"),
        (f"--wtg=ba {SMALL}", "Did you mean '--wtag'"),
        (f"--budget 0 {SMALL}", "budget must be a whole number of at least 1"),
        (f"--seconds nan {SMALL}", "seconds must be a finite number"),
        (f"--strategy randm {SMALL}", "Did you mean 'random'"),
        (f"--engine tpu {SMALL}", "Unknown engine"),
        (f"--device 3 {SMALL}", "only device 0"),
        (f"--solver cpu_pointwise {SMALL}", "No solver applies"),
        (f"--history file {SMALL}", "is a file"),
        (f"--knob block_m {SMALL}", "--knob takes ID=VALUE"),
        (f"--knob block_m=8 {SMALL}", "Did you mean 'cpu_tiled.block_m'"),
        (f"--knob cuda_mma.stages=3 {SMALL}", "it is for the cuda engine"),
        (f"--knob cpu_tiled.block_m=big {SMALL}", "of type int64"),
        (f"--knob cpu_tiled.block_m=8,9 {SMALL}", "cannot be 9. It must be one of 8, 16"),
        (f"--tiles [[3 {SMALL}", "Cannot read the tile configuration"),
        (f"--tiles [[8,8],[4,4,4]] {SMALL}", "level 2"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(workbench, tmp_path, history, arguments, message):
    (tmp_path / "file").touch()
    status, output, errors = workbench(f"tune --engine cpu {arguments}")
    assert (status, output) == (2, "")
    assert errors.startswith("workbench: ") and errors.count("\n") == 1 and message in errors
    assert not history.exists()


@pytest.mark.parametrize(
    "line", ["frobnicate", "doctor extra", f"tune --budget many {SMALL}", "tune --budget"]
)
def test_usage_errors_have_status_2(workbench, line):
    status, _, errors = workbench(line)
    assert status == 2 and errors.count("Error:") == 1


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help(workbench, flag):
    status, output, _ = workbench(flag)
    assert status == 0 and all(command in output for command in ("lab", "doctor", "tune"))
    status, output, _ = workbench(f"tune {flag}")
    assert status == 0 and "--knob" in output


def test_doctor_tries_each_engine_and_stores_nothing(workbench, history, engine):
    status, output, _ = workbench("doctor")
    assert status == 0 and f"{engine:<8} ok" in output and "The default engine is" in output
    assert not history.exists()


def python_m(*arguments):
    command = [sys.executable, "-m", "workbench", *arguments]
    return subprocess.run(
        command, cwd=Path(wb.__file__).parents[1], capture_output=True, text=True, timeout=120
    )


def test_doctor_says_how_to_mend_what_is_broken(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "file" / "history"))
    done = python_m("doctor")
    text = " ".join(done.stdout.split())
    assert (done.returncode, done.stderr) == (1, "")
    for words in ("cuda no", "CC names 'no-such-compiler'", "set WORKBENCH_HISTORY", "No engine works"):
        assert words in text


@pytest.mark.parametrize(
    ("cuda", "words"), [("13.0", "ok torch 2.0+own"), (None, "no the GPU baselines need")]
)
def test_doctor_tells_a_cuda_build_of_pytorch_from_another(cuda, words, monkeypatch, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '2.0+own'\ncuda = {cuda!r}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CC", "no-such-compiler")  # which saves the test matmul
    assert f"cuBLAS {words}" in " ".join(python_m("doctor").stdout.split())


def test_python_m_is_the_same_program(monkeypatch):
    assert python_m("--version").stdout == f"{wb.__version__}\n"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = python_m("tune", "--engine", "gpu", SMALL)
    assert done.returncode == 2
    assert done.stderr.startswith("workbench: The cuda engine") and done.stderr.count("\n") == 1
