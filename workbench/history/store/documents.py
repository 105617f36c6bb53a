"""A folder of JSON texts in a history, such as its tuned models' records or its profiles.

They travel as they are, so one of a later version survives the trip. Whoever reads one checks every field.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.cautions import warn
from workbench.core.errors import Error
from workbench.core.files import read_text, write_atomically

# A name from elsewhere must not be able to lead outside the folder.
_NAME = re.compile(r"\d{1,19}-\w{1,64}\.json", re.ASCII)


@dataclass(frozen=True)
class Documents:
    subfolder: str  # it starts with an underscore, so that parquet readers skip it
    format: str
    what: str  # completes "is not ..."
    skipped: str  # opens a warning

    def paths(self, folder: Path) -> list[Path]:
        """Oldest first."""
        return sorted(path for path in (folder / self.subfolder).glob("*.json") if _NAME.fullmatch(path.name))

    def read(self, path: Path) -> str:
        text = read_text(path)
        if not self._has_format(text):
            raise Error(f"{path} is damaged, or is not {self.what}.")
        return text

    def read_all(self, folder: Path) -> dict[str, str]:
        """The texts by name, with a warning for each that is damaged."""
        texts = {}
        for path in self.paths(folder):
            try:
                texts[path.name] = self.read(path)
            except Error as error:
                warn(f"{self.skipped} {error}")
        return texts

    def checked(self, texts: Mapping[str, Any], origin: Path) -> dict[str, str]:
        sound = {
            name: text for name, text in texts.items() if _NAME.fullmatch(name) and self._has_format(text)
        }
        if len(sound) < len(texts):
            warn(f"{self.skipped} Its copy in {origin} is damaged.")
        return sound

    def add(self, folder: Path, name: str, text: str) -> None:
        """Writes it if it is missing or damaged."""
        path = folder / self.subfolder / name
        try:
            self.read(path)
        except Error:
            write_atomically(path, text.encode(errors="replace"))

    def _has_format(self, text: Any) -> bool:
        try:
            return json.loads(text)["format"] == self.format
        except (ValueError, TypeError, KeyError, RecursionError):
            return False
