"""Reads a problem set from a file, from pasted text, or from the words of a command line."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.core import limits
from workbench.core.errors import Error
from workbench.core.files import PathLike, plain_line_ends, read_text
from workbench.problems.batch import BatchReader
from workbench.problems.drivers import is_descriptor
from workbench.problems.formats import foreign_entries, is_program
from workbench.problems.listed import ListedProblem
from workbench.problems.miopen import is_miopen_log
from workbench.problems.tokens import Token, split_tokens

__all__ = ["ListedProblem", "is_plain_batch", "read_arguments", "read_problems", "read_reproducer"]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A set is millions of small objects and no garbage, which the collector would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_problems(source: Any, example_input: Any = None) -> list[ListedProblem]:
    """The problems of a file or of pasted text, or those that a PyTorch module runs on `example_input`.

    Text is a benchdnn batch, a log with MIOpenDriver lines, or a table. docs/problem-files.md has each form.
    A problem that cannot be run is listed too, with a `reason` in place of its `graph`.
    """
    reader, torch = BatchReader(), sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module):
        from workbench.problems.modules import read_module

        for entry in read_module(source, example_input):
            reader.add(entry)
        return reader.finish()
    if not isinstance(source, str | os.PathLike):
        raise Error(f"A problem set is a path, text or a PyTorch module, not {type(source).__name__}.")
    if example_input is not None:
        raise Error("Only a PyTorch module takes an example input.")
    if isinstance(source, str) and len(source) > limits.TEXT_BYTES:
        raise Error(f"The text is over the limit of {limits.TEXT_BYTES / 2**30:g} GiB.")
    with _collector_paused():
        if isinstance(source, os.PathLike) or _names_a_file(source):
            reader.include(os.fspath(source))
        else:
            reader.read_text(plain_line_ends(source.removeprefix("\ufeff")), "The text")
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
    if not os.path.isfile(path):
        return False
    text = read_text(path)
    is_plain = plain_line_ends(path.read_bytes().decode(errors="replace")) == text
    return is_plain and foreign_entries(text, str(path)) is None


def _names_a_file(text: str) -> bool:
    """What cannot start a set is taken for a path, so that a mistyped one is reported as missing."""
    if "\n" in text or "\r" in text or not (words := text.removeprefix("\ufeff").split(maxsplit=1)):
        return False
    is_command = is_miopen_log(text) or (len(words) > 1 and is_program(words[0]))
    return os.path.isfile(text) or not (words[0][0] in "-#" or is_descriptor(words[0]) or is_command)
