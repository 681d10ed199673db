"""Which row of a text file or a sheet names its columns, if any does."""

import re
from collections import Counter

import polars as pl

from nextpick.data.columns import find_usual
from nextpick.errors import InputError
from nextpick.io.cells.values import MISSING
from nextpick.questions import OpenQuestions, Question

HEAD_ROWS = 200  # that are looked at

_TIME = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d\d|1\d{9}(\d{3})?(\.\d+)?$")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_DIGITS = re.compile(r"\d+")


def find_header(rows: list[list[str]], given: tuple[str, ...], where: str) -> tuple[list[str], int]:
    """The names of the columns, and the position of the first row of data.

    Args:
        rows: The first ones that are not empty.
        given: The columns of a file that has no header.
        where: What to call the file.
    """
    position = header_position(rows)
    row = rows[position]
    # One option covers all the files of a command, so those that have a header keep it.
    if _folded(row) == _folded(list(given)) or not starts_with_data(rows, in_doubt=bool(given)):
        return row, position + 1
    width = max(index + 1 for cells in rows[position:] for index, cell in enumerate(cells) if cell)
    if not width <= len(given) <= max(map(len, rows)):
        raise _no_header(row[:width], width, given, where)
    unnamed = [""] * (len(row) - len(given))
    # Rows of data with empty cells look like titles, but are as wide as the others.
    start = next(index for index, cells in enumerate(rows) if len(cells) >= len(row))
    return [*map(str.strip, given), *unnamed], start


def header_position(rows: list[list[str]]) -> int:
    """The first row below any titles, which fill few cells."""
    filled = [1 + sum(map(bool, cells[1:])) for cells in rows]  # a saved row index has no name
    usual = sorted(filled)[len(filled) // 2]
    # One short of the usual count, so that a header that lacks a name is refused rather than skipped.
    needed = usual - 1 if usual > 3 else usual
    position = next(index for index, count in enumerate(filled) if count >= needed)
    # A row that only groups the columns has their names below it.
    is_followed_by_more = position + 2 < len(rows) and filled[position + 1] > filled[position]
    if is_followed_by_more and len(roles_in(rows[position + 1])) > 1:
        return position + 1
    return position


def roles_in(names: list[str]) -> set[str]:
    """Those of user, item and time for which one of the `names` is a usual one."""
    return {role for role in ("user", "item", "time") for name in names if find_usual([name], role, "")}


def starts_with_data(rows: list[list[str]], in_doubt: bool = False) -> bool:
    """Whether the one of the `rows` in the header's place is data. Words above words give the answer `in_doubt`."""
    row, *others = rows[header_position(rows) :]
    others = [other for other in others if other != row]
    columns = [(cell, _values_at(others, index)) for index, cell in enumerate(row) if cell not in MISSING]
    # The surest signs come first.
    if any(_TIME.match(cell) and any(map(_TIME.match, below)) for cell, below in columns):
        return True
    if roles_in(row) or any(_stands_out(cell, below) for cell, below in columns if below):
        return False
    return in_doubt or any(_blends_in(cell, below) for cell, below in columns)


def under_header(cells: pl.DataFrame, header: list[str], where: str) -> pl.DataFrame:
    """The `cells` of the file `where` under its `header`, less nameless columns and rows that repeat the header."""
    # A column without a name is a saved row index or the trace of a trailing separator.
    named = {position: name for position, name in enumerate(header) if name}
    names = Counter(_RECBOLE_TYPE.sub("", name) for name in named.values())
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{where} has two columns named {repeated[0]!r}. Rename or remove one.")
    if header[-1] == "" and cells[:, -1].count():
        raise InputError(f"{where}: the last column has no name, but holds {cells[:, -1].drop_nulls()[0]!r}.")
    if len(named) > 1:
        # Files that were joined end to end keep their byte order marks.
        repeats = (pl.nth(position).is_in([name, "\ufeff" + name]) for position, name in named.items())
        cells = cells.remove(*repeats)
    return cells.select(pl.nth(position).alias(name) for position, name in zip(named, names, strict=True))


def _values_at(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index] not in MISSING]


def _stands_out(cell: str, below: list[str]) -> bool:
    """A word above numbers or codes, anything else above times, or a product's code above its 0s and 1s."""
    if not _DIGITS.search(cell) and all(map(_DIGITS.search, below)):
        return True
    return all(map(_TIME.match, below)) or (len(cell) > 1 and set(below) <= {"0", "1"})


def _blends_in(cell: str, below: list[str]) -> bool:
    """Whether the cell is mostly digits, an email address, a hash above hashes, or spelt as `u7` is above `u12`."""
    digits = sum(map(str.isdigit, cell))
    is_hash = digits > 0 and len(cell) >= 8 and set(map(len, below)) == {len(cell)}
    spellings = {_DIGITS.sub("0", other) for other in below}
    return digits > len(cell) / 2 or "@" in cell[1:] or is_hash or _DIGITS.sub("0", cell) in spellings


def _folded(names: list[str]) -> list[str]:
    return [_RECBOLE_TYPE.sub("", name.strip()).casefold() for name in names if name]


def _no_header(row: list[str], width: int, given: tuple[str, ...], where: str) -> InputError:
    first_row = ", ".join(row)[:200]
    if width == 1:
        return InputError(
            f"{where} has no header: its first line, {first_row!r}, is a value. "
            "Put a line with the column's name above it, such as item or user."
        )
    if given:
        return InputError(
            f"{where} has {width} columns, but --header names {len(given)}: {','.join(given)}. "
            f"Its first row is {first_row!r}."
        )
    others = ["rating"] if width == 4 else [f"column_{number}" for number in range(3, width)]
    names = ["user", "item", *others, "time"][:width]
    text = (
        f"{where} has no header: its first row, {first_row!r}, is data. If it is the log, what are its {width} "
        "columns, in order? Any other table needs a line with their names."
    )
    return OpenQuestions([Question(text, [{"header": names}])])
