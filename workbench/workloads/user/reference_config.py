"""Without `expect`, a verdict says only whether a config agreed with another: its reference config."""

from collections.abc import Iterable, Iterator

from workbench.solvers.settings import solver_config
from workbench.space.space import Space
from workbench.workloads.base import Row
from workbench.workloads.user.terms import Terms


def reference_config_of(row: Row) -> str | None:
    """The config that began the row's line of comparisons. None if the row does not say."""
    terms = Terms.from_json(row.get("check_terms"))
    return terms.witness if terms else None


def passes_in_order(rows: Iterable[Row], space: Space) -> Iterator[Row]:
    """The passing rows in the space, the default config first. The first decides the reference config."""
    found = []
    for row in rows:
        config = solver_config(row)
        if row["status"] == "ok" and (point := space.point(config)) is not None:
            found.append((point, config, row))
    found.sort(key=lambda each: each[0])
    return (row for _, config, row in found if not space.broken_rule(config))


def shares_reference_config(row: Row, passed: Row | None) -> bool:
    """Whether the row holds beside that pass. A crash or a compile error needs no reference config."""
    return row["status"] not in ("ok", "wrong") or (
        passed is not None and reference_config_of(row) == reference_config_of(passed)
    )
