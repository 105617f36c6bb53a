"""PyTorch's and CuPy's arrays as a kernel's arguments, and in its checks."""

import pytest
from tuning.twins import N, X, doubling, statuses, sweep, twin
from workloads.user.judging import verdict

import workbench as wb

COPY = """
KERNEL twice(BITS *y, const BITS *x, int rows, int cols, int ld) {
    EACH(i, rows * cols) y[i] = x[i / cols * ld + i % cols];
}"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_tensors_are_swept_and_planned_and_reach_the_checks_as_tensors(engine, torch):
    x = torch.from_numpy(X).to(engine).requires_grad_()
    source = "KERNEL twice(float *y, const float *x, int n) { EACH(i, n) y[i] += 2 * x[i] + V; }"
    kernel = doubling(
        engine,
        source,
        args={"y": (y := torch.ones(N, device=engine)), "x": x, "n": N},
        outputs=(),
        expect=lambda y, x: y.add_(x, alpha=2),
        verify=lambda y: y.device.type == engine and y.isfinite().all(),
    )
    assert statuses(sweep(kernel).frame) == {0: "ok", 1: "wrong"}
    torch.testing.assert_close(wb.plan(kernel)()["y"], 1 + 2 * x.detach())
    assert (y == 1).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_in_an_unaligned_view(engine, torch, dtype):
    x = torch.from_numpy(X).to(engine).to(getattr(torch, dtype)).view(20, 50)[2:, 1:8]
    source = COPY.replace("BITS", "short" if x.element_size() == 2 else "char")
    args = {"y": torch.empty(x.shape, dtype=x.dtype, device=engine), "x": x, "rows": 18, "cols": 7, "ld": 50}
    kernel = twin(engine, source, args=args, outputs="y", expect=x, verify=lambda y, x: y.dtype == x.dtype)
    assert verdict(kernel) == "ok"
    assert "elements of y" in verdict(twin(engine, source, args=args, expect=lambda x: -x.float()))
    assert torch.equal(wb.plan(kernel)(x=x)["y"].float(), x.float())


def test_a_tensor_may_be_a_constant_and_a_sparse_one_is_refused(engine, torch):
    source = {"cpu": "", "cuda": "__constant__ "}[
        engine
    ] + "float c[2]; KERNEL twice(float *y) { *y = c[1]; }"
    constants = {"c": torch.tensor([1.0, 5.0], device=engine)}
    assert verdict(twin(engine, source, args={"y": torch.zeros(1)}, constants=constants, expect=[5])) == "ok"
    with pytest.raises(wb.Error, match="'y' cannot be read"):
        twin(engine, source, args={"y": torch.zeros(1).to_sparse()})


@pytest.mark.gpu
def test_cupy_views_are_swept_and_planned():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(X).reshape(20, 50)[::-1, 3:10]
    args = {"y": cupy.zeros((20, 7), "f4"), "x": x, "rows": 20, "cols": 7, "ld": -50}
    checks = {"expect": lambda x: cupy.ascontiguousarray(x), "verify": lambda y, x: cupy.array_equal(y, x)}
    kernel = twin(
        "cuda",
        COPY.replace("const BITS", "BITS").replace("BITS", "float"),
        args=args,
        **checks | {"outputs": "y"},
    )
    assert list(sweep(kernel).frame.status) == ["ok"]
    plan = wb.plan(kernel)
    cupy.testing.assert_array_equal(plan(x=x)["y"], x)
    with pytest.raises(wb.Error, match="its strides are"):
        plan(x=x.copy())
