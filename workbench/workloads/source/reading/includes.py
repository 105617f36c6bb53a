"""Gathers a kernel's own headers, so that they are hashed, stored and sent along with it."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import Error
from workbench.core.files import read_text
from workbench.engines.cuda.libc import HOST_LIBRARY
from workbench.engines.cuda.toolkit import header_folders
from workbench.engines.directives import blank_comments
from workbench.engines.sources import LIBRARY

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*("[^"\n]+"|<[^>\n]+>)', re.MULTILINE)
_FOLDER_FLAGS = ("--include-path=", "--include-path", "-iquote", "-isystem", "-I")
# The parser would take a minute over these.
_LIBRARIES = ("cute/", "cutlass/", "Eigen/", "glm/", "boost/")
_SYSTEM_FOLDER = Path("/usr/include")


def split_include_flags(flags: Sequence[str]) -> tuple[list[Path], tuple[str, ...]]:
    """The folders that the flags name, and the other flags."""
    folders, others, words = [], [], iter(flags)
    for word in words:
        if word.startswith(("-include", "--pre-include")) and not word.startswith("-include-path"):
            raise Error(f"The flag {word} would hide a header from the cache. Use #include in the source.")
        if prefix := next((prefix for prefix in _FOLDER_FLAGS if word.startswith(prefix)), None):
            folders.append(Path(word.removeprefix(prefix) or next(words, ".")).expanduser().absolute())
        else:
            others.append(word)
    return folders, tuple(others)


class Headers:
    """A text and its headers, with includes rewritten to names in one flat folder that are not `taken`.

    Plain includes are followed in every branch, since any config may take one. An include that is found in
    none of the folders is left for the compiler: it may be the system's.
    """

    def __init__(self, text: str, taken: Collection[str], home: Path, folders: Sequence[Path]) -> None:
        self._taken, self._home, self._folders = taken, home, folders
        self._names: dict[Path, str] = {}
        self._computed: dict[str, Path] = {}
        self.files: dict[str, str] = {}
        self.text = self._rewritten(text, home, 0)

    @property
    def paths(self) -> list[Path]:
        """Without the template libraries', which nobody edits between sweeps."""
        return [path for path, name in self._names.items() if not name.startswith(LIBRARY)]

    def add_computed(self, includer: str, spelling: str) -> bool:
        """Adds a header that a macro names, under that name. False if it is not the user's, or not new."""
        beside = next((path.parent for path, name in self._names.items() if name == includer), self._home)
        path = _find(spelling, [beside, *self._folders])
        if path is None or self._computed.get(spelling) == path:
            return False
        name = self._adopt(path, 1)
        if name != spelling:
            if spelling in self.files or spelling in self._taken:
                raise Error(f"A macro in {includer} includes {spelling}, and another file has that name too.")
            # From a subfolder, the header's flat name could find this very file, so a second one is between.
            between = f"workbench-{len(self.files)}.h"
            self.files |= {spelling: f'#include "{between}"\n', between: f'#include "{name}"\n'}
        self._computed[spelling] = path
        return True

    def _adopt(self, path: Path, depth: int, is_library: bool = False) -> str:
        if path not in self._names:
            if depth > limits.INCLUDE_DEPTH:
                raise Error(f"{path} is over the limit of {limits.INCLUDE_DEPTH} levels of includes.")
            is_taken = is_library or path.name in (*self._taken, *self._names.values(), *self._computed)
            name = f"{len(self._names)}_{path.name}" if is_taken else path.name
            name = self._names[path] = LIBRARY * is_library + name
            text = read_text(path, may_be_empty=True)
            self.files[name] = self._rewritten(text, path.parent, depth, is_library)
        return self._names[path]

    def _rewritten(self, text: str, beside: Path, depth: int, in_library: bool = False) -> str:
        for include in reversed(list(_INCLUDE.finditer(blank_comments(text)))):
            places = [beside, *self._folders] if include[1][0] == '"' else self._folders
            if path := _find(include[1][1:-1], places):
                name = self._adopt(path, depth + 1, in_library or include[1][1:].startswith(_LIBRARIES))
                text = f'{text[: include.start(1)]}"{name}"{text[include.end(1) :]}'
        return text


def _find(spelling: str, folders: Sequence[Path]) -> Path | None:
    folder = next((folder for folder in folders if os.path.isfile(folder / spelling)), None)
    return None if folder is None or _is_the_compilers(spelling, folder) else (folder / spelling).resolve()


def _is_the_compilers(spelling: str, folder: Path) -> bool:
    """Makefiles name the toolkit's own folder. Gathering cub's thousand headers from it takes minutes."""
    if not any(os.path.isfile(each / "cuda_runtime_api.h") for each in (folder, folder.parent)):
        return folder == _SYSTEM_FOLDER
    is_known = any(os.path.isfile(each / spelling) for each in (*header_folders(), _SYSTEM_FOLDER))
    return is_known or bool(HOST_LIBRARY.fullmatch(spelling))
