"""`baseline=` on a kernel."""

import numpy as np
import pytest
from tuning.twins import X, doubling, sweep
from workloads.function.function_cases import ON_GPU, ON_HOST, module_of

import workbench as wb


def baseline_row(result):
    (row,) = result.frame[result.frame.is_baseline].itertuples()
    return row


def writes_y(y, x, n):
    np.multiply(x[:n], 2, out=y)


@pytest.mark.parametrize("baseline", [lambda x: np.add(x, x, dtype=np.float64), writes_y])
def test_it_is_checked_and_timed_and_never_planned(engine, baseline):
    kernel = doubling(engine, baseline=baseline)
    result = sweep(kernel)
    row = baseline_row(result)
    assert (row.status, row.sampling) == ("ok", "final"), row.message
    assert result.best.baseline_label[0] == "your baseline" + " (on the host)" * (engine == "cuda")
    assert result.best.vs_baseline[0] == row.time_us / result.best.time_us[0]
    assert wb.plan(kernel).solvers == ["twice"]


@pytest.mark.parametrize("expect", [{"y": 2 * X}, None])
def test_a_wrong_one_gives_no_ratio(expect):
    result = sweep(doubling(baseline=lambda x: 3 * x, expect=expect))
    assert baseline_row(result).status == "wrong" and result.best.vs_baseline.isna().all()
    assert "There is no baseline time. Given NumPy arrays: 1000 of 1000 elements of y" in result.summary()


def test_editing_it_measures_only_the_baseline_again():
    sweep(doubling(baseline=lambda x: x + x))
    assert sweep(doubling(baseline=lambda x: x + x)).frame.reused.all()
    frame = sweep(doubling(baseline=lambda x: 1 / 0)).frame
    assert frame[~frame.is_baseline].reused.all()
    assert "ZeroDivisionError" in frame[frame.is_baseline].message.item()


@pytest.mark.parametrize("library", [*ON_HOST[1:], *ON_GPU])
def test_it_gets_the_arrays_of_the_library_that_it_names(library):
    xp, engine = module_of(library), "cpu" if library == "torch" else "cuda"

    def baseline(x, n):
        assert ("cuda" in str(x.device).lower()) == (engine == "cuda")
        return xp.add(x, x) * n / n

    row = baseline_row(sweep(doubling(engine, baseline=baseline, knobs={"V": [0]})))
    assert row.status == "ok", row.message
    assert row.baseline_call == ("CuPy arrays" if library == "cupy" else "PyTorch tensors")
