"""Reads the CSV pages of a Nsight Compute report."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping

from workbench.profiling.instructions import Instruction, account_for
from workbench.profiling.metrics import METRICS, OF_SECTIONS
from workbench.profiling.record import Counted, Counters

# By their headings on the source page.
_COLUMNS = {
    "executed": "Instructions Executed",
    "lanes": "Thread Instructions Executed",
    "enabled_lanes": "Predicated-On Thread Instructions Executed",
    "tags": "L1 Tag Requests Global",
    "wavefronts": "L1 Wavefronts Shared",
    "ideal_wavefronts": "L1 Wavefronts Shared Ideal",
    "sectors": "L2 Theoretical Sectors Global",
    "ideal_sectors": "L2 Theoretical Sectors Global Ideal",
    "local_sectors": "L2 Theoretical Sectors Local",
}
_STALL = re.compile(r"stall_(\w+)")


def read_launches(raw: str, source: str) -> list[tuple[str, Counted]]:
    """Each launch in order, with its stream's id."""
    rows = [row for row in csv.DictReader(_from_first(raw, '"ID"')) if row["ID"]]  # one row has the units
    tables = list(_instruction_tables(source))
    launches = []
    for row, instructions in zip(rows, tables if len(tables) == len(rows) else [[]] * len(rows), strict=True):
        values = {name: _number(row.get(metric)) for name, metric in (METRICS | OF_SECTIONS).items()}
        counters, culprits = account_for(instructions)
        counters |= {name: value for name, value in values.items() if value is not None}
        rounded = Counters({name: float(f"{value:.7g}") for name, value in counters.items()})
        launches.append((row["Stream"], Counted(row["Kernel Name"], rounded, culprits=culprits)))
    return launches


def _instruction_tables(source: str) -> Iterator[list[Instruction]]:
    for table in re.split(r'^"Kernel Name",.*\n', source, flags=re.MULTILINE)[1:]:
        rows = csv.DictReader(_from_first(table, '"Address"'))
        yield [_instruction(row) for row in rows if (row["Address"] or "").startswith("0x")]


def _instruction(row: Mapping[str, str]) -> Instruction:
    stalls = {
        found[1]: count
        for heading, cell in row.items()
        if cell != "0" and (found := _STALL.fullmatch(heading or "")) and (count := _number(cell))
    }
    counts = {name: _number(row.get(heading)) or 0.0 for name, heading in _COLUMNS.items()}
    return Instruction(int(row["Address"], 16), " ".join(row["Source"].split()), stalls, **counts)


def _from_first(text: str, start: str) -> io.StringIO:
    """Warnings may come before the table."""
    return io.StringIO(text[text.find(start) :] if start in text else "")


def _number(cell: str | None) -> float | None:
    try:
        value = float((cell or "").replace(",", ""))
    except ValueError:  # n/a, on a GPU that lacks the counter
        return None
    return value if 0 <= value < math.inf else None
