"""`_edits/`: append-only records that change how rows are used, since parts never change."""

import json
import os
import time
import uuid
import warnings
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from workbench.core.files import write_atomically
from workbench.history.schema import FORMAT_VERSION


def record_forgetting(folder: Path, trial_ids: Iterable[str]) -> None:
    record = {"version": FORMAT_VERSION, "action": "forget", "trial_ids": list(trial_ids)}
    name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:12]}.json"
    write_atomically(folder / "_edits" / name, json.dumps(record).encode())


def list_edits(folder: Path) -> tuple[Path, ...]:
    edits = folder / "_edits"
    names = sorted(os.listdir(edits)) if edits.is_dir() else []
    return tuple(edits / name for name in names if name.endswith(".json"))


@lru_cache(maxsize=8)
def forgotten_ids(edits: tuple[Path, ...]) -> list[str]:
    ids: set[str] = set()
    for path in edits:
        try:
            record = json.loads(path.read_bytes())
            if record["action"] == "forget":
                ids.update(map(str, record["trial_ids"]))
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            warnings.warn(f"Skipped the damaged history edit {path}: {error!r}", stacklevel=2)
    return sorted(ids)
