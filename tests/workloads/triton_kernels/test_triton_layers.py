"""A model's layers, written as Triton's users write them, on PyTorch's tensors."""

import pytest
from workloads.triton_kernels.examples import tl, triton

import workbench as wb

pytestmark = pytest.mark.gpu
libdevice = pytest.importorskip("triton.language.extra.libdevice")
TensorDescriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor

SLOPE = tl.constexpr(0.125)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.device("cuda"):
        yield torch


def tuned(kernel, configs):
    result = wb.sweep(kernel, strategy="exhaustive", progress=False)
    frame = result.frame
    assert list(frame.status) == ["ok"] * (configs + bool(kernel.baseline)), list(frame.message)
    return wb.plan(kernel)


@triton.jit
def softmax(y, x, stride, rows, width, BLOCK: tl.constexpr, num_stages: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=num_stages):
        values = tl.load(x + row * stride + at, mask=at < width, other=-float("inf"))
        powers = tl.exp(values - tl.max(values, axis=0))
        tl.store(y + row * width + at, powers / tl.sum(powers, axis=0), mask=at < width)


def test_a_persistent_softmax_takes_num_stages_as_a_parameter_too(torch):
    x = torch.randn(900, 1024)[:, :781]
    kernel = wb.Kernel(
        softmax,
        args={"y": torch.empty(900, 781), "x": x, "stride": 1024, "rows": 900, "width": 781, "BLOCK": 1024},
        knobs={"num_stages": [1, 3]},
        grid=(264, 1, 1),
        expect=lambda x: torch.softmax(x, 1),
        baseline=lambda x: torch.softmax(x, 1),
    )
    plan = tuned(kernel, 2)
    torch.testing.assert_close(plan(x=x)["y"], torch.softmax(x, 1))
    y = torch.empty(900, 781)
    softmax[(264,)](y, x, 1024, 900, 781, 1024, **plan.to_triton_config().all_kwargs())
    assert torch.equal(y, plan(x=x)["y"])


@triton.jit
def leaky(x):
    return tl.where(x >= 0, x, SLOPE * x)


@triton.autotune(
    [
        triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=8),
        triton.Config({"BM": 64, "BN": 32, "BK": 32}, num_stages=5, num_warps=2),
    ],
    key=["M", "N", "K"],
)
@triton.heuristics({"EVEN": lambda args: args["K"] % args["BK"] == 0})
@triton.jit(launch_metadata=lambda grid, kernel, args: {"name": "linear"}, do_not_specialize=["M"])
def linear(
    a, b, c, M, N, K, b_k, b_n,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, EVEN: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + (rows % M)[:, None] * K + depth[None, :]
    right = b + depth[:, None] * b_k + (columns % N)[None, :] * b_n
    sums = tl.zeros((BM, BN), dtype=tl.float32)
    for k in range(0, K, BK):
        if EVEN:
            sums = tl.dot(tl.load(left), tl.load(right), sums)
        else:
            inside = depth < K - k
            sums = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), sums)
        left += BK
        right += BK * b_k
    if ACTIVATION == "leaky":
        sums = leaky(sums)
    tl.store(c + rows[:, None] * N + columns[None, :], sums, (rows[:, None] < M) & (columns[None, :] < N))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float32"])
def test_a_matmul_passes_in_each_type_that_tensor_cores_take(torch, dtype):
    M, N, K = 500, 384, 1056
    a, b = torch.randn(M, K).to(getattr(torch, dtype)), torch.randn(N, K).to(getattr(torch, dtype)).T
    c = torch.empty(M, N, dtype=torch.float16 if a.itemsize == 1 else a.dtype)
    kernel = wb.Kernel(
        linear,
        args={"a": a, "b": b, "c": c, "M": M, "N": N, "K": K, "b_k": 1, "b_n": K, "ACTIVATION": "leaky"},
        grid=lambda META: (triton.cdiv(M, META["BM"]), triton.cdiv(N, META["BN"])),
        expect=lambda a, b: torch.nn.functional.leaky_relu(a.to(c.dtype) @ b.to(c.dtype), 0.125),
        rtol={"float32": 1e-2, "float8_e4m3fn": 3e-2}.get(dtype),
    )
    plan = tuned(kernel, 2)
    linear.fn[kernel.grid](**kernel.args, **plan.to_triton_config().all_kwargs())
    assert torch.equal(plan(a=a, b=b)["c"], c)


@triton.jit
def layer_norm(X, Y, W, Mean, Rstd, N, eps, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    X += row * N
    Y += row * N
    x = tl.load(X + at, at < N, 0.0).to(tl.float32)
    mean = tl.sum(x) / N
    centred = tl.where(at < N, x - mean, 0.0)
    rstd = libdevice.rsqrt(tl.sum(centred * centred) / N + eps)
    tl.store(Mean + row, mean)
    tl.store(Rstd + row, rstd)
    tl.store(Y + at, centred * rstd * tl.load(W + at, at < N), at < N)


@pytest.mark.parametrize("has_expect", [True, False])
def test_a_norm_may_write_statistics_that_expect_leaves_out(torch, has_expect):
    x, weight = torch.randn(300, 1000, dtype=torch.half), torch.nn.Parameter(torch.rand(1000).half())
    statistics = {"Mean": torch.empty(300), "Rstd": torch.empty(300)}

    def expect(X, W):
        return {"Y": torch.nn.functional.layer_norm(X, (1000,), W)}

    kernel = wb.Kernel(
        layer_norm,
        args={"X": x, "Y": torch.empty_like(x), "W": weight, "N": 1000, "eps": 1e-5, **statistics},
        knobs={"BLOCK": 1024, "num_warps": [1, 8]},
        grid=(300,),
        expect=expect if has_expect else None,
    )
    torch.testing.assert_close(tuned(kernel, 2)(X=x)["Y"], expect(x, weight)["Y"], rtol=2e-3, atol=2e-3)


@triton.jit
def add_under_lock(x, total, lock, N: tl.constexpr):
    at = tl.arange(0, N)
    part = tl.load(x + tl.program_id(0) * N + at)
    tries = 0
    while (tl.atomic_cas(lock, 0, 1) == 1) & (tries < 1_000_000):
        tries += 1
    if tl.atomic_add(lock + 1, 1) > 0:
        part += tl.load(total + at, cache_modifier=".cv")
    tl.store(total + at, part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_lock_and_a_counter_start_afresh_in_every_launch(torch):
    x = torch.randn(32, 256)
    args = {"x": x, "total": torch.empty(256), "lock": torch.zeros(2, dtype=torch.int32), "N": 256}
    options = {"knobs": {"num_warps": [2, 8]}, "grid": (32,), "outputs": "total"}
    plan = tuned(wb.Kernel(add_under_lock, args=args, expect=lambda x: x.sum(0), **options), 2)
    for _ in range(2):
        torch.testing.assert_close(plan(x=x)["total"], x.sum(0))


def set_blocks(args):
    if isinstance(args["q"], TensorDescriptor):
        args["q"].block_shape = args["o"].block_shape = [args["BM"], args["D"]]
        args["k"].block_shape = args["v"].block_shape = [args["BN"], args["D"]]


def fitting(configs, positional, **keywords):
    return [config for config in configs if config.kwargs["BM"] <= keywords["LENGTH"]]


@triton.jit
def described(given, rows, ROWS: tl.constexpr, D: tl.constexpr):
    if isinstance(given, tl.tensor_descriptor):
        return given
    else:
        return tl.make_tensor_descriptor(given, [rows, D], [D, 1], [ROWS, D])


@triton.autotune(
    [triton.Config({"BM": m, "BN": 64}, num_stages=2, pre_hook=set_blocks) for m in (64, 128, 512)],
    key=["LENGTH", "D"],
    prune_configs_by={"early_config_prune": fitting},
)
@triton.jit
def attention(q, k, v, o, scale, heads, LENGTH, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first, base, rows = tl.program_id(0) * BM, tl.program_id(1) * LENGTH, heads * LENGTH
    keys, values = described(k, rows, BN, D), described(v, rows, BN, D)
    query = described(q, rows, BM, D).load([base + first, 0])
    most, total = tl.full([BM], -float("inf"), tl.float32), tl.zeros([BM], tl.float32)
    sums = tl.zeros([BM, D], tl.float32)
    for start in tl.range(0, first + BM, BN):
        scores = tl.dot(query, keys.load([base + start, 0]).T) * scale
        is_seen = first + tl.arange(0, BM)[:, None] >= start + tl.arange(0, BN)[None, :]
        scores = tl.where(is_seen, scores, -1e6)
        top = tl.maximum(most, tl.max(scores, 1))
        weights, decay = tl.exp(scores - top[:, None]), tl.exp(most - top)
        sums = tl.dot(weights.to(query.dtype), values.load([base + start, 0]), sums * decay[:, None])
        most, total = top, total * decay + tl.sum(weights, 1)
    described(o, rows, BM, D).store([base + first, 0], (sums / total[:, None]).to(query.dtype))


@pytest.mark.parametrize("on_host", [True, False])
def test_fused_attention_takes_descriptors_or_tensors(torch, on_host):
    tensors = {name: torch.randn(2, 3, 256, 64, dtype=torch.bfloat16) for name in "qkvo"}
    descriptors = {name: TensorDescriptor(t, [6 * 256, 64], [64, 1], [1, 1]) for name, t in tensors.items()}

    def expect(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    kernel = wb.Kernel(
        attention,
        args={**(descriptors if on_host else tensors), "scale": 0.125, "heads": 6, "LENGTH": 256, "D": 64},
        grid=lambda META: (256 // META["BM"], 6, 1),
        expect=expect,
        baseline=expect,
    )
    q, k, v, _ = tensors.values()
    torch.testing.assert_close(tuned(kernel, 2)(q=-q)["o"], expect(-q, k, v), rtol=0.02, atol=0.02)
