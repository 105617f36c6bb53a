"""`wb.compare`: pairs the problems of two runs, and says which are faster or slower beyond the noise."""

from __future__ import annotations

import html
import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.core.errors import Error
from workbench.core.machine import is_machine_failure
from workbench.history import text
from workbench.history.analysis import noise, standings
from workbench.history.exchange.bundle import Bundle
from workbench.history.naming import read_named
from workbench.history.store.schema import Row
from workbench.objectives.stored import TIME, format_value, is_a_time, objective_of, title_of, value_of
from workbench.solvers.baselines.labels import baseline_label, is_superseded

if TYPE_CHECKING:
    import pandas as pd

# Worst first. `failed`: the base's best config now fails, or none passes. `fixed`: none passed in the base.
VERDICTS = ("failed", "slower", "unclear", "faster", "fixed", "same")
# How those two read where the objective is not a time.
OF_VALUES = {"slower": "worse", "faster": "better"}
_REGRESSIONS = ("failed", "slower")
# A pair is unclear, rather than the same, if its noise could hide a change this far past the threshold.
_HIDDEN_CHANGE = 0.07
_SIDE_COLUMNS = ("device", "solver", "config", "trial_id")


@dataclass(frozen=True)
class _Standing:
    """One side's current trials of a problem, on one device by one method and objective."""

    trials: list[Row]
    baseline: Row | None


@dataclass(frozen=True)
class _Pair:
    base: list[Row]
    new: list[Row]
    baseline_change: float | None

    @staticmethod
    def of(base: _Standing, new: _Standing) -> _Pair:
        before, after = base.baseline, new.baseline
        # Two baselines show how the machine changed only if they made the same library call.
        if before and after and _library_call(before) == _library_call(after):
            has_values = objective_of(before) == objective_of(after) and None not in map(
                value_of, (before, after)
            )
            moved = (
                noise.value_change(before, after)
                if has_values
                else math.log(after["time_us"] / before["time_us"])
            )
            return _Pair(base.trials, new.trials, math.expm1(moved))
        return _Pair(base.trials, new.trials, None)

    def retrial(self, row: Row) -> Row | None:
        """The new side's trial of a base row's config."""
        return next(
            (r for r in self.new if (r["solver"], r["config"]) == (row["solver"], row["config"])), None
        )

    @property
    def kind(self) -> tuple[Any, ...]:
        return self.setting, self.base[0]["operation"]

    @property
    def setting(self) -> tuple[Any, ...] | None:
        """The device, timing method and objective, or None if the sides differ in one."""
        base, new = _setting(self.base), _setting(self.new)
        return base if base == new else None

    def repeats(self) -> list[float]:
        """How much each trial that both sides measured with the same code has moved."""
        before = {
            row["fingerprint"]: row for row in self.base if row["fingerprint"] and standings.is_timed(row)
        }
        return [
            math.log(row["time_us"] / old["time_us"])
            for row in self.new
            if standings.is_timed(row)
            if (old := before.get(row["fingerprint"])) and old["trial_id"] != row["trial_id"]
            if "loser" not in (old["sampling"], row["sampling"])  # three samples say little
        ]


class Comparison:
    """`frame` has a row for each pair. `only_base` and `only_new` list the problems that have no partner.

    `missing` has those of `only_base`, and the problems that the new side lacks on one device or method.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        only_base: list[str],
        only_new: list[str],
        partly_missing: Sequence[str] = (),
    ) -> None:
        self.rows, self.only_base, self.only_new = list(rows), only_base, only_new
        self.missing = [*only_base, *partly_missing]

    @cached_property
    def frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows).astype(
            dict.fromkeys(
                ("base_us", "new_us", "base_value", "new_value", "change", "noise", "baseline_change"), float
            )
        )

    @property
    def has_regression(self) -> bool:
        return any(row["verdict"] in _REGRESSIONS for row in self.rows)

    @property
    def is_conclusive(self) -> bool:
        """Whether every problem of the base has a partner and a clear verdict."""
        return not self.missing and all(row["verdict"] != "unclear" for row in self.rows)

    def passes(self, *, strict: bool = False) -> bool:
        return not self.has_regression and (self.is_conclusive or not strict)

    @property
    def headline(self) -> str:
        counts = Counter(
            map(_spell_verdict, sorted(self.rows, key=lambda row: VERDICTS.index(row["verdict"])))
        )
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        line = f"{text.counted(len(self.rows), 'problem')}: {tally}."
        changes = [row["change"] for row in self.rows if row["is_comparable"] and row["change"] is not None]
        objectives = set(map(objective_of, self.rows))
        if len(changes) > 1 and len(objectives) == 1:
            what = "times" if is_a_time(*objectives) else "values"
            mean = statistics.geometric_mean([1 + change for change in changes]) - 1
            line += f" The geometric mean of the {what} moved by {text.change(mean)}."
        return line

    def summary(self) -> str:
        return "\n".join([self.headline, "", text.plain_table(self.cells()), *self.notes])

    def markdown(self) -> str:
        cells, notes = self.cells(), self.notes
        if len(cells) > text.MOST_MARKDOWN_ROWS:
            notes.insert(0, f"The table has the first {text.MOST_MARKDOWN_ROWS}, worst first.")
        table = text.markdown_table(cells[: text.MOST_MARKDOWN_ROWS])
        return "\n\n".join([f"**{self.headline}**", table, *map(text.markdown_text, notes)]) + "\n"

    def to_json(self, *, strict: bool = False) -> str:
        document = {
            "format": "workbench-comparison",
            "version": 1,
            "passed": self.passes(strict=strict),
            "strict": strict,
            "has_regression": self.has_regression,
            "is_conclusive": self.is_conclusive,
            "counts": {verdict: sum(row["verdict"] == verdict for row in self.rows) for verdict in VERDICTS},
            "problems": self.rows,
            "missing": self.missing,
            "only_base": self.only_base,
            "only_new": self.only_new,
        }
        return json.dumps(document, indent=1, allow_nan=False)

    @property
    def notes(self) -> list[str]:
        unpaired = {"base": self.missing, "new": self.only_new}
        return [f"Only in the {side} run: {text.some(names)}." for side, names in unpaired.items() if names]

    def cells(self) -> list[dict[str, str]]:
        """The pairs as people read them, worst first."""
        rows = sorted(self.rows, key=lambda row: (VERDICTS.index(row["verdict"]), -abs(row["change"] or 0)))
        has_others = any(objective_of(row) != TIME for row in rows)
        return [
            {
                "Verdict": _spell_verdict(row),
                **({"Objective": title_of(objective_of(row))} if has_others else {}),
                "Base": _spell_value(row, "base"),
                "New": _spell_value(row, "new"),
                "Change": "–" if row["change"] is None else text.change(row["change"]),
                "Noise": "–" if row["noise"] is None else f"±{row['noise']:.1%}",
                "Problem": str(row["problem"]),
                "What changed": row["changed"],
                "Note": row["note"],
            }
            for row in rows
        ]

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<p><b>{self.headline}</b></p>{text.html_table(self.cells())}{notes}"


def _spell_verdict(row: Row) -> str:
    return str(
        row["verdict"] if is_a_time(objective_of(row)) else OF_VALUES.get(row["verdict"], row["verdict"])
    )


def _spell_value(row: Row, side: str) -> str:
    value = row.get(f"{side}_value", row[f"{side}_us"])
    return "–" if value is None else format_value(objective_of(row), value)


def compare(base: Any, new: Any, *, history: Any = None, threshold: float | None = None) -> Comparison:
    """Calls each problem's best value faster, slower, same or unclear. docs/comparing.md gives the rules.

    Each side is a sweep's result, a history, a report, a frame of trials, or the label or id of a run in
    `history`. A change below `threshold`, by default 0.03, is never faster or slower.
    """
    least = noise.least_change(threshold)
    before, after = (_by_problem(read_named(source, history)) for source in (base, new))
    for side, problems in (("base", before), ("new", after)):
        if not problems:
            raise Error(f"The {side} side holds no trials to compare.")
    pairs = [pair for key in before if key in after for pair in _pairs(before[key], after[key])]
    if not pairs:
        raise Error(
            f"The two sides have no problem in common. The base has {text.some(before, 3)}, "
            f"and the new one {text.some(after, 3)}."
        )
    repeats: dict[Any, list[float]] = defaultdict(list)
    for pair in pairs:
        repeats[pair.kind] += pair.repeats()
    scatters = {kind: noise.scatter(changes) for kind, changes in repeats.items()}
    rows = [_judge(pair, least, scatters[pair.kind]) for pair in pairs]
    paired = {id(pair.base) for pair in pairs}
    partly_missing = [
        f"{key} ({', '.join(str(part) for part in _setting(standing.trials) if part != TIME)})"
        for key in before
        for standing in before[key]
        if key in after and id(standing.trials) not in paired
    ]
    only_base, only_new = [k for k in before if k not in after], [k for k in after if k not in before]
    return Comparison(rows, only_base, only_new, partly_missing)


def _by_problem(bundle: Bundle) -> dict[str, list[_Standing]]:
    problems = defaultdict(list)
    for rows in bundle.studies():
        if trials := standings.current(rows):
            baselines = [row for row in rows if row["is_baseline"] and not is_superseded(row)]
            baseline = standings.partner(standings.leader(trials), baselines)
            problems[rows[0]["problem"]].append(_Standing(trials, baseline))
    return problems


def _setting(rows: list[Row]) -> tuple[Any, ...]:
    return rows[0]["device"], rows[0]["timing_method"], objective_of(rows[0])


def _library_call(baseline: Row) -> tuple[str, bool]:
    return baseline_label(baseline), baseline["baseline_call"] is None


def _pairs(base: list[_Standing], new: list[_Standing]) -> list[_Pair]:
    """Pairs trials of the same device, timing method and objective.

    Other pairs are made only if there are none of those.
    """
    alike = [_Pair.of(a, b) for a in base for b in new if _setting(a.trials) == _setting(b.trials)]
    return alike or [_Pair.of(base[-1], standing) for standing in new]


def _judge(pair: _Pair, least: float, scatter: float | None) -> Row:
    bests = standings.leader(pair.base), standings.leader(pair.new)
    base, new = bests[0] or pair.base[0], bests[1] or pair.new[0]
    change = margin = None
    is_one_objective = objective_of(base) == objective_of(new)
    if all(bests) and not is_one_objective:
        verdict, note = "unclear", ""
    elif all(bests):
        change = noise.value_change(base, new)
        margin = noise.between_runs(base, new, scatter)
        verdict, note = _verdict(pair, base, new, change, margin, least)
    elif bests[0] and standings.continues(pair.new, pair.base):
        verdict, note = "unclear", _continuation("new")
    elif any(bests):
        side, failure = ("new", new) if bests[0] else ("base", base)
        cause = "ruled out" if standings.is_timed(failure) else failure["status"]
        verdict, note = "failed" if bests[0] else "fixed", f"No {side} config passed: {cause}."
    else:
        verdict, note = "unclear", "No config passed in either."
    if bests[0] and (retrial := pair.retrial(base)) and retrial["status"] not in ("ok", "unsupported"):
        if is_machine_failure(retrial) and retrial["fingerprint"] == base["fingerprint"]:
            verdict, note = "unclear", "The machine failed to run the base's best config, which is unchanged."
        elif verdict not in _REGRESSIONS:
            verdict, note = "failed", f"The base's best config is now {retrial['status']}."
    if pair.setting is None:
        margin = None
        if base["device"] != new["device"]:
            verdict, note = "unclear", "Not comparable: another device."
        elif not _has_broken(pair, bests[0]):
            verdict, note = (
                "unclear",
                f"Not comparable: another {'timing method' if is_one_objective else 'objective'}.",
            )
        else:
            verdict, note = "failed", "The base's best config is now wrong, or does not run."
    return {
        "problem": base["problem"],
        "problem_name": new["problem_name"],
        "verdict": verdict,
        "base_us": bests[0] and base["time_us"],
        "new_us": bests[1] and new["time_us"],
        # Values under two objectives have no common unit, so such a pair has only its times.
        "objective": objective_of(new) if is_one_objective else TIME,
        "base_value": bests[0] and (value_of(base) if is_one_objective else base["time_us"]),
        "new_value": bests[1] and (value_of(new) if is_one_objective else new["time_us"]),
        "change": None if change is None else math.expm1(change),
        "noise": None if margin is None else math.expm1(margin),
        "baseline_change": pair.baseline_change,
        "changed": ", ".join(standings.differences(base, new, pair.base, pair.new)),
        "note": note,
        "is_comparable": pair.setting is not None,
        **{
            f"{side}_{name}": row[name]
            for name in _SIDE_COLUMNS
            for side, row in (("base", base), ("new", new))
        },
    }


def _has_broken(pair: _Pair, best: Row | None) -> bool:
    """Whether the base's best config now fails in a way that no timing method explains."""
    retrial = best and pair.retrial(best)
    return bool(
        retrial
        and retrial["status"] in ("wrong", "compile_error", "crashed")
        and not is_machine_failure(retrial)
    )


def _verdict(pair: _Pair, base: Row, new: Row, change: float, margin: float, least: float) -> tuple[str, str]:
    if base["trial_id"] == new["trial_id"] and not change:
        return "same", "Both sides hold the same stored trial."
    if abs(change) > least and abs(noise.firm_change(base, new)) > margin:
        sides = {"new": pair.new, "base": pair.base}
        slow, fast = ("new", "base") if change > 0 else ("base", "new")
        if standings.continues(sides[slow], sides[fast]):
            return "unclear", _continuation(slow)
        tried = pair.retrial(base)
        if change < 0 or (tried and standings.is_timed(tried)):
            drifted = pair.baseline_change or 0
            note = f"The vendor's library moved by {drifted:+.0%} too, so the machine may be the cause."
            return "slower" if change > 0 else "faster", note * (math.log1p(drifted) / change > 0.5)
        return (
            "slower",
            f"The base's best config {'is now ' + tried['status'] if tried else 'was not tried'}.",
        )
    if noise.interval(base, new) is None:
        return "unclear", "There are too few samples."
    if margin > least + _HIDDEN_CHANGE:
        return "unclear", "The noise could hide a change."
    if abs(change) > max(least, noise.value_drift(base)):
        return "unclear", "The change is within the noise."
    return "same", ""


def _continuation(side: str) -> str:
    return f"The {side} run only added configs to stored ones. Sweep with reuse=False (--fresh)."
