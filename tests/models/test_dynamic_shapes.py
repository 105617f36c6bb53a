"""PyTorch's dynamic shapes, as `wb.Dim`s."""
# ruff: noqa: F811

import pytest

import workbench as wb

torch = pytest.importorskip("torch")
from small_models import Call, GatedMlp, Residual  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from tuning_fixtures import launched, linear, short_sweeps, tune, verdicts  # noqa: E402, F401

from workbench.models.aten.varying import VaryingPart  # noqa: E402
from workbench.models.running.capture import Capture  # noqa: E402
from workbench.models.running.ranges import range_tasks  # noqa: E402
from workbench.plans.choosing import by_heuristic  # noqa: E402


def attend(x):
    return F.scaled_dot_product_attention(x, x, x)


# The model, its input's shape, the axes that vary, and the parts that a Dim can then express.
CASES = {
    "images": (Residual, (3, 8, 6, 6), [0], ["conv", "conv"]),
    "image-sizes": (Residual, (2, 8, 3, 6), [2], []),
    "one-sequence": (GatedMlp, (1, 3, 32), [1], ["rms_norm", "gated_matmul", "matmul"]),
    "batch-and-sequence": (GatedMlp, (2, 3, 32), [0, 1], ["gated_matmul", "matmul"]),
    "inner-sequence": (lambda: nn.LayerNorm(32), (2, 3, 32), [1], []),
    "attention-batch": (lambda: Call(attend), (3, 2, 5, 16), [0], ["attention"]),
    "attention-keys": (lambda: Call(attend), (1, 2, 3, 16), [2], []),
    "all-but-one-row": (lambda: Call(lambda x: x[1:].softmax(-1)), (4, 8), [0], ["softmax"]),
    "every-other-row": (lambda: Call(lambda x: x[::2].softmax(-1)), (4, 8), [0], []),
    "summed-axis": (lambda: Call(lambda x: x.T @ x), (3, 8), [0], []),
}


@pytest.mark.parametrize("name", CASES)
def test_one_graph_gives_pytorchs_result_at_every_size(name, engine):
    make, shape, axes, expected = CASES[name]
    dtype, tolerance = (torch.float16, 2e-2) if engine == "cuda" else (torch.float32, 1e-4)
    model, captures = make().eval().to(engine, dtype), []

    def backend(graph, inputs):
        captures.append(capture := Capture(graph, inputs))
        tasks = {part: range_tasks(part, 25) for part in capture.parts}
        largest = {part: {25: by_heuristic(each[25].search_spaces)} for part, each in tasks.items()}
        capture.inner = capture.rewritten(largest)
        return capture.call

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for more in (0, 2, 1):
        x = torch.randn([size + more * (axis in axes) for axis, size in enumerate(shape)]).to(engine, dtype)
        torch._dynamo.maybe_mark_dynamic(x, axes)
        torch.testing.assert_close(compiled(x), model(x), rtol=tolerance, atol=tolerance, check_stride=True)
    (capture,) = captures
    assert [part.operation.partition(",")[0] for part in capture.parts] == expected
    assert all(isinstance(part, VaryingPart) for part in capture.parts)
    assert expected or any("sizes vary" in why for why in capture.left.values())


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_back_end_takes_sizes_up_to_the_tuned_one(dynamic, engine, verdicts, launched, capsys):
    model, x = (each.to(engine) for each in linear())
    tune(model, x)
    rows = len(wb.History().rows())
    compiled = torch.compile(model, backend="workbench", dynamic=dynamic, options={"explain": True})
    for size, is_ours, words in [
        (8, True, "addmm"),
        (6, True, "" if dynamic else "for sizes up to 8"),
        (2, True, ""),
        (9, False, "Its size, 9, is past the maximum of 8"),
        (7, True, ""),
    ]:
        launched.clear()
        x = torch.randn(size, 32, device=engine)
        torch.testing.assert_close(compiled(x), model(x))
        said = capsys.readouterr().out
        assert bool(launched) == is_ours and words in said and bool(said) == bool(words), (size, said)
    assert len(wb.History().rows()) == rows


def test_dynamic_images_keep_our_convolutions_at_the_tuned_height_and_width(verdicts, launched):
    model = nn.Conv2d(8, 8, 1).eval()
    tune(model, torch.randn(4, 8, 6, 6).to(memory_format=torch.channels_last))
    compiled = torch.compile(model, backend="workbench", dynamic=True)
    for shape, is_ours in [((3, 8, 6, 6), True), ((3, 8, 5, 5), False)]:
        launched.clear()
        x = torch.randn(shape).to(memory_format=torch.channels_last)
        torch.testing.assert_close(compiled(x), model(x))
        assert bool(launched) == is_ours


def test_a_marked_example_is_tuned_for_every_range_and_travels(engine, verdicts, launched, tmp_path):
    model, x = nn.Linear(32, 16).eval().to(engine), torch.randn(6, 32, device=engine)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=8)
    marks = dict(vars(x))
    tuned = tune(model, x)
    assert vars(x) == marks and tuned.record.varying == [[0]]
    assert [each.problem.split(":")[0] for each in tuned.record.ranges] == ["matmul 8x32", "matmul 4x32"]
    assert all(each.workbench_us for each in tuned.record.ranges)
    tuned.save(path := tmp_path / "choices.json")
    loaded = wb.TunedModel.load(path, model, history=False).model
    for each in (x, torch.randn(3, 32, device=engine)):
        loaded(each)
    for fast in (tuned.model, loaded):
        launched.clear()
        with torch.compiler.set_stance("fail_on_recompile"):
            for each in (x, *(torch.randn(size, 32, device=engine) for size in (2, 5, 8))):
                torch.testing.assert_close(fast(each), model(each))
        for each in (torch.randn(size, 32, device=engine) for size in (9, 0)):
            torch.testing.assert_close(fast(each), model(each))
        assert len(launched) == 4


@pytest.mark.parametrize(("most", "words"), [(12, "for sizes up to 12"), (2**40, "has no maximum")])
def test_the_back_end_keeps_to_the_range_of_a_mark(most, words, verdicts, capsys):
    model, x = linear()
    tune(model, x)
    torch._dynamo.mark_dynamic(x := torch.randn(10, 32), 0, min=2, max=most)
    torch.testing.assert_close(
        torch.compile(model, backend="workbench", options={"explain": True})(x), model(x)
    )
    assert words in capsys.readouterr().out


@pytest.mark.parametrize("backend", ["inductor", "workbench"])
def test_our_guards_do_not_reach_other_compiles_through_inductors_cache(
    backend, verdicts, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    model, x = linear()
    tune(model, x)
    torch._dynamo.maybe_mark_dynamic(x := torch.randn(10, 32), 0)
    torch.compile(model, backend="workbench")(x)  # past the tuned size, so it is guarded to above 8
    torch.compiler.reset()
    torch._dynamo.mark_dynamic(x := torch.randn(10, 32), 0, min=2, max=2**40)
    torch.testing.assert_close(torch.compile(model, backend=backend)(x), model(x))


def test_a_marked_model_that_pytorch_wins_is_compiled_for_other_sizes_too(verdicts, launched):
    verdicts["ours"] = 3
    model, x = linear()
    torch._dynamo.mark_dynamic(x, 0)
    tuned, x = tune(model, x), torch.randn(5, 32)
    launched.clear()
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(tuned.model(x), model(x))
    assert tuned.record.chosen == "inductor" and not launched


def test_a_part_that_is_fused_differently_at_other_sizes_is_noted(verdicts):
    model, x = Call(lambda x: x.softmax(-1) / len(x)), torch.randn(4, 8)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=8)
    assert any("fused differently" in note for note in tune(model.eval(), x).notes)
