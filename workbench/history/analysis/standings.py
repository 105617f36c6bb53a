"""Finds the best of comparable trials, and says what differs between two of them."""

from collections.abc import Sequence
from typing import Any

from workbench.history.analysis.versions import code_version, flags_of, unreplaced
from workbench.history.store.schema import Row
from workbench.objectives.stored import best_of

# A GPU's clock moves by a step or two with temperature, which is not worth reporting.
_CLOCK_TOLERANCE = 0.02
_CHECK = ("data_hash", "check_terms")
_SETTINGS = {
    "device": "device",
    "timing_method": "timing method",
    "objective": "objective",
    "compiler": "compiler",
    "driver": "driver",
    "workbench_version": "workbench",
    "busy_wait_us": "busy wait",
}


def is_timed(row: Row) -> bool:
    return row["status"] == "ok" and row["time_us"] is not None


def leader(rows: Sequence[Row]) -> Row | None:
    """The best by their objective, which they must share."""
    return best_of(filter(is_timed, rows))


def partner(best: Row | None, candidates: Sequence[Row]) -> Row | None:
    """The default or baseline to compare `best` with: the one from its own run, or else the newest."""
    timed = [row for row in candidates if is_timed(row)]
    alongside = [row for row in timed if best and row["run_id"] == best["run_id"]]
    return (alongside or timed)[-1] if timed else None


def preferred(rows: Sequence[Row]) -> list[Row]:
    """Forgotten rows and replayed copies count only where there is nothing else."""
    kept = [row for row in rows if not row["forgotten"]] or rows
    return [row for row in kept if row["origin"] != "replayed"] or list(kept)


def current(rows: Sequence[Row]) -> list[Row]:
    """Each config's newest trial. Trials of replaced code are left out, as they would hide a regression."""
    trials = unreplaced([row for row in preferred(rows) if not row["is_baseline"]], _version)
    return list({(row["solver"], row["config"]): row for row in trials}.values())


def continues(rows: Sequence[Row], other: Sequence[Row]) -> bool:
    """Whether `rows` only add configs to `other`. Reused trials, the default first, are not stored again."""
    best = leader(other)
    if best is None or any(row["is_default"] for row in rows) or not any(row["is_default"] for row in other):
        return False
    own = [row for row in rows if row["solver"] == best["solver"]]
    is_same_code = not own or _version(best) in map(_version, own)
    return is_same_code and all(row["config"] != best["config"] for row in own)


def differences(base: Row, new: Row, base_rows: Sequence[Row], new_rows: Sequence[Row]) -> list[str]:
    """Lists what differs between two best trials.

    `base_rows` and `new_rows` are the trials that each beat.
    """
    found = [
        f"{name} ({base[column]} → {new[column]})"
        for column, name in _SETTINGS.items()
        if None not in (base[column], new[column]) and base[column] != new[column]
    ]
    # A fingerprint covers the source and flags, and survives a report's removal of names from them.
    fingerprints = {row["fingerprint"] for row in base_rows} - {None}
    is_same_build = any(row["fingerprint"] in fingerprints for row in new_rows)
    old, now = (
        {row["source_hash"] for row in rows if row["solver"] == base["solver"]} - {None}
        for rows in (base_rows, new_rows)
    )
    if old and now and not old & now and not is_same_build:
        found.append("source")
    if any(None not in (base[name], new[name]) and base[name] != new[name] for name in _CHECK):
        found.append("inputs or check")
    if base["solver"] != new["solver"]:
        found.append(f"solver ({base['solver']} → {new['solver']})")
    else:
        has_flags = None not in (base["build"], new["build"])
        has_other_flags = has_flags and flags_of(base["build"]) != flags_of(new["build"])
        found += ["flags"] * (has_other_flags and not is_same_build)
        found += ["config"] * (base["config"] != new["config"])
    for column, name in (("core_clock_mhz", "core"), ("memory_clock_mhz", "memory")):
        if base[column] and new[column] and abs(new[column] / base[column] - 1) > _CLOCK_TOLERANCE:
            found.append(f"{name} clocks ({base[column]} → {new[column]} MHz)")
    if (base["throttle"] or "") != (new["throttle"] or ""):
        found.append(f"throttling ({base['throttle'] or 'none'} → {new['throttle'] or 'none'})")
    return found


def _version(row: Row) -> tuple[Any, ...]:
    # The driver is left out, because a run reuses trials from before a driver update.
    return *code_version(row), row["compiler"]
