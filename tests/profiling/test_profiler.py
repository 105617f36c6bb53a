"""`wb.profile` from end to end, on the CPU's kernels with recorded counters."""

import gc
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from profiling import replayed_ncu

import workbench as wb
from workbench import course
from workbench.engines.registry import why_no_gpu
from workbench.history.store.schema import VERSION_KEY, to_table

SCALE = "void scale(float *y, const float *x) { for (int i = 64; i--;) y[i] = (2 + PAD / 2) * x[i]; }"
# As Nsight Compute 2026.1 words them.
REFUSALS = {
    "ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU": "modprobe.d",
    "Failed to initialize the profiler: LibraryNotLoaded. Check that a compatible driver library": "gVisor",
    "Profiling failed because a driver resource was unavailable. Ensure that no other tool": "dcgmi",
    "Profiling is not supported on device 0. To find out supported GPUs": "version",
    "Something that no release has said yet": "Nsight Compute said",
}


def scale(source=SCALE, pads=(0, 1)):
    x = np.linspace(1, 2, 64, dtype=np.float32)
    return wb.Kernel(source, "scale", args={"y": 0 * x, "x": x}, expect=2 * x, knobs={"PAD": list(pads)})


def sweep(kernel, **options):
    return wb.sweep(kernel, progress=False, strategy="exhaustive", **options)


@pytest.fixture
def ncu(tmp_path, monkeypatch):
    return lambda *names, **options: replayed_ncu.install(tmp_path / "ncu", monkeypatch, *names, **options)


def test_a_trial_is_profiled_in_a_child_and_stored_beside_its_rows(ncu, tmp_path, history):
    calls, own = ncu("transpose-slow"), tmp_path / "own"
    result = sweep(scale(), history=own)
    gc.collect()  # only the result holds the kernel now
    before = pd.read_parquet(own)
    profile = wb.profile(result.frame.iloc[0])

    assert profile.causes == ["bank conflicts"] and profile.findings[0].knobs == ["PAD"] and not profile.notes
    assert "--clock-control none" in calls.read_text() and "--cache-control all" in calls.read_text()
    pd.testing.assert_frame_equal(pd.read_parquet(own), before)
    assert not history.exists()
    stored = wb.profile(result.frame.trial_id[0], history=own, measure=False)
    assert repr(stored) == repr(profile) == repr(*wb.profiles(own))
    assert not wb.profile(result.frame.iloc[1], measure=False).has_counters
    assert "Bank conflicts cost" in wb.report(result, tmp_path / "summary.md").read_text()


def test_two_trials_share_one_process_and_say_what_changed(ncu):
    calls, result = ncu("transpose-slow", "transpose-mended"), sweep(scale(), cache="hot")
    both = wb.profile(result.frame.iloc[0], result.frame.iloc[1])
    assert both.sentences[0] == "The second changes PAD from 0 to 1."
    assert "In the first, bank conflicts cost" in both.sentences[2] and "does not have" in both.sentences[2]
    assert both.frame.side.tolist() == ["first", "second"] and both.frame.bank_conflicts[1] == 1
    (call,) = calls.read_text().splitlines()
    assert "--cache-control none" in call


def test_a_plans_profile_shows_beside_a_later_trial_of_its_config(ncu, tmp_path):
    ncu("add_one-slow")
    graph = wb.Graph()
    graph.output("y", graph.relu(graph.tensor("x", (64,))))
    options = {"engine": "cpu", "history": tmp_path / "own"}
    assert wb.profile(wb.plan(graph, **options)).causes == ["too few blocks"]
    assert wb.History(tmp_path / "own").frame().empty
    assert "Too few blocks" in wb.report(tmp_path / "own", tmp_path / "alone.html").read_text()
    trial = sweep(graph, budget=1, baseline=False, **options).best
    assert wb.explain(trial).profile.causes == ["too few blocks"]


def test_an_old_trial_needs_its_kernel_and_is_not_given_an_edited_ones_counters(ncu):
    ncu("transpose-slow")
    trial = sweep(scale(pads=[0])).frame.iloc[0]
    gc.collect()
    assert "subject=" in wb.profile(trial).notes[0]
    edited = wb.profile(trial, subject=scale(SCALE + "\n// edited"))
    assert edited.has_counters and "its code changed" in edited.notes[0]
    assert not wb.profile(trial, measure=False).has_counters


def test_a_config_that_fails_its_check_is_not_profiled(ncu, history):
    ncu("transpose-slow")
    with pytest.raises(wb.Error, match=r"fails its check\. 64 of 64 elements of y are wrong"):
        wb.profile(wb.plan(scale(pads=[2])))
    assert wb.profiles() == []


@pytest.mark.parametrize(("said", "remedy"), REFUSALS.items(), ids=REFUSALS.values())
def test_a_refusal_comes_with_its_remedy(ncu, said, remedy):
    ncu(instead=f"echo '==ERROR== {said}'; exit 1")
    profile = wb.profile(wb.plan(scale()))
    (note,) = profile.notes
    assert said in note and remedy in note
    assert not profile.has_counters and profile.frame.empty and wb.profiles() == []


def test_a_missing_ncu_says_how_to_install_it(ncu, monkeypatch):
    ncu()
    monkeypatch.setenv("WORKBENCH_NCU", "/nowhere/ncu")
    assert "nsight-compute" in wb.profile(wb.plan(scale())).notes[0]


@pytest.mark.parametrize("ending", ["timeout", "stop"])
def test_a_hang_ends_and_leaves_no_process(ncu, tmp_path, ending):
    ncu(instead=f"sleep 600 & echo $! > {tmp_path}/pid; wait")
    stop = threading.Event()
    if ending == "stop":
        threading.Timer(0.5, stop.set).start()
    with pytest.raises(wb.Error, match="Raise timeout=" if ending == "timeout" else "stopped"):
        wb.profile(wb.plan(scale()), timeout=0.5 if ending == "timeout" else 600, stop=stop)
    if (tmp_path / "pid").exists():
        wait_for_the_end_of(int((tmp_path / "pid").read_text()))


def test_the_profiled_process_ends_with_its_parent(tmp_path):
    os.mkfifo(tmp_path / "jobs.pickle")  # so that it waits, as it would in a kernel that hangs
    command = [sys.executable, "-m", "workbench.profiling.target", str(tmp_path)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, cwd=Path(wb.__file__).parents[1]
    ) as child:
        child.stdin.close()
        assert child.wait(60) == -9


def wait_for_the_end_of(pid):
    deadline, status = time.monotonic() + 30, Path(f"/proc/{pid}/stat")
    while status.exists() and ") Z" not in status.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("make", [scale, lambda: wb.Function(lambda x: -x, args={"x": np.ones(4)})])
def test_the_cpu_has_no_counters(make):
    profile = wb.profile(wb.plan(make()))
    assert not profile.has_counters and "cpu engine" in repr(profile) and "NVIDIA" in profile._repr_html_()


def test_a_plan_with_a_dim_has_a_profile_for_each_range():
    graph = wb.Graph()
    graph.output("y", graph.relu(graph.tensor("x", (wb.Dim("rows", max=64), 8))))
    plan = wb.plan(graph, engine="cpu")
    assert [record.problem for record in wb.profile(plan).records] == list(dict.fromkeys(plan.problems))


def test_a_trial_from_another_machine_gives_the_compilers_figures():
    recorded = course.recording("triton-lesson")
    trials = recorded.query(status="ok")
    spilling, clean = trials[trials.spill_bytes > 0].iloc[0], trials[trials.spill_bytes == 0].iloc[0]
    profile = wb.profile(spilling, history=recorded)
    assert "The compiler spills" in profile.sentences[0] and "num_warps" in profile.sentences[0]
    assert "subject=" in profile.notes[0] and profile.findings == []
    assert "spill" not in wb.explain(clean, history=recorded).profile.summary()
    assert "as slow" in wb.profile(clean, spilling, history=recorded).summary()


def test_a_stored_row_explains_its_tiles_as_they_would_be_explained():
    recorded = course.recording("sample-history")
    trial = recorded.query(solver="cuda_simt", status="ok", operation="matmul").iloc[0]
    explained = wb.explain(trial.trial_id, history=recorded)
    assert f"{trial.registers:.0f} registers" in repr(explained) and "<svg" in explained._repr_html_()
    if why_no_gpu():
        assert "NVIDIA GPU" in wb.profile(trial, history=recorded).notes[0]
    config = json.loads(trial.config)
    assert f"{config['cuda_simt.block_m']}×{config['cuda_simt.block_n']} blocks" in explained.levels[0]
    assert "history=" in wb.explain(trial).profile.notes[0]


def test_an_unreadable_history_of_another_sweep_does_not_hide_a_trial(tmp_path):
    options = {"engine": "cpu", "progress": False}
    id = wb.sweep(scale(), history=tmp_path / "good", **options).frame.trial_id[0]
    wb.sweep(scale(), history=tmp_path / "newer", **options)
    newer = to_table([{"trial_id": "t", "problem": "p"}]).replace_schema_metadata({VERSION_KEY: b"999"})
    pq.write_table(newer, tmp_path / "newer/part-new.parquet")
    gc.collect()  # the results are gone, so the folders must be searched
    assert "scale" in repr(wb.profile(id, measure=False))


def test_bad_input_is_refused_by_name():
    recorded = course.recording("triton-lesson")
    failed = recorded.query(status="invalid").iloc[0]
    for arguments, options, words in [
        ([scale()], {}, "no config yet"),
        ([3], {}, "not int"),
        (["0" * 32], {}, "has no trial"),
        ([recorded.frame()], {}, "Choose one"),
        ([[failed] * 3], {}, "has 3"),
        ([failed], {}, "This one is invalid"),
        ([failed], {"timeout": 0}, "timeout must be"),
        ([failed], {"measure": "no"}, "measure must be"),
        ([failed], {"subject": "scale.c"}, "subject is"),
    ]:
        with pytest.raises(wb.Error, match=words):
            wb.profile(*arguments, **options)


def test_a_plan_or_a_result_of_one_problem_is_explained_like_its_trial():
    graph = wb.Graph()
    graph.output("y", graph.tensor("a", (8, 8)) @ graph.tensor("b", (8, 8)))
    guessed = wb.plan(graph, engine="cpu")
    assert wb.explain(guessed).levels == wb.explain(guessed.tiles[0], graph, engine="cpu").levels
    result = wb.sweep(graph, engine="cpu", budget=1, baseline=False, progress=False)
    assert repr(wb.explain(result)) == repr(wb.explain(result.best))
    with pytest.raises(wb.Error, match="given only a Graph"):
        wb.explain(graph)
