"""How many configs a sweep may try, and how many it has."""

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.engines.device import Device
from workbench.solvers.offers import Request, without_empty


def legal_configs(subject: Any, device: Device, solver: Any, knobs: Mapping[str, Any]) -> list[int]:
    """For each problem. It is an error, which names the rule at fault, if a problem has none."""
    request = Request.of(subject, device.engine, solver, will_check=False)
    narrowed, _ = request.narrow(device, knobs, None)
    return [sum(len(offer.space) for offer in without_empty(offers)) for offers in narrowed]


def tally(rows: Sequence[Mapping[str, Any]], planned: int) -> tuple[str, float]:
    """The progress in words, and the share that is done."""
    trials = [row for row in rows if not row["is_baseline"]]
    counts = {
        "reused": sum(bool(row["reused"]) for row in trials),
        "failed": sum(row["status"] != "ok" for row in trials),
    }
    words = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
    return f"{len(trials):,} of {max(planned, len(trials)):,} trials{words}", len(trials) / planned
