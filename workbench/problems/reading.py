"""Reads a problem set from a file, from pasted text, or from the words of a command line."""

import os
from collections.abc import Sequence

from workbench.core.errors import Error
from workbench.core.files import PathLike, plain_line_ends
from workbench.problems.batch import BatchReader
from workbench.problems.listed import ListedProblem
from workbench.problems.matmul import is_descriptor
from workbench.problems.tokens import Token, split_tokens

__all__ = ["ListedProblem", "read_arguments", "read_problems"]


def read_problems(source: PathLike) -> list[ListedProblem]:
    """The problems of a benchdnn matmul batch file, or of text in that form.

    A problem that cannot be run is listed too, with a `reason` in place of its `graph`.
    """
    if not isinstance(source, str | os.PathLike):
        raise Error(f"A problem set is a path or text, not {type(source).__name__}.")
    reader = BatchReader()
    if isinstance(source, os.PathLike) or _names_a_file(source):
        reader.include(os.fspath(source))
    else:
        reader.read(split_tokens(plain_line_ends(source.removeprefix("\ufeff")), "The text"))
    return reader.finish()


def read_arguments(tokens: Sequence[str]) -> list[ListedProblem]:
    """Options, descriptors and files, in order and sharing one state. `FILE` is short for `--batch=FILE`."""
    reader = BatchReader()
    for word in tokens:
        if _names_a_file(word):
            reader.include(word)
        elif word.startswith("--batch="):  # whole, since the path may hold spaces
            reader.read([Token(word, "The command line", 0)])
        else:
            reader.read(token._replace(line=0) for token in split_tokens(word, "The command line"))
    return reader.finish()


def _names_a_file(text: str) -> bool:
    """What cannot start a batch is taken for a path, so that a mistyped one is reported as missing."""
    words = text.removeprefix("\ufeff").split(maxsplit=1)
    if not words or "\n" in text or "\r" in text:
        return False
    return os.path.isfile(text) or not (words[0][0] in "-#" or is_descriptor(words[0]))
