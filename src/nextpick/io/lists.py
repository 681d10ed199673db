"""Reading recommendation files and truth files, whoever made them."""

from pathlib import Path

import polars as pl

from nextpick.data.columns import joined_names
from nextpick.data.ids import id_keys
from nextpick.errors import InputError
from nextpick.io.tables import TableSource, read_table


def read_lists(source: TableSource, where: str) -> pl.DataFrame:
    """The user, item and any event of a `source`, which errors call `where`.

    Rows come by rank, else by score, else in the file's order. A null item means "nothing".
    """
    table = read_columns(source, where, ("user", "item"), ("event", "rank", "score"))
    order = next((name for name in ("rank", "score") if name in table.columns), None)
    if order is None:
        return table
    numbers = table[order].str.strip_chars() if table[order].dtype == pl.String else table[order]
    numbers = numbers.cast(pl.Float64, strict=False).fill_nan(None)
    if len(wrong := (numbers.is_null() & table["item"].is_not_null()).arg_true()):
        value = table[order][wrong[0]]
        raise InputError(f"{where}, column {order!r}, row {wrong[0] + 1}: {value or ''!r} is not a number.")
    return table.with_columns(numbers).sort(order, descending=order == "score", nulls_last=True, maintain_order=True)


def read_columns(
    source: TableSource, where: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> pl.DataFrame:
    """The named columns, in lower case, with blank text as null. These names are fixed, so no usual ones stand in.

    Args:
        source: The files or the frame to read.
        where: What to call it in an error.
        required: The columns that it must have.
        optional: The columns that are read if it has them.
    """
    table = read_table(source)
    found = {name.strip().lower(): name for name in table.columns}
    for name in required:
        if name not in found:
            raise InputError(f"{where} has no {name!r} column. It has: {joined_names(table.columns)}.")
    wanted = [name for name in (*required, *optional) if name in found]
    table = pl.DataFrame([_cleaned(table[found[name]].rename(name), where) for name in wanted])
    for name in (name for name in ("user", "event") if name in wanted):
        empty = table[name].is_null() & (name == "user" or table["item"].is_not_null())
        if empty.any():
            raise InputError(f"{where}, column {name!r}, row {empty.arg_true()[0] + 1}: it is empty.")
    return table


def named(source: TableSource | None, otherwise: str) -> str:
    """What to call a `source` in an error: its path, or `otherwise` if it has none."""
    return str(source) if isinstance(source, str | Path) else otherwise


def _cleaned(column: pl.Series, where: str) -> pl.Series:
    if column.dtype.is_nested():
        raise InputError(f"{where}, column {column.name!r}: it needs one value a row, but holds {column.dtype}.")
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif not column.dtype.is_numeric():
        column = column.cast(pl.String)
        column = column.set((column.str.strip_chars() == "").fill_null(False), None)
    return id_keys(column) if column.name == "event" else column
