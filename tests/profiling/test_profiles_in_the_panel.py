"""Analyse and a trial's details show stored profiles, and their button makes one."""

import pytest
from panels.panel_driver import Driver, scale_kernel
from profiling import replayed_ncu
from profiling.slowed_kernels import CASES

import workbench as wb


def test_a_recorded_winner_is_shown_alone_and_beside_the_default():
    driver = Driver(wb.Workbench(engine="cpu")).open("History")
    driver.fill(History="recorded: profiling-lesson", Filter="transpose")
    driver.press("Analyse")
    assert "It is limited by" in driver.text and not driver.offers("Profile")

    beside = driver.control("Beside")
    beside.label = next(label for label, _ in beside.options if label.startswith("The default"))
    assert "In the first, uncoalesced stores cost" in driver.text and "Coalescing of stores" in driver.text


@pytest.mark.parametrize(
    "refusal", ["", "echo '==ERROR== ERR_NVGPUCTRPERM'; exit 1"], ids=["counted", "refused"]
)
def test_the_button_profiles_the_winner(tmp_path, monkeypatch, refusal):
    replayed_ncu.install(tmp_path / "ncu", monkeypatch, "transpose-slow", instead=refusal)
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[0]), engine="cpu"))
    driver.sweep()
    assert "Press Profile" in driver.open("Analyse").text
    driver.press("Profile")
    driver.wait_until(lambda: ("modprobe.d" if refusal else "Bank conflicts cost") in driver.text)
    assert driver.offers("Profile") and len(wb.profiles()) == (not refusal)
    assert ("Bank conflicts cost" in driver.open("Sweep").open("Counters", bar="Trial").text) != bool(refusal)


@pytest.mark.gpu
def test_the_button_reads_the_counters_of_a_gpu():
    driver = Driver(wb.Workbench(kernel=CASES[0].kernel(), engine="cuda"))
    driver.sweep()
    driver.open("Analyse").press("Profile")
    driver.wait_until(lambda: "No counters could be read" in driver.text or "DRAM" in driver.text)
    if "No counters could be read" in driver.text:
        pytest.skip("ncu cannot read this GPU's counters")
    (profile,) = wb.profiles()
    assert profile.has_counters and profile.sentences[0].partition(". ")[0] in driver.text
