"""`_models/`: a JSON text for each tuning of a model, which `models/record.py` reads."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.files import digest
from workbench.history.store.documents import Documents

MODEL_FILES = Documents(
    "_models", "workbench-model", "the record of a model", "A tuned model's record was skipped."
)


def model_name(text: str, *, is_new: bool = False) -> str:
    """When it was made, in nanoseconds or 0 if that is unknown, and a hash that no later change alters."""
    return f"{time.time_ns() * is_new}-{digest(text)[:12]}.json"


def is_model_file(path: Path) -> bool:
    """Whether it starts as a record does. Another tuner's JSON may be too large to parse twice."""
    try:
        with path.open("rb") as file:
            return bool(re.search(rf'"format"\s*:\s*"{MODEL_FILES.format}"'.encode(), file.read(4096)))
    except OSError:
        return False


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
    present = {_hash(path.name): path.name for path in MODEL_FILES.paths(folder)}
    for name, text in texts.items():
        MODEL_FILES.add(folder, present.get(_hash(name), name), text)


def _hash(name: str) -> str:
    return name.partition("-")[2]
