"""The history as a find database: which stored config to trust for a problem."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.machine import is_machine_failure
from workbench.history.analysis.upgrades import Estimate, estimates
from workbench.history.analysis.versions import still_checked
from workbench.history.store.edits import edits_of
from workbench.history.store.grouping import grouped
from workbench.history.store.lookup import VERSION_COLUMNS, of_objective
from workbench.history.store.run_records import in_order_of_use
from workbench.history.store.schema import SCHEMA, Row
from workbench.history.store.selection import select
from workbench.objectives.stored import TIME, objective_of, value_of

_RANKING_COLUMNS = (
    *VERSION_COLUMNS,
    *("trial_id", "problem", "device", "is_baseline", "status", "message", "timing_method", "time_us"),
    *("compiler", "workbench_version", "objective", "objective_value", "energy_j"),
)


def ranked(trials: Iterable[Row]) -> list[Row]:
    """The configs whose newest trial passed, best first. `trials` are of one problem, in order of use.

    Each objective is ranked on its own, and time comes first. Trials of an edited kernel, of other inputs or
    of a looser check do not count. A solver's trials from before an upgrade count until a config that was
    better has been timed again.
    """
    return [row for ranking in rankings(trials) for row in ranking]


def rankings(trials: Iterable[Row]) -> list[list[Row]]:
    """As `ranked`, with a list for each objective. After time, the last to be used comes first."""
    rows = [row for row in trials if not row["is_baseline"]]
    objectives = sorted(dict.fromkeys(map(objective_of, reversed(rows))), key=lambda name: name != TIME)
    return [
        [each.row for each in _best_first(still_checked(of_objective(rows, name))) if not each.is_superseded]
        for name in objectives
    ]


def ranked_versions(trials: Iterable[Row]) -> list[Row]:
    """As `ranked`, but leaves out no passing config. It is for a caller that selects among them.

    The trials that passed must be of one objective.
    """
    return [each.row for each in _best_first(trials)]


def stored_winners(folder: Path) -> pa.Table:
    """The winner of each problem on each device, by each objective. Whole rows are read only for them."""
    table = select(folder, [*_RANKING_COLUMNS, "timestamp"], {"origin": "measured", "forgotten": False})
    table = table.filter(pc.and_(pc.is_valid(table["problem"]), pc.is_valid(table["device"])))
    used = in_order_of_use(table, edits_of(folder).reuses).select(_RANKING_COLUMNS)
    groups = grouped(used, ["problem", "device"])
    ids = [ranking[0]["trial_id"] for rows in groups for ranking in rankings(rows) if ranking]
    whole = select(folder, SCHEMA.names, {"trial_id": ids})
    return whole.take(pc.index_in(pa.array(ids, pa.string()), whole["trial_id"].combine_chunks()).drop_null())


def _best_first(trials: Iterable[Row]) -> list[Estimate]:
    """Hot-cache times are not comparable with cold ones, so they rank after them all."""
    by_method, has_failed = defaultdict(list), {}
    for row in trials:
        if not row["is_baseline"] and not is_machine_failure(row):
            is_ruled_out = bool(row["time_us"]) and value_of(row) is None
            has_failed[row["solver"], row["config"]] = row["status"] != "ok" or is_ruled_out
            if row["time_us"] and not is_ruled_out:
                by_method[row["timing_method"]].append(row)
    passed = [
        each
        for rows in by_method.values()
        for each in estimates([row for row in rows if not has_failed[row["solver"], row["config"]]])
    ]
    return sorted(
        passed, key=lambda each: ("hot" in (each.row["timing_method"] or ""), each.value, each.row["time_us"])
    )
