"""The columns of a history. The format is permanent: a later version may only add nullable columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

FORMAT_VERSION = 1
VERSION_KEY = b"workbench.history.version"

Row = dict[str, Any]

_TEXT, _INT, _FLOAT, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_ENCODED = pa.dictionary(pa.int32(), _TEXT)

# docs/history.md gives each column's meaning and unit.
SCHEMA = pa.schema(
    [
        ("trial_id", _TEXT),
        ("revision", _INT),
        ("run_id", _TEXT),
        ("label", _TEXT),
        ("timestamp", pa.timestamp("us", tz="UTC")),
        ("origin", _TEXT),
        # What was solved
        ("problem", _TEXT),
        ("problem_name", _TEXT),
        ("weight", _FLOAT),
        ("operation", _TEXT),
        ("dtypes", _TEXT),
        ("layouts", _TEXT),
        ("batch", _INT),
        ("m", _INT),
        ("n", _INT),
        ("k", _INT),
        ("flops", _FLOAT),
        ("bytes", _FLOAT),
        # Where, and by what
        ("engine", _TEXT),
        ("device", _TEXT),
        ("arch", _TEXT),
        ("solver", _TEXT),
        ("config", _TEXT),
        ("is_baseline", _BOOL),
        ("is_default", _BOOL),
        # The verdict
        ("status", _TEXT),
        ("message", _TEXT),
        ("check", _TEXT),
        ("max_error", _FLOAT),
        # The time
        ("time_us", _FLOAT),
        ("samples_us", pa.list_(_FLOAT)),
        ("spread", _FLOAT),
        ("timing_method", _TEXT),
        ("sampling", _TEXT),
        ("busy_wait_us", _INT),
        ("host_latency_us", _FLOAT),
        ("cpu_share", _FLOAT),
        ("core_clock_mhz", _INT),
        ("memory_clock_mhz", _INT),
        ("throttle", _TEXT),
        ("timeout_s", _FLOAT),
        # Resources
        ("workspace_bytes", _INT),
        ("threads", _INT),
        ("registers", _INT),
        ("shared_bytes", _INT),
        ("spill_bytes", _INT),
        ("occupancy", _FLOAT),
        # What it takes to match or rebuild the trial
        ("fingerprint", _TEXT),
        ("data_hash", _TEXT),
        ("source_hash", _TEXT),
        ("graph_hash", _TEXT),
        ("build", _TEXT),
        ("compiler", _TEXT),
        ("driver", _TEXT),
        ("workbench_version", _TEXT),
        ("baseline_call", _TEXT),
        ("check_terms", _TEXT),
        ("host_us", _FLOAT),
        ("synchronises", _BOOL),
        # What it was ranked by
        ("objective", _TEXT),
        ("objective_value", _FLOAT),
        ("objective_error", _FLOAT),
        ("energy_j", _FLOAT),
        ("energy_error", _FLOAT),
        ("power_w", _FLOAT),
        ("same_as", _TEXT),
    ],
    metadata={VERSION_KEY: str(FORMAT_VERSION).encode()},
)


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), SCHEMA)


def conform(table: pa.Table, names: Sequence[str] | None = None, encoded: Collection[str] = ()) -> pa.Table:
    """A part's table under today's schema, or those columns of it: the ones that it lacks are null."""
    schema = SCHEMA if names is None else pa.schema(map(SCHEMA.field, names), SCHEMA.metadata)
    if encoded:
        schema = pa.schema([f.with_type(_ENCODED) if f.name in encoded else f for f in schema])
    if table.schema.equals(schema):
        return table
    present = set(table.column_names)
    columns = [
        table[f.name].cast(f.type) if f.name in present else pa.nulls(len(table), f.type) for f in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)
