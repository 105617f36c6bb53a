"""Profiles in a history: their format, and their way through exports, merges, reports and the panel."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import course
from workbench.profiling.record import ProfileRecord
from workbench.reports import privacy

FIXTURE = Path(__file__).parents[1] / "fixtures/profile-v1.json"
LESSON = course.recording("profiling-lesson")


def texts(history):
    return [repr(profile) for profile in wb.profiles(history)]


def store(folder, document, name="1-a.json"):
    (folder / "_profiles").mkdir(parents=True, exist_ok=True)
    (folder / "_profiles" / name).write_text(document if isinstance(document, str) else json.dumps(document))


def test_version_1_keeps_opening(history):
    store(history, FIXTURE.read_text())
    (profile,) = wb.profiles()
    assert profile.causes == ["bank conflicts"] and "PAD (now 0)" in profile.sentences[0]
    assert profile.frame.threads[0] == 256 and profile.frame.load_coalescing[0] == 1
    assert json.loads(profile.records[0].to_json()) == json.loads(FIXTURE.read_text())


def test_they_travel_with_exports_merges_and_reports(tmp_path):
    LESSON.export(tmp_path / "all")
    LESSON.export(tmp_path / "one", label="matmul")
    page = wb.report(LESSON, tmp_path / "report.html")
    for _ in range(2):
        wb.History(tmp_path / "merged").merge(page, tmp_path / "one")
    wb.History(tmp_path / "merged").compact()

    assert len(texts(LESSON)) == 4 and texts(tmp_path / "one") == texts(LESSON)[-1:]
    assert texts(tmp_path / "all") == texts(page) == texts(tmp_path / "merged") == texts(LESSON)
    assert len(pd.read_parquet(tmp_path / "merged")) == len(LESSON.frame())
    for words in ("Bank conflicts cost", "the tensor pipe", "The second changes PAD from 0 to 1"):
        assert words in page.read_text()


def test_a_report_holds_no_name_path_or_markup_of_a_profile(history, tmp_path, monkeypatch):
    monkeypatch.setattr(privacy, "author", lambda: ("zebra", "savanna"))
    document = json.loads(FIXTURE.read_text()) | {"problem": "<img src=x>", "unknown": "zebra"}
    document["config"]["HEADER"] = "/home/zebra/work/sizes.h"
    document["launches"][0] |= {"name": "zebra_transpose", "places": {"bank conflicts": "zebra.cu:9"}}
    store(history, document)
    page = wb.report(history, tmp_path / "report.html")
    shown = page.read_text().partition("<script")[0]
    assert "[path]/sizes.h" in shown and "zebra" not in shown and "<img" not in shown
    assert "zebra" not in "".join(wb.History(page).bundle().profiles.values())
    assert "<img" not in wb.profiles(history)[0]._repr_html_()
    assert "zebra_transpose" in wb.report(history, tmp_path / "own.html", identify=True).read_text()


def test_a_damaged_or_later_one_is_skipped_and_the_later_one_travels(history, tmp_path):
    shutil.copytree(LESSON.folder, history)
    store(history, "{", "1-damaged.json")
    store(history, {"format": "workbench-profile", "version": 2}, "2-later.json")
    with pytest.warns(UserWarning) as warned:
        assert texts(history) == texts(LESSON)
        wb.History().export(tmp_path / "copy")
    assert "damaged" in str(warned[0].message) and "version 2" in str(warned[1].message)
    assert (tmp_path / "copy/_profiles/2-later.json").exists()


_DOCUMENT = json.loads(FIXTURE.read_text())
_COUNTERS = _DOCUMENT["launches"][0]["counters"]
_ODD = st.sampled_from([None, -1, 0, 1e-300, 1e29, float("nan"), "", "x", [], [[]], {}, {"a": None}, True])


@given(st.dictionaries(st.sampled_from(sorted(_DOCUMENT)), _ODD, max_size=2))
def test_an_odd_field_is_refused_or_shown(changes):
    try:
        record = ProfileRecord.from_json(json.dumps(_DOCUMENT | changes))
    except wb.Error:
        return
    assert repr(wb.Profile([record]).compare(wb.Profile([record])))


@given(st.dictionaries(st.sampled_from(sorted(_COUNTERS)), st.sampled_from([0, 1e-300, 1, 1e29]), min_size=5))
def test_any_counters_give_shares_between_0_and_1(changes):
    launch = _DOCUMENT["launches"][0] | {"counters": _COUNTERS | changes}
    profile = wb.Profile([ProfileRecord.from_json(json.dumps(_DOCUMENT | {"launches": [launch]}))])
    assert profile.sentences and all(0 < finding.share <= 1 for finding in profile.findings)
