"""Inference, keys and fusion of the operations on images."""

import pytest

import workbench as wb
from workbench.graph.fusion import fuse, problems_of


@pytest.fixture
def g():
    graph = wb.Graph()
    graph.tensor("x", (2, 8, 9, 9), "f16", layout="nhwc")
    graph.tensor("w", (4, 8, 3, 3), "f16")
    graph.tensor("c", (8,))
    return graph


def test_an_image_result_keeps_its_layout_through_a_chain(g):
    x, w, _ = g.inputs.values()
    y = g.output("y", g.relu(g.conv(x, w, stride=(2, 1), padding=((0, 1), 2), dilation=(1, 2))))
    g.output("dw", g.conv_wgrad(x, y, w.shape, stride=(2, 1), padding=((0, 1), 2), dilation=(1, 2)))
    g.output("plain", y, layout="any")
    assert (y.shape, y.dtype) == ((2, 4, 4, 9), "f16")
    assert [output.spec.layout for output in g.outputs.values()] == ["acdb", "acdb", "abcd"]


def test_paddings_that_give_the_same_outputs_share_a_key():
    def key(padding):
        g = wb.Graph()
        g.output("y", g.conv(g.tensor("x", (1, 3, 224)), g.tensor("w", (8, 3, 7)), stride=2, padding=padding))
        return problems_of(g)[0].key

    assert key(3) == key((3, 2)) == key([(3, 3)]) != key((2, 3))
    assert (
        key(3)
        == "conv 1x3x224:8x3x7 f32:f32:f32 abc:abc:abc window=7 stride=2 padding=3_3 dilation=1 groups=1"
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x, w, c: g.conv(x, w, groups=2), "needs an image of 16 channels"),
        (lambda g, x, w, c: g.conv(x, w, dilation=5), "axis 2 a window of 3 spans 11, and the image has 9"),
        (lambda g, x, w, c: g.conv(x, w, stride=(1, 2, 3)), "one for each of the 2 spatial axes"),
        (lambda g, x, w, c: g.conv(x, w, stride=0), "Each stride must be a whole number of at least 1"),
        (lambda g, x, w, c: g.conv(x, w, padding=-1), "Each padding must be"),
        (lambda g, x, w, c: g.conv(x, w, padding="same"), "not 'same'"),
        (lambda g, x, w, c: g.conv(x, c), "as many axes as the image"),
        (lambda g, x, w, c: g.conv(c, w), "one to three spatial axes"),
        (lambda g, x, w, c: g.conv_dgrad(x, w, x.shape), r"give \(2, 4, 7, 7\), so dy cannot be"),
        (lambda g, x, w, c: g.conv_wgrad(x, x, w.shape, strides=2), "Did you mean 'stride'"),
        (lambda g, x, w, c: g.max_pool(x, 2, padding=2), "some windows would hold nothing"),
        (lambda g, x, w, c: g.batchnorm(w.T, c, w), r"must be \(8,\) or \(1, 8, 1, 1\), not \(4, 8, 3, 3\)"),
        (lambda g, x, w, c: g.batchnorm(x, c, c, c), "takes 3 or 5 operands"),
        (lambda g, x, w, c: g.batchnorm(x, c, c, momentum=2), "from 0 to 1"),
        (lambda g, x, w, c: g.batchnorm_inference(x, c, c, c, c, eps=-1), "eps must be"),
        (lambda g, x, w, c: g.batchnorm_inference(x, c, c, c, c, inv_variance=c), "either variance and eps"),
        (lambda g, x, w, c: g.batchnorm_backward(w, x, c, c, c), "grad must have the shape"),
        (lambda g, x, w, c: g.node("statistic", x, which="mean"), "Unknown statistic 'mean'"),
        (lambda g, x, w, c: g.sum(x, (1, -3)), "must be distinct axes"),
    ],
)
def test_a_bad_node_names_the_rule_and_the_values(g, build, message):
    with pytest.raises(wb.Error, match=message):
        build(g, *g.inputs.values())


def test_a_refused_statistic_takes_its_batchnorm_with_it(g):
    x, _, c = g.inputs.values()
    g.relu(x, name="norm.inv_variance")
    before = list(g.nodes)
    with pytest.raises(wb.Error, match="already used"):
        g.batchnorm(x, c, c, name="norm")
    assert list(g.nodes) == before


def operations(graph):
    return [[step.op for step in stage.problem.steps] for stage in fuse(wb.Graph.from_json(graph.to_json()))]


def test_the_fused_forms_are_one_problem_each(g):
    x, _, c = g.inputs.values()
    w = g.tensor("square", (8, 8, 1, 1), "f16")
    g.output("residual", g.relu(g.conv(x, w) + g.reshape(c, (8, 1, 1)) + x))
    g.output("normalised", g.relu(g.batchnorm_inference(g.conv(x, w), c, c, c, c)))
    made = g.batchnorm(x, c, c, c, c)
    g.output("trained", g.relu(made.y)), g.output("running", made.next_running_variance)
    again = g.batchnorm_inference(x, made.mean, inv_variance=made.inv_variance, scale=c, bias=c)
    g.output(
        "dscale", g.batchnorm_backward(g.relu_backward(x, again), x, c, made.mean, made.inv_variance).dscale
    )
    assert operations(g) == [
        ["conv", "add", "add", "relu"],
        ["conv", "batchnorm_inference", "relu"],
        ["batchnorm", "relu"],
        ["batchnorm_inference_inv", "relu_backward", "batchnorm_backward"],
    ]


def test_what_a_core_must_read_from_memory_is_not_fused(g):
    x, w, c = g.inputs.values()
    y = g.batchnorm_inference(x, c, g.abs(c), c, c)
    g.output("y", g.exp(g.sum(g.tanh(g.max_pool(g.conv(y, w), 2)), 1)))
    assert operations(g) == [
        ["abs"],
        ["batchnorm_inference"],
        ["conv"],
        ["max_pool"],
        ["tanh", "sum"],
        ["exp"],
    ]


def test_a_chain_that_reads_a_statistic_waits_for_the_batchnorm(g):
    x, _, c = g.inputs.values()
    made = g.batchnorm(x, c, c)
    g.output("y", made.y * g.reshape(made.mean, (8, 1, 1)))
    assert operations(g) == [["batchnorm"], ["mul"]]
