import json

import pandas as pd
import pytest

import workbench as wb


def trial(time_us, **others):
    row = {"problem": "p", "device": "d", "solver": "s", "config": json.dumps({"s.tile": 8}), "message": None}
    flags = {"is_baseline": False, "is_default": False}
    return row | flags | {"status": "ok", "time_us": time_us} | others


def traces(*rows, **options):
    return {trace.name: trace for trace in wb.plots.progress(pd.DataFrame(rows), **options).data}


def test_shows_trials_the_best_so_far_the_default_the_baseline_and_failures():
    shown = traces(
        trial(5, solver="cublas", config="{}", is_baseline=True),
        trial(30, is_default=True),
        trial(None, status="wrong", message="element 3 differs"),
        trial(10, solver="t"),
        trial(20),
    )
    assert (shown["s"].x, shown["s"].y) == ((1, 4), (30, 20))
    assert "tile=8" in shown["s"].hovertext[0]
    assert shown["s"].marker.symbol != shown["t"].marker.symbol
    assert (shown["best so far"].x, shown["best so far"].y) == ((1, 3, 4), (30, 10, 10))
    assert shown["default"].x == (1,)
    assert shown["cuBLAS (baseline)"].y == (5, 5)
    assert shown["failed"].x == (2,)
    assert "element 3 differs" in shown["failed"].hovertext[0]


@pytest.mark.parametrize(("time_us", "unit", "value"), [(12, "µs", 12), (2500, "ms", 2.5), (3e6, "s", 3)])
def test_the_axis_names_its_unit(time_us, unit, value):
    figure = wb.plots.progress(pd.DataFrame([trial(time_us)]))
    assert f"({unit}," in figure.layout.yaxis.title.text
    assert figure.data[0].y == (value,)


def test_draws_a_sweep_with_no_time_in_it():
    assert list(traces(trial(None, status="crashed"))) == ["failed"]
    assert not wb.plots.progress(pd.DataFrame([trial(1)]).iloc[:0]).data


def test_a_long_sweep_keeps_every_trial():
    shown = traces(*(trial(10_000 - number) for number in range(4000)))
    assert len(shown["s"].y) == 4000
    assert shown["s"].type == "scattergl"


def test_users_words_stay_text():
    words = "<a href='x'>$y$</a>"
    config = json.dumps({words: words})
    shown = traces(trial(1, solver=words, config=config), trial(None, status="wrong", message=words))
    labels = " ".join(f"{name} {trace.hovertext}" for name, trace in shown.items())
    assert "&lt;a" in labels
    assert "<a" not in labels and "$" not in labels


def test_never_mixes_problems_or_devices():
    rows = trial(1), trial(2, problem="q")
    assert traces(*rows, problem="q")["s"].y == (2,)
    with pytest.raises(wb.Error, match="2 problems"):
        traces(*rows)
    with pytest.raises(wb.Error, match="Unknown problem"):
        traces(*rows, problem="r")
    with pytest.raises(wb.Error, match="different devices"):
        traces(trial(1), trial(2, device="e"))
    with pytest.raises(wb.Error, match="frame of trials"):
        traces({"time_us": 1})
