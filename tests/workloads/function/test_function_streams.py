"""A function's work on a GPU is found on any stream, and the host's part is told apart."""

import time

import numpy as np
import pytest
from tuning.twins import by_knob, sweep
from workloads.function.function_cases import X

import workbench as wb
from workbench.engines.registry import find_device, open_meter

pytestmark = pytest.mark.gpu

# It cannot end sooner than this on the device's own clock, however fast or busy the card is.
LEAST_US = 300
SLOW_COPY = f"""
extern "C" __global__ void slow_copy(float* y, const float* x) {{
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < {LEAST_US + 5}000);
  y[threadIdx.x] = x[threadIdx.x];
}}"""


@pytest.mark.parametrize("cache", ["cold", "hot"])
def test_no_stream_hides_work_and_a_fault_costs_only_its_config(cache):
    cupy = pytest.importorskip("cupy")
    kernel, kept = cupy.RawKernel(SLOW_COPY, "slow_copy"), []

    def copy(y, x, way):
        if not kept:
            kept.extend([cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream()])
        streams = {"non-blocking": kept[0], "blocking": kept[1], "per thread": cupy.cuda.Stream.ptds}
        stream = (
            cupy.cuda.Stream(non_blocking=True) if way == "new" else streams.get(way, cupy.cuda.Stream.null)
        )
        if way == "sleeps":
            time.sleep(0.02)
        with stream:
            kernel((1,), (x.size,), (np.uint64(8) if way == "faults" else y, x))
        if way == "waits":
            y.sum().item()

    ways = ["default", "faults", "non-blocking", "blocking", "per thread", "new", "waits", "sleeps"]
    args = {"y": cupy.zeros_like(cupy.array(X)), "x": cupy.array(X)}
    f = wb.Function(copy, args, knobs={"way": ways}, outputs="y", expect=X)
    rows = by_knob(sweep(f, cache=cache).frame, "way")
    assert rows.pop("faults").status == "crashed"
    for way, row in rows.items():
        assert row.status == "ok" and min(row.samples_us) >= LEAST_US, (way, row.message, row.samples_us)
        assert row.synchronises == (way == "waits"), way
    assert "Host time dominates" in rows["sleeps"].message and rows["sleeps"].host_us >= 20_000
    assert "waits for the device" in rows["waits"].message


def test_an_older_driver_waits_for_every_stream_and_says_so(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr("workbench.engines.cuda.call_clock._GATING_DRIVER", 10**6)
    kernel, x = cupy.RawKernel(SLOW_COPY, "slow_copy"), cupy.array(X)
    stream, meter = cupy.cuda.Stream(non_blocking=True), open_meter(find_device("cuda"))

    def launch():
        kernel((1,), (x.size,), (x, x), stream=stream)

    with meter.engine.active():
        clock = meter.call_clock()
        clock.run(meter.engine, launch)
        assert clock.time_us(launch, [meter.engine.allocate(16)]) >= LEAST_US
        assert clock.time_us(clock.repeated(launch, 3)) >= 3 * LEAST_US
    assert "includes the host's" in clock.columns()["message"]


def test_the_streams_that_libraries_hold_are_found():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    from workbench.engines.cuda.driver import live_streams

    streams = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    with open_meter(find_device("cuda")).engine.active():
        found = live_streams()
    assert found[streams[0].ptr] is streams[0] and streams[1].cuda_stream in found and 0 not in found
