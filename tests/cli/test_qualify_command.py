from pathlib import Path

import pytest

import workbench as wb
from workbench.tuning.search.run import Run

LINE = "qualify -b set --budget 2 --history runs"


@pytest.fixture(autouse=True)
def _one_problem(tmp_path):
    (tmp_path / "set").write_text('24x40:40x16_n"small"\n')


def test_it_checks_races_and_writes_a_report(workbench, engine):
    if engine == "cuda":
        pytest.importorskip("torch")
    status, output, errors = workbench(f"{LINE} --engine {engine} -o card.md")
    assert (status, errors) == (0, "")
    assert "2 configs passed the check, and 0 failed." in output
    assert "over ours" in output and "on 1 problem." in output
    (device,) = {row["device"] for row in wb.History("runs").rows()}
    assert f"Qualifying {device}" in output
    assert "matmul 24x40:40x16" in Path("card.md").read_text(encoding="utf-8")


def test_one_wrong_config_fails_it_though_another_passes(workbench, monkeypatch):
    record, spoilt = Run.record, []

    def spoil_one(run, row):
        if not spoilt and not row["is_baseline"]:
            spoilt.append(row := row | {"status": "wrong", "message": "1 element differs", "time_us": None})
        return record(run, row)

    monkeypatch.setattr(Run, "record", spoil_one)
    status, output, _ = workbench(f"{LINE} --engine cpu -o card.md")
    assert status == 1
    assert "wrong: small" in output and "1 config passed the check, and 1 failed." in output
    assert Path("card.md").exists()


def test_a_bad_name_for_the_report_is_refused_before_anything_runs(workbench):
    status, output, errors = workbench(f"{LINE} --engine cpu -o card.pdf")
    assert (status, output) == (2, "")
    assert "ends in .html" in errors
