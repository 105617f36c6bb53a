"""What the parser says of a file's kernels, checked against NVRTC where that knows too."""

import numpy as np
import pytest

import workbench as wb
from workbench.engines.cuda.compiler import compile_cuda
from workbench.workloads.source.reading.prelude import NUMBER_CLASSES

FILE = """
#include <cub/cub.cuh>
#include <vector>
#define TILE 16
#define FOR_HOST 3
#define TWICE(a) (2 * (a))
constexpr int STAGES = 2;
namespace demo {
__device__ float helper() { return TILE; }
template <typename T, int BM = 64>
__global__ void first(T *y, int n = TWICE(4), const float *bias = nullptr) {
    const int UNROLL = 4, lane = threadIdx.x;
    y[block_size_x] = helper() * STAGES * UNROLL * WIDTH * FLT_MAX;
}
}
__global__ void second(const half2 *__restrict__ x, cub::KeyValuePair<int, float> *pairs, size_t n) {
    const int ROWS = 8;
}
int main() { std::vector<int> v(FOR_HOST); second<<<1, 1>>>(0, 0, 0); }
"""


def parameter(declaration, prelude=""):
    return wb.list_kernels(f"{prelude}\n__global__ void k({declaration}) {{}}")[0].parameters[0]


def test_a_files_kernels_and_what_could_be_their_knobs():
    first, second = wb.list_kernels(FILE)
    assert (first.name, first.line, second.name) == ("demo::first", 11, "second")
    assert {knob.name: (knob.kind, knob.value) for knob in first.knobs} == {
        "T": ("template type", None),
        "BM": ("template value", "64"),
        "TILE": ("define", "16"),
        "STAGES": ("constant", "2"),
        "UNROLL": ("constant", "4"),
        "block_size_x": ("undefined", None),
        "WIDTH": ("undefined", None),
    }
    defaults = [(p.is_pointer, p.has_default, p.default) for p in first.parameters]
    assert defaults == [(True, False, None), (False, True, 8), (True, True, None)]
    types = [(p.dtype, p.lanes, p.is_const) for p in second.parameters]
    assert types == [(np.float16, 2, True), (None, 1, False), (np.uint64, 1, False)]


def test_structs_are_laid_out_as_nvrtc_lays_them_out():
    pytest.importorskip("cuda.bindings.nvrtc")
    names = [name for name in NUMBER_CLASSES if "fp8" not in name]
    structs = "".join(f"struct With_{name} {{ char pad; {name} pair[2]; }};\n" for name in names)
    members = "".join(f"With_{name} with_{name};" for name in names)
    structs += f"struct S {{ {members} struct {{ bool b; double *p; }} inner; enum : short {{ A }} e; }};"
    dtype = parameter("S *s", structs).dtype
    sizes = {"S": dtype.itemsize} | {f"With_{name}": dtype[f"with_{name}"].itemsize for name in names}
    checks = [f"static_assert(sizeof({name}) == {size});" for name, size in sizes.items()]
    text = "\n".join(["#include <cuda_bf16.h>", structs, *checks, "__global__ void k() {}"])
    compile_cuda(wb.KernelSource("k.cu", text, "k"), "sm_90")
    assert dtype["with_float3"].fields["pair"] == (np.dtype(("f4", (2, 3))), 4)
    assert dtype["inner"].fields["p"] == (np.uint64, 8)


@pytest.mark.parametrize(
    ("prelude", "declaration"),
    [
        ("", "elsewhere *x"),
        ("typedef elsewhere real; typedef real same;", "same x"),
        ("using real = library::real;", "real *x"),
        ("struct S { int a; elsewhere b; };", "S x"),
        ("struct S { int a : 3; };", "S x"),
        ("struct Base { int a; }; struct S : Base { int b; };", "S x"),
        ("typedef elsewhere real; template <class T> struct S { T a; };", "S<real> x"),
    ],
)
def test_a_type_that_the_parser_cannot_see_is_not_guessed(prelude, declaration):
    assert parameter(declaration, prelude).dtype is None


def test_the_sources_own_type_wins_over_cudas():
    assert parameter("half x", "typedef float half;").dtype == np.float32
    assert parameter("float2 x", "struct float2 { double a; };").dtype.names == ("a",)


def test_a_templates_types_follow_the_config():
    source = "template <class T> __global__ void k(float *y, T a) {}"
    options = {"args": {"y": np.zeros(1, "f4"), "a": 2}, "block": 1, "grid": 1}
    code = wb.Kernel(source, "k", knobs={"T": ["int", "double"]}, **options).snapshot()[1].launches[0].code
    assert [code.parameters_for({"T": type})[1].dtype for type in ("int", "double")] == [np.int32, np.float64]
    assert code.parameters[1].dtype is None
