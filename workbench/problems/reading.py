"""Reads a problem set from a file, from pasted text, or from the words of a command line."""

import os
from collections.abc import Sequence
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.files import PathLike, plain_line_ends, read_text
from workbench.problems.batch import BatchReader
from workbench.problems.listed import ListedProblem
from workbench.problems.matmul import is_descriptor
from workbench.problems.tokens import Token, split_tokens

__all__ = ["ListedProblem", "is_plain_batch", "read_arguments", "read_problems", "read_reproducer"]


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


def read_reproducer(text: str) -> ListedProblem:
    """The one problem that a line of a log names."""
    tokens = [Token(word, "In the reproducer", 0) for word in text.split()]
    if any(token.text.startswith(("--batch=", "--match=")) for token in tokens):
        raise Error("A reproducer names one problem, so it has no --batch or --match.")
    reader = BatchReader(most=1)
    reader.read(tokens)
    for problem in reader.finish():
        return problem
    raise Error("The reproducer has no descriptor.")


def is_plain_batch(source: PathLike) -> bool:
    """Whether it is a file that benchdnn itself can read."""
    path = Path(os.path.expanduser(source))
    return os.path.isfile(path) and plain_line_ends(path.read_bytes().decode(errors="replace")) == read_text(
        path
    )


def _names_a_file(text: str) -> bool:
    """What cannot start a batch is taken for a path, so that a mistyped one is reported as missing."""
    words = text.removeprefix("\ufeff").split(maxsplit=1)
    if not words or "\n" in text or "\r" in text:
        return False
    return os.path.isfile(text) or not (words[0][0] in "-#" or is_descriptor(words[0]))
