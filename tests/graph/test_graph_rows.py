"""Softmax, the norms, amax and mean in graphs: what they accept, and what fuses around them."""

import pytest

import workbench as wb
from workbench.graph.fusion import fuse, problems_of
from workbench.graph.grouping import MOST_SAVED
from workbench.graph.keys import outline_of


def tensors(dtype="bf16", **shapes):
    g = wb.Graph()
    return g, *(g.tensor(name, shape, dtype) for name, shape in shapes.items())


def steps(g):
    return [[step.op for step in stage.problem.steps] for stage in fuse(g)]


def test_the_key_of_a_norm_between_an_add_and_a_relu_is_permanent():
    g, x, r, w = tensors(x=(4, 8), r=(4, 8), w=(8,))
    total = g.output("total", x + r)
    g.output("y", g.relu(g.rms_norm(total, w, eps=1e-6)))
    (stage,) = fuse(g)
    assert stage.outputs == ("y", "total")
    assert stage.problem.key == (
        "rms_norm 4x8 bf16 ab axes=1 eps=1e-06 on=t1 x0=bf16[4x8]ab x1=bf16[4x8]ab x2=bf16[8]a "
        "t0=add(x0,x1) t1=cast(t0,bf16) t3=mul(t2,x2) t4=relu(t3) save_t1=bf16[4x8]ab"
    )
    assert outline_of(stage.problem.key).traffic == stage.problem.traffic == 2 * (4 * 32 + 8)


def test_a_sum_that_later_problems_read_is_written_by_the_norm():
    g, x, r, m = tensors(x=(4, 8), r=(4, 8), m=(8, 8))
    total = x + r
    g.output("y", g.layer_norm(total) @ m + total)
    norm, product = fuse(g)
    assert steps(g) == [["add", "cast", "layer_norm"], ["matmul", "add"]]
    assert norm.saved[0] in product.inputs


def test_a_sum_that_an_earlier_problem_reads_is_computed_before_both():
    g, x, r, m = tensors(x=(4, 8), r=(4, 8), m=(8, 8))
    total = x + r
    g.output("first", total @ m)
    g.output("y", g.softmax(total))
    assert steps(g) == [["add"], ["matmul"], ["softmax"]]


@pytest.mark.parametrize("is_output", [False, True])
def test_an_add_after_a_matmul_stays_in_its_epilogue(is_output):
    g, x, r, m = tensors(x=(4, 8), r=(4, 8), m=(8, 8))
    total = x @ m + r
    g.output("y", g.rms_norm(g.cast(total, "f32")))
    if is_output:
        g.output("total", total)
    assert steps(g) == [["matmul", "add"], ["cast", "rms_norm"]]


def test_a_sum_still_takes_the_steps_after_a_matmul_and_none_after_itself():
    g, x, r, m = tensors(x=(4, 8), r=(4, 8), m=(8, 8))
    g.output("y", g.sum(x @ m + r, 1) * 2)
    assert steps(g) == [["matmul"], ["add", "sum"], ["mul"]]


def test_a_value_that_the_prologue_broadcasts_is_not_saved():
    g, x, b = tensors(x=(4, 8), b=(8,))
    g.output("y", g.softmax(x + g.output("twice", b * 2)))
    assert steps(g) == [["mul"], ["add", "softmax"]]


def test_a_value_that_only_the_epilogue_reads_is_not_saved():
    g, x, z = tensors(x=(4, 8), z=(4, 8))
    g.output("y", g.softmax(x) * g.output("gate", g.sigmoid(z)))
    assert steps(g) == [["sigmoid"], ["softmax", "mul"]]


def test_only_so_many_values_are_saved():
    g, x = tensors("f32", x=(4, 8))
    for index in range(MOST_SAVED + 1):
        x = g.output(f"t{index}", x + 1)
    g.output("y", g.mean(x, 0))
    assert [len(stage.saved) for stage in fuse(g)] == [0, MOST_SAVED]


def test_a_reductions_epilogue_counts_once_for_each_result():
    g, x = tensors(x=(4, 8))
    g.output("y", g.amax(g.abs(x), 1) / 448)
    assert problems_of(g)[0].flops == 32 + 32 + 4


def test_the_defaults_are_pytorchs():
    g, x, w = tensors(x=(2, 4, 8), w=(4, 8))
    assert g.rms_norm(x).attributes == {"eps": 2.0**-23, "axes": (2,)}
    assert g.layer_norm(x, w).attributes == {"eps": 1e-5, "axes": (1, 2)}
    assert g.layer_norm(x, bias=w).attributes["axes"] == (1, 2)
    assert g.rms_norm(x, g.cast(w, "f32")).dtype == "bf16"
    assert (g.mean(x).shape, g.amax(x, (0, -1), keepdims=True).shape) == ((), (1, 4, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, t: g.rms_norm(t(4, 8), t(4)), r"the weight must be \(8,\), not \(4,\)"),
        (lambda g, t: g.rms_norm(t(4, 8), t(1, 8)), r"the weight must be \(4, 8\), not \(1, 8\)"),
        (lambda g, t: g.rms_norm(t(8), t(4, 8)), r"the weight must be \(8,\), not \(4, 8\)"),
        (lambda g, t: g.layer_norm(t(2, 4, 8), t(4, 8), t(8)), r"the bias must be \(4, 8\), not \(8,\)"),
        (lambda g, t: g.layer_norm(t(2, 8, 8), t(8), axes=1), r"the weight must be \(1, 8, 1\), not \(8,\)"),
        (lambda g, t: g.layer_norm(t(4, 8), axes=()), "at least one axis"),
        (lambda g, t: g.rms_norm(t()), "at least one axis"),
        (lambda g, t: g.rms_norm(t(4, 8), eps=-1), "eps must be a finite number of 0 or more"),
        (lambda g, t: g.softmax(t(4, 8), 2), r"\(4, 8\) has no axis 2"),
        (lambda g, t: g.mean(t(4, 8), (1, -1)), "must be distinct axes"),
        (lambda g, t: g.amax(t(4, 0), 1), r"Axis 1 of the shape \(4, 0\) is empty"),
        (lambda g, t: g.softmax(g.cast(t(4), "s8")), "s8 is not supported in softmax"),
    ],
)
def test_a_bad_node_is_refused_with_the_cause(build, message):
    g = wb.Graph()
    with pytest.raises(wb.Error, match=message):
        build(g, lambda *shape: g.tensor(f"x{len(g.nodes)}", shape))
