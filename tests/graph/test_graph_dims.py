"""Shapes that have Dims."""

import json
import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.graph.fusion import problems_of
from workbench.graph.varying.ranges import capacities
from workbench.panels.editor.draft import Draft
from workbench.panels.state.reproduce import graph_python
from workbench.tensors.dims import factors_of, product, resolved

N, B = wb.Dim("n", 8), wb.Dim("b", 8)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "graph-v2.json"


def layer(batch, tokens):
    g = wb.Graph("layer")
    x = g.tensor("x", (batch, tokens, 4), "bf16")
    rows = g.reshape(x + g.tensor("table", (8, 4), "bf16")[:tokens], (-1, 4))
    g.output("y", g.rms_norm(rows @ g.tensor("w", (4, 6), "bf16")))
    return g


def test_a_graph_at_some_sizes_is_the_graph_built_with_them():
    g = layer(B, N)
    assert g.dims == {"b": B, "n": N} and g.outputs["y"].tensor.shape == (B * N, 6)
    assert g.at(n=3).dims == {"b": B}
    assert g.at(n=3, b=2).to_json() == layer(2, 3).to_json()
    assert problems_of(g) == problems_of(layer(8, 8))


def test_only_a_graph_with_dims_needs_the_second_version_of_the_format():
    assert json.loads(layer(2, 3).to_json())["version"] == 1
    assert json.loads(FIXTURE.read_text())["version"] == 2
    assert wb.Graph.load(FIXTURE).to_json() == layer(B, N).to_json()


def test_the_panel_keeps_dims_in_its_fields_and_in_the_python_that_it_writes():
    g = layer(B, N)
    g.output("strided", g.tensor("n", (2 * N,), strides=(1,)), strides=(1,))
    draft, names = Draft.of(g), {"wb": wb}
    assert draft.nodes[0].attributes["shape"] == "b<=8, n<=8, 4"
    assert draft.build().graph.to_json() == g.to_json()
    assert "tokens<=64" in draft.set(0, "shape", "b<=8, n, 4").build().errors[0]
    exec(graph_python(g), names)
    assert names["g"].to_json() == g.to_json()


def test_strides_that_are_dense_at_the_maximum_are_kept():
    g = wb.Graph()
    g.output("y", g.tensor("x", (2, N), strides=(8, 1)), strides=(8, 1))
    smaller = wb.Graph.from_json(g.to_json()).at(n=3)
    assert smaller.inputs["x"].strides == smaller.outputs["y"].spec.strides == (8, 1)


@given(st.lists(st.sampled_from([2, 3, 4, N, B]), min_size=1, max_size=5), st.data())
def test_a_reshape_keeps_each_element_with_its_padding(factors, data):
    def grouped():
        cuts = sorted(data.draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        return [product(factors[a:b]) for a, b in pairwise([0, *cuts, len(factors)])]

    g, wanted = wb.Graph(), grouped()
    joined = g.reshape(g.tensor("x", factors), grouped())
    shape = g.reshape(joined, [-1, *wanted[1:]]).shape
    assert [*map(resolved, shape, [{"n": 5, "b": 7}] * 4)] == [*map(resolved, wanted, [{"n": 5, "b": 7}] * 4)]

    def actual_positions(shape):
        every = [factor for size in shape for factor in factors_of(size)]
        padded = np.zeros(resolved(every, {"n": 3, "b": 3}), bool)
        padded[tuple(map(slice, resolved(every, {"n": 2, "b": 1})))] = True
        return padded.ravel().tolist()

    assert actual_positions(shape) == actual_positions(factors)


@given(st.lists(st.integers(1, 2**30), min_size=1, max_size=4))
def test_ranges_cover_every_size_and_stay_few(maxima):
    ladders = capacities([wb.Dim(f"d{i}", most) for i, most in enumerate(maxima)]).values()
    for ladder, most in zip(ladders, maxima, strict=True):
        assert ladder == sorted(set(ladder)) and (*ladder[:2], ladder[-1]) == (0, 1, most)
    assert math.prod(len(ladder) - 1 for ladder in ladders) <= 32


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda g, x: wb.Dim("two words", 4), "identifier"),
        (lambda g, x: wb.Dim("n", 0), "1 or more"),
        (lambda g, x: wb.Dim("n", 2.5), "whole number"),
        (lambda g, x: N + 1, "n varies"),
        (lambda g, x: g.tensor("z", (wb.Dim("n", 9),)), "max 9 here, and 8 elsewhere"),
        (lambda g, x: g.tensor("z", (2, N), strides=(N, 1)), "strides must be fixed"),
        (lambda g, x: x + g.tensor("z", (8, 4)), "equal in every call, and are n and 8"),
        (lambda g, x: x + g.tensor("z", (B, 4)), "are n and b"),
        (lambda g, x: x + g.tensor("z", (5, 4)), "At the maximum, n is 8"),
        (lambda g, x: x.T @ g.tensor("z", (8, 4)), "inner sizes"),
        (lambda g, x: g.reshape(x, (8, 4)), "in every call"),
        (lambda g, x: g.reshape(x, (4, N)), "change its place"),
        (lambda g, x: g.reshape(x, (-1, 8)), "in every call"),
        (lambda g, x: x[-1], "cannot be cut"),
        (lambda g, x: x[1:], "sliced must be fixed"),
        (lambda g, x: g.split(x, 2), "cannot be cut"),
        (lambda g, x: g.tensor("z", (4, 4))[:N], "n can be 8"),
        (lambda g, x: g.tensor("z", (8, 4))[:B], "No input has the size b"),
        (lambda g, x: g.concat([x, x]), "joined must be fixed"),
        (lambda g, x: g.max_pool(g.tensor("z", (1, 1, N)), 2), "number of images"),
        (lambda g, x: g.batchnorm(x, *[g.tensor("s", (4,))] * 2), "only fixed sizes"),
        (lambda g, x: g.at(n=9), "over its maximum of 8"),
        (lambda g, x: g.at(m=1), "Unknown Dim 'm'"),
    ],
)
def test_what_cannot_vary_is_refused_by_name(build, message):
    g = wb.Graph()
    with pytest.raises(wb.Error, match=message):
        build(g, g.tensor("x", (N, 4)))


def test_more_dims_than_a_plan_could_build_are_refused():
    graph, dims = wb.Graph(), [wb.Dim(name, max=2) for name in "abcdefg"]
    graph.tensor("x", dims[:6])
    with pytest.raises(wb.Error, match="at most 6 Dims"):
        graph.tensor("y", dims[6:])
    assert list(graph.dims) == list("abcdef")
