"""Delimited text to frames. Cells are stripped, empty rows are left out, and no cell is typed."""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl

from nextpick.errors import InputError
from nextpick.io.cells.values import MISSING
from nextpick.io.files.encodings import check_utf8, read_as_utf8
from nextpick.io.files.file import File
from nextpick.io.files.formulas import unescape_formulas
from nextpick.io.files.headers import HEAD_ROWS, find_header, under_header
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.quotes import swallows_rows
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import batches
from nextpick.runtime.progress import logger

_SEPARATORS = ",\t;|"
_BATCH_ROWS = 100_000
_MAX_HEADER_LINES = 20  # names that were wrapped in a spreadsheet take a few
_OTHER_FORMATS = {
    b"PK\x03\x04": "an .xlsx workbook or a .zip archive",
    b"\xd0\xcf\x11\xe0": "an .xls workbook",
    b"PAR1\x15": "a .parquet file",
}


def read_delimited(file: File, options: FileOptions) -> Part:
    """The table of a CSV `file` or the like, with every column as String. `options` may give encoding and header."""
    start = file.read(8)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file.where} is not text, but {kind}. Give it that extension.")
    return read_as_utf8(lambda text: _read_utf8(text, options), file, options.encoding)


def tidy(table: pl.DataFrame) -> pl.DataFrame:
    """Text cells stripped, marks such as NA as null, and no empty rows."""
    return without_empty_rows(table.lazy().with_columns(_stripped()).collect())


def without_empty_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that hold a value."""
    if table.width and all(column.has_nulls() for column in table):
        return table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return table


def _stripped() -> pl.Expr:
    stripped = pl.col(pl.String).str.strip_chars()
    return pl.when(~stripped.is_in(MISSING)).then(stripped)


def _read_utf8(file: File, options: FileOptions) -> Part:
    head = _head(file)
    if _has_double_colons(head):
        file = File.of_chunks(file.where, (lines.replace(b"::", b"\t") for lines in file.whole_lines()))
        head = _head(file)
    separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
    rows, spans = _head_rows(head, separator)
    if not rows:
        return Part(file.where, pl.DataFrame(), typed=False)
    if len(spans[0]) > _MAX_HEADER_LINES:
        raise _stray_quote(file, spans[0].start + 1, "it swallows the lines below")
    header = find_header(rows, options.header, file.where)
    check_shape(file.where, 0, len(header.names))
    first_row = header.first_data_row if header.is_given else header.first_data_row - 1
    skip = spans[first_row].start
    is_padded = any("\0" in line for line in head)  # as in fixed-width exports

    def table_of(pieces: Iterator[pl.DataFrame]) -> pl.DataFrame:
        rows = pieces if header.is_given else _without_first_row(pieces)
        return options.shelf.stacked(_named(cells, header.names, is_padded, file.where) for cells in rows)

    table = _read_cells(table_of, file, head, separator, skip, len(header.names))
    if first_row:
        logger.info("%s: the table starts on line %d; the lines above it are skipped.", file.where, skip + 1)
    return Part(file.where, table, typed=False, separator=separator)


def _without_first_row(pieces: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for piece in pieces:
        yield piece.slice(1)
        if piece.height:
            break
    yield from pieces


def _named(cells: pl.DataFrame, header: list[str], is_padded: bool, where: str) -> pl.DataFrame:
    if is_padded:
        cells = tidy(cells.with_columns(pl.all().str.strip_chars_end("\0")))
    table = under_header(without_empty_rows(cells), header, where)
    escaped = [column.name for column in table if column.str.starts_with("'").any()]
    return table.with_columns(unescape_formulas(pl.col(name)) for name in escaped)


def _head(file: File) -> list[str]:
    with file.open_text() as stream:
        return list(itertools.islice(stream, HEAD_ROWS))


def _has_double_colons(head: list[str]) -> bool:
    """MovieLens separates its fields so."""
    counts = {line.count("::") for line in head if line.strip()}
    return len(counts) == 1 and counts != {0} and not any(mark in head[0].partition("::")[0] for mark in _SEPARATORS)


def _fit(head: list[str], separator: str) -> tuple[int, int]:
    """How many lines the separator cuts into one same number of fields, and that number."""
    widths = Counter(len(row) for row in csv.reader(head, delimiter=separator, skipinitialspace=True) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _head_rows(head: list[str], separator: str) -> tuple[list[list[str]], list[range]]:
    """The rows that are not empty, and the lines that each takes."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = []
    spans = []
    start = 0
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].lower().startswith("sep="):
            rows.append(cells)
            spans.append(range(start, reader.line_num))
        start = reader.line_num
    return rows, spans


def _read_cells(
    gather: Callable[[Iterator[pl.DataFrame]], pl.DataFrame],
    file: File,
    head: list[str],
    separator: str,
    skip: int,
    width: int,
) -> pl.DataFrame:
    """Gather the stripped cells after the first `skip` lines. That includes the header, which has the full width."""
    schema = {f"column_{number}": pl.String for number in range(1, width + 1)}
    if not any(line.endswith("\r") or f'{separator} "' in line for line in head):
        scan = pl.scan_csv(
            file.content, has_header=False, separator=separator, skip_lines=skip, schema=schema, glob=False
        )
        try:
            return gather(_strict_cells(scan, file, separator))
        except (pl.exceptions.PolarsError, _SwallowedRows):
            check_utf8(file)
    # The slower reader takes loose quoting, and names the line that it cannot take.
    rows = _loose_rows(file, separator, skip, width)
    runs = itertools.chain([[]], iter(lambda: list(itertools.islice(rows, _BATCH_ROWS)), []))
    return gather(pl.DataFrame(run, schema, orient="row").with_columns(_stripped()) for run in runs)


class _SwallowedRows(Exception):
    """A stray quote has made several rows into one."""


def _strict_cells(scan: pl.LazyFrame, file: File, separator: str) -> Iterator[pl.DataFrame]:
    has_quotes = any(b'"' in chunk for chunk in file.chunks())
    has_lines = pl.any_horizontal(pl.all().str.contains("\n", literal=True))
    for cells in batches(scan):
        long_rows = cells.filter(has_lines).fill_null("").iter_rows() if has_quotes else ()
        if any(swallows_rows(row, separator, cells.width) for row in long_rows):
            raise _SwallowedRows
        yield cells.select(_stripped())


def _loose_rows(file: File, separator: str, skip: int, width: int) -> Iterator[list[str]]:
    with file.open_text() as stream:
        lines = itertools.islice(stream, skip, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = skip + 1
        try:
            for row in reader:
                last_line = skip + reader.line_num
                is_too_long = any(cell.strip() for cell in row[width:])
                if last_line > line and (is_too_long or swallows_rows(row, separator, width)):
                    raise _stray_quote(file, line, f"the row runs on to line {last_line}")
                if is_too_long:
                    raise InputError(
                        f"{file.where}, line {line}: {len(row)} fields, but the header has {width}: "
                        f"{separator.join(row)[:200]!r}. Put quotes around values that hold {separator!r}."
                    )
                yield row[:width] + [""] * (width - len(row))
                line = last_line + 1
        except csv.Error as error:
            raise _stray_quote(file, line, str(error)) from error


def _stray_quote(file: File, line: int, reason: str) -> InputError:
    return InputError(
        f"{file.where}, line {line}: a quote is misplaced or never closed ({reason}). "
        "Remove it, or put the value in quotes and double those inside it."
    )
