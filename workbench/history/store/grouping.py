"""Groups a table's rows as dicts, such as into those whose times can be ranked together."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from workbench.history.store.schema import Row
from workbench.objectives.stored import TIME

# A study is the trials that agree in all of these. Only they can be ranked together.
STUDY_KEY = ("problem", "device", "timing_method", "objective")
_SHORTEST_US, _LONGEST_US = 1e-4, 1e11


def with_objectives(table: pa.Table) -> pa.Table:
    """Names the objective of the rows that were stored before there was a choice."""
    return table.set_column(
        table.column_names.index("objective"), "objective", table["objective"].fill_null(TIME)
    )


def grouped(table: pa.Table, keys: Sequence[str]) -> Iterator[list[Row]]:
    """The groups, and the rows of each, keep the table's order."""
    numbered = table.select(keys).append_column("row", pa.array(np.arange(len(table))))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list"), ("row", "min")])
    members = groups.sort_by("row_min")["row_list"].combine_chunks()
    in_groups = table.take(members.flatten())
    for start, end in itertools.pairwise(members.offsets.to_pylist()):
        yield in_groups.slice(start, end - start).to_pylist()


def studies_of(table: pa.Table) -> Iterator[list[Row]]:
    """The rows of each problem, device, timing method and objective, in the table's order."""
    return ([_with_usable_times(row) for row in rows] for rows in grouped(with_objectives(table), STUDY_KEY))


def _with_usable_times(row: Row) -> Row:
    """Drops times that cannot be divided or have no logarithm, as an imported row's may be."""
    row["samples_us"] = [
        time for time in row["samples_us"] or () if time and _SHORTEST_US < time < _LONGEST_US
    ]
    if not _SHORTEST_US < (row["time_us"] or 0) < _LONGEST_US:
        row["time_us"] = None
    return row
