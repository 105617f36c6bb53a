"""What to say of a Python function whose time on a GPU does not tell all that a call costs."""

from collections.abc import Mapping
from typing import Any

from workbench.core.units import format_time


def host_time_note(row: Mapping[str, Any]) -> str | None:
    """None for a kernel's row, and where the host keeps ahead of the device. A frame's row will do."""
    host_us, time_us = row.get("host_us"), row.get("time_us")
    if not (isinstance(host_us, float) and isinstance(time_us, float) and host_us > 0):
        return None
    # A call that waits for the device lasts as long as the device's work, and then its own.
    waits = bool(row.get("synchronises"))
    notes = []
    if host_us > (2 if waits else 1) * time_us:
        notes.append(
            f"Host time dominates: a call takes {format_time(host_us)} on the host, longer than its work on "
            "the device, so a loop of calls runs at the host's pace."
        )
    if waits:
        notes.append("It waits for the device, so its time includes what the host does after the wait.")
    return " ".join(notes) or None
