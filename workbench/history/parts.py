"""Reads and writes the immutable parquet parts of a folder, beside other processes that do the same."""

import os
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from workbench.core.errors import Error
from workbench.core.files import write_atomically
from workbench.history.schema import FORMAT_VERSION, SCHEMA, VERSION_KEY, conform

# pandas takes a folder's columns from its first file, so an empty one with all of them sorts first.
SCHEMA_FILE = "0-schema.parquet"

IDENTITY = ("trial_id", "timestamp", "revision")
ROWS_PER_PART = 1 << 18

_ROWS_PER_GROUP = 1 << 16
_NAMES_IN_ONE_READ = 200
_MOST_RETRIES = 100
_MIXERS = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64
)

T = TypeVar("T")


class DamagedPart(Error):
    """A part that cannot be read. The rest of its history can."""


def prepare(folder: Path) -> None:
    if (folder / SCHEMA_FILE).exists():
        try:
            with opened(str(folder / SCHEMA_FILE)):
                return
        except DamagedPart:
            pass  # it holds no rows, so it is simply written again
    # empty_table() would import pandas, ahead of a sweep's first compile.
    write_atomically(folder / SCHEMA_FILE, encode(pa.Table.from_batches([], SCHEMA)))


def write_part(folder: Path, table: pa.Table) -> Path:
    # Names sort by age.
    path = folder / f"part-{time.time_ns():020d}-{uuid.uuid4().hex[:12]}.parquet"
    write_atomically(path, encode(table))
    return path


def list_parts(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)
        # A long listing takes several reads, and may miss both a new part and the one that it replaces.
        if len(names) > _NAMES_IN_ONE_READ:
            names = list({*names, *os.listdir(folder)})
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Error(f"Cannot open the history {folder}: {error.strerror}.") from None
    prefix = f"{folder}{os.sep}"
    return [
        prefix + n for n in sorted(names) if n.endswith(".parquet") and n[0] not in "._" and n != SCHEMA_FILE
    ]


@contextmanager
def opened(
    path: str, content: bytes | None = None, encoded: Collection[str] = ()
) -> Iterator[pq.ParquetFile]:
    """The columns in `encoded` are read as a dictionary and its indices."""
    source = path if content is None else pa.BufferReader(content)
    try:
        footer = pq.read_metadata(source) if encoded else None
        present = [name for name in footer.schema.names if name in encoded] if footer else None
        with pq.ParquetFile(
            source, metadata=footer, read_dictionary=present, page_checksum_verification=True
        ) as file:
            version = int((file.metadata.metadata or {}).get(VERSION_KEY, FORMAT_VERSION))
            if version > FORMAT_VERSION:
                raise Error(
                    f"{path} has history format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade workbench to open it."
                )
            if not {"trial_id", "problem"} <= set(file.schema_arrow.names):
                raise ValueError("it lacks a history's columns")
            yield file
    except FileNotFoundError:
        if os.path.islink(path):
            raise DamagedPart(f"Skipped {path}: it is a link to nothing.") from None
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DamagedPart(f"Skipped the damaged history part {path}: {cause}") from None


def read_part(path: str) -> pa.Table:
    with opened(path) as file:
        return conform(file.read())


def read_each(folder: Path, read: Callable[[str], T], newest: int | None = None) -> list[T]:
    """`read` of every part, with a warning for each damaged one.

    A writer that joins its parts publishes the whole before deleting the pieces, so if a part has
    vanished, listing the folder again finds its rows.
    """
    done: dict[str, T] = {}
    for _ in range(_MOST_RETRIES):
        paths, has_vanished = list_parts(folder)[-(newest or 0) :], False
        for path in paths:
            try:
                if path not in done:
                    done[path] = read(path)
            except FileNotFoundError:
                has_vanished = True
            except DamagedPart as damage:
                warnings.warn(str(damage), stacklevel=2)
        if not has_vanished:
            return [done[path] for path in paths if path in done]
    raise Error(f"The parts of {folder} keep vanishing while they are read.")


def last_of_each(table: pa.Table, keys: list[str]) -> pa.Table:
    """In time order, the latest row for each value of `keys`. A trial's revisions share their time."""
    return rows_at(table, latest_places(table, keys))


def each_once(table: pa.Table) -> pa.Table:
    return last_of_each(table, ["trial_id"])


def latest_places(table: pa.Table, keys: Sequence[str] = ("trial_id",)) -> np.ndarray:
    if len(table) > _ROWS_PER_GROUP and len(keys) == 1 and _are_surely_distinct(table[keys[0]]):
        return np.argsort(table["timestamp"].to_numpy(), kind="stable")
    order = pc.sort_indices(table, [("timestamp", "ascending"), ("revision", "ascending")]).to_numpy()
    ranked = rows_at(table.select(keys), order).append_column("rank", pa.array(np.arange(len(table))))
    last = ranked.group_by(keys).aggregate([("rank", "max")])["rank_max"]
    return order[np.sort(last.to_numpy())].astype(np.int64)


def rows_at(table: pa.Table, places: np.ndarray) -> pa.Table:
    """Long stretches of consecutive rows, as in a compacted history, are not copied."""
    breaks = np.flatnonzero(np.diff(places) != 1) + 1
    if not len(places) or len(breaks) > len(places) // 1000:
        return table.take(places)
    return pa.concat_tables(table.slice(run[0], len(run)) for run in np.split(places, breaks))


def _are_surely_distinct(ids: pa.ChunkedArray) -> bool:
    """Sorting a number made from each 32-letter id is ten times faster than grouping the text."""
    if ids.null_count or pc.min_max(pc.binary_length(ids)).as_py() != {"min": 32, "max": 32}:
        return False
    numbers = []
    for chunk in ids.cast(pa.binary(32)).chunks:
        words = np.frombuffer(chunk.buffers()[1], np.uint64, 4 * len(chunk), 32 * chunk.offset)
        numbers.append(words.reshape(-1, 4) @ _MIXERS)
    return bool(np.diff(np.sort(np.concatenate(numbers))).all())


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=_ROWS_PER_GROUP, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()
