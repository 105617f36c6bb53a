"""Tells the text formats apart: benchdnn's batch language, MIOpenDriver logs and tables."""

import itertools
import re
from collections.abc import Iterator

from workbench.core.errors import Error
from workbench.problems.drivers import Entry, is_descriptor
from workbench.problems.miopen import is_miopen_log, read_miopen_log
from workbench.problems.tables import find_header, read_table, refuse_headless
from workbench.problems.tokens import Token

# A word that is neither an option nor in a comment.
_DESCRIPTOR = re.compile(r"(?:\s+|#[^\n]*|-\S*)*(\S*)")
_FIRST_WORD = re.compile(r"(?:\s+|#[^\n]*)*(\S*)")


def is_program(word: str) -> bool:
    return bool(re.fullmatch(r"([^:]*/|.*\\)?benchdnn(\.exe)?", word))


def starts_like_a_batch(text: str) -> bool:
    found = _FIRST_WORD.match(text)
    word = found[1] if found else ""
    return not word or bool(re.match(r"--[a-z]|-v[0-9]", word)) or is_descriptor(word) or is_program(word)


def foreign_entries(text: str, source: str) -> Iterator[tuple[Token, Entry]] | None:
    """None if it is a batch file."""
    if is_miopen_log(text):
        return read_miopen_log(text, source)
    header = find_header(text)
    if starts_like_a_batch(text):
        # A table's title may start as a batch does, and a batch's comment may name m, n and k.
        is_table = (
            header and header.sizes_found == 3 and "#" not in text.split("\n", header.line)[header.line - 1]
        )
        return read_table(text, source, header) if header and is_table else None
    if header:
        return read_table(text, source, header)
    refuse_headless(text, source)
    return None


def check_descriptor_count(text: str, source: str, most: int) -> None:
    """Refuses a file of too many descriptors several times sooner than reading them would."""
    if len(text) < 4 * most or "--match=" in text or "\\" in text:
        return
    for found in itertools.islice(_DESCRIPTOR.finditer(text), most, most + 1):
        if is_descriptor(found[1]):
            token = Token(found[1], source, text.count("\n", 0, found.start(1)) + 1)
            raise token.locate(
                Error(f"The set reaches {most + 1:,} problems here, and the limit is {most:,}.")
            )
