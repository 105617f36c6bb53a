"""Strided tensors, slices, splits and concats, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import workbench as wb
from workbench.graph.buffers import POINTER_ALIGNMENT, as_part
from workbench.graph.fusion import fuse, problems_of
from workbench.graph.keys import outline_of
from workbench.graph.memory import place_intermediates
from workbench.graph.reference import bounds_of_outputs, tolerance


def interpret(graph, inputs):
    """Runs the stages' references on flat memory, placed as a plan places it. Gaps must stay NaN."""
    stages = fuse(graph)
    offsets, size = place_intermediates(stages)
    workspace = np.full(size, 0xFF, np.uint8)
    memory = {number: workspace[offset:] for number, offset in offsets.items()}
    memory |= {name: graph.inputs[name].spec.flatten(array).view(np.uint8) for name, array in inputs.items()}
    memory |= {name: np.full(out.spec.span_bytes, 0xFF, np.uint8) for name, out in graph.outputs.items()}

    def view(buffer, spec):
        whole, start = as_part(buffer)
        assert start % POINTER_ALIGNMENT == 0
        flat = memory.get(whole, workspace)[start : start + spec.span_bytes]
        return spec.view(flat.view(spec.empty().dtype))

    for stage in stages:
        problem = stage.problem
        outline = outline_of(problem.key)
        assert (outline.inputs, outline.output) == (problem.inputs, problem.output)
        bounds = bounds_of_outputs(problem, list(map(view, stage.inputs, problem.inputs)), tolerance(problem))
        for buffer, spec, each in zip(stage.outputs, problem.outputs, bounds, strict=True):
            view(buffer, spec)[...] = each.expected
    results = {name: view(name, output.spec) for name, output in graph.outputs.items()}
    for name, output in graph.outputs.items():
        assert output.spec.flatten(results[name]).tobytes() == memory[name].tobytes()
    return results


def copies(graph):
    return [stage for stage in fuse(graph) if not stage.problem.steps]


def is_forward(index):
    items = index if isinstance(index, tuple) else [index]
    return all((item.step or 1) > 0 for item in items if isinstance(item, slice))


@settings(max_examples=150)
@given(st.data())
def test_any_chain_of_views_and_concats_agrees_with_numpy(data):
    g, whole = wb.Graph(), np.arange(6 * 8 * 10, dtype=np.float32).reshape(6, 8, 10)
    x = data.draw(st.sampled_from([whole, whole[1:, ::2, :7].T, np.broadcast_to(whole[0, 0], (3, 4, 10))]))
    pairs = [(g.tensor("x", x.shape, strides=[stride // 4 for stride in x.strides]), x)]
    for _ in range(data.draw(st.integers(1, 7))):
        tensor, array = data.draw(st.sampled_from(pairs[::-1]))
        kind = data.draw(st.sampled_from(["index", "concat", "add", "transpose", "reshape", "sum"]))
        axis = data.draw(st.integers(-array.ndim, array.ndim - 1)) if array.ndim else None
        if kind == "index":
            index = data.draw(basic_indices(array.shape, allow_newaxis=True, max_dims=4).filter(is_forward))
            pairs.append((tensor[index], np.asarray(array[index])))
        elif kind == "add" or axis is None:
            pairs.append((tensor + 1, np.asarray(array + 1)))
        elif kind == "concat":
            fitting = [pair for pair in pairs if pair[1].shape == array.shape]
            tensors, arrays = zip(
                *data.draw(st.lists(st.sampled_from(fitting), min_size=1, max_size=3)), strict=True
            )
            pairs.append((g.concat(tensors, axis), np.concatenate(arrays, axis)))
        elif kind == "transpose":
            axes = data.draw(st.permutations(range(array.ndim)))
            pairs.append((g.transpose(tensor, axes), array.transpose(axes)))
        elif kind == "reshape":
            pairs.append((g.reshape(tensor, array.shape[::-1]), array.reshape(array.shape[::-1])))
        else:
            pairs.append((g.sum(tensor, axis), np.asarray(array.sum(axis))))
    expected = {}
    for number, (tensor, array) in enumerate(
        [pairs[-1], *data.draw(st.lists(st.sampled_from(pairs), max_size=2))]
    ):
        gaps = (
            [2 * stride for stride in tensor.spec.row_major().strides] if data.draw(st.booleans()) else None
        )
        g.output(f"y{number}", tensor, strides=gaps)
        expected[f"y{number}"] = array
    loaded = wb.Graph.from_json(g.to_json())
    assert loaded.to_json() == g.to_json()
    for name, found in interpret(loaded, {"x": x}).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-6, strict=True)


def test_strides_reach_a_key_only_where_they_are_not_dense():
    def key(**placement):
        g = wb.Graph()
        g.output("y", g.tensor("x", (4, 8), **placement) @ g.tensor("w", (8, 3)))
        return problems_of(g)[0].key

    assert key(strides=(8, 1)) == key() == "matmul 4x8:8x3 f32:f32:f32 ab:ab:ab"
    assert key(strides=(1, 4)) == key(layout="ba")
    assert key(strides=(24, 1)) == "matmul 4x8:8x3 f32:f32:f32 ab@24x1:ab:ab"


def test_producers_write_straight_into_nested_concats_and_consumers_read_slices():
    g = wb.Graph()
    x, w = g.tensor("x", (4, 16)), g.tensor("w", (5, 3))
    left, _, right = g.split(x, [5, 3, 8], dim=-1)
    inner = g.concat([left @ w, g.tanh(right)], -1)
    g.output("y", g.concat([g.exp(left).T, inner.T]))
    assert len(fuse(g)) == 3 and not copies(g) and place_intermediates(fuse(g))[1] == 0


def test_an_operation_that_takes_no_views_is_given_a_copy():
    g = wb.Graph()
    image = g.tensor("x", (2, 6, 9))[:, 1:4]
    g.output("y", g.batchnorm(image, g.tensor("scale", (3,)), g.tensor("bias", (3,))).y)
    copy, norm = problems_of(g)
    assert copy.inputs[0].is_view and not any(spec.is_view for spec in norm.inputs)


@pytest.mark.parametrize(("sizes", "parts"), [(4, [4, 4, 2]), (20, [10]), ([3, 0, 7], [3, 0, 7])])
def test_split_takes_a_size_or_sizes(sizes, parts):
    g = wb.Graph()
    assert [part.shape for part in g.split(g.tensor("x", (10, 2)), sizes)] == [(n, 2) for n in parts]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: x[1:, ::-1], "step must be 1 or more"),
        (lambda g, x: x[1:, 6], "index 6 is out of range for axis 1"),
        (lambda g, x: x[0, 0, 0], "does not fit"),
        (lambda g, x: x[[0, 1]], "must be a whole number"),
        (lambda g, x: g.slice(x, 2), "has no axis 2"),
        (lambda g, x: g.slice(x, 0, dim=1), "axis or dim, not both"),
        (lambda g, x: g.split(x, [2, 3], 1), "add up to 5, and the axis has 6"),
        (lambda g, x: g.split(x, 0), "size 0"),
        (lambda g, x: g.concat(x), "a list of one or more"),
        (lambda g, x: g.concat([x, g.nodes["v"]]), "must be equal along every axis but 0"),
        (lambda g, x: g.tensor("z", (4, 6), strides=(6,)), "for each axis"),
        (lambda g, x: g.tensor("z", (4, 6), strides=(-6, 1)), "Each of the strides"),
        (lambda g, x: g.tensor("z", (4, 6), strides=(8, 1), layout="ba"), "layout 'ab', not 'ba'"),
        (lambda g, x: g.output("y", x, strides=(3, 1)), "would share memory"),
    ],
)
def test_a_bad_view_is_refused_and_changes_nothing(call, message):
    g = wb.Graph()
    x, _ = g.tensor("x", (4, 6)), g.tensor("v", (4, 5))
    with pytest.raises(wb.Error, match=message):
        call(g, x)
    assert list(g.nodes) == ["x", "v"] and not g.outputs
