"""`_models/`: a JSON text for each tuning of a model.

They travel as they are, so one of a later version survives the trip. `models/record.py` checks every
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

FORMAT = "workbench-model"
SKIPPED = "A tuned model's record was skipped."
_FOLDER = "_models"  # parquet readers skip a name that starts so
# A name from elsewhere must not be able to lead outside the folder.
_NAME = re.compile(r"\d{1,19}-\w{1,64}\.json", re.ASCII)


def model_name(text: str, *, is_new: bool = False) -> str:
    """When it was made, in nanoseconds or 0 if that is unknown, and a hash that no later change alters."""
    return f"{time.time_ns() * is_new}-{digest(text)[:12]}.json"


def list_models(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in (folder / _FOLDER).glob("*.json") if _NAME.fullmatch(path.name))


def read_models(folder: Path) -> dict[str, str]:
    """The texts by name, with a warning for each that is damaged."""
    texts = {}
    for path in list_models(folder):
        try:
            texts[path.name] = read_model(path)
        except Error as error:
            warn(f"{SKIPPED} {error}")
    return texts


def read_model(path: Path) -> str:
    text = read_text(path)
    if not _is_record(text):
        raise Error(f"{path} is damaged, or is not the record of a model.")
    return text


def is_model_file(path: Path) -> bool:
    """Whether it starts as a record does. Another tuner's JSON may be too large to parse twice."""
    try:
        with path.open("rb") as file:
            return bool(re.search(rf'"format"\s*:\s*"{FORMAT}"'.encode(), file.read(4096)))
    except OSError:
        return False


def checked_models(texts: Mapping[str, Any], origin: Path) -> dict[str, str]:
    sound = {name: text for name, text in texts.items() if _NAME.fullmatch(name) and _is_record(text)}
    if len(sound) < len(texts):
        warn(f"{SKIPPED} Its copy in {origin} is damaged.")
    return sound


def each_model_once(texts: Mapping[str, str]) -> dict[str, str]:
    """Oldest first. A record that also came without its date keeps the name that has one."""
    names = {_hash(name): name for name in sorted(texts)}
    return {name: texts[name] for name in sorted(names.values())}


def models_about(texts: Mapping[str, str], table: pa.Table) -> dict[str, str]:
    """The records that these trials cover: they hold every problem for which one names a config."""
    held = list(zip(*table.group_by(["device", "problem"]).aggregate([]).to_pydict().values(), strict=True))

    def is_covered(document: Any) -> bool:
        try:
            tuned = [(document["device"], part["problem"]) for part in document["parts"] if part["solver"]]
        except (KeyError, TypeError):
            return False
        return bool(tuned) and all(each in held for each in tuned)

    return {name: text for name, text in texts.items() if is_covered(json.loads(text))}


def add_models(folder: Path, texts: Mapping[str, str]) -> None:
    """Writes those that are missing or damaged."""
    present = {_hash(path.name): path for path in list_models(folder)}
    for name, text in texts.items():
        path = present.get(_hash(name), folder / _FOLDER / name)
        try:
            read_model(path)
        except Error:
            write_atomically(path, text.encode(errors="replace"))


def _hash(name: str) -> str:
    return name.partition("-")[2]


def _is_record(text: Any) -> bool:
    try:
        return json.loads(text)["format"] == FORMAT
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
