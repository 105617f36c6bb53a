"""`wb.guess_setup`, against what each kernel's author meant."""

import copy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.space.expressions import Expression
from workbench.workloads.source.guessing.arithmetic import tree_of
from workbench.workloads.source.guessing.indexing import Body

TRAINING = Path(__file__).parents[2] / "fixtures" / "own_files" / "training.cu"
FLAT = """__global__ void k(float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 1;
}"""


def arrays(setup):
    return {name: (" ".join(a.shape), a.fill) for name, a in setup.arguments.items() if a.fill}


def launch(setup, **numbers):
    numbers = {id: values[0] for id, values in setup.knobs.items()} | numbers
    return [tuple(Expression(size).value(numbers) for size in sizes) for sizes in (setup.grid, setup.block)]


@pytest.mark.parametrize(
    ("name", "expected", "numbers", "grid", "block"),
    [
        (
            "add",
            {"b": ("numElements", "random"), "c": ("numElements", "output")},
            {"numElements": 129},
            (2,),
            (128,),
        ),
        (
            "scale_rows",
            {"out": ("N C", "output"), "peak": ("N", "output"), "weight": ("C", "random")},
            {"N": 600},
            (3,),
            (256,),
        ),
        (
            "product",
            {"A": ("M K", "random"), "B": ("K N", "random"), "C": ("M N", "output")},
            {"M": 32, "N": 48},
            (2, 3),
            (256,),
        ),
        ("sums::total", {"result": ("n", "zeros"), "values": ("n", "random")}, {"n": 257}, (2,), (256,)),
        (
            "flip",
            {"odata": ("width height", "output"), "idata": ("height width", "random")},
            {"width": 33, "height": 16},
            (3, 1),
            (16, 16),
        ),
    ],
)
def test_shapes_outputs_and_the_launch_come_from_the_file(name, expected, numbers, grid, block):
    setup = wb.guess_setup(TRAINING, name)
    assert expected.items() <= arrays(setup).items()
    assert launch(setup, **numbers) == [grid, block]
    assert setup.is_launch_from_the_file == (name != "sums::total")


@pytest.mark.parametrize(
    ("launcher", "grid", "block"),
    [
        ("k<<<(count + 63) / 64, 64>>>(p, count);", 16, 64),
        ("k << <divUp(count, 100u), dim3(100, 1, 1), 0, stream>> >(p, count);", 10, 100),
        ("dim3 b = {32}, g{static_cast<unsigned>(std::ceil(count / 32.0))}; k<<<g, b>>>(p, count);", 32, 32),
        ("int t = 1 << 7; k<<<std::min(4, count / t), t>>>(p, count);", 4, 128),
        ("k<<<blocks_for(count), 64>>>(p, count);", 4, 256),  # it cannot be followed
        ("int a = b, b = a; k<<<a, 64>>>(p, count);", 4, 256),
        ("k<<<>>>(p, count);", 4, 256),
    ],
)
def test_a_launch_is_read_as_people_write_it(launcher, grid, block):
    setup = wb.guess_setup(f"{FLAT}\nvoid run(float *p, int count) {{ {launcher} }}", "k")
    assert launch(setup, n=1000) == [(grid,), (block,)]


@pytest.mark.parametrize(
    ("source", "grid", "block"),
    [
        (
            "k(float *y, int n) { int i = blockIdx.x * (blockDim.x * 2) + threadIdx.x; y[i] = n; }",
            (2,),
            (256,),
        ),
        ("k(float *y, int n, int block_size) { int r = blockIdx.x; y[r] = block_size; }", (1000,), (256,)),
        ("k(float *y, int n, bool) { y[threadIdx.x] = n; }", (1,), (256,)),
        (
            "k(float *y, int n) { int bx = blockIdx.x, by = blockIdx.y;"
            " y[(TILE * by + threadIdx.y) * n + TILE * bx + threadIdx.x] = 1; }\n"
            "void run(float *y, const dim3 &size) { k<<<dim3(size.x / 16, size.y / 16), 16>>>(y, 4); }",
            (63, 63),
            (16, 16),
        ),
    ],
)
def test_with_no_launch_to_follow_the_grid_covers_the_indices(source, grid, block):
    setup = wb.guess_setup(f"__global__ void {source}", "k")
    values = {name: each.value for name, each in setup.arguments.items()}
    assert launch(setup, **values | {"n": 1000}) == [grid, block] and all(values)


def test_a_knob_starts_at_the_files_value_and_only_those_that_are_needed_are_set():
    source = """#define UNROLL 4
    constexpr bool USE_FMA = true;
    template <int STEP> void f(float *y, float eps, int n, const float *bias = nullptr) {
        for (int i = 0; i < n; i += STEP) y[i] += UNROLL * USE_FMA * eps; }"""
    setup = wb.guess_setup(source, "f")
    assert list(setup.knobs) == ["STEP"] and setup.other_knobs == {"UNROLL": (4, 2, 8), "USE_FMA": (1, 0)}
    assert arrays(setup) == {"y": ("n", "random"), "bias": ("n", "null")} and setup.grid == ()
    with pytest.raises(wb.Error, match="kernel 'g'"):
        wb.guess_setup(source, "g")


@given(
    st.lists(st.sampled_from([*"xin[]()*+/%<=;,{}1", " ", "blockIdx.x", "float *p = x"]), max_size=25).map(
        "".join
    )
)
def test_no_body_makes_the_guess_fail(text):
    body = Body(text, ["n"])
    assert set(body.axes("x")) <= {"n", "?"} and body.uses("x") <= {"read", "stored", "summed"}
    tree_of(text)


def test_an_edited_file_keeps_its_language_and_its_own_headers(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "value.h").write_text("#define VALUE 3")
    (tmp_path / "value.h").write_text("#error the working folder's")
    monkeypatch.chdir(tmp_path)
    text = wb.EditedFile(
        '#include "value.h"\nvoid f(float *y) { auto &first = *y; first = VALUE; }', "own/f.cpp"
    )
    kernel = wb.Kernel(copy.deepcopy(text), "f", args={"y": np.zeros(1, np.float32)})
    assert wb.plan(kernel, history=False)()["y"][0] == 3
