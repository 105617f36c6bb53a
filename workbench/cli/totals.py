"""The table that ends `workbench tune` on a set: each name's time, and the weighted total."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.core.units import format_energy, format_time
from workbench.history.text import counted, plain_table
from workbench.objectives.stored import ENERGY, objective_of


class Layer(NamedTuple):
    """A listed problem, and the keys of the problems that it is tuned as."""

    name: str
    weight: int
    keys: Sequence[str]


def weighted_totals(layers: Sequence[Layer], winners: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The lines of a table for each device. A layer that was skipped has no keys."""
    by_device: dict[str, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for winner in winners:
        by_device[winner["device"]][winner["problem"]] = winner
    for device, found in by_device.items():
        timed = [(layer, _winners_of(layer, found)) for layer in layers]
        yield from ("", plain_table([_cells(layer, rows) for layer, rows in timed]))
        weighted = [(layer.weight, row) for layer, rows in timed for row in rows]
        figures = [_total(weighted), _ratio(weighted)]
        if missing := sum(not rows for _, rows in timed):
            figures.append(f"without {counted(missing, 'problem')} that got no time")
        yield f"Weighted total on {device}: {', '.join(filter(None, figures))}"


def _winners_of(layer: Layer, found: Mapping[str, Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return [found[key] for key in layer.keys] if all(key in found for key in layer.keys) else []


def _cells(layer: Layer, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return {
        "Name": layer.name,
        "Weight": f"{layer.weight:,}",
        "Best": _total([(1, row) for row in rows]) if rows else "–",
        "Weighted": _total([(layer.weight, row) for row in rows]) if rows else "–",
        "Speed": _ratio([(1, row) for row in rows]),
    }


def _total(weighted: Sequence[tuple[float, Mapping[str, Any]]]) -> str:
    """Times add up, and so does energy. A function's values need not."""
    time = format_time(sum(weight * row["time_us"] for weight, row in weighted))
    if not any(objective_of(row) == ENERGY for _, row in weighted):
        return time
    return f"{format_energy(sum(weight * row['energy_j'] for weight, row in weighted))} in {time}"


def _ratio(weighted: Sequence[tuple[float, Mapping[str, Any]]]) -> str:
    """Empty unless every winner has a fair baseline."""
    ours = sum(weight * row["time_us"] for weight, row in weighted)
    if not ours or not all(row["baseline_us"] for _, row in weighted):
        return ""
    theirs = sum(weight * row["baseline_us"] for weight, row in weighted)
    labels = dict.fromkeys(row["baseline_label"] for _, row in weighted)
    return f"{theirs / ours:.0%} of {' and '.join(labels)}"
