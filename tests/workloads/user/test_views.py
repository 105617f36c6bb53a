"""Strided views reach a kernel, and its plan, with their own layout."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tuning.twins import sweep, twin
from workloads.user.judging import verdict

import workbench as wb
from workbench.workloads.user.libraries import host_arguments

BASE = np.random.default_rng(0).standard_normal((12, 20), np.float32)
DOUBLE = """
KERNEL twice(float *y, const float *x, int rows, int cols, int sy0, int sy1, int sx0, int sx1) {
    EACH(i, rows * cols) {
        int r = i / cols, c = i % cols;
        y[r * sy0 + c * sy1] = 2 * x[r * sx0 + c * sx1];
        EXTRA;
    }
}"""
DENSE = "KERNEL twice(float *y, const float *x, int rows, int cols) { EACH(i, rows * cols) y[i] = 2 * x[i]; }"
VIEWS = {
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[1:9, 3:10],
    "stepped": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "transposed and sliced": lambda a: a.T[2:7, ::-2],
}
READ_ONLY_VIEWS = {
    "broadcast": lambda a: np.broadcast_to(a[3], (5, 20)),
    "sliding": lambda a: np.lib.stride_tricks.sliding_window_view(a[0], 4),
}


def strided(engine, y, x, extra="", **options):
    strides = [stride // 4 for array in (y, x) for stride in array.strides]
    args = dict(
        zip(["y", "x", "rows", "cols", "sy0", "sy1", "sx0", "sx1"], [y, x, *x.shape, *strides], strict=True)
    )
    usual = {"args": args, "expect": 2 * x, "outputs": "y"}
    return twin(engine, DOUBLE.replace("EXTRA", extra), **usual | options)


@pytest.mark.parametrize("name", [*VIEWS, *READ_ONLY_VIEWS])
def test_a_view_is_passed_with_its_strides(engine, name):
    x = (VIEWS | READ_ONLY_VIEWS)[name](BASE)
    whole = np.full_like(BASE, 7)
    y = VIEWS[name](whole) if name in VIEWS else np.zeros(x.shape, "f4")
    kernel = strided(engine, y, x)
    assert verdict(kernel) == "ok"
    plan = wb.plan(kernel)
    np.testing.assert_array_equal(plan()["y"], 2 * x)
    # Arrays of any other layout are copied into the kernel's.
    np.testing.assert_array_equal(plan(x=3 * x, y=np.zeros(x.shape, "f4"))["y"], 6 * x)
    assert plan(x=x, y=y)["y"] is y and (y == 2 * x).all()
    assert np.count_nonzero(whole != 7) == (y.size if name in VIEWS else 0)


def test_interleaved_views_of_one_array_are_updated_in_place(engine):
    whole = BASE.copy()
    y, x = whole[:, ::2], whole[:, 1::2]
    kernel = strided(engine, y, x, expect=None, knobs={"V": [0, 1]}, extra="y[r * sy0 + c * sy1] += V")
    frame = sweep(kernel).frame
    assert list(frame.status) == ["ok", "wrong"] and "f32[12x10]:20,2+4B" in frame.problem[0]
    wb.plan(kernel)(y=y, x=x)
    assert (whole[:, ::2] == 2 * BASE[:, 1::2]).all() and (whole[:, 1::2] == BASE[:, 1::2]).all()


@pytest.mark.parametrize("check", [{}, {"expect": None, "verify": lambda y: True}], ids=["expect", "verify"])
def test_a_write_to_a_gap_is_wrong(engine, check):
    kernel = strided(engine, np.zeros_like(BASE)[:, :8], BASE[:, :8], "if (i == 0) y[9] = 0", **check)
    assert "4 bytes in the gaps between the elements of y. The first is at y[9]" in verdict(kernel)


def test_a_read_from_a_gap_spoils_the_result(engine):
    kernel = strided(engine, np.zeros((12, 8), "f4"), BASE[:, :8], "if (i == 0) y[0] += 0 * x[8]")
    assert "which is y[0, 0], " in verdict(kernel)


@pytest.mark.parametrize("name", ["sliced", "stepped", "reversed", "broadcast"])
def test_a_view_whose_strides_are_not_passed_is_still_copied(name):
    x = (VIEWS | READ_ONLY_VIEWS)[name](BASE)
    args = {"y": np.zeros(x.shape, "f4"), "x": x, "rows": x.shape[0], "cols": x.shape[1]}
    assert verdict(twin("cpu", DENSE, args=args, expect=2 * x)) == "ok"
    assert "x is not row-major: it was passed with the strides" in verdict(
        twin("cpu", DENSE, args=args, expect=2 * x, strided=True)
    )


@pytest.mark.parametrize(
    ("view", "scalars", "is_kept"),
    [
        (np.s_[:, :10], {"rows": 20, "cols": 10}, False),  # the stride only happens to equal a size
        (np.s_[:, :10], {"rows": 20, "cols": 10, "width": 20}, True),
        (np.s_[:, :10], {"bs": 20, "cols": 10}, False),
        (np.s_[:, :10], {"lda": 20}, True),
        (np.s_[:, :10], {"pitch": 80}, True),
        (np.s_[:, :10], {"ldy": 20, "ldx": 10}, False),
        (np.s_[:, :10], {"ld": 20}, True),
        (np.s_[0, ::2], {"factor": 2}, False),
        (np.s_[0, ::2], {"incx": 2}, True),
        (np.s_[0, ::-1], {"by": -1}, True),
    ],
)
def test_which_integers_count_as_strides(view, scalars, is_kept):
    y, x = np.zeros((10, 20), "f4"), np.zeros((20, 20), "f4")
    source = f"void f(float *y, const float *x, int {', int '.join(scalars)}) {{}}"
    problem = wb.Kernel(source, "f", args={"y": y, "x": x[view], **scalars}).snapshot()[0]
    assert (problem.layouts["x"].strides == x[view].strides) == is_kept


def test_a_stride_that_only_the_source_knows_is_explained(engine):
    source, x = "KERNEL twice(float *y, const float *x) { EACH(i, 12) y[i] = 2 * x[20 * i]; }", BASE[:, 0]
    options = {"args": {"y": np.zeros(12, "f4"), "x": x}, "expect": 2 * x}
    message = verdict(twin(engine, source, **options))
    assert "x is a view with the strides (20,), and was passed as a row-major copy" in message
    assert "strided=True" in message and verdict(twin(engine, source, **options, strided=True)) == "ok"


def test_an_array_whose_elements_share_memory_is_never_an_output():
    x = READ_ONLY_VIEWS["broadcast"](BASE)
    with pytest.raises(wb.Error, match="In outputs"):
        strided("cpu", x, x)
    with pytest.raises(wb.Error, match="different values in those elements"):
        wb.plan(strided("cpu", np.zeros(x.shape, "f4"), x))(x=BASE[:5])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.tuples(st.slices(5), st.slices(6), st.slices(7)), st.permutations(range(3)), st.sampled_from("bdF"))
def test_a_storage_has_each_element_where_numpy_has_it(slices, axes, dtype):
    whole = np.arange(1, 211).astype(dtype).reshape(5, 6, 7)
    view = whole[slices].transpose(axes)
    layout = host_arguments({"x": view})[1]["x"]
    storage = layout.stored(view, 0)
    assert storage.nbytes == layout.nbytes and layout.start % 16 == layout.misalignment
    assert np.count_nonzero(storage.view(dtype)) == view.size
    for index in np.ndindex(view.shape):
        at = layout.start + np.dot(index, view.strides)
        assert storage[at : at + view.itemsize].tobytes() == view[index].tobytes()
