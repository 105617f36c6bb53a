import numpy as np
import pytest
from negating_solver import negation

import workbench as wb
from workbench.engines.registry import find_device, open_engine
from workbench.engines.waiting import wait

VARIABLE, KNOB = "WORKBENCH_STREAM_BUSYWAIT", "runtime.busy_wait_us"


class FakeDevice:
    """Each poll takes 10 microseconds of a fake clock. The work ends, or faults, at `ends_us`."""

    def __init__(self, ends_us, faults=False):
        self.now_us, self.ends_us, self.faults, self.log = 5000, 5000 + ends_us, faults, []

    def poll(self):
        self.log.append("poll")
        self.now_us += 10
        return self._has_ended()

    def block(self):
        self.log.append("block")
        self.now_us = max(self.now_us, self.ends_us)
        self._has_ended()

    def wait(self, busy_wait_us):
        wait(self.poll, self.block, busy_wait_us, lambda: 1000 * self.now_us)
        return self.log

    def _has_ended(self):
        if self.faults and self.now_us >= self.ends_us:
            raise wb.Error("fault")
        return self.now_us >= self.ends_us


@pytest.mark.parametrize(
    ("ends_us", "busy_wait_us", "polls", "blocks"),
    [
        (30, 100, 3, 0),
        (100, 100, 10, 0),
        (101, 100, 10, 1),
        (10**9, 1, 1, 1),
        (0, 0, 0, 1),
        (50, 2**63 - 1, 5, 0),
    ],
)
def test_it_polls_for_the_limit_and_then_blocks(ends_us, busy_wait_us, polls, blocks):
    device = FakeDevice(ends_us)
    assert device.wait(busy_wait_us) == ["poll"] * polls + ["block"] * blocks
    assert device.now_us >= device.ends_us


@pytest.mark.parametrize(("busy_wait_us", "phase"), [(100, "poll"), (20, "block"), (0, "block")])
def test_an_error_surfaces_from_either_phase(busy_wait_us, phase):
    device = FakeDevice(50, faults=True)
    with pytest.raises(wb.Error, match="fault"):
        device.wait(busy_wait_us)
    assert device.log[-1] == phase


def test_the_knob_overrides_the_variable_which_overrides_the_default(monkeypatch):
    def setting(**knobs):
        return wb.plan(negation(), engine="cpu", knobs=knobs).busy_wait_us

    assert setting() == 2_000_000
    monkeypatch.setenv(VARIABLE, " 250 ")
    assert setting() == wb.knobs(negation(), engine="cpu")[KNOB].default == 250
    assert setting(**{KNOB: 0}) == 0
    monkeypatch.setenv(VARIABLE, "")
    assert setting() == 2_000_000


@pytest.mark.parametrize("text", ["-1", "1.5", "2s", "²", "9" * 19, "9" * 5000])
def test_a_bad_variable_is_named(monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)
    with pytest.raises(wb.Error, match=f"{VARIABLE} must be a whole number of microseconds"):
        wb.plan(negation(), engine="cpu")


def test_one_setting_reaches_kernels_and_copies(engine, monkeypatch):
    opened, seen = open_engine(find_device(engine)), []

    def spy_on(name):
        method = getattr(type(opened), name)

        def spy(self, *given, **named):
            seen.append((name, self.busy_wait_us))
            return method(self, *given, **named)

        monkeypatch.setattr(type(opened), name, spy)

    for name in ("upload", "run", "download"):
        spy_on(name)
    x, y = np.arange(200, dtype=np.float32)[::2], np.zeros(200, np.float32)[::2]
    wb.plan(negation(), engine=engine, knobs={KNOB: 7})(x=x, y=y)
    assert seen == [("upload", 7), ("run", 7), ("download", 7)]
    np.testing.assert_array_equal(y, -x)


def test_plans_on_one_engine_keep_their_own_settings():
    first, second = (wb.plan(negation(), engine="cpu", knobs={KNOB: wait}) for wait in (1, 2))
    assert (first.busy_wait_us, second.busy_wait_us) == (1, 2)
    first.busy_wait_us = 3
    assert (first.busy_wait_us, second.busy_wait_us) == (3, 2)
    assert open_engine(find_device("cpu")).busy_wait_us == 2_000_000
