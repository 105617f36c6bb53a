"""No config can break a sweep: each failure is a row, and the next config is measured."""

import os

import numpy as np
import pytest
from tuning.twins import N, X, by_knob, doubling, statuses, sweep

import workbench as wb
from workbench.engines.cuda import screening

SOURCE = """
#ifndef __CUDACC__
#include <unistd.h>
#endif
enum { GOOD, HALF, SYNTAX, FAULT, AFTER_FAULT, HANG, AFTER_HANG, SLOW_COMPILE, PAST_END, BEFORE_START,
       READS_PAST, NOT_A_NUMBER, ONE_OFF, LAST };
#if V == 2
#error this config does not compile
#elif V == 7
#include "%s"
#endif
KERNEL twice(float *y, const float *x, int n) {
    EACH(i, V == HALF ? n / 2 : n) {
        y[i] = 2 * x[i];
        if (i != n - 1) continue;
        if (V == FAULT) *(volatile float *)(long)(8 * n) = 1;
        if (V == PAST_END) y[n] = 1;
        if (V == BEFORE_START) y[-1] = 1;
        if (V == READS_PAST) y[i] += 0 * x[n];
        if (V == NOT_A_NUMBER) y[i] = (x[i] - x[i]) / (x[i] - x[i]);
        if (V == ONE_OFF) y[i] += 0.01f;
#ifdef __CUDACC__
        while (V == HANG && *(volatile const float *)x != 12345) {}
#else
        while (V == HANG) pause();
#endif
    }
}
"""


def test_every_kind_of_failure_is_a_row(engine, tmp_path, history):
    never_written = tmp_path / "pipe.h"  # a compiler that opens it waits for ever, and burns no CPU
    os.mkfifo(never_written)
    result = sweep(doubling(engine, SOURCE % never_written, knobs={"V": range(14)}), timeout=5)

    on_gpu = engine == "cuda"
    expected = [
        ("ok", None),
        ("wrong", "500 of 1000 elements of y are wrong. The first, at offset 500, was never written"),
        ("compile_error", "this config does not compile"),
        ("crashed", "illegal memory access" if on_gpu else "SIGSEGV"),
        ("ok", None),
        ("timeout", "Running took over 5 s"),
        ("ok", None),
        ("timeout", "Compiling took over 5 s"),
        ("wrong", "past the end of y"),
        ("wrong", "before the start of y"),
        ("wrong", "1 of 1000 elements"),
        ("wrong", "offset 999, is nan"),
        ("wrong", "offset 999"),
        ("ok", None),
    ]
    rows = by_knob(result.frame)
    assert statuses(result.frame) == {v: status for v, (status, _) in enumerate(expected)}
    for v, (status, words) in enumerate(expected):
        assert (rows[v].time_us > 0) == (status == "ok")
        assert words is None or words in rows[v].message
    assert list(result.best.status) == ["ok"]
    assert statuses(wb.History(history).frame()) == statuses(result.frame)


@pytest.mark.gpu
def test_configs_over_a_limit_of_the_gpu_are_invalid():
    source = """
    KERNEL twice(float *y, const float *x, int n) {
        __shared__ volatile float staged[V == 3 ? 100000 : 1024];
        EACH(i, n) { staged[threadIdx.x] = x[i]; y[i] = 2 * staged[threadIdx.x]; }
    }"""
    kernel = doubling(
        "cuda",
        source,
        knobs={"V": range(6)},
        block=lambda V: 2048 if V == 1 else 128,
        shared=lambda V: 1 << 20 if V == 2 else 0,
        grid=lambda V: (4, 70000) if V == 4 else 4,
    )
    rows = by_knob(sweep(kernel).frame)
    assert [rows[v].status for v in range(6)] == ["ok", "invalid", "invalid", "invalid", "invalid", "ok"]
    for v, words in {1: "2048", 2: "shared memory", 3: "too much shared data", 4: "70000"}.items():
        assert words in rows[v].message


def test_a_config_that_goes_wrong_only_on_later_launches_is_wrong(engine):
    source = """
    #ifdef __CUDACC__
    __device__
    #endif
    int launches;
    KERNEL twice(float *y, const float *x, int n) {
        EACH(i, n) y[i] = 2 * x[i] + (V == 1 && i == 0 && launches++ > 0);
    }"""
    assert statuses(sweep(doubling(engine, source)).frame) == {0: "ok", 1: "wrong"}


def test_a_config_that_spoils_an_input_does_not_spoil_the_next(engine):
    source = """
    KERNEL twice(float *y, const float *x, int n) {
        EACH(i, n) { if (V == 1) ((float *)x)[i] = 7; y[i] = 2 * ((volatile const float *)x)[i]; }
    }"""
    result = sweep(doubling(engine, source, knobs={"V": [0, 1, 2]}))
    assert statuses(result.frame) == {0: "ok", 1: "wrong", 2: "ok"}


def test_a_sweep_in_which_nothing_passes_says_why(engine):
    result = sweep(doubling(engine, expect={"y": 3 * X}, knobs={"V": [0]}))
    assert result.best.empty and np.isnan(result.frame.time_us).all()
    assert f"none passed; the first said: {N} of {N} elements" in result.summary()
    with pytest.raises(wb.Error, match="no winner"):
        result.code()


def test_choosing_the_cuda_compiler_does_not_wait_for_a_config_that_never_compiles(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setattr(screening, "SECONDS", 5)
    os.mkfifo(never_written := tmp_path / "pipe.h")
    kernel = doubling("cuda", SOURCE % never_written, knobs={"V": [0, 7]})
    assert "twice" in kernel.compile({"V": 0}).ptx
    sources = [kernel.read()[1].specialise({"V": v}) for v in (7, 2, 0)]
    assert screening.failing(sources, "sm_90a") == [1]
