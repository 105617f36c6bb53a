"""The row-wise operations in batch files."""

import pytest

import workbench as wb
from workbench.batches.rows import whole_columns
from workbench.graph.fusion import problems_of


def test_the_options_reach_one_problem_and_its_text_reads_back():
    text = "--dt=bf16:f32:f16 --flags=CH --axes=1:2 --eps=1e-6 --residual=true --attr-post-ops=relu"
    (listed,) = wb.read_problems(f'{text} layer_norm:2x4x8_n"ln*3"')
    (problem,) = problems_of(listed.graph)
    assert (listed.name, listed.weight, listed.driver) == ("ln", 3, "rows")
    assert problem.key.startswith("layer_norm 2x4x8 f16 abc axes=1,2 eps=1e-06 ")
    assert [step.op for step in problem.steps] == ["add", "cast", "layer_norm", "mul", "add", "relu"]
    assert str(listed.graph.inputs["bias"].spec) == "f32[4x8]ab"
    assert problems_of(wb.read_problems(listed.text)[0].graph) == [problem]


def test_lists_multiply_and_a_weight_follows_its_axes():
    listed = wb.read_problems("--tag=axb --axes=1,-1 softmax:2x3x4 amax:2x3x4 --flags=C rms_norm:2x3x4")
    assert [each.graph.outputs["dst"].spec.shape for each in listed[1:4]] == [(2, 3, 4), (2, 4), (2, 3)]
    assert [each.graph.inputs["weight"].shape for each in listed[4:]] == [(1, 3, 1), (4,)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("--flags=H rms_norm:4x8", "--flags=H is not supported in rms_norm"),
        ("--eps=1 mean:4x8", "--eps=1.0 is not supported in mean"),
        ("--axes=0:1 softmax:4x8", "one axis"),
        ("--axes=2 amax:4x8", "distinct axes of the shape (4, 8)"),
        ("--dt=f64 layer_norm:4x8", "f64 is not supported"),
    ],
)
def test_what_a_graph_cannot_do_is_listed_with_its_reason(text, reason):
    (listed,) = wb.read_problems(text)
    assert reason in listed.reason
    assert whole_columns(listed)["problem"].startswith(f"rows {text.split()[1]} --")


@pytest.mark.parametrize(
    ("text", "message"),
    [("softmax:4,8", "its input's shape"), ("--axes=last mean:4", "Axes are whole numbers")],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(wb.Error, match=message):
        wb.read_problems(text)
