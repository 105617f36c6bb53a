"""Ranks a folder of hand-ins. It keeps no state, so the ranking is always that of the folder as it is."""

from __future__ import annotations

import html
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from workbench.core.errors import Error, unknown
from workbench.core.files import PathLike, write_atomically
from workbench.core.units import format_time
from workbench.course.hand_ins import ENTRY, START, Score, is_checked, score_of
from workbench.history import text
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.embedded import is_report
from workbench.history.exchange.sources import holds_trials, read_source
from workbench.history.store.schema import Row
from workbench.reports.appendices import own_source

# A contest is won on time, whatever its entries were tuned for.
_CONTEST_KEY = ("problem", "device", "timing_method")
_ORDERS = {"speed-up": lambda score: -score.speedup, "time": lambda score: score.entry["time_us"]}
_PACKAGE = Path(__file__).parent
_OWN_PAGE = b'<!doctype html>\n<html lang="en" class="workbench-leaderboard">'


@dataclass(frozen=True)
class Standing:
    student: str
    score: Score
    source: str


@dataclass(frozen=True)
class Table:
    """The students of one problem, device and timing method, best first, each with a rank."""

    heading: str
    ranked: list[tuple[int, Standing]]

    def cells(self) -> text.Cells:
        return [
            {
                "Rank": str(rank),
                "Student": standing.student,
                "Speed-up": f"{standing.score.speedup:.2f}×",
                "Start": format_time(standing.score.start["time_us"]),
                "Entry": format_time(standing.score.entry["time_us"]),
            }
            for rank, standing in self.ranked
        ]


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """`unranked` says, for each file that gave no score, why not."""

    tables: list[Table]
    unranked: dict[str, str]
    notes: list[str]

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each score. Ranks start again for each problem, device and timing method."""
        return pd.DataFrame(
            {
                "rank": rank,
                "student": standing.student,
                "speedup": standing.score.speedup,
                "start_us": standing.score.start["time_us"],
                "entry_us": standing.score.entry["time_us"],
                **{name: standing.score.entry[name] for name in (*_CONTEST_KEY, "trial_id")},
                "source": standing.source,
            }
            for table in self.tables
            for rank, standing in table.ranked
        )

    def write(self, output: PathLike = "class.html", *, title: str = "Leaderboard") -> Path:
        """One page that works offline, with the names, the scores and each entry's source."""
        path = Path(output).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):
            raise Error(f"A leaderboard's name ends in .html, and {str(output)!r} does not.")
        if path.is_file() and not _is_own_page(path):
            raise Error(f"{path} is not a leaderboard, so it is left as it is. Choose another name.")
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader([_PACKAGE, _PACKAGE.parent / "reports" / "static"]),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        page = environment.get_template("leaderboard.html")
        content = page.render(title=title, board=self, html_table=text.html_table)
        write_atomically(path, content.encode(errors="replace"))
        return path

    def __repr__(self) -> str:
        blocks = [f"{text.one_line(t.heading)}\n{text.plain_table(t.cells())}" for t in self.tables]
        remarks = [*self.notes, *_reasons(self.unranked)]
        return "\n\n".join(filter(None, [*blocks, "\n".join(map(text.one_line, remarks))]))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def leaderboard(folder: PathLike = "hand-ins", *, by: str = "speed-up") -> Leaderboard:
    """Each report or history in `folder` is a student's, and is named after them. Nothing in them is run."""
    if not isinstance(by, str) or by not in _ORDERS:
        raise unknown("order", by, _ORDERS)
    standings: list[Standing] = []
    unranked = {}
    for student, path in _hand_ins(folder).items():
        try:
            standings += _read(student, path)
        except Error as error:
            unranked[path.name] = str(error)
        except OSError as error:
            unranked[path.name] = f"It cannot be read: {error.strerror}."
    if not standings:
        raise Error(
            "\n".join([f"Nothing in {folder} can be ranked.", *map(text.one_line, _reasons(unranked))])
        )
    return Leaderboard(_tables(standings, by), unranked, _copies(standings))


def _hand_ins(folder: PathLike) -> dict[str, Path]:
    """By student. Two files that differ only in their suffixes keep those."""
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise Error(f"leaderboard reads a folder of hand-ins, not {folder!r}.")
    advice = "Save each student's hand-in there as NAME.html."
    try:
        found = sorted(Path(folder).expanduser().iterdir())
    except OSError as error:
        raise Error(f"Cannot read the folder {folder}: {error.strerror}. {advice}") from None
    paths = [path for path in found if not path.name.startswith(".") and not _is_own_page(path)]
    if not paths:
        raise Error(f"The folder {folder} has no hand-ins. {advice}")
    names = [path.stem if is_report(path) else path.name for path in paths]
    counts = Counter(names)
    return {
        os.fsencode(name if counts[name] == 1 else path.name).decode(errors="replace"): path
        for name, path in zip(names, paths, strict=True)
    }


def _is_own_page(path: Path) -> bool:
    if not (is_report(path) and os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(_OWN_PAGE)) == _OWN_PAGE


def _read(student: str, path: Path) -> list[Standing]:
    if not (is_report(path) or path.is_dir()):
        raise Error("A hand-in is an .html report or a history folder, and this is neither.")
    # Course sites often give each student a folder, with the file that they uploaded inside.
    reports = sorted(filter(is_report, path.glob("[!.]*"))) if not holds_trials(path) else []
    bundle = Bundle.joined([read_source(source) for source in reports or [path]])
    contests = list(bundle.studies())
    if scores := list(filter(None, map(score_of, contests))):
        return [Standing(student, score, own_source(score.entry, bundle.find_object)) for score in scores]
    raise Error(_why_no_score([row for rows in contests for row in rows]))


def _why_no_score(rows: Sequence[Row]) -> str:
    for label in (START, ENTRY):
        trials = [row for row in rows if row["label"] == label]
        if not trials:
            return f"It has no run labelled {label!r}."
        if not any(map(is_checked, trials)):
            outcomes = Counter("unchecked" if row["status"] == "ok" else row["status"] for row in trials)
            tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
            return f"No trial of its {label} passed a check and was timed ({tally})."
    return "Its start and its entry differ in their problem, device or timing method."


def _tables(standings: Sequence[Standing], by: str) -> list[Table]:
    groups: dict[tuple[str, ...], list[Standing]] = defaultdict(list)
    for standing in standings:
        groups[tuple(str(standing.score.entry[name]) for name in _CONTEST_KEY)].append(standing)
    settings = Counter((problem, device) for problem, device, _ in groups)
    tables = []
    for (problem, device, method), group in sorted(groups.items()):
        group.sort(key=lambda standing: _ORDERS[by](standing.score))
        keys = [_ORDERS[by](standing.score) for standing in group]
        heading = f"{device}: {problem}" + f", {method}" * (settings[problem, device] > 1)
        tables.append(Table(heading, [(keys.index(key) + 1, s) for key, s in zip(keys, group, strict=True)]))
    return tables


def _copies(standings: Sequence[Standing]) -> list[str]:
    """Notes on identical hand-ins. The files cannot show whose work it is, so all are ranked."""
    students = defaultdict(list)
    for standing in standings:
        students[standing.score.entry["trial_id"]].append(standing.student)
    shared = dict.fromkeys(tuple(names) for names in students.values() if len(names) > 1)
    return [f"{', '.join(others)} and {last} handed in the very same trial." for *others, last in shared]


def _reasons(unranked: dict[str, str]) -> list[str]:
    return [f"{name} is not ranked. {why}" for name, why in unranked.items()]
