"""A resumed sweep is the same run, and its leaders meet in one re-timing. The times are invented."""

import os
import threading
from dataclasses import replace

import numpy as np
import pytest
from tuning.scripted import Script
from tuning.twins import DOUBLE, N, X, by_knob, doubling, statuses

import workbench as wb
from workbench.batches.resuming import subject_of
from workbench.history.analysis.runs import is_running
from workbench.history.store.edits import edits_of
from workbench.tuning import resuming
from workbench.workloads import search_spaces


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def ranging(count=12, **options):
    return doubling(knobs={"V": range(count)}, **options)


def matmul(size=64):
    graph = wb.Graph("small")
    graph.output("c", graph.tensor("a", (size, size), "f32") @ graph.tensor("b", (size, size), "f32"))
    return graph


def sweep(subject, **options):
    return wb.sweep(subject, progress=False, **options)


def stopped(subject, after=4, **options):
    stop, seen = threading.Event(), []

    def count(row):
        seen.append(row)
        if len(seen) >= after:
            stop.set()

    if not after:
        stop.set()
    result = sweep(subject, stop=stop, on_trial=count, **options)
    assert result.interrupted
    return result


@pytest.mark.parametrize("strategy", ["model", "random", "exhaustive"])
@pytest.mark.parametrize("name", ["result", "id", "label", "latest", "true", "same call"])
def test_a_stopped_sweep_goes_on_as_one_run(script, strategy, name):
    first = stopped(ranging(), strategy=strategy, label="mine")
    done = set(by_knob(first.frame))
    script.measured()
    assert list(wb.History().unfinished(ranging()).run_id) == [first.run_id]
    names = {"result": first, "id": first.run_id, "label": "mine", "latest": "latest", "true": True}
    options = {"resume": names[name]} if name in names else {"strategy": strategy, "label": "mine"}
    result = sweep(ranging(), **options)
    assert script.retimings()[0][:5] == [0, 1, 2, 3, 4] and set(script.measured()) == set(range(12)) - done
    assert result.run_id == first.run_id and not result.interrupted and len(result.frame) == 12
    runs = wb.History().runs()
    assert runs[["run_id", "label", "trials", "finished"]].values.tolist() == [
        [first.run_id, "mine", 12, True]
    ]
    assert list(result.best.sampling) == ["final"] and wb.History().unfinished().empty


@pytest.mark.parametrize("after", [0, 4])
def test_a_resumed_remeasuring_never_shows_an_older_time(script, after):
    sweep(ranging(), strategy="exhaustive", label="same")
    script.first = lambda config: 200.0 + config["V"]
    stopped(ranging(), after, strategy="exhaustive", reuse=False, label="same")
    stopped(ranging(), 7, resume="same")
    result = sweep(ranging(), resume="latest")
    assert list(result.frame.time_us) == [200 + v for v in range(12)]
    assert list(wb.History().runs().trials) == [12, 12]


@pytest.mark.parametrize("options", [{"resume": True}, {}, {"label": "another run"}])
def test_the_baseline_meets_the_leaders_from_before_the_stop(script, options):
    script.first = lambda config: 100.0
    stopped(matmul(), 3, engine="cpu", budget=5)
    script.first, script.baseline_us = lambda config: 200.0, 100.0  # the machine is now half as fast
    result = sweep(matmul(), engine="cpu", budget=5, **options)
    assert result.frame.is_baseline.sum() == 1 and list(result.best.vs_baseline) == [0.5]
    assert wb.History().runs().iloc[0][["trials", "best_us", "baseline_us"]].tolist() == [5, 200, 100]


def test_a_longer_sweep_retimes_the_reused_leader_and_leaves_the_finished_run_alone(script):
    script.first = lambda config: 100.0
    sweep(matmul(), engine="cpu", budget=1, label="short")
    before = wb.History().rows()
    script.first, script.baseline_us = lambda config: 200.0, 100.0
    result = sweep(matmul(), engine="cpu", budget=3, label="long")
    assert list(result.best.vs_baseline) == [0.5] and wb.History().rows()[:2] == before
    runs = wb.History().runs()[["label", "trials", "best_us", "baseline_us"]]
    assert runs.values.tolist() == [["long", 3, 200, 100], ["short", 1, 100, 50]]


def test_a_new_budget_and_label_are_honoured_and_other_options_are_kept(script):
    first = stopped(ranging(), budget=6, knobs={"V": range(2, 12)}, cache="hot", label="old")
    assert len(sweep(ranging(), resume=first).frame) == 6
    result = sweep(ranging(), resume=first, budget=9, label="new")
    for frame in (result.frame, wb.History().frame()):
        assert len(frame) == 9 and set(frame.label) == {"new"} and min(by_knob(frame)) >= 2
        assert frame.timing_method.str.startswith("hot").all()
    script.measured()
    assert len(sweep(ranging(), resume="new", budget=2).frame) == 9 and script.jobs == []


def test_trials_outside_narrower_knobs_stay_in_the_run(script):
    first = stopped(ranging(), strategy="exhaustive")
    result = sweep(ranging(), resume=first, knobs={"V": [3, 8]})
    assert sorted(by_knob(result.frame)) == [0, 1, 2, 3, 8] and "#define V 0" in result.code().source


def test_a_config_that_is_tried_again_stays_one_trial(script):
    script.first = lambda config: "timeout" if config["V"] == 1 else 100.0
    first = stopped(ranging(5), strategy="exhaustive", timeout=1)
    script.first = lambda config: 100.0
    for frame in (sweep(ranging(5), resume=first, timeout=9).frame, wb.History().frame()):
        assert len(frame) == 5 and set(statuses(frame).values()) == {"ok"}


@pytest.mark.parametrize(
    ("subject", "options", "words"),
    [
        (matmul(), {"engine": "cpu"}, "it tuned kernel twice"),
        (ranging(source=DOUBLE.replace("2 * x[i]", "x[i] + x[i]")), {}, "source"),
        (ranging(rtol=0.5), {}, "tolerance"),
        (ranging(args={"y": X, "x": X + 1, "n": np.int32(N)}), {}, "inputs"),
        (ranging(), {"cache": "hot"}, "timing method was cold"),
        (ranging(), {"resume": "nope"}, "Unknown run"),
        (ranging(), {"resume": 3}, "resume takes"),
        (ranging(), {"history": False}, "needs one"),
    ],
)
def test_resuming_something_else_is_refused_and_changes_nothing(script, subject, options, words):
    first = stopped(ranging(), label="mine")
    with pytest.raises(wb.Error, match=words):
        sweep(subject, **{"resume": first, "label": "other"} | options)
    assert list(wb.History().unfinished().label) == list(wb.History().runs().label) == ["mine"]


def test_another_device_is_refused(script, monkeypatch):
    first = stopped(ranging())
    find = search_spaces.find_device
    monkeypatch.setattr(
        search_spaces, "find_device", lambda *choice: replace(find(*choice), name="another chip")
    )
    with pytest.raises(wb.Error, match="not on another chip"):
        sweep(ranging(), resume=first)


def test_the_same_call_after_an_edit_is_a_new_run(script):
    first = stopped(ranging())
    assert sweep(ranging(flags="-O1")).run_id != first.run_id


def test_a_live_run_is_not_resumed(script):
    def interfere(row):
        assert list(wb.History().unfinished().running) == [True]
        with pytest.raises(wb.Error, match="still running"):
            sweep(ranging(1), resume=True)

    sweep(ranging(1), on_trial=interfere)


def test_a_live_run_never_looks_stopped_while_its_record_is_replaced(script, history, monkeypatch):
    earlier, rename = sweep(ranging(4)), os.replace
    records, verdicts = [], []

    def rename_and_look(source, target):
        rename(source, target)
        (record,) = (run for run in edits_of(history).runs.values() if run.run_id != earlier.run_id)
        if not record.finished:
            records.append(record)
            verdicts.extend(is_running(history, each) for each in records)  # a reader may hold any of them

    monkeypatch.setattr(os, "replace", rename_and_look)
    sweep(ranging(8))
    assert len({each.revision for each in records}) > 1 and all(verdicts)
    assert not any(is_running(history, each) for each in records)


def test_the_same_call_leaves_a_run_that_another_took_up_after_it_was_listed(script, history, monkeypatch):
    first, ids = stopped(ranging()), []
    listed = list(edits_of(history).runs.values())
    monkeypatch.setattr(resuming, "runs_of", lambda *_: listed)
    sweep(ranging(), resume=first, on_trial=lambda _: ids or ids.append(stopped(ranging(), 0).run_id))
    ids.append(sweep(ranging()).run_id)
    assert len({first.run_id, *ids}) == 3


def test_an_unfinished_run_tells_its_graph_and_options(script):
    stopped(matmul(), 2, engine="cpu", budget=7, solver="cpu_tiled", tiles=[[32, 32], [4, 16], [0, 0, 32]])
    (run,) = wb.History().unfinished().itertuples()
    assert (run.kind, run.options["budget"], run.options["solver"]) == ("sweep", 7, ["cpu_tiled"])
    assert wb.History().unfinished(matmul(32)).empty
    assert sweep(subject_of(wb.History(), run.run_id), **run.options, resume=run.run_id).run_id == run.run_id
