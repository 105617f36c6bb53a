"""Whole tunings."""
# ruff: noqa: F811

import copy
import itertools
import json
import pickle
import threading

import pandas as pd
import pytest

import workbench as wb

torch = pytest.importorskip("torch")
from small_models import Call, Residual  # noqa: E402
from torch import nn  # noqa: E402
from tuning_fixtures import launched, linear, short_sweeps, tune, verdicts  # noqa: E402, F401

from workbench.engines.registry import find_device  # noqa: E402
from workbench.models.record import Timing  # noqa: E402
from workbench.models.running import operator  # noqa: E402
from workbench.models.running.twin import Router, twin_of  # noqa: E402
from workbench.models.tuning import stopwatch, sweeping  # noqa: E402
from workbench.models.tuning.checking import disagreement  # noqa: E402
from workbench.models.tuning.example import Example  # noqa: E402


def test_a_real_race_returns_a_right_model_and_true_figures(engine, history):
    model, x = (each.to(engine) for each in linear())
    tuned = tune(model, (x,))
    torch.testing.assert_close(tuned.model(x), model(x))
    (part,), times = tuned.frame.itertuples(), tuned.record.times_us
    assert part.before_us > 0 and part.workbench_us > 0 and part.calls == 1
    assert part.after_us == (part.workbench_us if part.runs_on == "workbench" else part.before_us)
    assert (tuned.model is model) == (tuned.record.chosen == "original")
    assert (
        tuned.speedup == min(times["original"], times["inductor"]) / times["tuned"]
        if part.runs_on == "workbench"
        else tuned.speedup == 1
    )
    assert list(pd.read_parquet(history)["problem"].unique()) == [part.problem]


def test_a_tuned_model_follows_every_edit_of_its_weights(engine, verdicts, launched):
    model, x = Residual().eval().to(engine), torch.randn(2, 8, 6, 6, device=engine)
    model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    before = copy.deepcopy(model.state_dict())
    tuned = tune(model, x)
    assert tuned.speedup == 2 and set(tuned.frame["runs_on"]) == {"workbench"}
    assert list(tuned.frame["layer"]) == ["first.0", "second.0"]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert type(model) is Residual and isinstance(tuned.model, Residual)
    for edit in (
        lambda: model.first[0].weight.mul_(2),
        lambda: model.first[1].running_var.data.add_(1),
        lambda: tuned.model.load_state_dict(Residual().state_dict()),
        lambda: setattr(model.second[1], "bias", nn.Parameter(torch.randn(8, device=engine))),
    ):
        edit()
        launched.clear()
        torch.testing.assert_close(tuned.model(x), model(x), rtol=1e-2, atol=1e-2)
        assert len(launched) == 2


def test_filters_are_packed_together_and_never_stale(engine, verdicts, launched):
    model = nn.Sequential(*(nn.Conv2d(32, 32, size, padding=1) for size in (3, 2, 3))).eval().to(engine)
    x = torch.randn(2, 32, 6, 6, device=engine)
    tuned = tune(model, x)
    for edit in (lambda: model[1].weight.mul_(2), lambda: model[2].weight.data.neg_()):
        edit()
        launched.clear()
        torch.testing.assert_close(tuned.model(x), model(x), rtol=1e-2, atol=1e-2)
        assert len(launched) == 3
    if engine == "cuda":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            tuned.model(x)
            torch.cuda.synchronize()
        inductors = [each.name for each in profile.events() if each.name.startswith("triton")]
        assert len(inductors) == 3, inductors  # for the filters, the image and the result


def test_the_back_end_uses_stored_winners_and_measures_nothing(verdicts, launched, history, capsys):
    model, x = linear()
    torch.compile(model, backend="workbench", options={"explain": True})(x)
    assert "no winner" in capsys.readouterr().out and not launched and not history.exists()
    tune(model, x)
    rows = len(wb.History().rows())
    launched.clear()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="workbench", options={"explain": True})
    unaligned = torch.randn(8 * 32 + 1)[1:].view(8, 32)
    for each in (x, unaligned):
        torch.testing.assert_close(compiled(each), model(each))
    assert len(launched) == 2 and len(wb.History().rows()) == rows


def test_times_that_do_not_repeat_are_called_unreliable(verdicts):
    def disturb(stage, record):
        if stage.startswith("racing"):
            verdicts["theirs"] = 0.2

    assert "changed 10.0-fold" in str(tune(*linear(), on_update=disturb))


def test_gradients_are_pytorchs(verdicts, launched):
    model, x = nn.Linear(32, 16, bias=False).eval(), torch.randn(8, 32)
    tuned = tune(model, x)
    launched.clear()
    with torch.enable_grad():
        tuned.model(x).sum().backward()
    torch.testing.assert_close(model.weight.grad, x.sum(0).expand(16, -1))
    assert not launched


@pytest.mark.parametrize(
    ("times", "chosen", "reason"),
    [
        ({"ours": 3}, "inductor", "PyTorch is 1.50 times as fast"),
        ({"tuned": 20}, "inductor", "as a whole"),
        ({"original": 5}, "original", "as a whole"),
    ],
)
def test_what_loses_is_not_used_then_or_later(times, chosen, reason, verdicts, launched):
    verdicts |= times
    model, x = linear()
    tuned = tune(model, x)
    assert (
        tuned.record.chosen == chosen
        and tuned.speedup == 1
        and (tuned.model is model) == (chosen == "original")
    )
    assert reason in tuned.frame["reason"][0] and tuned.frame["runs_on"][0] == "pytorch"
    launched.clear()
    for each in (tuned.model, torch.compile(model, backend="workbench")):
        torch.testing.assert_close(each(x), model(x))
    assert not launched


@pytest.mark.parametrize(("right_calls", "reason"), [(0, "Ours disagrees"), (1, "failed its check")])
def test_a_wrong_kernel_is_caught(right_calls, reason, verdicts, monkeypatch):
    call, factors = operator.Runner.__call__, iter([1] * right_calls)
    monkeypatch.setattr(
        operator.Runner, "__call__", lambda self, inputs: call(self, inputs) * next(factors, 1.01)
    )
    model, x = linear()
    tuned = tune(model, x)
    assert reason in tuned.frame["reason"][0]
    torch.testing.assert_close(tuned.model(x), model(x))


class Cache:
    def __init__(self):
        self.seen, self.last = [], torch.zeros(8, 16)


def test_inputs_that_the_model_changes_are_put_back_and_graph_breaks_are_noted(verdicts):
    def step(layer, x, cache):
        cache.seen.append(y := layer(x))
        torch._dynamo.graph_break()
        return cache.last.copy_(y)

    (layer, x), cache = linear(), Cache()
    tuned = tune(Call(step, layer), (x, cache))
    assert not cache.seen and not cache.last.any()
    assert tuned.record.chosen == "tuned" and "2 graphs" in str(tuned)
    tuned.model(x, cache)
    torch.testing.assert_close(cache.last, layer(x))


def test_a_view_may_be_written_after_a_graph_break(verdicts):
    def step(layer, x):
        half = (y := layer(x))[:4]
        torch._dynamo.graph_break()
        half.mul_(2)
        return y + 1

    layer, x = linear()
    tuned = tune(model := Call(step, layer), x)
    assert tuned.record.chosen == "tuned"
    torch.testing.assert_close(tuned.model(x), model(x))


class Accumulates(nn.Linear):
    def forward(self, x, last):
        self.total = super().forward(x) + getattr(self, "total", 0)
        return last.copy_(self.total)


def test_a_models_own_attributes_are_put_back_and_inference_tensors_may_be_written(verdicts):
    model = Accumulates(32, 16, bias=False)
    model.adjacency = torch.eye(2).to_sparse()
    with torch.inference_mode():
        inputs = torch.randn(8, 32), torch.zeros(8, 16)
    assert tune(model, inputs).record.chosen == "tuned"
    assert not hasattr(model, "total") and not inputs[1].any()


def test_a_tuned_model_can_be_copied_pickled_and_hooked(verdicts, launched):
    layer, x = linear()
    tuned = tune(model := nn.Sequential(layer), x).model
    copied, unpickled, before = copy.deepcopy(tuned), pickle.loads(pickle.dumps(tuned)), model(x)
    layer.register_forward_hook(lambda layer, inputs, y: -y)
    launched.clear()
    torch.testing.assert_close([tuned(x), copied(x), unpickled(x)], [-before, before, before])
    assert type(unpickled) is nn.Sequential and launched


def test_twins_of_one_class_with_a_graph_break_do_not_use_up_dynamos_limit():
    class Broken(nn.Module):
        def forward(self, x):
            x = x + 1
            torch._dynamo.graph_break()
            return x

    graphs = []
    for _ in range(10):

        def backend(graph, inputs):
            return graphs.append(graph) or graph

        twin_of(Broken(), Router(Broken, [[2]], backend, backend))(torch.ones(2))
    assert len(graphs) == 10


def test_a_number_that_changes_with_each_call_is_not_compiled_for_each_value():
    graphs = []

    def backend(graph, inputs):
        return graphs.append(graph) or graph

    twin = twin_of(Call(lambda x, step: x + step), Router(Call, [[2]], backend, backend))
    assert [twin(torch.zeros(2), step)[0] for step in range(2, 9)] == list(range(2, 9))
    assert len(graphs) == 2


def test_training_mode_keeps_the_original_and_its_statistics(monkeypatch):
    monkeypatch.setattr("workbench.models.tuning.recording.compile_fx", lambda graph, inputs: graph)
    model = nn.BatchNorm1d(4)
    with pytest.warns(UserWarning, match=r"model\.eval\(\)"):
        tuned = tune(model, torch.randn(8, 4))
    assert (
        tuned.model is model
        and model.training
        and not model.num_batches_tracked
        and not model.running_mean.any()
    )


@pytest.mark.parametrize("stage", ["capturing", "tuning 0"])
def test_ctrl_c_gives_a_working_model_and_the_next_call_goes_on(stage, verdicts):
    model, x = nn.Sequential(nn.Linear(32, 16), nn.Linear(16, 8)).eval(), torch.randn(8, 32)

    def interrupt(now, record):
        if now == stage:
            raise KeyboardInterrupt

    stopped = tune(model, x, on_update=interrupt)
    assert stopped.interrupted
    torch.testing.assert_close(stopped.model(x), model(x))
    if stage != "capturing":
        assert list(stopped.frame["runs_on"]) == ["workbench", "pytorch"]
        assert not tune(model, x, stop=threading.Event()).interrupted
        assert len(wb.History().rows()) == 2


def test_choices_travel_without_a_history_and_say_what_no_longer_fits(verdicts, launched, tmp_path):
    (model, x), path = linear(), tmp_path / "choices.json"
    tune(model, x, history=False).save(path)
    launched.clear()
    torch.testing.assert_close(wb.TunedModel.load(path, model).model(x), model(x))
    assert len(launched) == 1
    saved = json.loads(path.read_text())
    part = saved["parts"][0] | {"config": {"cpu_tiled.gone": 1}}
    for change, message in (
        ({"device": "NVIDIA T4"}, "made on NVIDIA T4"),
        ({"parts": [part]}, "no longer applies"),
    ):
        path.write_text(json.dumps(saved | change))
        with pytest.warns(UserWarning, match=message):
            torch.testing.assert_close(wb.TunedModel.load(path, model).model(x), model(x))
    assert len(launched) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.relu, torch.ones(1)), "must be a torch.nn.Module"),
        ((nn.Linear(2, 2), None), "needs example inputs"),
        ((nn.Linear(2, 2), torch.ones(3)), "failed on the example inputs: RuntimeError"),
        ((nn.Linear(2, 2), torch.ones(2), 0), "seconds"),
        ((nn.Linear(2, 2, device="meta"), torch.ones(2)), "meta"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(wb.Error, match=message):
        wb.tune_model(*arguments, progress=False)


@pytest.fixture
def challenges(monkeypatch):
    """The last challenger wins. It lists the kernels of ours that each model of a challenge ran."""
    ran, call = [], operator.Runner.__call__

    def challenge(_, models, example):
        for model in models:
            ran.append([])
            example.results_of(model)
        ran.append([])
        return len(models) - 1

    def noted(runner, inputs):
        for each in ran[-1:]:
            each.append(json.loads(runner.choice[-1]))
        return call(runner, inputs)

    monkeypatch.setattr(stopwatch.Stopwatch, "challenge", challenge)
    monkeypatch.setattr(operator.Runner, "__call__", noted)
    return ran


def test_a_narrow_loser_that_wins_in_place_is_used(verdicts, challenges):
    verdicts["ours"] = 2.1
    tuned = tune(*linear())
    assert tuned.record.chosen == "tuned" and "faster with ours" in tuned.frame["reason"][0]
    assert list(map(len, challenges[:2])) == [0, 1]


def test_a_norm_that_loses_in_place_goes_back_to_pytorch(verdicts, challenges):
    layer, x = linear()
    tuned = tune(model := nn.Sequential(layer, nn.LayerNorm(16)), x)
    assert list(tuned.frame["runs_on"]) == ["workbench", "pytorch"]
    challenges.append([])
    torch.testing.assert_close(tuned.model(x), model(x))
    assert list(map(len, challenges[:2])) == [2, 1] and len(challenges[-1]) == 1


def test_a_runner_up_that_wins_in_place_is_used_and_recorded(verdicts, challenges, monkeypatch):
    monkeypatch.setattr(sweeping, "_FIRST_BUDGET", 2)
    monkeypatch.setattr(sweeping, "DEFAULT_BUDGET", 2)
    monkeypatch.setattr(sweeping, "_RUNNER_UP_RATIO", 1e6)
    model, x = linear()
    tuned = tune(model, x)
    challenges.append([])
    torch.testing.assert_close(tuned.model(x), model(x))
    assert challenges[0] != challenges[1] == challenges[-1] == [tuned.record.parts[0].config]


@pytest.mark.parametrize(
    ("others", "winner"), [([[9, 9, 9, 11]], 0), ([[9.9]], 1), ([[9.9], [8], [1, 1, 11]], 2), ([[10]], 0)]
)
def test_a_challenger_must_win_nearly_every_round(others, winner, monkeypatch):
    monkeypatch.setattr(stopwatch.Stopwatch, "_called_us", lambda _, times, __: next(times))
    watch = stopwatch.Stopwatch(find_device("cpu"), torch.device("cpu"))
    assert watch.challenge([itertools.cycle(each) for each in ([10], *others)], None) == winner


@pytest.mark.parametrize(("share", "time_us"), [(0.5, 10), (1.0, 4000)])
def test_on_a_busy_cpu_the_fastest_turn_counts_and_a_note_says_so(share, time_us, monkeypatch):
    times = itertools.cycle([4000, 4000, 10])
    monkeypatch.setattr(stopwatch, "share_of_cores", lambda: share)
    monkeypatch.setattr(stopwatch.Stopwatch, "_device_us", lambda *_: next(times))
    record = wb.profile_model(*linear())
    assert record.parts[0].pytorch_us == time_us and ("kept the CPU busy" in str(record)) == (share < 1)


def test_a_model_that_wins_only_in_a_cuda_graph_runs_the_original_outside_one(
    engine, verdicts, launched, monkeypatch, tmp_path
):
    timings = [Timing("original", 30, 20), Timing("inductor", 40, 15), Timing("tuned", 50, 10)]
    monkeypatch.setattr(stopwatch.Stopwatch, "models", lambda *_: timings)
    model, x = (each.to(engine) for each in linear())
    tuned = tune(model, x)
    assert tuned.speedup == 1.5 and "only in a CUDA graph" in str(tuned)
    tuned.save(tmp_path / "choices.json")
    for each in (tuned.model, wb.TunedModel.load(tmp_path / "choices.json", model).model):
        each(x)
        launched.clear()
        assert torch.equal(each(x), model(x)) and not launched
        if engine == "cuda":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = each(x)
            graph.replay()
        else:
            with monkeypatch.context() as patch:
                patch.setattr("workbench.models.running.twin._is_capturing", lambda: True)
                y = each(x)
        assert len(launched) == 1
        torch.testing.assert_close(y, model(x))


def test_with_no_time_only_the_largest_part_is_compiled(verdicts):
    model = nn.Sequential(nn.Linear(8, 32), nn.Linear(32, 16)).eval()
    frame = wb.tune_model(model, torch.randn(8, 8), 1e-3, progress=False).frame.set_index("layer")
    assert frame["before_us"].notna().to_dict() == {"1": True, "0": False}
    assert frame["reason"]["0"] == "The time ran out before its turn."


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.09, False), (float("nan"), False)])
def test_a_result_may_differ_from_the_originals_by_being_more_exact(factor, passes):
    model = Call(lambda norm, x: norm(x + 100), nn.LayerNorm(64)).bfloat16()  # the sum rounds to halves
    x = (3 * torch.randn(64, 64)).bfloat16()
    example, exact = Example(model, x), nn.functional.layer_norm(x.float(), [64])
    ours = [(exact * factor).bfloat16()]
    assert disagreement(ours, example.expected, example.expected)
    fault = disagreement(ours, example.expected, example.expected, lambda: example.results_in_f32)
    assert (fault is None) == passes and model.layers[0].weight.dtype == torch.bfloat16


def test_compiled_models_race_in_cuda_graphs_even_if_the_original_cannot_be_captured(monkeypatch):
    def in_graphs(_, models, *unused):
        return {} if "original" in models else {"inductor": [15.0], "tuned": [10.0]}

    called = {"original": [90.0], "inductor": [40.0], "tuned": [41.0]}
    monkeypatch.setattr(stopwatch.Stopwatch, "parts", lambda *_: {"ours": 1.0, "theirs": 2.0})
    monkeypatch.setattr(stopwatch.Stopwatch, "_as_called", lambda *_: called)
    monkeypatch.setattr(stopwatch.Stopwatch, "_in_graphs", in_graphs)
    tuned = tune(*linear())
    assert tuned.record.times_us == {"original": 90, "inductor": 15, "tuned": 10} and tuned.speedup == 1.5
    assert "cannot capture the original" in str(tuned)
