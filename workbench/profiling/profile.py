"""What `wb.profile` returns: one profile, or two side by side."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.core.errors import Error
from workbench.core.units import format_time
from workbench.history.text import html_table, one_line, plain_table
from workbench.profiling.diagnosis import ONLY_THE_COMPILER, Finding, findings_of, main_launch, sentences_on
from workbench.profiling.figures import FIGURES, spelt, stalls
from workbench.profiling.record import Counters, ProfileRecord
from workbench.space.knobs import format_config

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 110
_MOST_COLUMNS, _MOST_CHANGES = 4, 3
_USES = ("tensor_pipe", "dram", "l2", "l1", "issue", "occupancy")
_NOTABLE_CHANGE = 0.1


@dataclass(frozen=True)
class Section:
    """Plain text, for a terminal, a notebook, the panel or a report to lay out."""

    title: str
    setting: str
    sentences: Sequence[str]
    cells: Sequence[Mapping[str, str]] = field(default_factory=list)


class _Shown:
    sections: list[Section]
    notes: list[str]

    @property
    def sentences(self) -> list[str]:
        return [sentence for section in self.sections for sentence in section.sentences]

    def summary(self, *, figures: bool = False) -> str:
        def wrapped(text: str) -> str:
            return textwrap.fill(one_line(text), _WIDTH, initial_indent="  ", subsequent_indent="  ")

        blocks = []
        for section in self.sections:
            lines = [one_line(section.title), *map(wrapped, [section.setting, *section.sentences])]
            table = (
                ["", textwrap.indent(plain_table(section.cells), "  ")] if figures and section.cells else []
            )
            blocks.append("\n".join(lines + table))
        return "\n\n".join([*blocks, *self.notes])

    def __repr__(self) -> str:
        return self.summary(figures=True)

    def _repr_html_(self) -> str:
        def of(section: Section) -> str:
            items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in section.sentences)
            head = f"<b>{html.escape(section.title)}</b><br><small>{html.escape(section.setting)}</small>"
            table = html_table(section.cells).replace("<table>", '<table style="margin-left:0">')
            return f"<div>{head}<ul>{items}</ul>{table if section.cells else ''}</div>"

        notes = "".join(f"<p><i>{html.escape(note)}</i></p>" for note in self.notes)
        return f'<div class="mathjax_ignore">{"".join(map(of, self.sections))}{notes}</div>'


class Profile(_Shown):
    """The counters of a config, or of each config of a plan, and what they say.

    `notes` says why any counters are missing or were not read just now, and how to mend that.
    """

    def __init__(self, records: Sequence[ProfileRecord], notes: Sequence[str] = ()) -> None:
        self.records, self.notes = list(records), list(dict.fromkeys(notes))
        self.sections = [_section(record) for record in self.records]

    @property
    def has_counters(self) -> bool:
        return all(record.launches for record in self.records)

    @cached_property
    def findings(self) -> list[Finding]:
        """For each problem, the causes that lose a fifth of its time or more, costliest first."""
        return [finding for record in self.records for finding in findings_of(record)]

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(finding.cause for finding in self.findings))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each launch. `stalls` has each reason's share, and `counters` all that was read."""
        import pandas as pd

        rows = [
            [record.problem, record.solver, launch.name]
            + [figure.value(launch.counters) for figure in FIGURES.values()]
            + [stalls(launch.counters), dict(launch.counters)]
            for record in self.records
            for launch in record.launches
        ]
        return pd.DataFrame(rows, columns=["problem", "solver", "kernel", *FIGURES, "stalls", "counters"])

    def compare(self, other: Profile) -> SideBySide:
        """What changed from this one to the other."""
        if not isinstance(other, Profile):
            raise Error(f"A profile is compared with another, not with {type(other).__name__}.")
        return SideBySide(self, other)


class SideBySide(_Shown):
    def __init__(self, first: Profile, second: Profile) -> None:
        check_pairs(len(first.records), len(second.records))
        self.first, self.second = first, second
        self.notes = list(dict.fromkeys(first.notes + second.notes))
        self.sections = [_side_by_side(*pair) for pair in zip(first.records, second.records, strict=True)]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows of both, marked in the column `side`."""
        import pandas as pd

        sides = {"first": self.first.frame, "second": self.second.frame}
        return pd.concat(sides, names=["side", None]).reset_index("side").reset_index(drop=True)


def check_pairs(first: int, second: int) -> None:
    if first != second:
        raise Error(f"One side has {first} problems and the other {second}, so they cannot be paired.")


def config_words(record: ProfileRecord) -> str:
    return f"{record.solver} {format_config(record.config, record.solver)}".strip()


def _section(record: ProfileRecord) -> Section:
    longest = sorted(record.launches, key=lambda each: -each.counters["duration_ns"])[:_MOST_COLUMNS]
    shown = [each for each in record.launches if any(each is other for other in longest)]
    columns = {
        f"{number}. " * (len(shown) > 1) + each.name[:40]: each.counters
        for number, each in enumerate(shown, 1)
    }
    facts = [f"On {record.device}."]
    facts += [f"Its trial took {format_time(record.trial_time_us)}."] if record.trial_time_us else []
    facts += [f"Profiled {record.made}."] if record.made else []
    setting = f"{config_words(record)}. {' '.join(facts)}"
    return Section(record.problem, setting, sentences_on(record), _cells(columns))


def _cells(columns: Mapping[str, Counters]) -> list[dict[str, str]]:
    rows = [
        {"Figure": figure.label} | {heading: spelt(name, counters) for heading, counters in columns.items()}
        for name, figure in FIGURES.items()
    ]
    return [row for row in rows if any(row[heading] != "–" for heading in columns)]


def _side_by_side(first: ProfileRecord, second: ProfileRecord) -> Section:
    title = " against ".join(dict.fromkeys([first.problem, second.problem]))
    devices = " and ".join(dict.fromkeys([first.device, second.device]))
    setting = f"First: {config_words(first)}. Second: {config_words(second)}. On {devices}."
    said = list(_on_configs(first, second))
    if not (first.launches and second.launches):
        sides = {"First": first, "Second": second}
        said += [f"{side}: {each}" for side, record in sides.items() for each in sentences_on(record)]
        said = [each for each in said if not each.endswith(ONLY_THE_COMPILER)]
        return Section(title, setting, said)
    columns = {"First": main_launch(first).counters, "Second": main_launch(second).counters}
    said += [*_on_causes(first, second), *_on_uses(*columns.values())]
    said += ["The figures are of each one's longest launch."] * (
        len(first.launches) + len(second.launches) > 2
    )
    return Section(title, setting, said, _cells(columns))


def _on_configs(first: ProfileRecord, second: ProfileRecord) -> Iterator[str]:
    changed = [
        f"{id.removeprefix(f'{first.solver}.')} from {value} to {second.config[id]}"
        for id, value in first.config.items()
        if second.config.get(id, value) != value
    ]
    if first.solver != second.solver:
        yield f"The second uses {second.solver} in place of {first.solver}."
    elif changed:
        yield f"The second changes {_listed(changed)}."
    if first.trial_time_us and second.trial_time_us:
        before, after = first.trial_time_us, second.trial_time_us
        how = f"{before / after:.2f}× as fast" if after <= before else f"{after / before:.2f}× as slow"
        settings = {(each.problem, each.device, each.timing_method) for each in (first, second)}
        ratio = f": it is {how}" * (len(settings) == 1)
        yield f"Its trial took {format_time(after)} against {format_time(before)}{ratio}."


def _on_causes(first: ProfileRecord, second: ProfileRecord) -> Iterator[str]:
    before, after = ({each.cause: each for each in findings_of(record)} for record in (first, second))
    for cause, finding in before.items():
        fate = "The second has that too." if cause in after else "The second does not have that."
        yield f"In the first, {_lowered(finding.evidence)} {fate}"
    for cause in after.keys() - before.keys():
        yield f"Only in the second, {_lowered(after[cause].evidence)}"


def _on_uses(first: Counters, second: Counters) -> Iterator[str]:
    def change(name: str) -> Any:
        return abs((FIGURES[name].value(second) or 0) - (FIGURES[name].value(first) or 0))

    moved = [name for name in sorted(_USES, key=change, reverse=True) if change(name) >= _NOTABLE_CHANGE]
    parts = [
        f"{_lowered(FIGURES[name].label)} from {spelt(name, first)} to {spelt(name, second)}"
        for name in moved[:_MOST_CHANGES]
    ]
    yield f"The largest changes in use are {_listed(parts)}." if parts else "Both use the GPU's units alike."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _lowered(text: str) -> str:
    return text[0].lower() + text[1:] if text[1].islower() else text
