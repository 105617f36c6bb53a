"""CSV and TSV tables of matmul shapes."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.core import limits
from workbench.core.errors import Error
from workbench.graph.dtypes import spell_dtype
from workbench.problems.cells import NumberReader
from workbench.problems.descriptors import make_label
from workbench.problems.drivers import Entry
from workbench.problems.matmul import matmul_of
from workbench.problems.options import Settings, read_list
from workbench.problems.tokens import Token

_SIZES = ("m", "n", "k")
_NUMBERS = (*_SIZES, "batch", "count")
# Each column's headings, best first, without spaces or punctuation.
_HEADINGS = {
    **{size: (size,) for size in _SIZES},
    "batch": ("batch", "batchsize", "batchcount", "b"),
    "dtype": ("dtype", "datatype", "dt", "precision"),
    "name": ("name", "layer", "layername", "label"),
    "count": ("count", "counts", "calls", "occurrences", "weight"),
}
_LAYOUT_HEADING = re.compile(r"trans|layout|[swd]tag|ld[abcd]$|[ab]t$")
_SIZE_LETTER = re.compile(r"\b[mnk]\b", re.IGNORECASE)
# A last, blank row. It lands inside a cell only if a quote was left open.
_END = "\n\x1e"
_ROW = re.compile(r"[0-9][^\n]*\n")
_NO_SETTINGS: Settings = {}
_DELIMITERS = "\t;,| "
_MOST_TITLE_LINES = 200
_DTYPES = {"fp32": "f32", "float": "f32", "single": "f32", "fp16": "f16", "half": "f16", "bfp16": "bf16"}
_DTYPES |= {"fp64": "f64", "double": "f64", "i8": "s8", "i32": "s32", "fp8": "f8_e4m3"}
_HEADER_HINT = "A table of shapes needs a header with the columns m, n and k."


class Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]

    @property
    def sizes_found(self) -> int:
        return len(set(self.headings) & set(_SIZES))


def find_header(text: str) -> Header | None:
    """The first line that has m, n and k; or else, for the error's sake, one that has two of them."""
    lines = itertools.islice(re.finditer(r"[^\n]*\n?", text), _MOST_TITLE_LINES)
    headers = [
        Header(number, delimiter, _headings(next(_rows(line[0].removeprefix("# "), delimiter), [])))
        for number, line in enumerate(lines, 1)
        if len(line[0]) < 10_000 and len(_SIZE_LETTER.findall(line[0])) >= 2
        for delimiter in _DELIMITERS
    ]
    # A title may well say "shapes by m n k", so columns of spaces are the last resort.
    best = max(headers, key=lambda header: (header.sizes_found, header.delimiter != " "), default=None)
    return best if best and best.sizes_found >= 2 + (best.delimiter == " ") else None


def refuse_headless(text: str, source: str) -> None:
    """Rows of numbers are no batch file, and the error for one would mislead."""
    if re.search(r"^\W*[0-9]+(?:\W+[0-9]+){2,}\W*$|^.*[,;\t].*[,;\t].*$", text[:1000], re.M):
        raise Error(f"{source} looks like a table, but has no header. {_HEADER_HINT}")


def read_table(text: str, source: str, header: Header) -> Iterator[tuple[Token, Entry]]:
    # A quote that a title leaves open must not swallow the table.
    body = "".join([*text.split("\n", header.line)[header.line :], _END])
    most = limits.PROBLEMS_IN_SET
    # Counting lines is far quicker than reading them. The margin is for remarks.
    if body.count("\n") > most and next(
        itertools.islice(_ROW.finditer(body), most + _MOST_TITLE_LINES, None), None
    ):
        raise Error(f"{source} has more rows than the limit of {most:,} problems.")
    cells = (record.get(name, "") for _, record in _records(body, source, header) for name in _NUMBERS)
    numbers = NumberReader(cells, has_comma_columns=header.delimiter == ",")
    for line, record in _records(body, source, header):
        values, settings, name = {"batch": 1, "count": 1}, _NO_SETTINGS, "m"
        try:
            for name in _NUMBERS:
                if name in record:
                    values[name] = numbers.read(record[name])
                elif name in _SIZES:
                    raise Error("It is empty.")
            if (name := "dtype") in record:
                settings = _dtype_settings(record[name])
        except Error as error:
            raise Token(record.get(name, ""), source, line).locate(Error(f"Column {name}: {error}")) from None
        batch = () if values["batch"] == 1 else (values["batch"],)
        m, n, k, label = (
            values["m"],
            values["n"],
            values["k"],
            make_label(record.get("name", ""), values["count"]),
        )
        descriptor = matmul_of((*batch, m, k), (*batch, k, n), label)
        yield Token(descriptor.sizes, source, line), Entry(descriptor, settings)


def _records(body: str, source: str, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row of sizes, as its line and its filled cells by column."""
    reader, line = _rows(body, header.delimiter), header.line + 1
    columns, width = _columns(header, source), _width(header.headings)
    try:
        for cells in reader:
            if cells and cells[-1].endswith(_END):
                raise csv.Error("it never ends")
            cells = [cell if cell.isalnum() else _clean(cell) for cell in cells]
            record = {name: cells[at] for name, at in columns.items() if at < len(cells) and cells[at]}
            is_numeric = record.get("m", "").isdecimal()
            again = None if is_numeric else Header(line, header.delimiter, _headings(cells))
            if again and again.sizes_found == 3:  # tables joined into one file
                columns, width = _columns(again, source), _width(again.headings)
            elif not _is_remark(cells, record):
                row = header.delimiter.join(cells)
                is_split = header.delimiter == "," and ",0" in row and _is_split(cells)
                if is_split or any(cells[width:]):
                    trouble = (
                        "A number seems split over two cells"
                        if is_split
                        else f"The row has more than {width} cells"
                    )
                    hint = "Quote what holds the delimiter, or write 4,096 as 4096."
                    raise Token(row, source, line).locate(Error(f"{trouble}. {hint}"))
                yield line, record
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Error(f"{source}, line {line}: Cannot read the row: {error}. Is a quote left open?") from None


def _rows(text: str, delimiter: str) -> Any:
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+", "", text)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b\ufeff")
    # Spreadsheets mark a number that is to stay text as ="4096" or '4096.
    return re.sub(r"""^="(.*)"$|^'([0-9]+)$""", r"\1\2", cell) if cell.startswith(("=", "'")) else cell


def _headings(cells: list[str]) -> list[str]:
    """`M (rows)` and `# m` are both `m`."""
    return [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in cells]


def _width(headings: list[str]) -> int:
    return max(at for at, heading in enumerate(headings) if heading) + 1


def _columns(header: Header, source: str) -> dict[str, int]:
    where, columns = f"{source}, line {header.line}", {}
    for name, spellings in _HEADINGS.items():
        heading = next((each for each in spellings if each in header.headings), None)
        if heading is None and name in _SIZES:
            raise Error(f"{where}: The header has no column {name}. {_HEADER_HINT}")
        if heading and header.headings.count(heading) > 1:
            raise Error(f"{where}: The header has the column {heading} twice.")
        if heading:
            columns[name] = header.headings.index(heading)
    if ignored := [heading for heading in header.headings if _LAYOUT_HEADING.match(heading)]:
        warnings.warn(
            f"{where}: A table sets no layouts, so {', '.join(ignored)} had no effect.", stacklevel=2
        )
    return columns


def _is_remark(cells: list[str], record: dict[str, str]) -> bool:
    """An empty row, a rule, a comment, a total, or a note in one cell."""
    sizes = [record[name] for name in _SIZES if name in record]
    first = next(filter(None, cells), "")
    if first.lower().rstrip(":") in ("total", "totals", "grand total") or first.startswith("# "):
        return True
    if len(sizes) == 3 and sizes[0][0].isdigit():
        return False
    is_note = len(sizes) == 1 and not sizes[0][0].isdigit() and sum(map(bool, cells)) == 1
    return is_note or first.startswith("#") or not any(size.strip("-:=") for size in sizes)


def _is_split(cells: list[str]) -> bool:
    """Whether an unquoted 4,096 has become two cells."""
    pairs = itertools.pairwise(cells)
    return any(
        cell[:1] == "0" and re.fullmatch("[1-9][0-9]{0,2},0[0-9]{2}", f"{b},{cell}") for b, cell in pairs
    )


@lru_cache(maxsize=64)
def _dtype_settings(text: str) -> Settings:
    if text.lower() == "tf32":
        return {"dt": read_list("dt", "f32"), "attr-fpmath": ("tf32",)}
    names = (
        re.sub(r"^(torch|np|numpy)\.|\s", "", name) for name in text.lower().replace(",", "?").split(":")
    )
    return {"dt": read_list("dt", ":".join(_DTYPES.get(name, spell_dtype(name)) for name in names))}
