"""Frames to an Excel workbook, a row at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from nextpick.errors import InputError
from nextpick.io.cells.values import as_text
from nextpick.runtime.scratch_files import scratch_folder

MAX_ROWS = 1_048_575  # of a sheet, below its header
_MAX_CHARACTERS = 32_767  # of a cell
_ID_COLUMNS = ("user", "item", "similar")
_LONG_NUMBER = 10**11  # Excel shows a whole number from here on as 1E+11, and rounds it after 15 digits
_WIDTHS = {"reason": 60}  # in characters
_USUAL_WIDTH = 16
_ADVICE = "Nothing was written. Give a .csv or .parquet file"


def write_workbook(frames: Iterable[pl.DataFrame], names: list[str], stream: BinaryIO) -> Iterator[int]:
    """Write one sheet, and yield the number of rows of each frame as it is written. No cell is a formula.

    Args:
        frames: The rows.
        names: The frames' columns.
        stream: Gets the workbook, once all rows are known to fit.
    """
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with scratch_folder(Path(tempfile.gettempdir()), "nextpick-sheet-") as folder:
        options = {"constant_memory": True, "tmpdir": str(folder), "use_zip64": True}
        workbook = Workbook(stream, options)
        sheet = workbook.add_worksheet()
        try:
            _write_header(sheet, names, workbook.add_format({"bold": True}))
            yield from _write_rows(sheet, frames)
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError, such as a full disk
        finally:
            sheet.row_data_fh.close()


def _write_header(sheet: Any, names: list[str], style: Any) -> None:
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(names):
        sheet.set_column(column, column, _WIDTHS.get(name, _USUAL_WIDTH))
        _write_text(sheet, 0, column, name, style)


def _write_rows(sheet: Any, frames: Iterable[pl.DataFrame]) -> Iterator[int]:
    written = 0
    for frame in frames:
        if written + frame.height > MAX_ROWS:
            raise InputError(
                f"An Excel sheet holds {MAX_ROWS:,} rows, and there are more. {_ADVICE}, or ask for fewer."
            )
        cells = pl.DataFrame([_as_cells(column) for column in frame])
        for row, values in enumerate(cells.iter_rows(), written + 1):
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value)
        written += frame.height
        yield frame.height


def _as_cells(column: pl.Series) -> pl.Series:
    """Finite numbers, or text. Ids are always text, so that a column of them has one type."""
    if column.name in _ID_COLUMNS or not column.dtype.is_numeric():
        return _checked(as_text(column))
    if column.dtype.is_integer():
        return column
    numbers = column.cast(pl.String).cast(pl.Float64)  # or the float32 0.1 would be 0.100000001
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _checked(texts: pl.Series) -> pl.Series:
    if (texts.str.len_chars() > _MAX_CHARACTERS).any():
        raise InputError(f"An Excel cell holds {_MAX_CHARACTERS:,} characters, and {texts.name!r} has more. {_ADVICE}.")
    return texts


def _write_cell(sheet: Any, row: int, column: int, value: str | float | None) -> None:
    if value is None:
        return
    if isinstance(value, str):
        _write_text(sheet, row, column, value)
    elif abs(value) >= _LONG_NUMBER and value == int(value):
        _write_text(sheet, row, column, str(int(value)))
    else:
        sheet.write_number(row, column, value)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text, style)
