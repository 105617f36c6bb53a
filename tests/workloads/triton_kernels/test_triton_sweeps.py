"""Triton kernels swept, planned and called on a GPU."""

import numpy as np
import pytest
from workloads.triton_kernels.examples import (
    autotuned,
    double,
    double_tiles,
    double_with_own_descriptors,
    doubling,
    matmul,
    multiplying,
    negated,
    scaling,
    tl,
    total,
    triton,
)

import workbench as wb
from workbench.engines.registry import find_device
from workbench.space.knobs import config_of

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def sweep(kernel):
    return wb.sweep(kernel, strategy="exhaustive", progress=False)


def assert_all_pass(kernel):
    frame = sweep(kernel).frame
    assert set(frame.status) == {"ok"}, list(frame.message)
    return frame


def test_an_autotuned_kernel_is_swept_planned_exported_and_reported(torch, tmp_path):
    configs = [triton.Config({"BLOCK": 128}, num_warps=2), triton.Config({"BLOCK": 512}, num_warps=8)]
    x = torch.randn(4096, device="cuda")
    kernel = doubling(
        autotuned(double, *configs), args={"x": x, "y": torch.empty_like(x), "n": 4096}, knobs={}
    )
    result = sweep(kernel)
    assert list(result.frame.status) == ["ok", "ok"] and sorted(result.frame.threads) == [64, 256]
    assert set(result.frame.compiler) == {f"Triton {triton.__version__}"}
    assert result.frame.registers.min() > 0 and result.frame.spill_bytes.max() == 0
    assert ".entry double(" in result.code().ptx and sweep(kernel).frame.reused.all()

    plan, y = wb.plan(kernel), torch.zeros_like(x)
    assert plan.origins == ["stored"] and torch.equal(plan(x=x)["y"], 2 * x)
    with pytest.warns(UserWarning, match="never checked"):
        plan(x=x, y=y, n=1001)
    assert torch.equal(y[:1001], 2 * x[:1001]) and not y[1001:].any()

    plan.save(tmp_path / "plan.json")
    loaded = wb.Plan.load(tmp_path / "plan.json", kernel, history=False)
    assert (loaded.origins, loaded.configs) == (["saved"], plan.configs)
    assert all(torch.equal(loaded(x=each, y=y)["y"], 2 * each) for each in (x, x, x + 1))

    winner = plan.to_triton_config()
    assert winner == kernel.triton_config(result) and winner in configs
    double[(32,)](x, y, 4096, **winner.all_kwargs())
    assert torch.equal(y, 2 * x)
    wb.report(result, tmp_path / "report.html")
    assert "double" in (tmp_path / "report.html").read_text()


@triton.jit
def flawed(x, y, n, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(FLAW != "compile_error")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FLAW == "crashed":
        y += 2**40
    tl.store(y + at, tl.load(x + at, at < n) * (3 if FLAW == "wrong" else 2), at < n)


def test_each_failure_is_a_row():
    frame = sweep(
        doubling(flawed, knobs={"FLAW": ["compile_error", "crashed", "wrong", "ok"], "BLOCK": 64})
    ).frame
    assert list(frame.status) == [config_of(row)["FLAW"] for _, row in frame.iterrows()] and len(frame) == 4
    (row,) = sweep(multiplying(BM=128, BN=128, BK=128, num_stages=5, num_warps=8)).frame.itertuples()
    assert row.status == "invalid" and "shared memory" in row.message


def test_a_row_that_is_wrong_by_tf32s_rounding_says_so():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    args = {"a": a, "b": b, "c": 0 * a, "M": 64, "N": 64, "K": 64, "BM": 64, "BN": 64, "BK": 32}
    (row,) = sweep(wb.Kernel(matmul, args=args, grid=1, expect=a @ b)).frame.itertuples()
    assert row.status == "wrong" and "TF32" in row.message and "rtol=1e-2" in row.message
    assert_all_pass(wb.Kernel(matmul, args=args, grid=1, expect=a @ b, rtol=1e-2))


def test_every_kind_of_scalar_and_a_strided_view_reach_the_kernel():
    x, bias = np.arange(3072, dtype=np.float32)[1::3], np.ones(1024, np.float32)
    knobs = {"BLOCK": 64, "SUM": [tl.float32, tl.float64]}
    kernel = scaling(knobs=knobs, expect=x / 2 + 1, x=x, bias=bias, strides=(3, 1), flip=True, THEN=negated)
    assert_all_pass(kernel)
    np.testing.assert_array_equal(wb.plan(kernel)(x=x)["y"], x / 2 + 1)


def test_clusters_and_much_shared_memory_launch():
    if find_device("cuda").capability < 90:
        pytest.skip("clusters need Hopper")
    assert assert_all_pass(multiplying(BM=128, BN=128, BK=64, num_ctas=[1, 2])).shared_bytes.max() > 48 << 10


def test_a_cooperative_grid_must_be_resident():
    knobs = {"BLOCK": [1, 4096], "launch_cooperative_grid": True}
    frame = sweep(doubling(n=1 << 16, knobs=knobs)).frame
    assert {config_of(row)["BLOCK"]: row.status for _, row in frame.iterrows()} == {1: "invalid", 4096: "ok"}


def test_an_accumulator_is_cleared_before_each_launch():
    args = {"x": np.ones(1000, np.float32), "out": np.full(1, 7, np.float32), "n": 1000}
    function = autotuned(total, triton.Config({"BLOCK": 64}), reset_to_zero=["out"])
    kernel = wb.Kernel(function, args=args, grid="ceil_div(n, BLOCK)", expect=lambda x: x.sum())
    assert_all_pass(kernel)
    assert wb.plan(kernel)()["out"] == 1000


def test_descriptors_are_made_on_the_host_or_in_scratch_memory(torch):
    from triton.tools.tensor_descriptor import TensorDescriptor

    def reshape(args):
        args["x"].block_shape = args["y"].block_shape = [args["ROWS"], 64]

    x = torch.randn(1000, 64, device="cuda", dtype=torch.bfloat16)
    y = torch.empty_like(x)
    shared = {"knobs": {"ROWS": [8, 64]}, "grid": "ceil_div(1000, ROWS)", "expect": 2 * x, "outputs": "y"}
    descriptors = {"x": TensorDescriptor.from_tensor(x, [1, 1]), "y": TensorDescriptor.from_tensor(y, [1, 1])}
    on_host = wb.Kernel(double_tiles, args=descriptors, pre_hook=reshape, **shared)
    in_scratch = wb.Kernel(double_with_own_descriptors, args={"x": x, "y": y, "m": 1000}, **shared)
    for kernel in (on_host, in_scratch):
        assert_all_pass(kernel)
        assert torch.equal(wb.plan(kernel)(x=-x)["y"], -2 * x)
