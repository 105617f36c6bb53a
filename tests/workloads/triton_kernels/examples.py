"""Triton kernels in the styles that people write them. Importing this skips a test that lacks Triton."""

import numpy as np
import pytest

import workbench as wb
from workbench.engines.registry import get_backend

triton = pytest.importorskip("triton", minversion="3.6")
tl = triton.language

FACTOR = tl.constexpr(2)


@triton.jit
def times(x, factor: tl.constexpr):
    return x * factor


@triton.jit
def negated(x):
    return -x


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, times(tl.load(x + at, at < n), FACTOR), at < n)


@triton.jit
def affine(
    x,
    bias,
    y,
    n,
    strides,
    scale,
    flip,
    BLOCK: tl.constexpr,
    SUM: tl.constexpr = tl.float32,
    THEN: tl.constexpr = None,
    EVEN: tl.constexpr = False,
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else at < n
    value = tl.load(x + at * strides[0], mask).to(SUM) * scale
    if bias is not None:
        value += tl.load(bias + at, mask)
    if THEN is not None:
        value = THEN(value)
    tl.store(y + at * strides[1], tl.where(flip, -value, value), mask)


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0)))


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth, sums = tl.arange(0, BK), tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a + rows[:, None] * K + k + depth[None, :])
        sums = tl.dot(left, tl.load(b + (k + depth[:, None]) * N + columns[None, :]), sums)
    tl.store(c + rows[:, None] * N + columns[None, :], sums)


@triton.jit
def double_tiles(x, y, ROWS: tl.constexpr):
    corner = [tl.program_id(0) * ROWS, 0]
    y.store(corner, 2 * x.load(corner))


@triton.jit
def double_with_own_descriptors(x, y, m, ROWS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [m, 64], [64, 1], [ROWS, 64])
    target = tl.make_tensor_descriptor(y, [m, 64], [64, 1], [ROWS, 64])
    target.store([tl.program_id(0) * ROWS, 0], 2 * source.load([tl.program_id(0) * ROWS, 0]))


def doubling(function=double, n=1000, **options):
    x = np.arange(n, dtype=np.float32)
    usual = {
        "args": {"x": x, "y": np.zeros_like(x), "n": n},
        "knobs": {"BLOCK": [64, 128]},
        "grid": lambda META: (triton.cdiv(META["n"], META["BLOCK"]),),
        "outputs": "y",
        "expect": lambda x: 2 * x,
    }
    return wb.Kernel(function, **usual | options)


def scaling(function=affine, knobs=None, expect=None, **changes):
    x = np.arange(1024, dtype=np.float32)
    args = {"x": x, "bias": None, "y": 0 * x, "n": 1024, "strides": (1, 1), "scale": 0.5, "flip": False}
    knobs = {"BLOCK": 128} if knobs is None else knobs
    return wb.Kernel(function, args=args | changes, knobs=knobs, grid="ceil_div(n, BLOCK)", expect=expect)


def multiplying(**knobs):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 512, 512)).astype(np.float16)
    args = {"a": a, "b": b, "c": np.zeros((512, 512), np.float32), "M": 512, "N": 512, "K": 512}
    expect = a.astype(np.float32) @ b.astype(np.float32)
    return wb.Kernel(matmul, args=args, knobs=knobs, grid=("M // BM", "N // BN"), expect=expect, outputs="c")


def autotuned(function, *configs, **options):
    return triton.autotune(list(configs), key=[], **options)(function)


def h100():
    return get_backend("cuda").compile_target()


def configs_of(kernel):
    problem, solver = kernel.read()
    space = solver.space(problem, h100())
    return [space.config(point) for point in space.listing.points]


def call_of(kernel, device=None, **config):
    """The launch of a config. The knobs that are left out have their first values."""
    problem, solver = kernel.read()
    return solver.call(problem, device or h100(), configs_of(kernel)[0] | config, {})
