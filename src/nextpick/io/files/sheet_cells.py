"""The cells of a workbook's sheets as text, with what a spreadsheet has done to them undone or shown."""

import zipfile
from collections import defaultdict
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.file import File
from nextpick.io.files.sheet_layout import Merge, scan_sheets
from nextpick.io.files.text import tidy
from nextpick.runtime.progress import logger

if TYPE_CHECKING:
    from fastexcel import ExcelReader

XLS_MAGIC = b"\xd0\xcf\x11\xe0"  # which an .xlsx file with a password has too

_DAY_ZERO = "^(1899-12-31|1904-01-01) "  # the date that a time of day is given, in either of Excel's calendars
_EXACT_DIGITS = 15  # of a number in a spreadsheet
_LONG_NUMBER = r"^[0-9]{16,}$"
_DATE_CELL = r"^(\d{4})-(\d\d)-(\d\d) "
_DATE_TEXT = r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d"


def load_sheets(file: File) -> dict[str, pl.DataFrame]:
    """The cells of each of the `file`'s sheets that is visible and holds any, without the empty rows."""
    import fastexcel

    try:
        merges = None if file.read(len(XLS_MAGIC)) == XLS_MAGIC else scan_sheets(file)
        book = fastexcel.read_excel(file.read())
        if merges is None:
            merges = {name: [] for name in book.sheet_names}
        sheets = {name: _load_cells(book, name, merges[name]) for name in merges}
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError, fastexcel.FastExcelError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{file.where} is not an .xlsx workbook, or is damaged or protected: {reason}") from error
    return {name: cells for name, cells in sheets.items() if cells.height}


def with_true_dates(column: pl.Series, where: str) -> pl.Series:
    """The `column` of the sheet `where`, with day and month changed back if a spreadsheet has swapped them.

    One that opens dates in another country's order makes date cells of those up to the 12th, with day and month
    swapped, and leaves all later ones as text.
    """
    texts = _numbers(column, _DATE_TEXT)
    if texts.is_empty() or (texts.max_horizontal() <= 12).any():
        return column
    _, months, days = _numbers(column, _DATE_CELL)
    if days.equals(months) or (days > 12).any():
        return column
    # True dates of a month's first days would be spread over more months.
    true_months = set(texts.min_horizontal())
    if len(true_months.union(days)) > len(true_months.union(months)):
        return column
    logger.warning(
        "%s, column %r: the date cells have day and month swapped, beside texts such as %r that the spreadsheet could "
        "not read. They are swapped back. If they were right, make all of the column date cells.",
        where,
        column.name,
        column.filter(column.str.contains(_DATE_TEXT))[0],
    )
    return column.str.replace(_DATE_CELL, "${1}-${3}-${2} ")


def _numbers(column: pl.Series, pattern: str) -> pl.DataFrame:
    """A column for each group of the pattern, and a row for each cell that it matches."""
    return column.str.extract_groups(pattern).struct.unnest().cast(pl.Int32, strict=False).drop_nulls()


def _load_cells(book: "ExcelReader", name: str, merges: list[Merge]) -> pl.DataFrame:
    # With skip_rows=0 the empty rows at the top are kept, so that rows have the sheet's own numbers.
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible" or not sheet.width:
        return pl.DataFrame()
    cells = _with_rounding_shown(sheet.to_polars(), book, name)
    cells = _unmerged(cells, merges, first_column=sheet.selected_columns[0].absolute_index)
    return tidy(cells.select(pl.all().str.replace(_DAY_ZERO, "")))


def _with_rounding_shown(cells: pl.DataFrame, book: "ExcelReader", name: str) -> pl.DataFrame:
    """Numbers whose last digits the spreadsheet has lost, with an exponent, so that they cannot pass for exact ids."""
    suspects = list(filter(_may_be_rounded, cells))
    if not suspects:
        return cells
    # Only cells that are stored as numbers have a truth value. Long ids that are stored as text are exact.
    truths = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    for column in suspects:
        is_rounded = truths[column.name].is_not_null() & column.str.contains(_LONG_NUMBER).fill_null(False)
        spellings = {digits: f"{int(digits):.{_EXACT_DIGITS - 1}E}" for digits in column.filter(is_rounded).unique()}
        cells = cells.with_columns(column.replace(spellings).zip_with(is_rounded, column))
    return cells


def _may_be_rounded(column: pl.Series) -> bool:
    """Other programs store 16 digits exactly, while Excel turns the sixteenth into 0."""
    long = column.filter(column.str.contains(_LONG_NUMBER))
    return len(long) > 0 and ((long.str.len_bytes() > _EXACT_DIGITS + 1).any() or long.str.ends_with("0").all())


def _unmerged(cells: pl.DataFrame, merges: list[Merge], first_column: int) -> pl.DataFrame:
    """A merged cell's value in each of its rows, as for a customer beside the lines of an order."""
    source_rows: dict[int, list[int]] = defaultdict(lambda: list(range(cells.height)))  # by column
    for first_row, column, end_row in merges:
        if 0 <= column - first_column < cells.width:
            for row in range(first_row + 1, min(end_row, cells.height)):
                source_rows[column - first_column][row] = first_row
    return cells.with_columns(cells.to_series(column).gather(rows) for column, rows in source_rows.items())
