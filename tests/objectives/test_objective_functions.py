"""A function of the row: its identity, its faults, and what it reuses."""

import functools
import math
import operator
import threading

import numpy as np
import pytest
from objectives.invented_card import TIMES_US, energy_delay, kernel, v_of, work_a_second
from tuning.twins import DOUBLE, by_knob, doubling, sweep

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.* never uses the knob")


def defined(text, **names):
    exec(text, names)
    return names["f"]


def test_its_name_follows_its_code_and_data_and_not_its_place():
    def name(body, weight=1, before=""):
        return wb.Objective(defined(f"{before}def f(row):\n    return {body}", weight=weight)).name

    first = name("weight * row.time_us")
    assert first.startswith("f@") and first == name("weight * row.time_us  # a remark", before="\n\n")
    assert len({first, name("weight * row.time_us", 2), name("weight + row.time_us")}) == 3
    assert wb.Objective(work_a_second, name="my cost").name.startswith("my cost@")
    assert wb.Objective(work_a_second).name != wb.Objective(work_a_second, measure="sustained").name


@pytest.mark.parametrize(
    ("function", "measure"),
    [
        (energy_delay, "energy"),
        (lambda row: row.power_w, "energy"),
        (lambda row: sum(energy_delay(row) for _ in range(2)), "energy"),
        (functools.partial(energy_delay), "energy"),
        (operator.itemgetter("energy_j"), "energy"),
        (operator.itemgetter("time_us"), "time"),
        (work_a_second, "time"),
    ],
)
def test_energy_is_measured_for_a_function_that_names_it(function, measure):
    assert wb.Objective(function).measure == measure


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"objective": "enrgy"}, "Did you mean 'energy'"),
        ({"objective": 3}, "or a function of the row, not 3"),
        ({"objective": ["time"]}, "or a function of the row"),
        ({"objective": lambda: 1}, "takes one argument, the row"),
        ({"objective": lambda row, lock=threading.Lock(): 1}, "Cannot send the objective"),  # noqa: B008
        ({"objective": "f@0123abcd"}, "holds only its name"),
        ({"objective": "sustained", "cache": "cold"}, "back to back"),
        ({"objective": "energy"}, "threads?\\) has no energy meter"),
        ({"objective": energy_delay}, "has no energy meter"),
    ],
)
def test_a_bad_objective_is_refused_before_anything_is_stored(history, options, words):
    with pytest.raises(wb.Error, match=words):
        sweep(kernel(), **options)
    assert not history.exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("math.nan", "returned nan"),
        ("-math.inf", "returned -inf"),
        ("None", "returned None, and must return a number"),
        ("'1'", "must return a number"),
        ("True", "must return a number"),
        ("[1, 2]", "must return a number"),
        ("1 / 0", "raised ZeroDivisionError"),
        ("row['tim']", "raised KeyError: 'tim'"),
        ("row.tim", "no column or knob 'tim'"),
        ("row['registers'] + 1", "no value for registers"),
        ("row['energy' + '_' * len('_') + 'j'] + 1", 'measure="energy"'),
    ],
)
def test_a_fault_names_its_config_and_loses_no_trial(script, fault, words):
    faulty = defined(f"def f(row): return {fault} if row.V == 2 else row.time_us", math=math)
    with pytest.raises(wb.Error, match=f"For V=2, the objective f@.*{words}") as raised:
        sweep(kernel(), objective=faulty)
    assert list(raised.value.result.frame.time_us) == list(wb.History().frame().time_us) == TIMES_US[:3]
    assert v_of(wb.History().winners()) == [1]
    script.measured()
    assert v_of(sweep(kernel(), objective=work_a_second).best) == [6]
    assert not {1, 2} & set(script.measured())


def test_an_edited_function_ranks_afresh_and_measures_only_its_finalists(script):
    function = defined("def f(row): return abs(row.V - target)", target=4)
    objective = wb.Objective(function)
    first = sweep(kernel(), objective=objective)
    script.measured()
    function.__globals__["target"] = 6
    second = sweep(kernel(), objective=objective)
    assert (v_of(first.best), v_of(second.best), script.retimings()) == ([4], [6], [[6]])
    assert second.frame.reused.all() and sorted(v_of(wb.History().winners())) == [4, 6]
    plan = wb.plan(kernel())
    assert plan.origins == ["heuristic"] and "has no winner by time, but has by f@" in plan.notes[0]


def test_a_function_that_logs_its_calls_is_still_the_same(script):
    seen = []

    def logging(row):
        seen.append(row["config"])
        row.clear()
        return np.float32(len(seen[-1]) - (seen[-1] == '{"V": 5}'))

    assert v_of(sweep(kernel(), objective=logging).best) == [5]
    assert wb.plan(kernel(), objective=logging).configs == [{"V": 5}]


def test_equal_values_go_to_the_faster_and_infinity_never_wins(script):
    assert v_of(sweep(kernel(), objective=lambda row: 0).best) == [1]
    assert wb.plan(kernel(), objective=lambda row: 0).configs == [{"V": 1}]
    nothing = sweep(kernel(), objective=lambda row: math.inf)
    assert nothing.best.empty and "gave no config that passed a finite value" in repr(nothing)
    assert "ruled out 8" in wb.plots.progress(nothing.frame).layout.annotations[0].text
    with pytest.raises(wb.Error, match="ruled out every config"):
        wb.plan(kernel(), objective=lambda row: math.inf, retune=True, progress=False)


def test_a_baseline_that_it_cannot_value_stops_nothing(script):
    result = sweep(doubling(baseline=lambda x: 2 * x), objective=lambda row: -row["V"])
    assert (
        v_of(result.best) == [1] and result.best.baseline_us[0] == 50 and result.best.baseline_value.isna()[0]
    )


def test_the_measuring_process_drops_by_its_value_and_not_by_time():
    slowed = DOUBLE.replace("EACH", "for (volatile int spin = 0; spin < 20000 * V; spin++) {} EACH")
    knobs = {"V": [50, *range(1, 9)]}
    rows = by_knob(sweep(doubling(source=slowed, knobs=knobs), objective=lambda row: -row.V).frame)
    assert (rows[50].sampling, rows[8].sampling, len(rows[8].samples_us)) == ("final", "loser", 3)


def test_a_function_of_the_samples_is_as_uncertain_as_one_of_the_time():
    row = {"status": "ok", "config": "{}", "time_us": 10.0, "samples_us": [10.0] * 9}
    tail, median = wb.Objective(lambda row: max(row.samples_us)), wb.Objective(lambda row: row.time_us)
    assert tail.columns(row)["objective_error"] == median.columns(row)["objective_error"] > 0
    assert tail.could_reach(row, 9.0, 1.2) and not tail.could_reach(row, 8.0, 1.2)
