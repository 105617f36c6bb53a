"""A tuned model's record in files, histories, figures and reports. None of it needs PyTorch."""

import contextlib
import html
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from history.invented import trial
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import course
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.embedded import embed
from workbench.models.record import ModelRecord, Timing
from workbench.reports.models import ModelAccount

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = FIXTURES / "model-v1.json"


@pytest.fixture(autouse=True)
def _somebody(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOGNAME", "quillon")


@pytest.fixture
def record():
    """The saved one, with invented times in which our kernels win in a CUDA graph."""
    found = ModelRecord.load(SAVED)
    found.chosen, found.notes = "tuned", []
    found.timings = [Timing("original", 900, 400), Timing("inductor", 700, 300), Timing("tuned", 800, 200)]
    hidden, head, _ = found.parts
    hidden.runs_on, hidden.pytorch_us, hidden.workbench_us = "workbench", 30, 10
    head.pytorch_us, head.workbench_us = 20, 25
    return found


def words(path):
    page = re.sub(r"<(script|style).*?</\1>", "", Path(path).read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def stored(record, folder):
    rows = [trial(problem=part.problem, device=record.device) for part in record.parts if part.problem]
    wb.History(folder).merge(Bundle.of_rows([*rows, trial(problem="another")]))
    record.store(Path(folder))
    return wb.History(folder)


def test_a_version_1_record_opens():
    (record,) = wb.model_records(SAVED)
    assert (record.name, record.inputs, record.chosen) == ("Classifier", [[16, 64]], "original")
    assert [round(us) for us in record.times_us.values()] == [81, 211, 271]
    assert record.frame().round(3).loc[0, ["layer", "calls", "before_us"]].tolist() == ["hidden.0", 2, 40.109]
    assert record.parts[0].solver == "cpu_tiled" and "cpu_tiled.block_m" in record.parts[0].config


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        ({"format": "workbench-winners"}, "not a tuned model"),
        ({"chosen": "fastest"}, "'chosen' cannot be"),
        ({"parts": [[]]}, "entry of 'parts'"),
        *(
            ({"timings": [{"contender": "tuned", "called_us": 1, "graph_us": us}]}, "'graph_us' cannot be")
            for us in (float("nan"), float("inf"), -1.0, 10**400, "1", True)
        ),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_by_name(change, message):
    Path("bad.json").write_text(json.dumps(json.loads(SAVED.read_text()) | change))
    with pytest.raises(wb.Error, match=rf"bad\.json.*{message}"):
        ModelRecord.load("bad.json")


@given(st.data(), st.sampled_from([None, 0, 1e-300, 3, "\ud800\n<", [], {}, [[]], ["a"], True]))
def test_a_record_with_any_field_changed_is_refused_or_can_be_shown(data, value):
    document = json.loads(SAVED.read_text()) | {"chosen": "tuned"}
    holder = data.draw(st.sampled_from([document, *document["parts"], *document["timings"]]))
    holder[data.draw(st.sampled_from(list(holder)))] = value
    with contextlib.suppress(wb.Error):
        account = ModelAccount(ModelRecord.from_json(json.dumps(document)))
        shown = [account.headline, account.setting, account.whole_cells(), account.part_cells()]
        assert b"NaN" not in json.dumps(shown, ensure_ascii=False).encode()


def test_the_figures_show_every_call_and_the_times_that_decided(record):
    bars = {trace.name: list(trace.x) for trace in wb.plots.model_parts(record).data}
    assert bars == {"PyTorch": [60, 20], "Ours, used": [20], "Ours, not used": [25]}
    whole = wb.plots.model_times(record)
    assert list(whole.data[0].x) == [400, 300, 200] and "CUDA graph" in whole.layout.xaxis.title.text
    record.timings[0].graph_us = None
    assert list(wb.plots.model_times(record).data[0].text) == ["900 µs as called", "300 µs", "200 µs, used"]
    record.timings[1].graph_us = None
    assert list(wb.plots.model_times(record).data[0].x) == [900, 700, 800]
    with pytest.raises(wb.Error, match="not been timed as a whole"):
        wb.plots.model_times(replace(record, timings=[]))
    with pytest.raises(wb.Error, match="not DataFrame"):
        wb.plots.model_parts(record.frame())


def test_a_report_of_a_history_shows_its_models_and_gives_them_back(record):
    store = stored(record, "runs")
    said = words(wb.report(store))
    assert "1.50 times as fast" in said and "tuned 200 µs 800 µs used" in said
    assert "hidden.0 matmul, add, relu 2 75.0% 30 µs 10 µs 10 µs workbench" in said
    assert "There is no kernel for it." in said and "cold cache" in said and "another" in said
    opened = wb.History("report.html")
    assert wb.model_records(opened) == [record] and opened.rows() == store.rows()
    exec(re.search(r"wb\.model_records\(.*?\)\S*", said)[0], {"wb": wb})
    assert ModelRecord.load("choices.json") == record


def test_an_old_report_and_a_record_make_a_new_report(record):
    wb.report([FIXTURES / "report-v1.html", record])
    assert wb.model_records(FIXTURES / "report-v1.html") == [] and wb.model_records("report.html") == [record]
    assert len(wb.History("report.html").rows()) == 10


def test_a_tuned_model_is_reported_with_only_its_own_trials(record):
    tuned = wb.TunedModel(None, record, history=stored(record, "runs"))
    summary = wb.report(tuned, "summary.md").read_text()
    assert summary.startswith("### Tuning Classifier") and "| tuned | 200 µs | 800 µs | used |" in summary
    assert "Each problem" in summary and "another" not in summary


def test_users_text_stays_text_and_names_are_left_out(record):
    record.name, record.notes = "<img src=x>", ["It failed in /home/quillon/nets/net.py </script>"]
    record.parts[0].layers = ["<b>quillon</b>"]
    page = wb.report(record).read_text()
    assert "<img src=x>" not in page and "<img src=x>" in words("report.html") and "quillon" not in page
    assert "<img" not in wb.report(record, "summary.md").read_text()
    assert "<b>quillon" not in json.dumps(wb.plots.model_parts(record).to_dict())
    (sent,) = wb.model_records("report.html")
    assert sent.notes == ["It failed in [path]/net.py </script>"] and "quillon" not in sent.to_json()
    record.store(Path("mine"))
    wb.History("mine").merge("report.html")
    assert wb.model_records("mine") == [record]


def test_records_travel_once_and_a_filter_keeps_those_that_it_covers(record):
    store = stored(record, "runs")
    record.save("saved.json")
    store.export("all")
    store.export("covered", problem=[part.problem for part in record.parts[:2]])
    store.export("partly", problem=record.parts[0].problem)
    wb.History("mine").merge("saved.json", "all", record)
    wb.History("mine").merge("covered")
    assert [wb.model_records(each) for each in ("all", "covered", "mine", "partly")] == [[record]] * 3 + [[]]


def test_a_damaged_record_is_skipped_and_a_backup_mends_it(record):
    store = stored(record, "runs")
    store.export("backup")
    (path,) = Path("runs/_models").iterdir()
    path.write_text(path.read_text()[:99])
    with pytest.warns(UserWarning, match=f"skipped.*{path.name}"):
        assert "Classifier" not in wb.report(store, "summary.md").read_text()
    store.merge("backup")
    assert wb.model_records(store) == [record]


def test_a_report_brings_in_nothing_but_records_and_a_later_one_is_kept_unread(record, tmp_path):
    text = record.to_json()
    later = text.replace('"version": 1', '"version": 2')
    models = {"../../1-a.json": text, "2-b.json": "[]", "3-c.json": 7, "4-d.json": later, "5-e.json": text}
    Path("sent.html").write_text(embed(replace(Bundle.of_rows([]), models=models)))
    with pytest.warns(UserWarning, match=r"sent\.html is damaged"):
        wb.History("mine").merge("sent.html")
    assert sorted(path.name for path in tmp_path.rglob("*.json")) == ["4-d.json", "5-e.json"]
    with pytest.warns(UserWarning, match=r"4-d\.json.*Upgrade"):
        assert wb.model_records("mine") == [record]


def test_a_lesson_says_how_to_get_pytorch(monkeypatch):
    monkeypatch.setattr(course, "has_pytorch", lambda: False)
    with pytest.raises(wb.Error, match="pip install torch"):
        course.begin_with_pytorch()
