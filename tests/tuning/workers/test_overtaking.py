"""One slow compile holds up neither the device nor the end of a sweep."""

import itertools
import threading
from dataclasses import replace

import pytest
from tuning.twins import doubling, sweep

import workbench as wb
from workbench.engines.cpu.backend import CPU
from workbench.engines.sources import KernelSource
from workbench.tuning.workers import compile_pool, runner
from workbench.tuning.workers.compile_order import CompileOrder


def order_of(sizes, cores=2):
    """A compile takes as many seconds as its size."""
    order, sources = CompileOrder(cores), [KernelSource("k.c", "", "k", defines={"SIZE": s}) for s in sizes]
    for number, source in enumerate(sources):
        order.add(number, [source])
    for _ in sources:
        yield (number := order.pop())
        order.observe(sources[number], sizes[number])


def test_compiles_go_in_order_but_for_a_long_one_near_the_end():
    assert list(order_of([1] * 20)) == list(range(20))
    order = list(order_of([9, *[1] * 18, 9]))
    assert order[:12] == list(range(12)) and order.index(19) < 15 and sorted(order) == list(range(20))


@pytest.mark.parametrize("strategy", ["exhaustive", "model"])
def test_a_device_of_its_own_measures_what_is_ready(monkeypatch, strategy):
    monkeypatch.setattr(CPU, "hardware", replace(CPU.hardware, shares_host_cores=False))
    monkeypatch.setattr(runner, "_IN_ORDER", 2)
    monkeypatch.setattr(runner, "_started_ahead", set())
    for module in (runner, compile_pool):
        monkeypatch.setattr(module, "usable_cores", lambda: 2)
    wb.release()
    compile, measure = compile_pool.CompilePool._compile, runner.LocalRunner._measure
    turns, gate, slow, measured = itertools.count(), threading.Event(), [], []

    def compile_one_slowly(self, source, timeout):
        if next(turns) == 3:
            slow.append(source.defines["V"])
            assert gate.wait(60)
        return compile(self, source, timeout)

    def measure_and_count(self, assignment, job, binaries):
        measured.append(job.candidates[0].config["V"])
        if len(measured) == 9:
            gate.set()
        return measure(self, assignment, job, binaries)

    monkeypatch.setattr(compile_pool.CompilePool, "_compile", compile_one_slowly)
    monkeypatch.setattr(runner.LocalRunner, "_measure", measure_and_count)
    frame = sweep(doubling(knobs={"V": range(10)}), strategy=strategy, reuse=False).frame
    assert list(frame.status) == ["ok"] * 10 and measured[9] == slow[0]
    assert strategy == "model" or list(frame.config) == [f'{{"V": {v}}}' for v in range(10)]
