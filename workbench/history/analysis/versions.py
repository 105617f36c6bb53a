"""Finds the stored trials that are out of date, because a later one ran edited code or another check."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from workbench.engines.sources import CONFIG_FLAG
from workbench.history.store.lookup import VERSION_COLUMNS
from workbench.history.store.schema import Row
from workbench.workloads.registry import stored_workload
from workbench.workloads.user.terms import Terms


def code_version(row: Row) -> tuple[Any, ...]:
    # A built-in solver's flags follow from its source and config.
    if not _has_one_source(row):
        return row["solver"], row["source_hash"], None
    return row["solver"], row["source_hash"], _flag_rule(row["check_terms"]) or flags_of(row["build"])


def unreplaced(rows: Sequence[Row], version: Callable[[Row], Any] = code_version) -> list[Row]:
    """Keeps the trials of the newest code and check. `rows` are of one problem, in order of last use."""
    versions = [version(row) for row in rows]
    current: dict[Any, Any] = {}
    newest: dict[Any, Row] = {}
    replaced = set()
    for row, own in zip(rows, versions, strict=True):
        if row["source_hash"] is None and row["status"] != "ok":  # refused before it had any code
            continue
        # A built-in solver's files may differ from config to config. A user's kernel has one source.
        code = row["solver"], None if _has_one_source(row) else row["config"]
        replaced.add(current.get(code))
        replaced.discard(own)
        current[code], last = own, newest.get(row["solver"])
        # A crash is reused under any reference config, so it does not show which check is current.
        if row["status"] in ("ok", "wrong") or last is None or last["data_hash"] != row["data_hash"]:
            newest[row["solver"]] = row
    return [
        row
        for row, own in zip(rows, versions, strict=True)
        if own not in replaced and _holds_under(row, newest.get(row["solver"], row))
    ]


def still_checked(rows: Sequence[Row]) -> list[Row]:
    """As `unreplaced`, but keeps a solver's older trials, since it is meant to be right in every config."""
    return unreplaced(
        rows, lambda row: None if stored_workload(row["operation"]).trusts_solvers else code_version(row)
    )


def uncontradicted(rows: Sequence[Row]) -> list[Row]:
    """Drops passing trials whose code has since given a wrong result, for example in the other cache mode."""
    keys = [tuple(row[name] for name in VERSION_COLUMNS) for row in rows]
    last_wrong = {keys[place]: place for place, row in enumerate(rows) if row["status"] == "wrong"}
    return [
        row
        for place, row in enumerate(rows)
        if row["status"] != "ok" or place > last_wrong.get(keys[place], -1)
    ]


@lru_cache(maxsize=1 << 12)
def flags_of(build: str | None) -> tuple[str, ...]:
    """Each flag once, the last first, since a later flag may undo an earlier one."""
    try:
        flags = [str(flag) for kernel in json.loads(build or "[]") for flag in kernel["flags"]]
        return tuple(dict.fromkeys(flag for flag in reversed(flags) if not flag.startswith(CONFIG_FLAG)))
    except (ValueError, KeyError, TypeError, RecursionError):
        return ()


@lru_cache(maxsize=256)
def _flag_rule(check_terms: str | None) -> str | None:
    """Flags that follow a knob differ from config to config within one version."""
    terms = Terms.from_json(check_terms)
    return terms.flags if terms else None


def _has_one_source(row: Row) -> bool:
    return stored_workload(row["operation"]).has_one_source


def _holds_under(row: Row, newest: Row) -> bool:
    """Whether a verdict stands under the newest row's check. It always does if that row stores no terms."""
    if newest["check_terms"] is None:
        return True
    if row["data_hash"] != newest["data_hash"]:
        return False
    return row["check_terms"] in (None, newest["check_terms"]) or (
        row["status"] == "ok" and _is_as_strict(row["check_terms"], newest["check_terms"])
    )


@lru_cache(maxsize=256)
def _is_as_strict(then: str, now: str) -> bool:
    old, new = Terms.from_json(then), Terms.from_json(now)
    return bool(old and new and old.witness == new.witness and old.checks_as(new) and old.is_as_tight_as(new))
