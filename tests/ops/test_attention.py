"""What attention means, what it counts and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from solvers.attention_cases import ATTENTIONS, AttentionCase, textbook, visible

import workbench as wb
from workbench.graph.fusion import fuse, problems_of
from workbench.graph.keys import outline_of
from workbench.graph.reference import reference_bounds, tolerance
from workbench.history.analysis.work import roof_dtype
from workbench.lowering.attention import attention_of
from workbench.panels.editor.draft import Draft
from workbench.panels.state.reproduce import graph_python
from workbench.solvers.attention.common import tensor_core_refusal

causals = st.sampled_from([False, True, "bottom_right"])
windows = st.none() | st.integers(1, 14) | st.tuples(st.integers(-1, 14), st.integers(-1, 14))


def problem_of(case):
    (problem,) = problems_of(case.graph())
    return problem


@given(st.integers(1, 12), st.integers(0, 12), causals, windows)
def test_flops_and_bytes_count_what_the_mask_leaves(queries, keys, causal, window):
    problem = problem_of(AttentionCase((2, 4, 2, queries, keys, 8), "f32", causal, window, value_dim=3))
    seen = visible(queries, keys, keys, causal, window)
    assert problem.flops == 2 * 8 * (8 + 3) * seen.sum()
    rows, columns = seen.any(1).sum(), seen.any(0).sum()
    assert problem.bytes_read == [4 * 8 * rows * 8, 4 * 4 * columns * 8, 4 * 4 * columns * 3]
    assert outline_of(problem.key) == problem


@given(
    st.integers(1, 12), st.integers(1, 12), causals, windows, st.none() | st.integers(0, 12), st.booleans()
)
def test_the_reference_is_the_textbooks(queries, keys, causal, window, length, has_bias):
    lengths = None if length is None else (min(length, keys), keys)
    bias = ((4, queries, keys), "f32") if has_bias else None
    case = AttentionCase((2, 4, 2, queries, keys, 5), "f32", causal, window, bias=bias, lengths=lengths)
    problem, operands = problem_of(case), case.operands()
    arrays = [operands[name] for name in ("q", "k", "v", "bias", "kv_lengths") if name in operands]
    found = reference_bounds(problem, arrays, tolerance(problem)).expected
    np.testing.assert_allclose(found, textbook(**operands, **case.settings), 1e-5, 1e-5, equal_nan=False)


@pytest.mark.parametrize("name", ["causal-more-queries", "causal-more-keys", "bias", "padding-mask"])
def test_the_textbook_answer_is_pytorchs(name):
    torch, case = pytest.importorskip("torch"), ATTENTIONS[name]
    q, k, v, *bias = (torch.tensor(array.astype(float)) for array in case.operands().values())
    mask = next((each.bool() if case.bias[1] == "u8" else each for each in bias), None)
    options = {"is_causal": case.causal, "scale": case.scale, "enable_gqa": True}
    found = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, **options)
    np.testing.assert_allclose(found.numpy(), textbook(**case.operands(), **case.settings), atol=1e-9)


def test_settings_that_change_nothing_share_a_key():
    def key(queries, **settings):
        return problem_of(AttentionCase((2, 2, 2, queries, 16, 64), **settings)).key

    assert key(16, causal="bottom_right", window=16, scale=0.125) == key(16, causal=True)
    assert key(1, causal="bottom_right") == key(1) == key(1, window=(-1, 99))
    assert key(16, causal="bottom_right", lengths=(1, 1)) != key(16, causal=True, lengths=(1, 1))
    assert problem_of(ATTENTIONS["everything"]).key == (
        "attention 2x6x75x80:2x2x290x80:2x2x290x80 bf16:bf16:bf16:bf16 acbd:acbd:acbd:acbd "
        "causal=bottom_right window=98,0 scale=0.3 bias=x3 kv_lengths=x4 x3=u8[2x6x75x290]abcd x4=s32[2]a"
    )


@pytest.mark.parametrize("name", ["everything", "lengths", "bias", "sliding-past-the-keys", "fused-qkv"])
def test_every_form_of_a_graph_keeps_its_optional_inputs(name):
    graph, script = ATTENTIONS[name].graph(), {"wb": wb}
    exec(graph_python(graph), script)
    for copy in (wb.Graph.from_json(graph.to_json()), Draft.of(graph).build().graph, script["g"]):
        assert problems_of(copy) == problems_of(graph)
    assert outline_of(problems_of(graph)[0].key) == problems_of(graph)[0]


def test_a_stored_graph_keeps_its_meaning():
    g = wb.Graph.load(Path(__file__).parents[1] / "fixtures/graph-v1-attention.json")
    assert [
        problem.key.removeprefix("attention 2x4x5x8:2x2x9x8:2x2x9x16 ") for problem in problems_of(g)
    ] == [
        "bf16:bf16:bf16:bf16 acbd:acbd@512x8x16x1:abcd:abcd",
        "bf16:bf16:bf16:f32 acbd:acbd@512x8x16x1:abcd:abcd causal=top_left "
        "scale=0.5 bias=x3 x3=f32[4x1x9]abc",
        "bf16:bf16:bf16:bf16 acbd:acbd@512x8x16x1:abcd:abcd causal=bottom_right "
        "window=2,0 kv_lengths=x3 x3=s32[2]a",
        "bf16:bf16:bf16:bf16 acbd:acbd@512x8x16x1:abcd:acbd window=-1,2 "
        "bias=x3 kv_lengths=x4 x3=u8[5x9]ab x4=s32[2]a",
    ]


def test_either_optional_port_of_the_canvas_may_stay_unconnected():
    draft = Draft.of(ATTENTIONS["everything"].graph())
    (id,) = (id for id, node in draft.nodes.items() if node.op == "attention")
    for position, kept in ((3, "s32"), (4, "u8")):
        (problem,) = problems_of(draft.connect(id, position, None).build().graph)
        assert [spec.dtype for spec in problem.inputs[3:]] == [kept]
    assert draft.connect(id, 2, None).build().errors == {id: "Nothing is connected to v."}


def test_views_of_a_fused_buffer_and_the_merging_of_heads_cost_no_copy():
    g = ATTENTIONS["fused-qkv"].graph()
    heads = g.outputs.pop("y").tensor
    merged = g.reshape(g.transpose(heads, (0, 2, 1, 3)), (2, 161, -1))
    g.output("y", merged @ g.tensor("w", (256, 8), "bf16"))
    assert [stage.problem.operation for stage in fuse(g)] == ["attention", "matmul"]


def test_its_rate_is_held_to_the_tensor_cores_roof():
    problem = problem_of(ATTENTIONS["chunk"])
    row = problem.columns() | {"problem": problem.key}
    assert (roof_dtype(row), row["batch"], row["m"], row["n"], row["k"]) == ("bf16", 12, 131, 600, 128)


Q, KV = (2, 4, 5, 8), (2, 2, 7, 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": (4, 5, 8)}, r"q must have 4 axes"),
        ({"k": (3, 2, 7, 8)}, "same batch size"),
        ({"k": (2, 3, 7, 8), "v": (2, 3, 7, 8)}, "4 heads of q must be a multiple of the 3 heads"),
        ({"v": (2, 4, 7, 8)}, "k and v must have the same number of heads"),
        ({"v": (2, 2, 6, 8)}, "same sequence length"),
        ({"k": (2, 2, 7, 9)}, "q and k must have the same head size"),
        ({"v": (2, 2, 7, 257)}, "head size of v must be 1 to 256, not 257"),
        ({"k": [KV, "f16"]}, "must have one dtype"),
        ({"q": [Q, "f64"]}, "f64 is not supported in q"),
        ({"bias": (2, 5, 7)}, r"bias must broadcast to .*\(2, 4, 5, 7\)"),
        ({"bias": [(5, 7), "s32"]}, "bias must be f32, f16, bf16, or a mask"),
        ({"kv_lengths": (2,)}, "kv_lengths must be an s32 tensor of shape"),
        ({"kv_lengths": [(3,), "s32"]}, r"kv_lengths must be .* shape \(2,\)"),
        ({"window": 0}, "window must be"),
        ({"window": True}, "window must be"),
        ({"causal": "bottom_left"}, "causal must be"),
        ({"scale": float("inf")}, "scale must be finite"),
    ],
)
def test_bad_operands_are_refused_by_name(changes, message):
    g, arguments = wb.Graph(), {"q": Q, "k": KV, "v": KV} | changes
    for name, given_as in arguments.items():
        if isinstance(given_as, tuple | list):
            arguments[name] = g.tensor(name, *([given_as] if isinstance(given_as, tuple) else given_as))
    with pytest.raises(wb.Error, match=message):
        g.attention(**arguments)


def test_a_plan_takes_a_boolean_mask_and_refuses_a_bad_length(engine):
    g = wb.Graph()
    q, k, v = (g.tensor(name, shape) for name, shape in zip("qkv", (Q, KV, KV), strict=True))
    mask, lengths = g.tensor("bias", (5, 7), bool), g.tensor("kv_lengths", (2,), "s32")
    g.output("y", g.attention(q, k, v, bias=mask, kv_lengths=lengths))
    plan, rng = wb.plan(g, engine=engine, history=False), np.random.default_rng(0)
    inputs = {name: rng.standard_normal(g.inputs[name].shape, np.float32) for name in "qkv"}
    inputs |= {"bias": rng.random((7, 5)).T < 0.6, "kv_lengths": np.array([7, 3], np.int32)}
    np.testing.assert_allclose(plan(inputs)["y"], textbook(**inputs), atol=1e-5)
    for bad in (8, -1):
        with pytest.raises(wb.Error, match="'kv_lengths' holds the lengths of sequences, from 0 to 7"):
            plan(inputs | {"kv_lengths": np.array([bad, 3], np.int32)})


@given(st.integers(1, 30), st.integers(1, 30), causals, windows, st.integers(1, 9), st.integers(1, 9))
def test_explain_counts_the_tiles_that_a_mask_leaves(queries, keys, causal, window, block_m, block_n):
    seen = visible(queries, keys, keys, causal, window)
    padded = np.pad(seen, ((0, 0), (0, -keys % block_n)))
    tiles = [
        padded[i : i + block_m, j : j + block_n]
        for i in range(0, queries, block_m)
        for j in range(0, keys, block_n)
    ]
    skipped, whole = sum(not tile.any() for tile in tiles), sum(tile.all() for tile in tiles)
    graph = AttentionCase((1, 2, 1, queries, keys, 8), causal=causal, window=window).graph()
    explanation = wb.explain((block_m, block_n), graph, engine="cpu")
    masked = len(tiles) - skipped - whole
    assert f"{skipped} are skipped, {masked} are masked at an edge, and {whole} are" in explanation.levels[1]
    computed = (len(tiles) - skipped) * block_m * block_n
    assert explanation.waste == pytest.approx(1 - seen.sum() / computed if computed else 0)


def test_explain_takes_a_trials_config():
    g, config = ATTENTIONS["causal"].graph(), {"cpu_attention.block_m": 64, "cpu_attention.block_n": 48}
    assert wb.explain(json.dumps(config), g).levels == wb.explain((64, 48), g).levels
    for tiles in ("64 by 48", [[64, 48], [8, 8, 0]]):
        with pytest.raises(wb.Error, match=r"Attention's tile is \(queries, keys\)"):
            wb.explain(tiles, g)


@pytest.mark.parametrize("scale", [0, -0.5, 1e-40, 1e-50])
def test_tensor_cores_refuse_a_scale_that_is_not_positive_in_f32(scale):
    problem = problem_of(AttentionCase((1, 1, 1, 8, 8, 64), scale=scale))
    assert "scale must be positive" in tensor_core_refusal(attention_of(problem))
