"""Delimited text to frames. Cells are stripped, empty rows are left out, and no cell is typed."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from nextpick.errors import InputError
from nextpick.io.cells.values import MISSING
from nextpick.io.files.encodings import as_utf8
from nextpick.io.files.file import File
from nextpick.io.files.formulas import unescape_formulas
from nextpick.io.files.headers import HEAD_ROWS, find_header, under_header
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.quotes import swallows_rows
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import batches
from nextpick.runtime.progress import logger

_SEPARATORS = ",\t;|"
_BATCH_ROWS = 100_000
_MAX_HEADER_LINES = 20  # names that were wrapped in a spreadsheet take a few
_MAX_CELL_CHARACTERS = 2**26  # so that a quote which is never closed cannot fill the memory


def read_delimited(file: File, options: FileSettings) -> Part:
    """The table of a CSV `file` or the like, with every column as String. `options` may give encoding and header."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    file = as_utf8(file, options.encoding)
    if _has_double_colons(_head(file)):
        file = File.of_chunks(file.where, (lines.replace(b"::", b"\t") for lines in file.whole_lines()))
    head = _head(file)
    separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
    rows, spans = _head_rows(head, separator)
    if not rows:
        return Part(file.where, pl.DataFrame(), typed=False)
    if len(spans[0]) > _MAX_HEADER_LINES:
        raise _misplaced_quote(file, spans[0].start + 1, "it swallows the lines below")
    names, first_row = find_header(rows, options.header, file.where)
    check_shape(file.where, 0, len(names))
    skip = spans[first_row - 1].stop if first_row else spans[0].start
    if first_row > 1:
        logger.info("%s: the rows start on line %d; the titles above them are skipped.", file.where, skip + 1)
    if first_row and swallows_rows(names, separator, len(names)):
        raise _misplaced_quote(file, spans[first_row - 1].start + 1, "it swallows the lines below")
    schema = {str(number): pl.String for number in range(len(names))}
    is_padded = any("\0" in line for line in head)  # as in fixed-width exports

    def part_of(pieces: Iterator[pl.DataFrame]) -> Part:
        table = options.shelf.stacked(_named(cells, names, is_padded, file.where) for cells in pieces)
        return Part(file.where, table, typed=False, separator=separator)

    if not any(line.endswith("\r") or f'{separator} "' in line for line in head):
        scan = pl.scan_csv(
            file.content,
            has_header=False,
            separator=separator,
            skip_lines=skip,
            schema=schema,
            missing_columns="insert",
            glob=False,
        )
        with suppress(pl.exceptions.PolarsError, csv.Error):
            return part_of(_strict_cells(scan, file, separator))
    # The slower reader takes loose quoting, and names the line that it cannot take.
    loose = _loose_rows(file, separator, skip, len(names))
    filled_runs = iter(lambda: list(itertools.islice(loose, _BATCH_ROWS)), [])
    runs = itertools.chain([[]], filled_runs)  # a file with no rows still has its columns
    return part_of(pl.DataFrame(run, schema, orient="row") for run in runs)


def tidy(table: pl.DataFrame) -> pl.DataFrame:
    """Text cells stripped, marks such as NA as null, and no empty rows."""
    stripped = pl.all().str.strip_chars()
    return without_empty_rows(table.lazy().select(pl.when(~stripped.is_in(MISSING)).then(stripped)).collect())


def without_empty_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that hold a value."""
    if table.width and all(column.has_nulls() for column in table):
        return table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return table


def _named(cells: pl.DataFrame, header: list[str], is_padded: bool, where: str) -> pl.DataFrame:
    if is_padded:
        cells = cells.select(pl.all().str.strip_chars_end("\0 "))
    table = under_header(tidy(cells), header, where)
    escaped = [column.name for column in table if column.str.starts_with("'").any()]
    return table.with_columns(unescape_formulas(pl.col(name)) for name in escaped)


def _head(file: File) -> list[str]:
    with file.open_text() as stream:
        return list(itertools.islice(stream, HEAD_ROWS))


def _has_double_colons(head: list[str]) -> bool:
    """MovieLens separates its fields so."""
    counts = {line.count("::") for line in head if line.strip()}
    if len(counts) != 1 or counts == {0}:
        return False
    first_field = head[0].partition("::")[0]
    return not any(mark in first_field for mark in _SEPARATORS)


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


def _strict_cells(scan: pl.LazyFrame, file: File, separator: str) -> Iterator[pl.DataFrame]:
    has_quotes = any(b'"' in chunk for chunk in file.chunks())
    has_lines = pl.any_horizontal(pl.all().str.contains("\n", literal=True))
    for cells in batches(scan):
        long_rows = cells.filter(has_lines).fill_null("").iter_rows() if has_quotes else ()
        if any(swallows_rows(row, separator, cells.width) for row in long_rows):
            raise csv.Error("a misplaced quote has made several rows into one")
        yield cells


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
                    raise _misplaced_quote(file, line, f"the row runs on to line {last_line}")
                if is_too_long:
                    raise InputError(
                        f"{file.where}, line {line}: {len(row)} fields, but the header has {width}: "
                        f"{separator.join(row)[:200]!r}. Put quotes around values that hold {separator!r}."
                    )
                yield row[:width] + [""] * (width - len(row))
                line = last_line + 1
        except csv.Error as error:
            raise _misplaced_quote(file, line, str(error)) from error


def _misplaced_quote(file: File, line: int, reason: str) -> InputError:
    return InputError(
        f"{file.where}, line {line}: a quote is misplaced or never closed ({reason}). "
        "Remove it, or put the value in quotes and double those inside it."
    )
