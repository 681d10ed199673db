"""Which row of a text file or a sheet names its columns, if any does."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

import polars as pl

from nextpick.errors import InputError
from nextpick.io.cells.values import MISSING

HEAD_ROWS = 200  # that are looked at

_NAME_WORDS = {"user", "item", "customer", "product", "article", "session", "sku", "id", "date", "time", "month"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")  # also within CustomerID
_TIME = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d|1\d{9}(\d{3})?(\.\d+)?$")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Header:
    """The names of the columns, and where the rows of data start."""

    names: list[str]
    first_data_row: int
    is_given: bool = False  # by the user, for a file that has none


class _Row(Enum):
    NAMES = auto()
    DATA = auto()
    UNCLEAR = auto()


def find_header(rows: list[list[str]], given: tuple[str, ...], where: str) -> Header:
    """The header among the first `rows` of the file `where` that are not empty.

    `given` names the columns of a file that has none.
    """
    wanted = [name.strip() for name in given]
    position = header_position(rows)
    if wanted and _folded(rows[position]) == _folded(wanted):
        return Header(rows[position], position + 1)
    kind = _judge(rows[position], rows[position + 1 :])
    # One option covers all the files of a command, so those that have a header keep it.
    if kind is _Row.NAMES or (kind is _Row.UNCLEAR and not wanted):
        return Header(rows[position], position + 1)
    # Rows of data with empty cells look like titles.
    while position and _is_sparse_data(rows[position - 1], rows[position:]):
        position -= 1
    width = max(map(_width, rows[position:]))
    if not wanted or not width <= len(wanted) <= max(map(len, rows[position:])):
        raise _no_header(rows[position], width, wanted, where)
    unnamed = [""] * (len(rows[position]) - len(wanted))
    return Header(wanted + unnamed, position, is_given=True)


def header_position(rows: list[list[str]]) -> int:
    """The first row below any titles, which fill few cells."""
    filled = [1 + sum(map(bool, cells[1:])) for cells in rows]  # a saved row index has no name
    usual = sorted(filled)[len(filled) // 2]
    # One short of the usual count, so that a header that lacks a name is refused rather than skipped.
    needed = usual - 1 if usual > 3 else usual
    position = next(index for index, count in enumerate(filled) if count >= needed)
    if _has_second_tier(rows, position, filled):
        return position + 1
    return position


def starts_with_data(rows: list[list[str]]) -> bool:
    """Whether the row that stands in the header's place is clearly data."""
    position = header_position(rows)
    return _judge(rows[position], rows[position + 1 :]) is _Row.DATA


def under_header(cells: pl.DataFrame, header: list[str], where: str) -> pl.DataFrame:
    """The `cells` of the file `where` under its `header`, less nameless columns and rows that repeat the header."""
    # A column without a name is a saved row index or the trace of a trailing separator.
    named = [(position, name) for position, name in enumerate(header) if name]
    names = Counter(_RECBOLE_TYPE.sub("", name) for _, name in named)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{where} has two columns named {repeated[0]!r}. Rename or remove one.")
    if header[-1] == "" and cells[:, -1].count():
        raise InputError(f"{where}: the last column has no name, but holds {cells[:, -1].drop_nulls()[0]!r}.")
    table = cells.select(pl.nth(position).alias(name) for position, name in named)
    if table.width > 1:
        first, *others = table.columns
        # Files that were joined end to end keep their byte order marks.
        repeats = pl.nth(0).eq_missing(first) | pl.nth(0).eq_missing("\ufeff" + first)
        matches = [pl.nth(index).eq_missing(name) for index, name in enumerate(others, start=1)]
        table = table.filter(~pl.all_horizontal(repeats, *matches))
    return table.rename(dict(zip(table.columns, names, strict=True)))


def _has_second_tier(rows: list[list[str]], position: int, filled: list[int]) -> bool:
    """Whether the row only groups the columns, and the next one names them."""
    if position + 2 >= len(rows) or filled[position + 1] <= filled[position]:
        return False
    lower = rows[position + 1]
    return not any(map(_DIGITS.search, lower)) and sum(map(_is_usual_name, lower)) > 1


def _judge(row: list[str], rows_below: list[list[str]]) -> _Row:
    """Compare each cell with those below it. The surest signs come first."""
    others = [other for other in rows_below if other != row]
    columns = [
        (cell, [other[index] for other in others if index < len(other) and other[index] not in MISSING])
        for index, cell in enumerate(row)
        if cell not in MISSING
    ]
    if any(_TIME.match(cell) and _mostly_times(below) for cell, below in columns):
        return _Row.DATA
    if any(_is_usual_name(cell) or _stands_out(cell, below) for cell, below in columns):
        return _Row.NAMES
    if any(_is_code(cell) or _blends_in(cell, below) for cell, below in columns):
        return _Row.DATA
    return _Row.UNCLEAR


def _mostly_times(cells: list[str]) -> bool:
    return sum(_TIME.match(cell) is not None for cell in cells) > len(cells) / 2


def _is_usual_name(cell: str) -> bool:
    words = {word.lower() for word in _WORD.findall(cell)}
    return bool(words & _NAME_WORDS) and not _DIGITS.search(cell) and "@" not in cell


def _stands_out(cell: str, below: list[str]) -> bool:
    """A word above numbers or codes, anything else above times, or a product's code above its 0s and 1s."""
    if not below:
        return False
    if not _DIGITS.search(cell) and all(map(_DIGITS.search, below)):
        return True
    if all(map(_TIME.match, below)):
        return not _TIME.match(cell)
    return len(cell) > 1 and set(below) <= {"0", "1"}


def _is_code(cell: str) -> bool:
    return " " not in cell and sum(map(str.isdigit, cell)) > len(cell) / 2


def _blends_in(cell: str, below: list[str]) -> bool:
    """Whether the cell is spelt like those below: `u7` above `u12`, a hash above hashes, or an email address."""
    if "@" in cell:
        return any("@" in other for other in below)
    if not _DIGITS.search(cell):
        return below.count(cell) > 1
    is_hash = len(cell) >= 8 and {len(other) for other in below} == {len(cell)}
    return is_hash or _DIGITS.sub("0", cell) in {_DIGITS.sub("0", other) for other in below}


def _is_sparse_data(row: list[str], rows_below: list[list[str]]) -> bool:
    return len(row) == len(rows_below[0]) and _judge(row, rows_below) is _Row.DATA


def _width(row: list[str]) -> int:
    """Up to the last cell that is filled."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _folded(names: list[str]) -> list[str]:
    return [_RECBOLE_TYPE.sub("", name).casefold() for name in names if name]


def _no_header(row: list[str], width: int, wanted: list[str], where: str) -> InputError:
    first_row = ", ".join(row[:width])[:200]
    if width == 1:
        return InputError(
            f"{where} has no header: its first line, {first_row!r}, is a value. "
            "Put a line with the column's name above it, such as item or user."
        )
    if wanted:
        return InputError(
            f"{where} has {width} columns, but --header names {len(wanted)}: {','.join(wanted)}. "
            f"Its first row is {first_row!r}."
        )
    example = "user,item,time" if width == 3 else "user,item,rating,time"
    return InputError(
        f"{where} has no header: its first row, {first_row!r}, is data. "
        f"Name its {width} columns in order with --header, as in --header {example}."
    )
