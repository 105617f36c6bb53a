"""What only CUDA has: templates, launch geometry, shared memory, resources, PTX and SASS."""

import numpy as np
import pytest
from tuning.twins import N, X, by_knob, doubling, statuses, sweep

import workbench as wb
from workbench.engines.cuda.compiler import compile_cuda, find_disassembler
from workbench.engines.cuda.nvrtc import nvrtc_version
from workbench.history.store.code import TrialCode


def template():
    source = """
    #include <cuda_fp16.h>
    namespace demo {
    template <typename T, int UNROLL>
    __global__ void scale(T *y, const T *x, float a, int n) {
        for (int u = 0; u < UNROLL; u++) {
            int i = (blockIdx.x * UNROLL + u) * BLOCK + threadIdx.x;
            if (i < n) y[i] = __float2half(a * __half2float(x[i]));
        }
    }
    }"""
    x = X.astype(np.float16)
    return wb.Kernel(
        source,
        "demo::scale<__half, UNROLL>",
        args={"y": np.zeros_like(x), "x": x, "a": 3.0, "n": N},
        expect=lambda x, a: a * x.astype(np.float64),
        outputs="y",
        knobs={"BLOCK": [64, 256], "UNROLL": [1, 4]},
        where="BLOCK * UNROLL <= 512",
        block="BLOCK",
        grid="ceil_div(n, BLOCK * UNROLL)",
    )


def transpose():
    source = """
    __global__ void transpose(float *out, const float *in, int rows, int columns) {
        int column = blockIdx.x * TX + threadIdx.x, row = blockIdx.y * TY + threadIdx.y;
        if (row < rows && column < columns) out[column * rows + row] = in[row * columns + column];
    }"""
    matrix = X[: 37 * 27].reshape(37, 27)
    return wb.Kernel(
        source,
        "transpose",
        args={"out": np.zeros((27, 37), np.float32), "in": matrix, "rows": 37, "columns": 27},
        expect=matrix.T,
        outputs="out",
        knobs={"TX": [8, 32], "TY": [4, 16]},
        block=("TX", "TY"),
        grid=("ceil_div(columns, TX)", "ceil_div(rows, TY)"),
    )


def staged():
    source = """
    KERNEL twice(float *y, const float *x, int n) {
        extern __shared__ float memory[];
        volatile float *last = memory + KIB * 256 - blockDim.x;
        EACH(i, n) { last[threadIdx.x] = x[i]; y[i] = 2 * last[threadIdx.x]; }
    }"""
    return doubling("cuda", source, knobs={"KIB": [1, 60]}, shared="KIB * 1024")


def spilling():
    source = """
    extern "C" __global__ void __launch_bounds__(1024, 1) twice(float *y, const float *x, int n) {
        EACH(i, n) {
            float held[HELD], sum = 0;
            #pragma unroll
            for (int j = 0; j < HELD; j++) held[j] = x[(i + j) % n];
            #pragma unroll 1
            for (int turn = 0; turn < n / 300; turn++) {
                #pragma unroll
                for (int j = 0; j < HELD; j++) held[j] = 0.5f * held[j] + 0.25f * held[(j + 1) % HELD];
            }
            #pragma unroll
            for (int j = 0; j < HELD; j++) sum += held[j];
            y[i] = 2 * x[i] + (sum > 1e9f);
        }
    }"""
    return doubling("cuda", source, knobs={"HELD": [2, 160]})


def sources_of(kernel):
    problem, solver = kernel.snapshot()
    space = solver.space(problem, None)
    return [solver.specialise(space.config(tuple(point))) for point in space.listing.points]


@pytest.fixture
def nvrtc():
    try:
        nvrtc_version()
    except wb.Error as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("make", [template, transpose, staged, spilling])
def test_they_compile_without_a_gpu(nvrtc, make):
    kernel = make()
    cubin, symbol, log = compile_cuda(sources_of(kernel)[-1], "sm_80")
    assert cubin.startswith(b"\x7fELF") and symbol in log
    assert kernel.name.partition("<")[0].rpartition(":")[2] in symbol


def test_ptx_needs_no_gpu(nvrtc):
    code = TrialCode(tuple(sources_of(transpose())[:1]), "cuda", "sm_80")
    assert ".target sm_80" in code.ptx and "#define TX 8" in code.source


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "count"), [(template, 3), (transpose, 4)])
def test_templates_mangled_names_and_grids_of_two_axes(make, count):
    frame = sweep(make()).frame
    assert list(frame.status) == ["ok"] * count, list(frame.message)


@pytest.mark.gpu
def test_dynamic_shared_memory_may_exceed_48_kib():
    frame = sweep(staged()).frame
    assert statuses(frame, "KIB") == {1: "ok", 60: "ok"}
    small, large = by_knob(frame, "KIB").values()
    assert (small.shared_bytes, large.shared_bytes) == (1024, 60 * 1024)
    assert 0 < large.occupancy < small.occupancy <= 1


@pytest.mark.gpu
def test_rows_carry_resources_and_clocks():
    frame = sweep(spilling()).frame
    assert statuses(frame, "HELD") == {2: "ok", 160: "ok"}
    light, heavy = by_knob(frame, "HELD").values()
    assert 0 < light.registers < heavy.registers <= 64
    assert light.spill_bytes == 0 < heavy.spill_bytes
    assert set(frame.threads) == {128} and frame.driver.notna().all()
    assert (frame.core_clock_mhz > 0).all() and (frame.memory_clock_mhz > 0).all()
    assert frame.throttle.notna().all()


@pytest.mark.gpu
def test_any_trial_shows_its_ptx_and_sass():
    result = sweep(doubling("cuda"))
    last = result.frame.iloc[-1]
    assert ".entry twice" in result.code().ptx
    assert "#define V 1" in result.code(last).source
    assert wb.History().code(last).ptx == result.code(last).ptx
    if find_disassembler():
        assert "EXIT" in result.code().sass
    else:
        with pytest.raises(wb.Error, match="nvdisasm"):
            _ = result.code().sass


@pytest.mark.gpu
def test_the_driver_refuses_an_argument_whose_type_the_text_does_not_show():
    source = "__global__ void fill(float *y, decltype(threadIdx.x) value) { y[threadIdx.x] = value; }"
    args = {"y": np.zeros(32, np.float32), "value": np.float64(1)}
    frame = sweep(wb.Kernel(source, "fill", args=args, block=32, grid=1)).frame
    assert list(frame.status) == ["invalid"]
    assert "has 4 bytes, and its argument has 8" in frame.message[0]


@pytest.mark.gpu
def test_a_split_products_resources_are_not_those_of_its_sum():
    g = wb.Graph()
    g.output("y", g.tensor("x", (64, 4096)) @ g.tensor("w", (4096, 64)))
    result = wb.sweep(g, solver="cuda_simt", knobs={"cuda_simt.split_k": 4}, budget=1, baseline=False)
    assert result.best.shared_bytes[0] > 0
