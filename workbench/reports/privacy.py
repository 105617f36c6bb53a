"""Takes the user's name, the host's name and local paths out of trials that are about to be sent."""

import contextlib
import functools
import getpass
import json
import re
import socket
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.files import digest
from workbench.core.folders import cache_folder
from workbench.history.exchange.bundle import Bundle
from workbench.history.store.edits import Edits, renamed
from workbench.history.store.objects import OBJECT_COLUMNS
from workbench.models.record import ModelRecord, parse_records
from workbench.profiling.record import ProfileRecord, parse_profiles

# These words are kept even if a user or host has the same name, because they identify nobody.
_IMPERSONAL = {
    "root",
    "user",
    "admin",
    "guest",
    "test",
    "runner",
    "ubuntu",
    "debian",
    "localhost",
    "workbench",
}
_IMPERSONAL |= {"gpu", "cpu", "cuda", "host", "node", "build", "main"}
_SHORTEST_NAME = 3
_FREE_TEXT = ("label", "problem_name", "message", "compiler", "driver", "throttle")
# Comparisons match rows by these columns, so only paths are removed from them.
_KEYS = ("problem", "device", "solver")
_JSON = ("config", "build")

_SEGMENT = r"""[^\s/\\:;,'"`\u2018\u2019<>()\[\]{}|*=]+"""
_START = r"(?:(?<![\w./:<>)\]*~-])|(?<=-[IL])|(?<=file://)|(?<=\w:)(?!//))"
_PATH = re.compile(
    rf"{_START}(?:~\w*|(?=/{_SEGMENT}/))(?:/+{_SEGMENT})+/?|\b[A-Za-z]:(?:\\+{_SEGMENT}){{2,}}"
)
_FILE_NAME = re.compile(r".+\.(c|h|cc|cpp|hpp|cu|cuh|inc|o|so|py|ptx|cubin|json|csv|log|txt|batch)\.?")
_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(?<=include )<[^>\n]*>""", re.DOTALL
)


def author() -> tuple[str, str]:
    """The user's name, and the host's."""
    try:
        return getpass.getuser(), socket.gethostname()
    except (OSError, KeyError):  # an account with no name, as in some containers
        return "", socket.gethostname()


class Scrubber:
    def __init__(self) -> None:
        user, host = author()
        folders = [tempfile.gettempdir(), str(cache_folder())]
        names = {user: "[user]", host: "[host]", host.partition(".")[0]: "[host]"}
        for find in (Path.home, Path.cwd):
            with contextlib.suppress(OSError, RuntimeError):
                folders.append(str(find()))
        # The pattern for paths stops at a space, which the folders of this machine may hold.
        self._awkward = sorted((f for f in folders if not _PATH.fullmatch(f) and f.count("/") > 1), key=len)
        self._names = [
            (re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE), names[name])
            for name in sorted(names, key=len, reverse=True)
            if len(name) >= _SHORTEST_NAME and name.lower() not in _IMPERSONAL
        ]

    def paths(self, text: str) -> str:
        for folder in reversed(self._awkward):
            text = text.replace(folder, "/local/folder")
        return _PATH.sub(_shortened, text)

    def text(self, text: str) -> str:
        text = self.paths(text)
        for pattern, stand_in in self._names:
            text = pattern.sub(stand_in, text)
        return text

    def bundle(self, bundle: Bundle) -> Bundle:
        """Keeps only the edits that apply to the bundle's rows.

        A changed object gets the hash of its new text.
        """
        graphs = set(pc.unique(bundle.table["graph_hash"]).to_pylist())
        code = functools.lru_cache(64)(self._code)  # problems share most of their files
        scrubbed = {
            hash: self._graph(text) if hash in graphs else _map_json(text, code)
            for hash, text in bundle.objects().items()
        }
        hashes = {hash: digest(text) for hash, text in scrubbed.items()}
        changes: dict[tuple[str, ...], Callable[[str], str]] = {
            _FREE_TEXT: self.text,
            _KEYS: self.paths,
            _JSON: lambda text: _map_json(text, self.paths) if "/" in text or "\\" in text else text,
            OBJECT_COLUMNS: lambda hash: hashes.get(hash, hash),
        }
        table = bundle.table
        for names, change in changes.items():
            for name in names:
                place = table.column_names.index(name)
                table = table.set_column(place, name, _map_column(table[name], change))
        records = {}
        for name, record in bundle.edits.about(table).records.items():
            safe = record | {"label": self.text(record["label"])} if record.get("label") else record
            records[name if safe == record else renamed(name, safe)] = safe
        objects = {hashes[hash]: text for hash, text in scrubbed.items()}
        models = {name: self._model(record) for name, record in parse_records(bundle.models).items()}
        profiles = {name: self._profile(record) for name, record in parse_profiles(bundle.profiles).items()}
        return Bundle(table, objects.get, Edits(records), models, profiles)

    def _profile(self, record: ProfileRecord) -> str:
        launches = [
            replace(each, name=self.text(each.name), places={k: self.text(v) for k, v in each.places.items()})
            for each in record.launches
        ]
        return _map_json(replace(record, launches=launches).to_json(), self.paths)

    def _model(self, record: ModelRecord) -> str:
        parts = [
            replace(part, layers=list(map(self.text, part.layers)), reason=self.text(part.reason))
            for part in record.parts
        ]
        notes = list(map(self.text, record.notes))
        named = replace(record, name=self.text(record.name), parts=parts, notes=notes)
        return _map_json(named.to_json(), self.paths)

    def _code(self, source: str) -> str:
        """An identifier is left alone, so that the code still compiles."""

        def scrub(found: re.Match[str]) -> str:
            opening = 2 if found[0][0] == "/" else 1
            return found[0][:opening] + self.text(found[0][opening:])

        return _COMMENT_OR_STRING.sub(scrub, source)

    def _graph(self, text: str) -> str:
        return _map_json(text, self.paths, self.text)


def _shortened(path: re.Match[str]) -> str:
    """Keeps a file's name, which helps to read a message, and drops its folders, which may name a person."""
    last = re.split(r"[/\\]", path[0])[-1]
    return f"[path]/{last}" if _FILE_NAME.fullmatch(last) else "[path]"


def _map_column(column: pa.ChunkedArray, change: Callable[[str], str]) -> pa.ChunkedArray:
    distinct = pc.unique(column).drop_null()
    return pa.array(map(change, distinct.to_pylist()), pa.string()).take(pc.index_in(column, distinct))


def _map_json(
    text: str, change: Callable[[str], str], change_name: Callable[[str], str] | None = None
) -> str:
    """Changes every string value. `change_name` is for that of the outermost `name`."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        return change(value) if isinstance(value, str) else value

    try:
        document = json.loads(text)
        changed = walk(document)
    except (ValueError, RecursionError):
        return change(text)
    if change_name and isinstance(changed, dict) and isinstance(changed.get("name"), str):
        changed["name"] = change_name(changed["name"])
    return text if changed == document else json.dumps(changed)
