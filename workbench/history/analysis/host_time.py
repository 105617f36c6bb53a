"""What to say of a Python function whose time on a GPU does not tell all that a call costs."""

from collections.abc import Mapping
from typing import Any

from workbench.core.units import format_time


def host_time_note(row: Mapping[str, Any]) -> str:
    """Empty for a kernel's row, and where the host keeps ahead of the device. A frame's row will do."""
    notes = []
    if _is_host_bound(row):
        notes.append(
            f"Host time dominates: a call takes {format_time(row['host_us'])} on the host, longer than its "
            "work on the device, so a loop of calls runs at the host's pace."
        )
    if _synchronises(row):
        notes.append("It waits for the device, so its time includes what the host does after the wait.")
    return " ".join(notes)


def host_time_aside(row: Mapping[str, Any]) -> str:
    """The same in a few words, to stand beside the time."""
    if _is_host_bound(row):
        return f"host time dominates: {format_time(row['host_us'])} a call"
    return "includes host time after a wait" * _synchronises(row)


def _synchronises(row: Mapping[str, Any]) -> bool:
    return _has_host_time(row) and bool(row.get("synchronises"))


def _is_host_bound(row: Mapping[str, Any]) -> bool:
    # A call that waits for the device lasts as long as the device's work, and then its own.
    return _has_host_time(row) and row["host_us"] > (2 if _synchronises(row) else 1) * row["time_us"]


def _has_host_time(row: Mapping[str, Any]) -> bool:
    return all(isinstance(row.get(name), float) and row[name] > 0 for name in ("host_us", "time_us"))
