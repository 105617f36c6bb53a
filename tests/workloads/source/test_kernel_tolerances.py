"""Which outputs pass, through the bench that a sweep's worker uses."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.engines.registry import find_device, open_meter
from workbench.workloads.bench import Wrong
from workbench.workloads.user.bench import UserBench
from workbench.workloads.user.layout import flat


def passes(actual, expected, **tolerances):
    kernel = wb.Kernel(
        "void f(void *y) {}", "f", args={"y": actual}, expect=expected, outputs="y", **tolerances
    )
    meter = open_meter(find_device("cpu"))
    bench = UserBench(meter, kernel.snapshot()[0])
    meter.engine.upload(bench.slots[0].buffer.pointer, flat(actual))
    try:
        bench.check()
    except Wrong:
        return False
    return True


@pytest.mark.parametrize(
    ("dtype", "rtol"),
    [
        (np.float64, 1e-9),
        (np.float32, 1e-4),
        (np.float16, 4e-3),
        (ml_dtypes.bfloat16, 3e-2),
        (np.complex64, 1e-4),
    ],
)
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_default_follows_the_dtype_and_the_size_of_the_values(dtype, rtol, scale):
    expected = scale * np.array([1.0, -1.0, 1.0, 0.0])
    for place in (0, 3):
        error = scale * rtol * (np.arange(4) == place)
        assert passes((expected + error / 2).astype(dtype), expected)
        assert not passes((expected + 3 * error).astype(dtype), expected)


@pytest.mark.parametrize(
    ("actual", "tolerances", "verdict"),
    [
        (100.9, {"rtol": 0.01, "atol": 0}, True),
        (101.1, {"rtol": 0.01, "atol": 0}, False),
        (100.4, {"rtol": 0, "atol": 0.5}, True),
        (99.4, {"rtol": 0, "atol": 0.5}, False),
        (100.0, {"rtol": 0}, True),
        (100.00001, {"rtol": 0}, False),
        (np.nan, {"atol": 1e30}, False),
        (np.inf, {"atol": 1e30}, False),
    ],
)
def test_own_tolerances(actual, tolerances, verdict):
    assert passes(np.float32([actual]), [100], **tolerances) == verdict


def test_infinity_and_nan_pass_only_where_they_are_expected():
    special = np.float32([np.inf, -np.inf, np.nan, 1])
    assert passes(special, special)
    assert not passes(-special * np.float32([1, 1, 1, -1]), special)
    assert not passes(np.float32([np.inf, -np.inf, 0, 1]), special)
    assert not passes(np.int32([-1]).view(np.float32), [np.nan])  # never written


def test_integers_are_exact_unless_a_tolerance_is_given():
    expected = np.uint8([0, 255, 7])
    assert passes(expected, expected) and not passes(np.uint8([0, 255, 8]), expected)
    assert passes(np.uint8([1, 254, 8]), expected, atol=1)
    assert not passes(np.uint8([255, 0, 7]), expected, atol=1)
    assert passes(np.array([True, False]), [1, 0]) and not passes(np.array([True, True]), [1, 0])
    with pytest.raises(wb.Error, match="fractions"):
        passes(expected, [0.5, 1, 2])


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_elements_are_matched_whatever_the_memory_order(dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    assert passes(np.asfortranarray(values), values) and passes(values, np.asfortranarray(values))
    assert not passes(np.asfortranarray(values), values.reshape(3, 2).T)


def test_an_empty_array_passes():
    assert passes(np.zeros(0, np.float32), np.zeros(0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_overflow_does_not_pass_for_the_largest_number(dtype, sign):
    largest, infinity = (np.array([sign * value], dtype) for value in (ml_dtypes.finfo(dtype).max, np.inf))
    assert passes(largest, largest) and passes(infinity, infinity)
    assert not passes(infinity, largest) and not passes(largest, infinity)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_an_integers_tolerance_is_exact_over_its_whole_range(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [least, least + 2, least + 3, most // 2, most // 2 + 2, most // 2 + 3, most - 3, most - 2, most]
    for actual in values:
        for expected in values:
            verdict = passes(np.array([actual], dtype), np.array([expected], dtype), atol=2.5)
            assert verdict == (abs(actual - expected) <= 2)
