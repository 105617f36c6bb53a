"""`_profiles/`: a JSON text for each profile of a config.

They travel as they are, so one of a later version survives the trip. `profiling/record.py` checks every
field whenever one is read.
"""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.files import digest, read_text, write_atomically

FORMAT = "workbench-profile"
SKIPPED = "A profile was skipped."
_FOLDER = "_profiles"  # parquet readers skip a name that starts so
# A name from elsewhere must not be able to lead outside the folder.
_NAME = re.compile(r"\d{1,19}-\w{1,64}\.json", re.ASCII)


def profile_name(text: str) -> str:
    """Names sort by when they were made."""
    return f"{time.time_ns():019}-{digest(text)[:12]}.json"


def list_profiles(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in (folder / _FOLDER).glob("*.json") if _NAME.fullmatch(path.name))


def read_profiles(folder: Path) -> dict[str, str]:
    """The texts by name, with a warning for each that is damaged."""
    texts = {}
    for path in list_profiles(folder):
        try:
            texts[path.name] = _read(path)
        except Error as error:
            warn(f"{SKIPPED} {error}")
    return texts


def checked_profiles(texts: Mapping[str, Any], origin: Path) -> dict[str, str]:
    sound = {name: text for name, text in texts.items() if _NAME.fullmatch(name) and _is_profile(text)}
    if len(sound) < len(texts):
        warn(f"{SKIPPED} Its copy in {origin} is damaged.")
    return sound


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
        try:
            _read(folder / _FOLDER / name)
        except Error:
            write_atomically(folder / _FOLDER / name, text.encode(errors="replace"))


def _read(path: Path) -> str:
    text = read_text(path)
    if not _is_profile(text):
        raise Error(f"{path} is damaged, or is not a profile.")
    return text


def _is_profile(text: Any) -> bool:
    try:
        return json.loads(text)["format"] == FORMAT
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
