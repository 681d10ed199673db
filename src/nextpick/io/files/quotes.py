"""Telling a cell of several lines from rows that a misplaced quote has swallowed.

A quote at the start of one cell and an inch mark at the end of a later one make valid CSV, so no parser objects.
What gives them away is that the lines between have the header's number of fields, and fields of one kind.
"""

import re
from collections import Counter
from collections.abc import Sequence

_MOST = 0.75
_MANY_LINES = 10
_LINE_END = re.compile(r"\r\n?|\n")
_DIGITS = re.compile(r"\d+")
_LETTERS = re.compile(r"[^\W\d]+")


def swallows_rows(row: Sequence[str], separator: str, width: int) -> bool:
    """Whether a cell of the `row` holds what were meant as further rows of `width` fields, parted by `separator`."""
    for position, cell in enumerate(row):
        first, *later = _LINE_END.split(cell)
        if not later:
            continue
        if width == 1:
            return any(map(str.strip, later))
        lines = [first, *filter(str.strip, later[:-1]), later[-1]]
        # The rows as they would be if the quotes meant nothing.
        rows = [line.split(separator) for line in lines]
        rows[0] = [*row[:position], *rows[0]]
        rows[-1] = [*rows[-1], *row[position + 1 :], *[""] * width]
        whole = [fields[:width] for fields in rows if len(fields) >= width and not any(fields[width:])]
        if len(whole) < _MOST * len(rows) or cell.count(separator) < width - 1:
            continue
        is_long = len(whole) >= _MANY_LINES and '"' not in cell
        ends_in_inches = cell[-1].isdigit() and width > 2 and len(whole) > 2
        columns = [column for index, column in enumerate(zip(*whole, strict=True)) if index != position]
        if is_long or ends_in_inches or any(map(_is_of_one_kind, columns)):
            return True
    return False


def _is_of_one_kind(column: Sequence[str]) -> bool:
    """Whether the first field is a number, a date or a code, and most others are spelt like it."""
    shapes = [_LETTERS.sub("a", _DIGITS.sub("0", field)) for field in column]
    return "0" in shapes[0] and Counter(shapes)[shapes[0]] >= _MOST * len(shapes)
