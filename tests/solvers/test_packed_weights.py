"""Weights that arrive two to a byte. The solvers' own contract has packed cases too."""

import numpy as np
import pytest
from type_cases import TYPED, Typed

import workbench as wb
from workbench.graph.fusion import problems_of
from workbench.graph.keys import outline_of
from workbench.history.analysis.work import roof_dtype
from workbench.solvers.gemm.packed import CpuIm2col, _repacked

K, N, GROUP = 256, 48, 64


def layer(make_weights):
    g = wb.Graph()
    x, scales = g.tensor("x", (3, K), "f16"), g.tensor("scales", (K // GROUP, N), "f16")
    g.output("y", g.matmul(x, make_weights(g), scales=scales, zero_points=8, dtype="f32"))
    return g


def checkpoint():
    """Small whole numbers and powers of two, so that every solver's result is exact."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 16, (K, N)), rng.integers(-2, 3, (3, K))
    scales = 2.0 ** rng.integers(-2, 2, (K // GROUP, N))
    qweight = sum(codes[i::8].astype(np.uint32) << 4 * i for i in range(8)).view(np.int32)
    expected = x @ ((codes - 8) * scales.repeat(GROUP, 0))
    return qweight, {"x": x.astype("f2"), "scales": scales.astype("f2")}, expected


@pytest.mark.parametrize("constant", [False, True])
def test_gptq_words_give_the_layers_result_after_a_round_trip_through_files(engine, constant, tmp_path):
    qweight, inputs, expected = checkpoint()
    graph = layer(lambda g: g.transpose(g.tensor("w", (N, K // 2), "u4x2", constant=constant)))
    wb.plan(wb.Graph.from_json(graph.to_json()), engine=engine, history=False).save(tmp_path / "plan.json")
    plan = wb.Plan.load(tmp_path / "plan.json", engine=engine)
    found = plan(inputs | {"w": np.ascontiguousarray(qweight.T).view(np.uint8)})
    np.testing.assert_array_equal(found["y"], expected)


def test_a_slice_of_fused_weights_is_read_where_it_lies(engine):
    qweight, inputs, expected = checkpoint()
    graph = layer(lambda g: g.slice(g.tensor("w", (K // 2, 2 * N), "u4x2", layout="ba"), 1, N))
    packed = np.ascontiguousarray(qweight.T).view(np.uint8)
    assert len(problems_of(graph)) == 1
    found = wb.plan(graph, engine=engine, history=False)(inputs | {"w": np.vstack([~packed, packed]).T})
    np.testing.assert_array_equal(found["y"], expected)


def test_the_key_names_the_packing_and_counts_each_byte_once():
    (problem,) = problems_of(TYPED["packed-s4-constant"].graph())
    assert problem.key.startswith("matmul 13x544:272x80 f16:s4x2:f32 ab:ab:ab may_prepack=True ")
    assert problem.bytes_read[1] == 272 * 80
    assert (outline_of(problem.key).traffic, problem.flops) == (problem.traffic, 2 * 13 * 544 * 80)
    assert roof_dtype(problem.columns() | {"problem": problem.key}) == "f16"


@pytest.mark.parametrize(
    "case",
    [TYPED["packed-u4"], TYPED["packed-s4-by-s8"], Typed("f16:s4x2:f32", (3, 2, 5))],
    ids=lambda case: case.types,
)
def test_the_copies_that_unpack_weights_for_other_gpus_are_right(case, monkeypatch):
    """The CPU runs cuda_repack's copies here."""
    monkeypatch.setattr(CpuIm2col, "operations", ("matmul",))
    monkeypatch.setattr(CpuIm2col, "packed", lambda self, problem, device: _repacked(problem, 80))
    inputs = case.inputs()
    case.check(wb.plan(case.graph(), solver="cpu_im2col", history=False)(inputs), inputs)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, x, w: g.tensor("short", (2, 6), "f16") @ w, "half as many rows as a has columns"),
        (lambda g, x, w: w @ g.tensor("b", (4, 4), "f16"), "Only the weights, b, may be packed, and a is"),
        (lambda g, x, w: g.matmul(x, w, zero_points=w), "may be packed, and zero_points is u4x2"),
        (lambda g, x, w: g.matmul(x, w, scales=g.tensor("s", (4, 4))), "whole bytes, and these have 3"),
        (lambda g, x, w: w + 1, "u4x2 is for a matmul's weights"),
        (lambda g, x, w: g.reshape(w, (4, 6)), "u4x2 is for a matmul's weights"),
        (lambda g, x, w: g.cast(x, "s4x2"), "s4x2 is only for inputs"),
        (lambda g, x, w: g.output("y", w, dtype="f32"), "u4x2 is only for inputs"),
    ],
)
def test_any_other_use_is_refused_by_name(build, words):
    g = wb.Graph()
    with pytest.raises(wb.Error, match=words):
        build(g, g.tensor("x", (2, 12), "f16"), g.tensor("w", (6, 4), "u4x2"))
