"""Fills the HTML template."""

import base64
import functools
import gzip
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
import plotly.offline

from workbench import plots
from workbench.batches.sources import read_sources
from workbench.core.errors import Error
from workbench.core.version import VERSION
from workbench.history import text
from workbench.history.comparison import Comparison
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.embedded import embed
from workbench.history.store.schema import to_table
from workbench.objectives.stored import TIME, is_a_time, title_of
from workbench.plots.comparison import ratios
from workbench.profiling.profile import Section
from workbench.reports import appendices
from workbench.reports.answers import Answer, baseline_heading, column_headings, headlines
from workbench.reports.models import PARTS_METHOD, ModelAccount
from workbench.reports.profiles import METHOD

_STATIC = Path(__file__).parent / "static"
# Beyond these a page is slow to make and to read. Every trial is still embedded.
_MOST_LISTED, _MOST_DETAILED, _MOST_OPEN, _MOST_FAILURES, _MOST_RUNS = 2000, 40, 3, 100, 200
_MOST_MODELS = 20
_FEWEST_FOR_KNOBS = 8


class _Figures:
    """The figures of one page. They are stored compressed, and drawn as they scroll into view."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def add(self, caption: str, make: Callable[..., go.Figure], *arguments: Any) -> list[dict[str, Any]]:
        """Adds a figure, unless the trials cannot give it."""
        try:
            return [self.place(caption, make(*arguments))]
        except Error:
            return []

    def place(self, caption: str, figure: go.Figure) -> dict[str, Any]:
        self._texts.append(figure.to_json())
        return {"caption": caption, "number": len(self._texts) - 1, "height": figure.layout.height or 320}

    def packed(self) -> str:
        return _pack(f"[{','.join(self._texts)}]")


def render_page(
    bundle: Bundle,
    answers: Sequence[Answer],
    models: Sequence[ModelAccount],
    *,
    title: str,
    byline: str,
    filename: str,
    comparison: Comparison | None,
    scatters: Sequence[go.Figure],
    profiles: Sequence[Section] = (),
) -> str:
    figures = _Figures()
    model_details = [
        {
            "account": model,
            "whole": figures.add("", plots.model_times, model.record),
            "parts": figures.add("", plots.model_parts, model.record),
            "code": _model_code(filename, age),
        }
        for age, model in enumerate(models[:_MOST_MODELS], 1)
    ]
    by_cost = sorted(range(len(answers)), key=lambda number: -answers[number].cost)
    listed, detailed = sorted(by_cost[:_MOST_LISTED]), sorted(by_cost[:_MOST_DETAILED])
    machines, failures = appendices.machines(answers), appendices.failures(answers)
    listed.sort(key=lambda number: answers[number].is_skipped)
    asked_for, overview = [figures.place("", figure) for figure in scatters], []
    if len(detailed) > 1:
        overview += figures.add(
            f"{_gain(answers)} of each best config", _speedups, [answers[n] for n in detailed]
        )
    changes = figures.add("", plots.changes, comparison) if comparison else []
    details = {n: _detail(answers[n], figures, filename, bundle) for n in detailed}
    script = (_STATIC / "report.js").read_text(encoding="utf-8")
    packed_plotly, plotly_hash = _plotly()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_STATIC),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=title,
        byline=byline,
        filename=filename,
        version=VERSION,
        models=model_details,
        model_count=len(models),
        parts_method=PARTS_METHOD,
        headlines=headlines(answers) if answers else [],
        baseline_heading=baseline_heading(answers),
        headings=column_headings(answers),
        are_times=all(is_a_time(answer.objective) for answer in answers),
        trials=text.counted(len(bundle.table), "trial"),
        problem_count=len(answers),
        answers={number: answers[number] for number in listed},
        shows_setting=len({(a.lead["device"], a.setting) for a in answers}) > 1,
        comparison=comparison,
        changes=changes,
        most_pairs=_MOST_LISTED,
        scatters=asked_for,
        overview=overview,
        details=details,
        profiles=profiles[:_MOST_DETAILED],
        profile_count=len(profiles),
        profile_method=METHOD,
        most_open=_MOST_OPEN,
        failures=failures[:_MOST_FAILURES],
        failures_left=max(len(failures) - _MOST_FAILURES, 0),
        machines=machines,
        table=text.html_table,
        script=script,
        script_hashes=[_script_hash(script), plotly_hash],
        plotly=packed_plotly,
        figures=figures.packed(),
        history=embed(bundle),
    )


def scatter_plots(bundles: Sequence[Bundle], names: Sequence[str], specs: Sequence[str]) -> list[go.Figure]:
    """Trials with no label take their source's name."""
    if not specs:
        return []
    series = read_sources(*bundles, names=names)
    return [plots.scatter(series, spec) for spec in specs]


def _detail(answer: Answer, figures: _Figures, filename: str, bundle: Bundle) -> dict[str, Any]:
    frame, best, runs = to_table(answer.rows).to_pandas(), answer.best, answer.by_run()
    drawn = figures.add("Every trial, in the order tried", plots.progress, frame)
    drawn += figures.add("Time against energy", plots.energy_front, frame)
    what = title_of(answer.objective)
    if frame["config"][frame["status"] == "ok"].nunique() >= _FEWEST_FOR_KNOBS:
        drawn += figures.add("Which knobs matter", plots.importance, frame)
        drawn += figures.add(f"Best {what} by the leading knobs", plots.heat_map, frame)
    if len(runs) > 1:
        by_run = to_table(answer.run_rows).to_pandas().dropna(subset="timestamp")
        drawn += figures.add(f"Best {what} in each run", plots.trend, by_run)
    if best:
        drawn += figures.add("The best config's samples", plots.samples, best)
    if best and answer.roofs and answer.roofs.source == "published":
        drawn += figures.add("Against the device's published peaks", plots.roofline, frame)
    return {
        "answer": answer,
        "figures": drawn,
        "runs": runs[:_MOST_RUNS] if len(runs) > 1 else [],
        "code": appendices.reproduction(best, filename, bundle.find_object) if best else "",
        "source": appendices.own_source(best, bundle.find_object) if best else "",
    }


def _model_code(filename: str, age: int) -> str:
    return (
        "import workbench as wb\n\n"
        f'wb.model_records({filename!r})[-{age}].save("choices.json")\n'
        'tuned = wb.TunedModel.load("choices.json", model)  # yours: a report holds no weights'
    )


def _speedups(answers: Sequence[Answer]) -> go.Figure:
    series = {"over the default config": [answer.over_default for answer in answers]}
    for vendor in dict.fromkeys(answer.vendor for answer in answers):
        series[f"over {vendor}"] = [a.over_vendor if a.vendor == vendor else None for a in answers]
    points = {
        name: [(s.ratio, s.error or 0) if s else None for s in speedups] for name, speedups in series.items()
    }
    by = [f", by {title_of(answer.objective)}" * (answer.objective != TIME) for answer in answers]
    problems = [
        (answer.name + words, f"{answer.lead['problem']}{words}")
        for answer, words in zip(answers, by, strict=True)
    ]
    return ratios(problems, points, f"{_gain(answers)} (log scale)")


def _gain(answers: Sequence[Answer]) -> str:
    return "Speed-up" if all(is_a_time(answer.objective) for answer in answers) else "Gain"


@functools.cache
def _plotly() -> tuple[str, str]:
    script = plotly.offline.get_plotlyjs()
    return _pack(script), _script_hash(script)


def _pack(content: str) -> str:
    return base64.encodebytes(gzip.compress(content.encode(), 6, mtime=0)).decode()


def _script_hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
