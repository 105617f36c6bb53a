"""What a report says first: each problem's best config, against the default and the vendor."""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.units import format_time
from workbench.engines.registry import stored_timing
from workbench.history.analysis import noise, standings
from workbench.history.analysis.host_time import host_time_aside, host_time_note
from workbench.history.analysis.roofs import Roofs, rate_text
from workbench.history.analysis.winners import ranked
from workbench.history.analysis.work import roof_dtype
from workbench.history.exchange.bundle import Bundle
from workbench.history.store.grouping import STUDY_KEY
from workbench.history.store.run_records import in_order_of_use
from workbench.history.store.schema import Row
from workbench.history.text import counted
from workbench.objectives.base import BUILT_IN
from workbench.objectives.stored import (
    TIME,
    format_value,
    gain,
    is_a_time,
    objective_of,
    rank_key,
    title_of,
    value_of,
    value_text,
)
from workbench.solvers.baselines.labels import (
    SUPERSEDED,
    USER_BASELINE,
    baseline_label,
    baseline_name,
    is_superseded,
)
from workbench.space.knobs import config_of, format_config

_MOST_HEADLINES = 6


@dataclass(frozen=True)
class Speedup:
    """Another trial's value over the best's.

    `error` is half its confidence interval, if there are enough samples.
    """

    ratio: float
    error: float | None

    @staticmethod
    def of(best: Row, other: Row) -> "Speedup | None":
        """None for values that have no ratio, as a function's may not."""
        if best["trial_id"] == other["trial_id"]:
            return Speedup(1.0, 0.0)
        if (ratio := gain(value_of(best), value_of(other))) is None:
            return None
        error = noise.interval(best, other)
        took_turns = best["run_id"] == other["run_id"] and best["sampling"] == other["sampling"] == "final"
        if error is not None and not took_turns:
            error = noise.between_runs(other, best)
        return Speedup(ratio, None if error is None else ratio * math.expm1(error))

    def __str__(self) -> str:
        if self.error is None:
            return f"{self.ratio:.2f}× ± ?"
        if self.error <= self.ratio / 4:
            return f"{self.ratio:.2f}× ± {max(self.error, 0.01):.2f}"
        # A ratio's wide interval is not symmetric, so both of its ends are shown.
        high = self.ratio + self.error
        return f"{self.ratio:.2f}× ({self.ratio**2 / high:.2f} to {high:.2f})"


@dataclass(frozen=True)
class Answer:
    """One problem on one device, timed by one method and ranked by one objective."""

    rows: list[Row]
    run_rows: list[Row]  # a trial comes once for each run that measured or reused it
    standing: list[Row]  # those that no later trial has replaced or broken, best first
    best: Row | None
    default: Row | None
    baseline: Row | None
    roofs: Roofs | None = None

    @staticmethod
    def of(rows: list[Row], run_rows: list[Row], standing: list[Row]) -> "Answer":
        best, codes = next(filter(standings.is_timed, standing), None), set(map(_code, standing))
        default = standings.partner(best, [row for row in rows if row["is_default"] and _code(row) in codes])
        baselines = [row for row in rows if row["is_baseline"] and not is_superseded(row)]
        return Answer(rows, run_rows, standing, best, default, standings.partner(best, baselines))

    @property
    def lead(self) -> Row:
        """The row that describes the problem and the machine."""
        return self.best or self.rows[-1]

    @property
    def objective(self) -> str:
        return objective_of(self.lead)

    @property
    def setting(self) -> str:
        """Its timing method, and any objective but time."""
        method = self.lead["timing_method"] or ""
        return method if self.objective == TIME else f"{method}, by {title_of(self.objective)}"

    @property
    def is_ruled_out(self) -> bool:
        """Whether configs passed, and the objective gave none of them a value."""
        timed = [row for row in self.rows if standings.is_timed(row) and not row["is_baseline"]]
        return bool(timed) and all(value_of(row) is None for row in timed)

    @property
    def name(self) -> str:
        return self.lead["problem_name"] or str(self.lead["problem"])

    @property
    def is_skipped(self) -> bool:
        return all(row["status"] == "unsupported" for row in self.rows)

    @property
    def is_only_checked(self) -> bool:
        """Whether every trial passed without being timed, as in the log of a correctness run."""
        return all(row["status"] == "ok" and row["time_us"] is None for row in self.rows)

    @property
    def has_broken(self) -> bool:
        return not self.best and any(standings.is_timed(r) and not r["is_baseline"] for r in self.rows)

    @property
    def cost(self) -> float:
        # A set may list one problem under several names.
        weights = {
            r["problem_name"]: r["weight"] or 1 for r in self.rows if r["run_id"] == self.lead["run_id"]
        }
        return sum(weights.values()) * self.best["time_us"] if self.best else 0

    @property
    def over_default(self) -> Speedup | None:
        return Speedup.of(self.best, self.default) if self.best and self.default else None

    @property
    def over_vendor(self) -> Speedup | None:
        return Speedup.of(self.best, self.baseline) if self.best and self.baseline else None

    @property
    def vendor(self) -> str:
        """The baseline's name, with any caveat."""
        return str(baseline_label(self.baseline)) if self.baseline else ""

    @property
    def has_caveat(self) -> bool:
        return bool(self.baseline and self.vendor != str(baseline_name(self.baseline["solver"])))

    @property
    def is_baseline_superseded(self) -> bool:
        return not self.baseline and any(is_superseded(row) for row in filter(standings.is_timed, self.rows))

    def words(self) -> dict[str, str]:
        """The cells of this problem's row in the report's table."""
        best, default = self.best, self.default
        missing = (
            "Only a library was timed" if all(r["is_baseline"] for r in self.rows) else "No config passed"
        )
        missing = "No config passes any more" if self.has_broken else missing
        missing = "The objective ruled out every config" if self.is_ruled_out else missing
        missing = "Checked, not timed" if self.is_only_checked else missing
        missing = f"Skipped. {self.lead['message'] or ''}" if self.is_skipped else missing
        return {
            "solver": str(best["solver"]) if best else missing,
            "config": format_config(config_of(best), str(best["solver"])) if best else "",
            "time": _time(best) if best else "–",
            "rate": rate_text(best, self.roofs) if best else "",
            "host": host_time_aside(best) if best else "",
            "default": "is the default" if best and best is default else str(self.over_default or "–"),
            "default_time": _value(default) if default and best is not default else "",
            "vendor": "superseded" if self.is_baseline_superseded else str(self.over_vendor or "–"),
            "vendor_time": _value(self.baseline) if self.baseline else "",
        }

    def by_run(self) -> list[dict[str, str]]:
        """Each run's best, best first. Those that a later trial has broken or replaced come last."""
        runs, codes = defaultdict(list), set(map(_code, self.standing))
        for row in self.run_rows:
            if not row["is_baseline"]:
                runs[row["run_id"]].append(row)
        bests = list(filter(None, map(standings.leader, runs.values())))
        bests.sort(key=lambda row: (_code(row) not in codes, rank_key(row)))
        return [
            {
                "Run": row["label"] or str(row["run_id"]),
                "When (UTC)": f"{row['timestamp']:%Y-%m-%d %H:%M}" if row["timestamp"] else "",
                "Trials": f"{len(runs[row['run_id']]):,}",
                "Best time" if is_a_time(self.objective) else "Best value": _time(row),
                "Best config": format_config(config_of(row), str(row["solver"])),
                "Since then": "" if _code(row) in codes else "failed, or its code was changed",
            }
            for row in bests
        ]


def answers_of(bundle: Bundle, runs: Collection[str]) -> list[Answer]:
    """`runs` are the ids of those to list."""
    studies = {_study_key(rows[0]): standings.preferred(rows) for rows in bundle.studies()}
    by_run = studies
    if len(bundle.edits.reuses):
        by_run = {
            _study_key(rows[0]): [row for row in standings.preferred(rows) if row["run_id"] in runs]
            for rows in bundle.studies(by_run=True)
        }
    standing = _standing(bundle, studies.values())
    answers = [Answer.of(rows, by_run[key], standing[key]) for key, rows in studies.items()]
    fastest: dict[str, list[Row]] = defaultdict(list)
    for answer in answers:
        fastest[answer.lead["device"]] += filter(None, (answer.best, answer.baseline))
    roofs = functools.cache(lambda device, dtype: Roofs.among(device, dtype, fastest[device]))
    return [replace(each, roofs=roofs(each.lead["device"], roof_dtype(each.lead))) for each in answers]


def _standing(bundle: Bundle, studies: Iterable[list[Row]]) -> dict[tuple[Any, ...], list[Row]]:
    """The valid trials of each problem, device and method.

    A config that fails under one method is dropped from all.
    """
    order = in_order_of_use(bundle.table.select(["trial_id", "timestamp"]), bundle.edits.reuses)
    places = {id: place for place, id in enumerate(order["trial_id"].to_pylist())}
    problems: dict[tuple[str, str], list[Row]] = defaultdict(list)
    standing = defaultdict(list)
    for rows in studies:
        problems[rows[0]["problem"], rows[0]["device"]] += rows
    for rows in problems.values():
        for row in ranked(sorted(rows, key=lambda row: places[row["trial_id"]])):
            standing[_study_key(row)].append(row)
    return standing


def _study_key(row: Row) -> tuple[Any, ...]:
    return tuple(row[name] for name in STUDY_KEY)


def _code(row: Row) -> tuple[Any, ...]:
    return row["solver"], row["config"], row["source_hash"]


def baseline_heading(answers: Iterable[Answer]) -> str:
    """A user's own baseline is no vendor's."""
    is_own = any(answer.baseline and answer.baseline["solver"] == USER_BASELINE for answer in answers)
    return "Over baseline" if is_own else "Over vendor"


def column_headings(answers: Iterable[Answer]) -> tuple[str, str]:
    """Of the best config's figure, and of its ratio to the default's."""
    are_times = all(is_a_time(answer.objective) for answer in answers)
    return ("Time", "Speed-up over default") if are_times else ("Best", "Gain over default")


def headlines(answers: Sequence[Answer]) -> list[str]:
    """A sentence for each device, method and objective, since they are never ranked together."""
    settings = defaultdict(list)
    for answer in answers:
        if not answer.is_skipped:
            settings[answer.lead["device"], answer.lead["timing_method"], answer.objective].append(answer)
    methods = Counter(device for device, _, _ in settings)
    kinds = Counter((device, objective) for device, _, objective in settings)
    lines = []
    for (device, method, objective), group in settings.items():
        remark = stored_timing(group[0].lead["engine"]).remark
        where = f"On {device or 'an unnamed device'}" + f", with the {remark}" * bool(remark)
        where += f", timed by {method}" * (kinds[device, objective] > 1)
        is_alone = objective == TIME and kinds[device, objective] == methods[device]
        lines.append(f"{where}{f', by {title_of(objective)}' * (not is_alone)}: {_outcome(group)}")
    if len(lines) > _MOST_HEADLINES:
        lines = [f"The table has the best configs on {counted(len(methods), 'device')}."]
    skipped = sum(answer.is_skipped for answer in answers)
    if superseded := sum(answer.is_baseline_superseded for answer in answers):
        lines.append(
            SUPERSEDED if len(answers) == 1 else f"For {counted(superseded, 'problem')}: {SUPERSEDED}"
        )
    return lines + [f"{counted(skipped, 'problem')} could not be run."] * (skipped > 0)


def _outcome(answers: Sequence[Answer]) -> str:
    solved = [answer for answer in answers if answer.best]
    if checked := not solved and sum(answer.is_only_checked for answer in answers):
        return f"{checked:,} of {counted(len(answers), 'problem')} passed a check, and none was timed."
    if not solved:
        is_library = all(row["is_baseline"] for answer in answers for row in answer.rows)
        if any(answer.is_ruled_out for answer in answers):
            return "the objective ruled out every config."
        if any(answer.has_broken for answer in answers):
            return "no config passes any more."
        return "only a library was timed." if is_library else "no config passed."
    rivals = {"the default config": [a.over_default for a in solved if a.over_default]}
    # A mean over several libraries would hide which ratios have a caveat.
    for answer in solved:
        if answer.over_vendor:
            rivals.setdefault(answer.vendor, []).append(answer.over_vendor)
    speeds, are_times = [], is_a_time(solved[0].objective)
    for name, speedups in rivals.items():
        if speedups:
            share = f" on {len(speedups):,} of them" * (len(speedups) < len(solved))
            mean = statistics.geometric_mean(s.ratio for s in speedups)
            speeds.append(f"{mean:.2f}× the {'speed' if are_times else 'efficiency'} of {name}{share}")
    if len(answers) == 1:
        figure = f"{'takes' if solved[0].objective in BUILT_IN else 'scores'} {_value(solved[0].lead)}"
        verdict = f"the best config {figure}{', at ' * bool(speeds)}{' and '.join(speeds)}."
        return " ".join(filter(None, [verdict, host_time_note(solved[0].lead)]))
    text = f"{counted(len(solved), 'problem')} timed"
    text += f"; the best configs run at {_listed(speeds)}, as a geometric mean." if speeds else "."
    return text + f" No config passed for {len(answers) - len(solved):,} more." * (len(solved) < len(answers))


def _value(row: Row) -> str:
    return "" if (value := value_of(row)) is None else format_value(objective_of(row), value)


def _time(row: Row) -> str:
    """With its uncertainty. Under an objective that is not a time, its value comes first."""
    if not is_a_time(objective_of(row)):
        return f"{value_text(row)} in {format_time(row['time_us'])}"
    error = noise.interval(row)
    return format_time(row["time_us"]) + ("" if error is None else f" ± {max(math.expm1(error), 0.001):.1%}")


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
