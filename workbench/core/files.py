"""Reading users' text files, and writing files that are either whole or absent."""

import contextlib
import gzip
import hashlib
import io
import itertools
import math
import os
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import Error

PathLike = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
# The commonest come first. Given every code page, charset-normalizer picks a rare one for most short files.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "cp932", "latin_1"]


def digest(*parts: str | bytes | memoryview) -> str:
    hasher = hashlib.sha256()
    for index, part in enumerate(parts):
        hasher.update(b"\0" if index else b"")
        hasher.update(part.encode() if isinstance(part, str) else part)
    return hasher.hexdigest()[:32]


def write_atomically(
    path: Path, content: bytes, *, is_durable: bool = True, lock: Callable[[Path], object] | None = None
) -> None:
    """A file that is not durable may be torn by a power cut, so its readers must verify it.

    `lock` gets the file before it has its name, so that no reader finds it unlocked.
    """
    # The leading dot hides a half-written file from parquet readers.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            file.write(content)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        if lock:
            lock(temporary)
        os.replace(temporary, path)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def read_text(path: PathLike, *, may_be_empty: bool = False) -> str:
    """The text of a plain or gzipped file, whatever encoding and line ends it was saved with."""
    text = decode(read_bytes(path), path)
    if not may_be_empty and is_blank(text):
        raise Error(f"{path} is empty.")
    return text


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def read_bytes(path: PathLike) -> bytearray:
    """The content of a plain or gzipped file."""
    try:
        with open(path, "rb") as file:
            if file.peek(2)[:2] == _GZIP_MAGIC:
                return _read_gzipped(file, path)
            if os.fstat(file.fileno()).st_size > limits.TEXT_BYTES:
                raise too_large(path)
            return _read_bounded(file, path)
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise Error(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def decode(content: bytes | bytearray, path: PathLike) -> str:
    import charset_normalizer

    # Code and tables are not prose, so no amount of punctuation rules an encoding out.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Its own ranking reads "3 µs" as Japanese. On a tie, the shortest text has most multi-byte characters.
    best = min(
        matches,
        key=lambda m: (m.encoding != "utf_8", m.chaos, len(str(m)), _ENCODINGS.index(m.encoding)),
    )
    if "\0" in (text := str(best)):
        raise Error(f"{path} holds NUL bytes: it is not text, or is UTF-16 without a byte-order mark.")
    return plain_line_ends(text)


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_gzipped(file: io.BufferedIOBase, path: PathLike) -> bytearray:
    # Deflate compresses by at most 1,032 times. A file that could exceed the limit is measured first.
    if file.seekable() and os.fstat(file.fileno()).st_size * 1032 > limits.TEXT_BYTES:
        file.seek(-4, os.SEEK_END)
        if int.from_bytes(file.read(), "little") > limits.TEXT_BYTES:  # its last member's size
            raise Error(f"{too_large(path)} Or else it is cut short.")
        file.seek(0)
        with gzip.GzipFile(fileobj=file) as unpacked:
            sizes = itertools.accumulate(map(len, iter(lambda: unpacked.read1(1 << 18), b"")))
            if any(size > limits.TEXT_BYTES for size in sizes):
                raise too_large(path)
        file.seek(0)
    return _read_bounded(gzip.GzipFile(fileobj=file), path)


def _read_bounded(file: io.BufferedIOBase, path: PathLike) -> bytearray:
    content = bytearray()
    while chunk := file.read(1 << 24):
        content += chunk
        if len(content) > limits.TEXT_BYTES:
            raise too_large(path)
    return content


def too_large(path: PathLike) -> Error:
    return Error(f"{path} is over the limit of {limits.TEXT_BYTES / 2**30:g} GiB of text.")
