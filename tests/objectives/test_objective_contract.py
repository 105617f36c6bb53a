"""What every objective must do, in every reader of its trials. The figures are invented."""

import json
import math
import threading

import pandas as pd
import pytest
from objectives.invented_card import OBJECTIVES, TIMES_US, kernel, v_of, winner
from tuning.twins import sweep

import workbench as wb
from workbench.objectives.base import BUILT_IN
from workbench.objectives.registry import find_objective
from workbench.objectives.stored import format_value

pytestmark = pytest.mark.filterwarnings("ignore:.* never uses the knob")
each_objective = pytest.mark.parametrize(("objective", "value"), OBJECTIVES.values(), ids=OBJECTIVES)


def test_every_built_in_objective_has_an_example():
    assert set(BUILT_IN) <= set(OBJECTIVES)
    assert [winner(value) for _, value in OBJECTIVES.values()] == [1, 1, 3, 2, 6, 5]


@each_objective
def test_it_steers_the_search_the_final_the_plan_and_the_plots(script, history, objective, value):
    told = []

    class Listener(wb.Strategy):
        def ask(self, count):
            return self.take([(0, (v,)) for v in range(len(TIMES_US))], count)

        def tell(self, choice, number):
            told.append(math.inf if number is None else number)

    result, name, best = (
        sweep(kernel(), objective=objective, strategy=Listener),
        find_objective(objective).name,
        winner(value),
    )
    values = [value(v) for v in v_of(result.frame)]
    assert told == pytest.approx(values)
    assert v_of(result.best) == [best] and best in script.retimings()[0] and 7 not in script.retimings()[0]
    stored = pd.read_parquet(history)
    assert set(stored.objective) == {name} and list(stored.objective_value) == pytest.approx(values)
    assert format_value(name, value(best)) in repr(result)

    for given in (objective, name):
        plan = wb.plan(kernel(), objective=given)
        assert (plan.configs, plan.origins, plan.objective) == ([{"V": best}], ["stored"], name)
    (line,) = (trace for trace in wb.plots.progress(result.frame).data if trace.name == "best so far")
    assert line.x[-2] == v_of(result.frame).index(best) + 1
    heat = wb.plots.heat_map(result.frame)
    assert heat.layout.xaxis.ticktext[round(heat.layout.shapes[0].x0 + 0.5)] == str(best)
    for figure in (wb.plots.parallel_coordinates, wb.plots.workspace, wb.plots.trend):
        assert figure(result.frame).data


@each_objective
def test_a_config_is_dropped_only_if_it_cannot_win(script, objective, value):
    rows = sweep(kernel(), objective=objective, history=False).frame.to_dict("records")
    found, least = find_objective(objective), value(winner(value))
    could_win = {
        v: found.could_reach(
            rows[v] | {"samples_us": None}, least * (1 + 1e-9 * math.copysign(1, least)), 1.2
        )
        for v in range(len(rows))
    }
    assert could_win[winner(value)] and not could_win[0]


@each_objective
def test_a_stopped_sweep_resumes_under_its_own_objective_and_no_other(script, objective, value):
    stop = threading.Event()
    stopped = sweep(kernel(), objective=objective, stop=stop, on_trial=lambda _: stop.set())
    other = "energy" if objective == "time" else "time"
    with pytest.raises(wb.Error, match=r"Cannot resume .* its objective was"):
        sweep(kernel(), objective=other, resume=stopped)
    assert sweep(kernel(), objective=other, resume=True).run_id != stopped.run_id
    if callable(objective):
        with pytest.raises(wb.Error, match="pass the function as objective="):
            sweep(kernel(), resume=stopped)
    resumed = sweep(kernel(), resume=True, objective=objective if callable(objective) else None)
    assert resumed.run_id == stopped.run_id and v_of(resumed.best) == [winner(value)]


@each_objective
def test_comparisons_and_steps_follow_its_value(script, objective, value):
    base = sweep(kernel(), objective=objective)
    (pair,) = wb.compare(base, sweep(kernel(), objective=objective, reuse=False)).rows
    # Beside a value of zero, any noise is large.
    assert (pair["verdict"], pair["change"]) == ("same" if pair["base_value"] else "unclear", 0)
    for _ in range(2):
        new = sweep(kernel(), objective=objective, knobs={"V": [0]}, reuse=False)
    (pair,) = wb.compare(base, new).rows
    assert pair["verdict"] == "slower" and pair["change"] > 0
    assert (pair["base_value"], pair["new_value"]) == pytest.approx((value(winner(value)), value(0)))
    assert json.loads(wb.compare(new, base).to_json())["counts"]["faster"] == 1
    (step,) = wb.History().steps().itertuples()
    assert (step.verdict, step.after_value) == ("slower", pytest.approx(value(0)))


def test_winners_of_different_objectives_never_replace_each_other(script, history, tmp_path):
    names = {find_objective(objective).name: winner(value) for objective, value in OBJECTIVES.values()}
    results = [sweep(kernel(), objective=objective) for objective, _ in OBJECTIVES.values()]
    store = wb.History()
    store.compact()
    wb.History(tmp_path / "merged").merge(store)
    wb.report(store, tmp_path / "report.html")
    for each in (store, wb.History(tmp_path / "merged"), wb.History(tmp_path / "report.html")):
        assert dict(zip(each.winners().objective, v_of(each.winners()), strict=True)) == names
        assert dict(zip(each.runs().objective, each.runs().best_us, strict=True)) == {
            name: TIMES_US[v] for name, v in names.items()
        }
    summary = wb.report(store, tmp_path / "report.md").read_text()
    assert "by energy: the best config takes 43.2 mJ, at 2.31× the efficiency of the default" in summary
    assert "by time: the best config takes 100 µs" in summary
    assert store.steps().empty and len(store.query(objective=OBJECTIVES["negative"][0])) == len(TIMES_US)
    assert "another objective" in wb.compare(results[0], results[4]).rows[0]["note"]
    assert wb.plots.progress(store.frame()).layout.yaxis.title.text.startswith("Time (µs")
    assert wb.plots.progress(store.frame(), objective="energy").layout.yaxis.title.text.startswith(
        "Energy (mJ"
    )

    script.measured()
    for objective, value in OBJECTIVES.values():
        assert v_of(sweep(kernel(), objective=objective).best) == [winner(value)]
    assert not script.jobs
    wb.plan(kernel(), objective="energy", retune=True, progress=False)
    assert dict(zip(store.winners().objective, v_of(store.winners()), strict=True)) == names
