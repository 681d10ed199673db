"""Excel workbooks to frames of text, which are then typed like a CSV file's."""

import zipfile
from collections import defaultdict
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.file import File
from nextpick.io.files.headers import HEAD_ROWS, find_header, header_position, starts_with_data, under_header
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.sheet_layout import Merge, scan_sheets
from nextpick.io.files.text import read_delimited, tidy
from nextpick.runtime.progress import logger

if TYPE_CHECKING:
    from fastexcel import ExcelReader


_XLS_MAGIC = b"\xd0\xcf\x11\xe0"  # which an .xlsx file with a password has too
_ZIP_MAGIC = b"PK\x03\x04"
_DAY_ZERO = "1899-12-31 "  # the date that a time of day is given
_EXACT_DIGITS = 15  # of a number in a spreadsheet


def read_workbook(file: File, options: FileOptions) -> Part:
    """The `file`'s longest visible sheet, and any that continue it under the same header, which `options` may give."""
    sheets = {name: cells for name, cells in _load_sheets(file).items() if cells.height}
    if not sheets:
        return Part(file.where, pl.DataFrame(), typed=False)
    chosen = _choose_sheets(sheets)
    if len(sheets) > 1:
        logger.info("%s: of %d sheets, reading %s.", file.where, len(sheets), ", ".join(map(repr, chosen)))
    tables = []
    spellings: dict[str, str] = {}
    for name in chosen:
        where = f"{file.where}, sheet {name!r}" if len(sheets) > 1 else file.where
        header = find_header(_head(sheets[name]), options.header, where)
        cells = sheets[name].slice(header.first_data_row)
        table = under_header(cells, header.names, where)
        spellings = {column.lower(): column for column in table.columns} | spellings
        tables.append(table.rename({column: spellings[column.lower()] for column in table.columns}))
    return Part(file.where, pl.concat(tables, how="diagonal"), typed=False)


def read_xls(file: File, options: FileOptions) -> Part:
    """A workbook of the old kind, or the text that shop systems save under its extension so that Excel opens it.

    The `file` and the `options` go to the reader of whichever it is.
    """
    start = file.read(100)
    if start.startswith((_XLS_MAGIC, _ZIP_MAGIC)):
        return read_workbook(file, options)
    if start.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"<"):
        raise InputError(f"{file.where} is HTML or XML, not a workbook. Open it in Excel and save it as .xlsx.")
    return read_delimited(file, options)


def _load_sheets(file: File) -> dict[str, pl.DataFrame]:
    """The cells of each visible sheet, without the empty rows."""
    import fastexcel

    try:
        if file.read(len(_XLS_MAGIC)) == _XLS_MAGIC:
            book = fastexcel.read_excel(file.read())
            merges: dict[str, list[Merge]] = {name: [] for name in book.sheet_names}
        else:
            merges = scan_sheets(file)
            book = fastexcel.read_excel(file.read())
        return {name: _load_cells(book, name, merges[name]) for name in merges}
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError, fastexcel.FastExcelError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{file.where} is not an .xlsx workbook, or is damaged or protected: {reason}") from error


def _load_cells(book: "ExcelReader", name: str, merges: list[Merge]) -> pl.DataFrame:
    # With skip_rows=0 the empty rows at the top are kept, so that rows have the sheet's own numbers.
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return pl.DataFrame()
    cells = _with_rounding_shown(sheet.to_polars(), book, name)
    cells = _unmerged(cells, merges, first_column=sheet.selected_columns[0].absolute_index)
    return tidy(cells.with_columns(pl.all().str.strip_prefix(_DAY_ZERO)))


def _with_rounding_shown(cells: pl.DataFrame, book: "ExcelReader", name: str) -> pl.DataFrame:
    """Numbers whose last digits the spreadsheet has lost, with an exponent, so that they cannot pass for exact ids."""
    suspects = [column for column in cells if _may_be_rounded(column)]
    if not suspects:
        return cells
    # Only cells that are stored as numbers have a truth value. Long ids that are stored as text are exact.
    truths = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    for column in suspects:
        is_rounded = truths[column.name].is_not_null() & _is_long_number(column)
        spellings = {digits: f"{int(digits):.{_EXACT_DIGITS - 1}E}" for digits in column.filter(is_rounded).unique()}
        cells = cells.with_columns(column.replace(spellings).zip_with(is_rounded, column))
    return cells


def _is_long_number(column: pl.Series) -> pl.Series:
    return column.str.contains(rf"^[0-9]{{{_EXACT_DIGITS + 1},}}$").fill_null(False)


def _may_be_rounded(column: pl.Series) -> bool:
    """Other programs store 16 digits exactly, while Excel turns the sixteenth into 0."""
    long = column.filter(_is_long_number(column))
    return len(long) > 0 and ((long.str.len_bytes() > _EXACT_DIGITS + 1).any() or long.str.ends_with("0").all())


def _unmerged(cells: pl.DataFrame, merges: list[Merge], first_column: int) -> pl.DataFrame:
    """A merged cell's value in each of its rows, as for a customer beside the lines of an order."""
    by_position = defaultdict(list)
    for merge in merges:
        by_position[merge.column - first_column].append(merge)
    for position in by_position.keys() & range(cells.width):
        source_rows = list(range(cells.height))
        for merge in by_position[position]:
            for row in range(merge.first_row, min(merge.last_row + 1, cells.height)):
                source_rows[row] = merge.first_row
        cells = cells.with_columns(cells.to_series(position).gather(source_rows))
    return cells


def _choose_sheets(sheets: dict[str, pl.DataFrame]) -> list[str]:
    """The longest, those with its header, and those as wide that have no header and so may continue it."""
    heads = {name: _head(cells) for name, cells in sheets.items()}
    longest = max(sheets, key=lambda name: sheets[name].height)
    return [
        name
        for name, head in heads.items()
        if _names(head) == _names(heads[longest])
        or (sheets[name].width == sheets[longest].width and starts_with_data(head))
    ]


def _names(head: list[list[str]]) -> set[str]:
    return {cell.lower() for cell in head[header_position(head)] if cell}


def _head(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(HEAD_ROWS).rows()]
