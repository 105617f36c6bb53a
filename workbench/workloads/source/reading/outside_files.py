"""Files that the compiler reads from where they lie, as flags or the environment lead it to them.

They are not copied, as a kernel's own headers are. An edit to one must still void stored verdicts.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from workbench.core.files import digest
from workbench.engines.sources import KernelSource

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include(?:_next)?[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)
# The compiler runs in a temporary folder, so only an absolute path can lead anywhere.
_ABSOLUTE_PATH = re.compile(r"(?:^|[,=])(?:@|-[\w-]+)?(/[^,]*)")
_FOLDER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_LIBRARY_SUFFIXES = (".a", ".so", ".dylib")


def outside_digest(source: KernelSource, listed: Sequence[Path]) -> str | None:
    """A hash of their contents, or None if there are none.

    `listed` are those that the compiler names for a few configs. Another config may take another branch, and
    the compiler does not list libraries, so plain includes and flags are followed too.
    """
    words = list(_with_response_files(source.flags))
    paths = [path for word in words if not word.startswith("-D") for path in _ABSOLUTE_PATH.findall(word)]
    paths += [path for name in _FOLDER_VARIABLES for path in os.environ.get(name, "").split(os.pathsep)]
    folders = [Path(path) for path in paths if os.path.isabs(path) and os.path.isdir(path)]
    folders = [folder for folder in folders if not (folder / "cuda_runtime.h").exists()]  # not the toolkit

    def found(names: Sequence[str], places: Sequence[Path]) -> list[Path]:
        return [(p / name).resolve() for name in names for p in places if os.path.isfile(p / name)]

    libraries = [f"lib{word[2:]}{end}" for word in words if word[:2] == "-l" for end in _LIBRARY_SUFFIXES]
    included = [name for text in source.files.values() for name in _included(text.encode(errors="replace"))]
    waiting = [Path(path) for path in paths if os.path.isfile(path)]
    waiting[:0] = listed
    waiting += found([*libraries, *(name for name in included if name not in source.headers)], folders)
    digests: dict[Path, str] = {}
    while waiting:
        if (path := waiting.pop()) not in digests:
            with suppress(OSError):  # the compiler says so if it needs the file
                content = path.read_bytes()
                digests[path] = digest(content)
                if path.suffix not in _LIBRARY_SUFFIXES:
                    waiting += found(_included(content), [path.parent, *folders])
    return digest(*digests.values()) if digests else None


def _included(content: bytes) -> list[str]:
    return [os.fsdecode(name) for name in _INCLUDE.findall(content)]


def _with_response_files(flags: Sequence[str]) -> Iterator[str]:
    for word in flags:
        yield word
        if word.startswith("@/") and os.path.isfile(word[1:]):
            with suppress(OSError):
                yield from (each.strip("'\"") for each in os.fsdecode(Path(word[1:]).read_bytes()).split())
