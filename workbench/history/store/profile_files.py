"""`_profiles/`: a JSON text for each profile of a config, which `profiling/record.py` reads."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.files import digest
from workbench.history.store.documents import Documents

PROFILE_FILES = Documents("_profiles", "workbench-profile", "a profile", "A profile was skipped.")


def profile_name(text: str) -> str:
    """Names sort by when they were made."""
    return f"{time.time_ns():019}-{digest(text)[:12]}.json"


def trial_keys(row: Mapping[str, Any]) -> set[str]:
    """A profile is of each trial with which it shares a key: its own, or the same launch on the same data."""
    keys = {f"{row.get('fingerprint')} {row.get('data_hash')}"} if row.get("fingerprint") else set()
    return keys | ({str(row["trial_id"])} if row.get("trial_id") else set())


def profiles_about(texts: Mapping[str, str], table: pa.Table) -> dict[str, str]:
    if not texts:
        return {}
    held = set().union(*map(trial_keys, table.select(["trial_id", "fingerprint", "data_hash"]).to_pylist()))
    return {name: text for name, text in texts.items() if trial_keys(json.loads(text)) & held}


def add_profiles(folder: Path, texts: Mapping[str, str]) -> None:
    """Writes those that are missing or damaged."""
    for name, text in texts.items():
        PROFILE_FILES.add(folder, name, text)
