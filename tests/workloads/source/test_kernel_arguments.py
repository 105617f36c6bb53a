"""Null pointers, structs, vector types and default arguments."""

import numpy as np
import pytest
from tuning.twins import X, statuses, sweep, twin
from workloads.user.judging import verdict

import workbench as wb

Y = np.zeros(1, "f4")
AFFINE = np.dtype([("scale", "f4"), ("shift", "f8"), ("taps", "i2", 3)], align=True)
STRUCT = """
typedef struct { float scale; double shift; short taps[3]; } Affine;
KERNEL twice(float *y, Affine p) { *y = p.scale * p.taps[2] + p.shift; }
"""


def by_value(engine, value, **options):
    return twin(engine, STRUCT, args={"y": Y, "p": value}, **options)


def test_none_is_a_null_pointer(engine):
    source = "KERNEL twice(float *y, const float *bias) { *y = bias ? *bias : 3; }"
    kernel = twin(engine, source, args={"y": Y, "bias": None}, expect=lambda bias: [3 if bias is None else 0])
    assert list(sweep(kernel).frame.status) == ["ok"]
    plan = wb.plan(kernel)
    assert plan() == plan(bias=None) == {"y": [3]}
    with pytest.raises(wb.Error, match="'bias' was None"):
        plan(bias=Y)
    with pytest.raises(wb.Error, match="None is a null pointer, and this parameter is a value"):
        wb.Kernel("void f(float *y, int n) {}", "f", args={"y": Y, "n": None})


def test_a_struct_by_value_in_each_form(engine):
    fields = (2, 0.5, (1, 2, 3))
    array = np.array([fields], AFFINE)
    forms = [array, array[0], fields, dict(zip(AFFINE.names, fields, strict=True))]
    kernels = [by_value(engine, form, expect=lambda p: [p["scale"] * 3.25]) for form in forms]
    assert len({kernel.snapshot()[0].key for kernel in kernels}) == 1 and verdict(kernels[0]) == "ok"
    plan = wb.plan(kernels[3])
    with pytest.warns(wb.UncheckedWarning):
        assert plan() == {"y": [6.5]} and plan(p=(1, 1, (0, 0, 9))) == {"y": [10]}


@pytest.mark.parametrize(
    ("members", "value"),
    [
        ("float a; double b;", (1, 2)),
        ("char a; float b;", (1, 2)),
        ("float a, c, b;", (1, 9, 2)),
        ("_Alignas(16) float a; float b;", (1, 2)),
        ("long a; float c[5]; double b;", (1, [9] * 5, 2)),
    ],
)
def test_c_gets_a_small_struct_in_the_right_registers(members, value):
    source = f"""struct S {{ {members} }};
    void f(float *y, struct S s, float z, int i) {{ *y = s.a + 10 * s.b + z * i; }}"""
    assert (
        verdict(wb.Kernel(source, "f", args={"y": Y, "s": value, "z": 100.0, "i": 3}, expect=[321])) == "ok"
    )


@pytest.mark.parametrize("language", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (
            np.zeros((), AFFINE.descr[:1] + AFFINE.descr[2:4]),
            "field shift is at byte 4, and the kernel's at 8",
        ),
        (
            np.zeros((), np.dtype([("a", "i4"), ("b", "f8")], align=True)),
            "a is int32 at byte 0, where the kernel has scale",
        ),
        (
            np.zeros((), np.dtype([("a", "f4"), ("b", "f8")], align=True)),
            "has 16 bytes, and the kernel's has 24",
        ),
        ({"scale": 1, "shift": 2}, "the kernel's struct has .*'taps'"),
        ((1, 2, (1, 2)), "field taps takes 3 values"),
        ((1, 2, (1, 2, 1 << 20)), r"in taps\[2\], 1048576 is not a value of int16"),
        (np.float32(1), "has 4 bytes, and the kernel reads 24"),
    ],
)
def test_a_struct_that_differs_from_the_compilers_is_refused(language, value, words):
    with pytest.raises(wb.Error, match=f"'p' does not fit `Affine p` of twice: .*{words}"):
        by_value(language, value)


def test_an_array_of_structs_is_held_against_the_compilers_layout():
    source = STRUCT.replace("Affine p", "const Affine *q").replace("p.", "q[1].")
    array = np.array([(0, 0, 0), (2, 0.5, 3)], AFFINE)
    assert verdict(twin("cpu", source, args={"y": Y, "q": array}, expect=[6.5])) == "ok"
    packed = array.astype([("scale", "f4"), ("shift", "f8"), ("taps", "i2", 3)])
    with pytest.raises(wb.Error, match=r"'q' does not fit .* The compiler's layout is np\.dtype"):
        twin("cpu", source, args={"y": Y, "q": packed})


def test_a_structs_padding_is_no_part_of_the_problem():
    source = STRUCT.replace("Affine p", "Affine p, const Affine *q")
    problems = []
    for junk in (0, 0xAB):
        array = np.full(2 * AFFINE.itemsize, junk, np.uint8).view(AFFINE)
        for field in AFFINE.names:
            array[field] = 1
        problems.append(twin("cpu", source, args={"y": Y, "p": array[0], "q": array}).snapshot()[0])
    assert len({(problem.key, problem.data_hash) for problem in problems}) == 1


def test_a_struct_may_point_to_arrays(engine):
    source = """
    typedef struct { const float *x; float *y; const float *bias; int n, stride; } Params;
    KERNEL twice(Params p) { EACH(i, p.n) p.y[i] = 2 * p.x[i * p.stride] + (p.bias ? 1 : 0); }"""
    params = {"x": X[::2], "y": np.zeros(500, "f4"), "bias": None, "n": 500, "stride": 2}
    kernel = twin(engine, source, args={"p": params}, outputs="y", expect=lambda x: 2 * x)
    assert verdict(kernel) == "ok"
    np.testing.assert_array_equal(wb.plan(kernel)(x=X[1::2])["y"], 2 * X[1::2])


VECTORS = """
#include <cuda_fp16.h>
__global__ void f(float4 *y, const half2 *x, float4 a, int2 i, dim3 d, half2 h, float3 t) {
    float2 pair = __half22float2(__hmul2(x[threadIdx.x], h));
    y[threadIdx.x] = make_float4(pair.x + a.w, pair.y + i.y, d.y * 10 + d.z, t.z);
}"""


def vectors(**changed):
    args = {
        "y": np.zeros((8, 4), "f4"),
        "x": np.ones((8, 2), "f2"),
        "a": (1, 2, 3, 4),
        "i": np.int32([5, 6]),
        "d": (2, 3),
        "h": [2, 3],
        "t": {"x": 0, "y": 0, "z": 0.5},
    }
    expect = np.tile([6, 9, 31, 0.5], (8, 1))
    return wb.Kernel(VECTORS, "f", args=args | changed, expect=expect, block=8, grid=1)


@pytest.mark.gpu
def test_vectors_by_value_and_by_pointer():
    assert verdict(vectors()) == "ok" and wb.plan(vectors())(a=(0, 0, 0, 1))["y"][0, 0] == 3


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"y": np.zeros((8, 4))}, "it is float64, and the kernel reads float32"),
        ({"a": (1, 2, 3)}, "it takes 4 values"),
        ({"a": 1.0}, "it takes 4 values"),
        ({"i": (1, 2.5)}, "2.5 is not a value of int32"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(changed, words):
    with pytest.raises(wb.Error, match=words):
        vectors(**changed)


def test_default_arguments(engine, tmp_path):
    head = {"cpu": "void", "cuda": "__global__ void"}[engine]
    path = tmp_path / {"cpu": "k.cpp", "cuda": "k.cu"}[engine]
    path.write_text(
        f"""{head} f(float *y, float a = 1.5f, const float *b = nullptr, int n = 2 * 2) {{
        *y = b ? 0 : a * n;
    }}"""
    )
    geometry = {"block": 1, "grid": "n // n"} if engine == "cuda" else {}
    for args, wanted in [({"y": Y}, 6), ({"y": Y, "n": 2}, 3), ({"out": Y, "alpha": 2.0}, 8)]:
        assert verdict(wb.Kernel(path, "f", args=args, expect=[wanted], **geometry)) == "ok"
    assert wb.plan(wb.Kernel(path, "f", args={"y": Y}, **geometry))(a=3.0) == {"y": [12]}
    with pytest.raises(wb.Error, match="takes 1 to 4 arguments"):
        wb.Kernel(path, "f", args={}, **geometry)


def test_a_python_number_takes_the_type_that_its_config_gives(engine):
    source = "KERNEL twice(float *y, T a) { *y = a * sizeof a; }"
    kernel = twin(
        engine,
        source,
        args={"y": Y, "a": 2},
        knobs={"T": ["float", "double", "short"]},
        verify=lambda y, T: y == {"float": 8, "double": 16, "short": 4}[T],
    )
    assert list(sweep(kernel).frame.status) == ["ok"] * 3


def test_a_parameter_with_a_knobs_name_gets_its_value(engine, tmp_path):
    source = "KERNEL k(float *y, int step, int n) { EACH(i, n) y[i] = step; }"
    args = {"y": np.zeros(2, "f4"), "n": 2}
    kernel = twin(engine, source, "k", args=args, knobs={"step": [1, 2]}, expect=[2, 2])
    assert statuses(sweep(kernel).frame, "step") == {1: "wrong", 2: "ok"} and not kernel.warnings
    plan = wb.plan(kernel)
    assert list(plan()["y"]) == [2, 2]
    plan.export(tmp_path / "k.h")
    assert "step 2" in (tmp_path / "k.h").read_text()


TAGGED = """
#include <cuComplex.h>
#include <type_traits>
struct Twice { __device__ float operator()(float x) const { return 2 * x; } };
template <class F, bool ADDS>
__global__ void k(float *y, F f, cuFloatComplex z, std::bool_constant<ADDS>) { *y = f(z.y) + ADDS * z.x; }"""


def tagged(**more):
    args = {"y": np.zeros(1, "f4"), "z": 1 + 3j, **more}
    return wb.Kernel(TAGGED, "k<Twice, true>", args=args, block=1, grid=1, expect=[7])


@pytest.mark.parametrize("more", [{}, {"f": None}, {"f": {}}])
def test_tags_and_functors_take_a_byte_and_need_no_argument(more):
    scalars = tagged(**more).snapshot()[0].scalars
    assert [value.nbytes for value in scalars.values()] == [1, 8, 1]


@pytest.mark.gpu
def test_tags_functors_and_complex_numbers_reach_a_kernel():
    assert list(sweep(tagged()).frame.status) == ["ok"]
