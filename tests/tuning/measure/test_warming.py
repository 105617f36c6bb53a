"""When a device counts as warm, on invented times."""

import numpy as np
import pytest

import workbench as wb
from workbench.engines.cpu.backend import CPU
from workbench.engines.cuda.backend import CUDA
from workbench.tuning.measure import warming


def seconds_to_warm(time_us_at, limit_s=warming.MOST_SECONDS):
    now = 0.0

    def sample():
        nonlocal now
        now += 0.001
        return time_us_at(now)

    warming.warm(sample, CUDA.timing.wake_s, limit_s, lambda: now)
    return now


def test_steady_times_get_only_the_least():
    assert CUDA.timing.wake_s <= seconds_to_warm(lambda now: 100) < 0.25


def test_it_goes_on_while_the_times_fall():
    assert 0.8 < seconds_to_warm(lambda now: max(100, 200 - 125 * now)) < 1


@pytest.mark.parametrize("limit_s", [0.3, 2])
def test_it_gives_up_at_the_limit(limit_s):
    assert seconds_to_warm(lambda now: 1 / now**2, limit_s) == pytest.approx(limit_s, abs=0.05)


def test_the_first_config_is_run_for_a_while_before_it_is_timed(tmp_path):
    source = """#define _GNU_SOURCE
    #include <stdio.h>
    #include <time.h>
    void k(float *y) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        FILE *log = fopen("LOG", "a");
        fprintf(log, "%d %f\\n", VARIANT, now.tv_sec + now.tv_nsec / 1e9);
        fclose(log);
        y[0] = 1;
    }""".replace("LOG", str(tmp_path / "log"))
    kernel = wb.Kernel(
        source, "k", args={"y": np.zeros(1, "f4")}, expect={"y": [1]}, knobs={"VARIANT": [0, 1]}
    )
    wb.sweep(kernel, strategy="exhaustive", progress=False)
    variants, times = np.loadtxt(tmp_path / "log").T
    assert times[variants.argmax()] - times[0] >= CPU.timing.wake_s
