"""Tables of problems: people's own, and the results of the CUTLASS profiler and of BLAS bench programs."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.core import limits
from workbench.core.errors import Error
from workbench.problems.benchdnn.tokens import Token
from workbench.problems.readers import attention_fields, conv_fields
from workbench.problems.readers.fields import NUMBERS, FieldError, read_call
from workbench.problems.readers.source import UNTYPED, Entries, Source
from workbench.problems.readers.tables.cells import NumberReader
from workbench.problems.readers.tables.columns import Row, find_columns, follows_blas
from workbench.problems.readers.tables.header import HINT, Header, split_rows

_Rows = Iterator[tuple[Header, int, Row]]

# A last, blank row. It lands inside a cell only if a quote was left open.
_END = "\n\x1e"
_TOTALS = ("total", "totals", "grand total")
_TYPES = frozenset({"dtype", "intype", "atype", "quantized", "a", "filter"})
_SAMPLE_ROWS = 100


def refuse_headless(source: Source) -> None:
    """Rows of numbers are not a batch file, so a batch file's error would mislead."""
    if re.search(r"^\W*[0-9]+(?:\W+[0-9]+){2,}\W*$|^.*[,;\t].*[,;\t].*$", source.text[:1000], re.M):
        raise Error(f"{source.name} looks like a table, but has no header. {HINT}")


def read_table(source: Source, header: Header, dtypes: Sequence[str]) -> Entries:
    """`dtypes` are the alternatives that earlier options give a row with no types of its own."""
    if not header.is_whole:
        _columns(source, header, [])
    # A quote that a title leaves open must not swallow the table.
    body = "".join([*source.text.split("\n", header.line)[header.line :], _END])
    _check_length(source, header, body)
    cells = (
        cell
        for _, _, records in _tables(source, _rows(source, header, body))
        for _, record in records
        for field, cell in record.items()
        if field in NUMBERS or field in conv_fields.NUMBERS or field in attention_fields.NUMBERS
    )
    read_number = NumberReader(cells, has_comma_columns=header.delimiter == ",").read
    seen = set()
    for table, is_blas, records in _tables(source, _rows(source, header, body)):
        read = conv_fields.read_convolution if table.conv_columns else partial(read_call, is_blas=is_blas)
        read = attention_fields.read_attention_row if table.attention_columns else read
        for line, record in records:
            try:
                entries = [read(record, read_number, dtypes=dtypes[0])]
                if dtypes[1:] and "dt" in entries[0].settings and record.keys().isdisjoint(_TYPES):
                    entries += [read(record, read_number, dtypes=each) for each in dtypes[1:]]
            except FieldError as error:
                token = Token(record.get(error.field, ""), source.name, line)
                raise token.locate(Error(f"Column {error.field}: {error}")) from None
            except Error as error:
                raise Error(f"{source.name}, line {line}: {error}") from None
            for entry in entries:
                source.note_changes(entry)
                if table.is_results:
                    if entry.identity in seen:
                        continue
                    seen.add(entry.identity)
                yield Token(entry.descriptor.sizes, source.name, line), entry


def _check_length(source: Source, header: Header, body: str) -> None:
    """Counting rows is far quicker than reading them."""
    most = limits.PROBLEMS_IN_SET
    if body.count("\n") <= most:
        return
    mark, last = re.escape(header.delimiter), max(header.size_columns)
    number, cell = "(?=[\"'=+]*[0-9])", rf'(?:"[^"\n]*")?[^{mark}\n]*{mark} *'
    cells = "".join(number * (at in header.size_columns) + cell * (at < last) for at in range(last + 1))
    rows = re.finditer(
        rf"\n(?![\"{mark}]*(?:# |(?i:(?:grand )?totals?)\b[:\"]*{mark})) *{cells}", f"\n{body}"
    )
    if next(itertools.islice(rows, most, None), None):
        raise Error(f"{source.name} has more rows than the limit of {most:,} problems.")


def _tables(
    source: Source, rows: _Rows
) -> Iterator[tuple[Header, bool, Iterator[tuple[int, dict[str, str]]]]]:
    """Each table of the file, whether it follows BLAS, and its rows' lines and filled cells by field."""
    for header, group in itertools.groupby(rows, key=lambda row: row[0]):
        sample = list(itertools.islice(group, _SAMPLE_ROWS))
        columns = _columns(source, header, [row for *_, row in sample])
        records = _records(source, itertools.chain(sample, group), columns)  # noqa: B031
        first = list(itertools.islice(records, _SAMPLE_ROWS))
        yield header, follows_blas(header, [record for _, record in first]), itertools.chain(first, records)


def _records(source: Source, rows: _Rows, columns: dict[str, int]) -> Iterator[tuple[int, dict[str, str]]]:
    last = max(columns.values())
    for header, line, row in rows:
        if header.is_results and not any(row[last:]):
            source.note("These lines are cut short, and were left out: {}.", str(line))
        else:
            yield line, {field: row[at] for field, at in columns.items() if row[at]}


def _columns(source: Source, header: Header, sample: list[Row]) -> dict[str, int]:
    try:
        columns = header.conv_columns or header.attention_columns or find_columns(header, sample)
    except Error as error:
        raise Error(f"{source.name}, line {header.line}: {error}") from None
    unused = (at for at, heading in enumerate(header.headings) if heading and at not in columns.values())
    source.note("These columns were not used: {}.", *(header.cells[at].strip() for at in unused))
    if header.is_results and columns.keys().isdisjoint(_TYPES):
        source.note(UNTYPED)
    return columns


def _rows(source: Source, header: Header, body: str) -> _Rows:
    """Each row of sizes, with its header and its line. It has a cell for every heading."""
    reader, above = split_rows(body, header.delimiter), header.line
    next_line, is_after_gap, is_foreign = above + 1, False, False
    try:
        for cells in reader:
            line, next_line = next_line, above + reader.line_num + 1
            if cells and cells[-1].endswith(_END):
                next_line = line
                raise csv.Error("it never ends")
            row = [cell if cell.isalnum() else _clean(cell) for cell in cells]
            row += [""] * (len(header.cells) - len(row))
            sizes = [row[at] for at in header.size_columns]
            if not "".join(sizes).isdecimal() and sum(map(bool, row)) >= 3:
                again = (
                    header if tuple(cells) == header.cells else Header(line, header.delimiter, tuple(cells))
                )
                if again.is_whole:  # tables joined into one file
                    header, is_foreign = again, False
                    continue
                is_text = not any(cell[:1].isdigit() for cell in row) and any(again.headings)
                if again.is_results or (is_after_gap and is_text and not header.is_results):
                    source.note(
                        "The tables at these lines have no m, n and k, and were left out: {}.", str(line)
                    )
                    is_foreign = True
            is_after_gap = _is_remark(row, sizes, header)
            if not is_after_gap and not is_foreign:
                if not header.is_results:
                    _check_cells(row, header, Token(header.delimiter.join(cells), source.name, line))
                yield header, line, row
    except csv.Error as error:
        raise Error(
            f"{source.name}, line {next_line}: Cannot read the row: {error}. Is a quote left open?"
        ) from None


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b\ufeff")
    # Spreadsheets mark a number that is to stay text as ="4096" or '4096.
    return re.sub(r"""^="(.*)"$|^'([0-9]+)$""", r"\1\2", cell) if cell.startswith(("=", "'")) else cell


def _is_remark(row: Row, sizes: list[str], header: Header) -> bool:
    """An empty row, a rule, a comment, a total, a note in one cell, or a program's other output."""
    first = next(filter(None, row), "")
    if first.lower().rstrip(":") in _TOTALS or first.startswith("# "):
        return True
    if all(sizes) and sizes[0][0].isdigit() and not header.is_results:
        return False
    if header.is_results:
        return not all(re.fullmatch(r"[0-9][0-9.,]*", size) for size in sizes if size) or not any(sizes)
    filled = list(filter(None, sizes))
    is_note = len(filled) == 1 and not filled[0][0].isdigit() and sum(map(bool, row)) == 1
    return is_note or first.startswith("#") or not any(size.strip("-:=") for size in filled)


def _check_cells(row: Row, header: Header, token: Token) -> None:
    is_split = header.delimiter == "," and ",0" in token.text and _is_split(row)
    if is_split or any(row[header.width :]):
        trouble = (
            "A number seems split over two cells"
            if is_split
            else f"The row has more than {header.width} cells"
        )
        raise token.locate(Error(f"{trouble}. Quote what holds the delimiter, or write 4,096 as 4096."))


def _is_split(cells: list[str]) -> bool:
    """Whether an unquoted 4,096 has become two cells."""
    pairs = itertools.pairwise(cells)
    return any(
        cell[:1] == "0" and re.fullmatch("[1-9][0-9]{0,2},0[0-9]{2}", f"{b},{cell}") for b, cell in pairs
    )
