"""What a report, and the Model tab, say of a tuned model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from workbench.core.units import format_time
from workbench.history.exchange.bundle import Bundle
from workbench.history.text import one_line
from workbench.models.record import NAMES, ModelRecord, parse_records

PARTS_METHOD = (
    "Each part is timed alone, from a cold cache, and a time is for one call. Before is PyTorch's, compiled "
    "by Inductor. A share is of the timed parts' total, which need not be the whole model's time."
)
_AS_CALLED = "as called from Python, on the host's clock"
_IN_GRAPHS = "replayed from a CUDA graph, on the device's clock"


@dataclass(frozen=True)
class ModelAccount:
    record: ModelRecord
    made: datetime | None = None

    @property
    def headline(self) -> str:
        return replace(self.record, name=one_line(self.record.name)).summary().partition("\n")[0]

    @property
    def setting(self) -> str:
        record = self.record
        shapes = ", ".join("×".join(map(str, shape)) or "a scalar" for shape in record.inputs) or "no tensors"
        when = f" Tuned {self.made:%Y-%m-%d %H:%M} UTC." if self.made else ""
        return (
            f"Inputs: {shapes}. PyTorch {record.torch_version}, workbench {record.workbench_version}.{when}"
        )

    @property
    def method(self) -> str:
        how = f"{_IN_GRAPHS}. Each was also timed {_AS_CALLED}"
        how = how if self.record.is_timed_in_graphs else _AS_CALLED
        return f"One call of the whole model, {how}. A time is the median of shuffled turns."

    def whole_cells(self) -> list[dict[str, str]]:
        return [
            {
                "Whole model": NAMES[each.contender],
                "In a CUDA graph": format_time(each.graph_us) if each.graph_us else "",
                "As called": format_time(each.called_us),
                "Outcome": "used" * (each.contender == self.record.chosen),
            }
            for each in self.record.timings
        ]

    def part_cells(self) -> list[dict[str, str]]:
        return [
            {
                "Layer": row["layer"],
                "Operation": row["operation"],
                "Calls": f"{row['calls']:,}",
                "Share": _spelt(row["share"], "{:.1%}".format),
                "Before": _spelt(row["before_us"], format_time),
                "Ours": _spelt(row["workbench_us"], format_time),
                "After": _spelt(row["after_us"], format_time),
                "Runs on": row["runs_on"],
                "Why": row["reason"],
            }
            for row in self.record.frame().to_dict("records")
        ]


def accounts_of(bundle: Bundle) -> dict[str, ModelAccount]:
    """By their records' names, newest first."""
    records = sorted(parse_records(bundle.models).items(), reverse=True)
    return {name: ModelAccount(record, _made(name)) for name, record in records}


def _made(name: str) -> datetime | None:
    nanoseconds = int(name.partition("-")[0])
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC) if nanoseconds else None


def _spelt(value: Any, spell: Callable[[Any], str]) -> str:
    return spell(value) if pd.notna(value) else "–"
