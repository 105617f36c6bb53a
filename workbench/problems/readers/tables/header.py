"""Finds the header of a table, and tells which program wrote it."""

import csv
import io
import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.problems.readers.attention_fields import REQUIRED, attention_columns
from workbench.problems.readers.conv_fields import conv_columns
from workbench.problems.readers.fields import SIZES, simplified

HINT = (
    "A table of shapes needs a header with the columns m, n and k, or n, c, h, w, k, r and s, "
    "or heads, seq_len and head_dim."
)

_SIZE_WORD = re.compile(r"(?<![^\W_])(?:[mnkhw]|[ik][hw]|height|width)(?![^\W_])", re.IGNORECASE)
_ATTENTION_WORD = re.compile(r"head|seq|(?<![^\W_])(?:d|hdim|n_ctx|[sl]_?q)(?![^\W_])", re.IGNORECASE)
_LONG_SIZE = re.compile("(?:gemm|dim|size)([mnk])|([mnk])(?:dim|size)")
# A program's own output may run long before its results.
_RESULT_MARKS = ("transA,transB,", "Problem,Provider,")
_DELIMITERS = "\t;,| "
_MOST_TITLE_LINES = 200
_LONGEST = 10_000


@dataclass(frozen=True)
class Header:
    line: int = field(compare=False)
    delimiter: str
    cells: tuple[str, ...]

    @cached_property
    def headings(self) -> list[str]:
        headings = [simplified(cell) for cell in self.cells]
        if set(SIZES).isdisjoint(headings):  # beside a plain `k`, `k_size` may be a tile's or a filter's
            return [found[1] or found[2] if (found := _LONG_SIZE.fullmatch(h)) else h for h in headings]
        return headings

    @cached_property
    def width(self) -> int:
        return max((at + 1 for at, heading in enumerate(self.headings) if heading), default=0)

    @cached_property
    def conv_columns(self) -> dict[str, int]:
        """Empty for a table of matmuls, which may also give the convolutions that they came from."""
        is_matmul = set(SIZES) <= set(self.headings)
        return {} if is_matmul else conv_columns(self.headings)

    @cached_property
    def attention_columns(self) -> dict[str, int]:
        """Empty for a table of matmuls or of convolutions."""
        is_other = set(SIZES) <= set(self.headings) or self.conv_columns
        return {} if is_other else attention_columns(self.headings)

    @cached_property
    def size_columns(self) -> list[int]:
        """Where it has m, n and k, or the like of a convolution or an attention."""
        if self.attention_columns:
            return [self.attention_columns[size] for size in REQUIRED]
        if self.conv_columns:
            return [self.conv_columns[size] for size in "nck"]
        return [self.headings.index(size) for size in SIZES if size in self.headings]

    @property
    def is_whole(self) -> bool:
        return len(self.size_columns) == 3

    @cached_property
    def is_cutlass(self) -> bool:
        return {"provider", "operation"} <= set(self.headings) and bool({"a", "filter"} & set(self.headings))

    @cached_property
    def is_blas(self) -> bool:
        """Of hipblaslt-bench, rocblas-bench, hipblas-bench or their tuning tools."""
        has_rate = any(re.fullmatch("(hip|roc)blas(lt)?g(flops|bs)", heading) for heading in self.headings)
        return has_rate or {"transa", "lda", "computetype"} <= set(self.headings)

    @property
    def is_results(self) -> bool:
        """Results have a row for each kernel that was timed, among the program's other output."""
        return self.is_cutlass or self.is_blas


def find_header(text: str) -> Header | None:
    """The first line that has m, n and k, or else one with two of them for the error to point at."""
    lines = itertools.islice(re.finditer(r"[^\n]*\n?", text), _MOST_TITLE_LINES)
    numbered = [(number, line[0]) for number, line in enumerate(lines, 1)]
    for mark in _RESULT_MARKS:
        if (at := text.find(mark)) >= 0:
            start = text.rfind("\n", 0, at) + 1
            numbered.append((text.count("\n", 0, at) + 1, text[start : start + _LONGEST].partition("\n")[0]))
    headers = [
        Header(number, delimiter, tuple(next(split_rows(line.removeprefix("# "), delimiter), [])))
        for number, line in numbered
        if len(line) < _LONGEST and (len(_SIZE_WORD.findall(line)) >= 2 or _ATTENTION_WORD.search(line))
        for delimiter in _DELIMITERS
    ]
    # A title may well say "shapes by m n k", so columns of spaces are the last resort.
    best = max(headers, key=lambda header: (len(header.size_columns), header.delimiter != " "), default=None)
    return best if best and len(best.size_columns) >= 2 + (best.delimiter == " ") else None


def split_rows(text: str, delimiter: str) -> Any:
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+", "", text)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
