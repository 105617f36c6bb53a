"""8-bit matmuls with a scale for each row and each column: how they are written, planned and raced."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from solver_cases import made_up_gpu
from type_cases import drawn

import workbench as wb
from workbench.core.errors import Unsupported
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device
from workbench.graph.fusion import fuse, problems_of
from workbench.panels.editor.draft import Draft
from workbench.panels.editor.drawing_file import load_drawing
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines.column_major import describe
from workbench.solvers.baselines.labels import baseline_label
from workbench.solvers.baselines.pytorch_eager import torch_dtype
from workbench.solvers.baselines.registry import LibraryBaseline, library_calls
from workbench.solvers.baselines.scaled_mm import row_wise_epilogues, scaled_mm
from workbench.workloads.search_spaces import Request

M, K, N = 72, 256, 48
FP8 = "--dt=f8_e4m3:f8_e4m3:bf16 --wtag=ba"
ROW_WISE = "--attr-scales=src:per_dim_0+wei:per_oc"
SIZES = f"{M}x{K}:{K}x{N}"
WAYS = {
    "arguments": lambda g, a, b, rows, columns: g.matmul(a, b, a_scales=rows, scales=columns, dtype="f32"),
    "pointwise": lambda g, a, b, rows, columns: g.matmul(a, b, dtype="f32") * columns * rows,
    "mixed": lambda g, a, b, rows, columns: g.matmul(a, b, scales=columns, dtype="f32") * rows,
}
# The baseline's cases: a bias, a batch that shares its weights, and an N that must be padded.
RACED = {
    "plain": f"{FP8} {ROW_WISE} {SIZES}",
    "bias": f"{FP8} {ROW_WISE} --bia-dt=bf16 --attr-fpmath=any {SIZES}",
    "batch": f"{FP8} --wtag=acb --attr-scales=src:3+wei:per_oc 2x{M}x{K}:1x{K}x{N}",
    "padded": f"{FP8} {ROW_WISE} --bia-dt=bf16 {M}x{K}:{K}x40",
}


def layer(dtype, way="arguments", a=(M, K), rows=(M, 1), n=N, rows_dtype="f32"):
    """Its inputs have benchdnn's names."""
    g = wb.Graph()
    operands = g.tensor("src", a, dtype), g.tensor("wei", (a[-1], n), dtype, layout="ba")
    scales = g.tensor("src_scale", rows, rows_dtype), g.tensor("wei_scale", (1, n))
    g.output("dst", WAYS[way](g, *operands, *scales) + g.tensor("bias", (1, n), "bf16"), dtype="bf16")
    return g


def graph_of(text):
    return wb.read_problems(text)[0].graph


def inputs_of(graph):
    rng, inputs = np.random.default_rng(0), {}
    for name, node in graph.inputs.items():
        inputs[name] = node.spec.empty()
        inputs[name][...] = drawn(rng, node.shape, node.dtype)
    return inputs


def check(found, inputs):
    """Allows for one rounding to bf16, and for the 14 bits in which tensor cores sum fp8."""
    given = {name: array.astype(float) for name, array in inputs.items()}
    a, b, rows = given["src"], given["wei"], given["src_scale"]
    scale = (rows[:, None] if rows.ndim == 1 else rows) * given["wei_scale"]
    expected = scale * (a @ b) + given.get("bias", 0)
    allowed = 2**-8 * np.abs(expected) + 2**-6 * np.abs(scale) * np.sqrt(a**2 @ b**2)
    assert found.shape == expected.shape and (np.abs(found.astype(float) - expected) <= allowed).all()


def as_torch(torch, array, dtype, device="cpu"):
    return torch.from_numpy(array.astype("f4")).to(device).to(torch_dtype(torch, dtype))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f8_e4m3", {"rows": (M,)}),
        ("s8", {"way": "pointwise"}),
        ("f8_e4m3", {"a": (2, M, K), "rows": (2, M, 1)}),
    ],
    ids=["fp8", "int8", "batch"],
)
def test_it_gives_numpys_answer(engine, dtype, options):
    graph = layer(dtype, **options)
    plan, inputs = wb.plan(graph, engine=engine, history=False), inputs_of(graph)
    check(plan(inputs)["dst"], inputs)
    assert len(plan.solvers) == 1


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("s8", {"rows": ()}),
        ("f16", {"rows": (M,), "rows_dtype": "bf16"}),
        ("f8_e5m2", {"rows": (M,), "n": M}),
        ("s8", {"a": (2, M, K), "rows": (M,)}),
    ],
    ids=["one-value", "16-bit", "square", "shared-by-a-batch"],
)
def test_a_scales_go_along_the_rows(dtype, options):
    graph = wb.Graph.from_json(layer(dtype, **options).to_json())
    inputs = inputs_of(graph)
    check(wb.plan(graph, engine="cpu", history=False)(inputs)["dst"], inputs)


def test_a_scales_go_with_groups_and_zero_points_and_may_be_computed():
    g = wb.Graph()
    a, b = g.tensor("a", (8, 64), "s8"), g.tensor("b", (64, 8), "u8")
    groups, largest = g.tensor("groups", (2, 8)), g.tensor("largest", (8,))
    g.output("y", g.matmul(a, b, scales=groups, zero_points=128, a_scales=largest / 127))
    g.output("half", g.matmul(a, b, a_scales=0.5))
    given = inputs_of(g)
    found, a = wb.plan(g, engine="cpu", history=False)(given), given["a"].astype(float)
    weights = (given["b"] - 128.0) * given["groups"].repeat(32, 0)
    np.testing.assert_allclose(found["y"], a * given["largest"][:, None] / 127 @ weights, atol=0.01)
    np.testing.assert_array_equal(found["half"], a @ given["b"] / 2)


@pytest.mark.parametrize("is_vector", [True, False])
def test_the_number_of_rows_may_vary(is_vector):
    def with_rows(m):
        return layer("f8_e4m3", a=(m, K), rows=(m,) if is_vector else (m, 1))

    plan = wb.plan(with_rows(wb.Dim("tokens", max=40)), engine="cpu", history=False)
    for m in (1, 19, 40):
        inputs = inputs_of(with_rows(m))
        check(plan(inputs)["dst"], inputs)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rows": (N,)}, r"a_scales must be \(\) for the tensor, or \(72,\) or \(72, 1\).*They are \(48,\)"),
        ({"rows": (1, M)}, r"They are \(1, 72\)"),
        ({"rows": (M, 2)}, r"They are \(72, 2\)"),
        ({"rows": (2, M, 1)}, r"They are \(2, 72, 1\)"),
        ({"rows_dtype": "s32"}, "a_scales must be floats, not s32"),
        ({"rows_dtype": "u4x2"}, "a_scales is u4x2"),
        ({"a": (wb.Dim("tokens", max=M), K)}, "rows of a and of a_scales must be equal in every call"),
        ({"rows": (wb.Dim("tokens", max=M),)}, "rows of a and of a_scales must be equal in every call"),
    ],
)
def test_bad_a_scales_are_named(options, words):
    with pytest.raises(wb.Error, match=words):
        layer("s8", **options)


def test_every_way_to_write_it_is_one_problem():
    spellings = ["per_dim_0", "1", "1:f32", *(f"{mask}:f32:1x{K}" for mask in ("per_ocic", "per_tensor", 3))]
    graphs = [layer("f8_e4m3", way) for way in WAYS] + [layer("f8_e4m3", rows=(M,))]
    graphs += [graph_of(f"{FP8} --bia-dt=bf16 --attr-scales=src:{s}+wei:per_oc {SIZES}") for s in spellings]
    assert {problem.key for graph in graphs for problem in problems_of(graph)} == {
        "matmul 72x256:256x48 f8_e4m3:f8_e4m3:bf16 ab:ba:ab x2=f32[1x48]ab x3=f32[72x1]ab x4=bf16[1x48]ab "
        "t1=mul(t0,x2) t2=mul(t1,x3) t3=add(t2,x4)"
    }


@pytest.mark.parametrize(
    ("scale", "shape"), [("per_ocic", (1, 8, 1)), ("per_tensor", (2, 8, 1)), ("per_oc", (1, 1, 1))]
)
def test_a_batchs_groups_of_one_row_follow_onednns_masks(scale, shape):
    graph = graph_of(f"--dt=s8:s8:f16 --attr-scales=src:{scale}:f16:1x32 2x8x32:1x32x16")
    assert (graph.inputs["src_scale"].shape, graph.inputs["src_scale"].dtype) == (shape, "f16")


@pytest.mark.parametrize("groups", ["1x128", "2x256"])
def test_other_groups_of_the_source_are_refused(groups):
    (item,) = wb.read_problems(f"{FP8} --attr-scales=src:per_ocic:f32:{groups} {SIZES}")
    assert "one whole row, 1xK" in item.reason


def test_a_modules_row_wise_call_is_listed_with_its_scales():
    torch = pytest.importorskip("torch")
    graph = layer("f8_e4m3")
    t = {name: as_torch(torch, array, graph.inputs[name].dtype) for name, array in inputs_of(graph).items()}

    class Linear(torch.nn.Module):
        def forward(self, x):
            scales = t["src_scale"], t["wei_scale"]
            return torch._scaled_mm(x, t["wei"], *scales, t["bias"][0], out_dtype=torch.bfloat16)

    (item,) = wb.read_problems(Linear(), t["src"])
    assert f"--attr-scales=src:per_ocic:f32:1x{K}+wei:per_oc" in item.text
    assert problems_of(graph_of(item.text)) == problems_of(graph)


def test_the_editor_needs_only_the_scales_that_are_used():
    g = wb.Graph()
    a, b = g.tensor("a", (M, K), "s8"), g.tensor("b", (K, N), "s8")
    g.output("y", g.matmul(a, b, a_scales=g.tensor("rows", (M,))))
    draft = Draft.of(g)
    assert draft.nodes[3].ports[2:] == ("scales", "zero_points", "a_scales")
    assert draft.connect(3, 2, None).connect(3, 3, None).build().graph.to_json() == g.to_json()


def test_a_drawing_that_was_saved_with_four_ports_opens(tmp_path):
    node = {"name": "y", "op": "scaled_matmul", "operands": [None, None, "2", "0"], "attributes": {}}
    drawing = {"format": "workbench-drawing", "version": 1, "name": "g", "nodes": [node | {"place": [0, 0]}]}
    (tmp_path / "g.json").write_text(json.dumps(drawing))
    assert load_drawing(tmp_path / "g.json").draft.nodes[0].operands == (None, None, "2", "0", None)


def test_a_matmul_without_a_scales_keeps_its_four_operands():
    assert len(layer("s8", "mixed").nodes["scaled_matmul_4"].operands) == 4


@pytest.mark.parametrize(
    ("dtype", "capability", "solver", "types"),
    [
        ("f8_e4m3", 90, "cuda_wgmma", "f32.e4m3.e4m3"),
        ("f8_e4m3", 89, "cuda_mma", "f32.e4m3.e4m3"),
        ("s8", 90, "cuda_wgmma", "s32.s8.s8"),
        ("s8", 75, "cuda_mma", "s32.s8.s8"),
    ],
)
def test_it_is_one_kernel_on_the_8_bit_tensor_cores(dtype, capability, solver, types):
    pytest.importorskip("cuda.bindings")
    device, graph = made_up_gpu(capability), layer(dtype, a=(2048, 1024), rows=(2048,), n=2048)
    ((first, *_),) = Request.of(graph, "cuda").catalog(device).search_spaces
    solution = first.solver.solution(first.problem, device, first.guesses[0])
    assert (first.solver.id, first.solver.workspace_size(first.problem, device, first.guesses[0])) == (
        solver,
        0,
    )
    assert types in str(solution.kernels[0].defines)
    (binary,) = compile_all(solution.kernels, device)
    assert binary.spill_bytes == 0


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        (RACED["bias"], [3, 2]),
        (RACED["batch"], [2]),
        (f"{FP8} --attr-scales=wei:per_oc --attr-post-ops=relu {SIZES}", [1]),
        (f"{FP8} --attr-scales=src:common:2 {SIZES}", []),
        (f"{FP8} --attr-scales=src:1+wei:per_ocic:f32:128x1 {SIZES}", []),
        (f"--dt=s8:s8:bf16 {ROW_WISE} {SIZES}", []),
    ],
)
def test_a_stored_baseline_is_measured_again_only_where_scaled_mm_applies(text, lengths):
    (problem,), gpu = problems_of(graph_of(text)), replace(find_device("cpu"), engine="cuda")
    assert [each.length for each in row_wise_epilogues(problem)] == lengths
    assert (LibraryBaseline(problem, gpu).fingerprint_parts == (2,)) == (not lengths)


def test_a_ratio_to_scaled_mm_says_so():
    assert baseline_label({"solver": "cublas", "baseline_call": "torch._scaled_mm"}) == "torch._scaled_mm"


def on_the_host(text):
    """What the calls read of an `Eager`, and the arrays behind it."""
    torch, graph = pytest.importorskip("torch"), graph_of(text)
    (stage,), inputs = fuse(graph), inputs_of(graph)
    t = {f"x{i}": as_torch(torch, inputs[n], graph.inputs[n].dtype) for i, n in enumerate(stage.inputs)}
    out = torch.empty(stage.problem.output.shape, dtype=torch.bfloat16)
    return SimpleNamespace(torch=torch, problem=stage.problem, value=t.get, out=out), inputs


def test_cublaslt_takes_a_batchs_scales_as_those_of_one_matrix():
    eager, inputs = on_the_host(RACED["batch"])
    gemm = describe(
        eager, eager.value("x0"), eager.value("x1"), eager.out, *row_wise_epilogues(eager.problem)
    )
    vectors = {each.data_ptr(): each.numpy() for each in gemm.owned}
    assert (gemm.batch, gemm.d.rows, gemm.d.columns) == (1, N, 2 * M)  # it computes the transpose
    np.testing.assert_array_equal(vectors[gemm.row_scales], inputs["wei_scale"].ravel())
    np.testing.assert_array_equal(vectors[gemm.column_scales], inputs["src_scale"].ravel())


@pytest.mark.parametrize("name", RACED)
def test_scaled_mm_is_given_the_problems_scales_and_bias(name):
    eager, inputs = on_the_host(RACED[name])
    a, b = eager.value("x0"), eager.value("x1")
    padded = b.new_zeros((*b.shape[:-2], N, K)).mT
    padded[..., : b.shape[-1]] = b
    product = scaled_mm(eager, a, padded, row_wise_epilogues(eager.problem)[0], "bf16")()
    check(product[..., : b.shape[-1]].float().numpy(), inputs)


@pytest.mark.parametrize("refusal", [RuntimeError, ValueError])
def test_a_call_that_pytorch_refuses_is_unsupported(monkeypatch, refusal):
    def refuse(*operands, use_fast_accum, **options):
        raise refusal(f"use_fast_accum is {use_fast_accum}")

    for name, is_fast in (("plain", False), ("bias", True)):
        eager, _ = on_the_host(RACED[name])
        monkeypatch.setattr(eager.torch, "_scaled_mm", refuse)
        epilogue = row_wise_epilogues(eager.problem)[0]
        with pytest.raises(Unsupported, match=f"use_fast_accum is {is_fast}"):
            scaled_mm(eager, eager.value("x0"), eager.value("x1"), epilogue, "bf16")()


def needs_hopper():
    if find_device("cuda").capability != 90:
        pytest.skip("cuBLASLt has outer-vector scales only on Hopper")
    return pytest.importorskip("torch")


@pytest.mark.gpu
@pytest.mark.parametrize("name", RACED)
def test_the_libraries_row_wise_calls_are_right(name):
    torch, graph = needs_hopper(), graph_of(RACED[name])
    (stage,), inputs = fuse(graph), inputs_of(graph)
    tensors = [as_torch(torch, inputs[n], graph.inputs[n].dtype, "cuda") for n in stage.inputs]
    out = torch.empty(stage.problem.output.shape, dtype=torch.bfloat16, device="cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    pointers = tuple(each.data_ptr() for each in tensors), (out.data_ptr(),)
    params = InvokeParams(*pointers, 0, SimpleNamespace(handle=stream.cuda_stream))
    with torch.cuda.stream(stream):
        tier = next(iter(library_calls(stage.problem, find_device("cuda"), params)))
        calls = {call.name: call for call in tier}
        whole = ["torch._scaled_mm", "cublasLtMatmul, algorithm 0"]
        for call in [
            calls[each] for each in (["copies, then torch._scaled_mm"] if name == "padded" else whole)
        ]:
            out.zero_()
            call.launch()
            call.publish()
            check(out.float().cpu().numpy(), inputs)
            assert call.is_single == (name != "padded")


@pytest.mark.gpu
def test_a_sweep_races_the_tensor_cores_against_one_library_call():
    needs_hopper()
    graph = graph_of(f"{FP8} {ROW_WISE} --bia-dt=bf16 1024x1024:1024x1024")
    frame = wb.sweep(graph, engine="cuda", budget=2, progress=False).frame
    (row,) = frame[frame.is_baseline].to_dict("records")
    assert set(frame.status) == {"ok"} and "cuda_wgmma" in set(frame.solver)
    assert row["solver"] == "cublas" and "then" not in row["baseline_call"]
