"""Excel workbooks to frames of text, which are then typed like a CSV file's."""

import logging
import zipfile
from pathlib import Path

import polars as pl

from nextpick.data.limits import check_workbook
from nextpick.data.text import HEAD_LINES, header_position, tidy, under_header
from nextpick.errors import InputError

log = logging.getLogger("nextpick")


def read_workbook(path: Path) -> pl.DataFrame:
    """The longest visible sheet, and any that continue it under the same header."""
    import fastexcel

    try:
        check_workbook(path)
        book = fastexcel.read_excel(path)
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
        cells = {sheet.name: tidy(sheet.to_polars()) for sheet in sheets if sheet.visible == "visible"}
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is not an .xlsx workbook, or is damaged or protected: {reason}") from error
    if not (filled := {name: own for name, own in cells.items() if own.height}):
        return pl.DataFrame()
    headers = {name: _header(own) for name, own in filled.items()}
    names = {name: {cell for cell in header if cell} for name, (header, _) in headers.items()}
    longest = max(filled, key=lambda name: filled[name].height)
    chosen = [name for name in filled if names[name] == names[longest]]
    if len(filled) > 1:
        log.info("%s: of %d sheets, reading %s.", path, len(filled), ", ".join(map(repr, chosen)))
    tables = [under_header(filled[name].slice(headers[name][1]), headers[name][0], path) for name in chosen]
    return pl.concat(tables, how="diagonal")


def _header(cells: pl.DataFrame) -> tuple[list[str], int]:
    """The names, and the first row below them."""
    rows = [[cell or "" for cell in row] for row in cells.head(HEAD_LINES).rows()]
    at = header_position(rows)
    return rows[at], at + 1
