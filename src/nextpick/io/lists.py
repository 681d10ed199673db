"""Reading recommendation files and truth files, whoever made them. Columns are found as in a log."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from nextpick.data.columns import NONE, Columns, bare_name, find_column, require_column
from nextpick.data.ids import id_keys
from nextpick.errors import InputError
from nextpick.io.cells.numbers import Decimals, to_numbers
from nextpick.io.cells.times import parse_times
from nextpick.io.files.parts import FileOptions
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.tables import naming_the_file, stack
from nextpick.runtime.progress import counted, logger

_ORDERS = {"rank": ("rank", "position", "ranking", "slot"), "score": ("score", "probability", "relevance")}
_AMOUNTS = ("price", "quantity")
_USUAL_NAMES = Columns()


def read_lists(source: TableSource, where: str, columns: Columns = _USUAL_NAMES, dated: bool = False) -> pl.DataFrame:
    """The user, item and any event of a `source`, which errors call `where`, and if it is `dated`, any time.

    Rows come by rank, else by score, else in the file's order. A null item means "nothing". The names in `columns`
    are tried first.
    """
    table = read_columns(source, where, ("user", "item"), ("event", *_ORDERS, *["time"] * dated), columns)
    _check_filled(table, where, "user", "event", "time")
    order = next((name for name in _ORDERS if name in table.columns), None)
    if order is None:
        return table
    if len(empty := (table[order].is_null() & table["item"].is_not_null()).arg_true()):
        raise InputError(f"{where}, column {order!r}, row {empty[0] + 1}: '' is not a number.")
    return table.sort(order, descending=order == "score", nulls_last=True, maintain_order=True)


def read_truth(source: TableSource, where: str, columns: Columns, priced: bool = False) -> pl.DataFrame:
    """What happened, less guests and returns: user, item, any event and quantity, and if it is `priced`, any price.

    `source`, `where` and `columns` are as for `read_lists`.
    """
    table = read_columns(source, where, ("user", "item"), ("event", "quantity", *["price"] * priced), columns)
    _check_filled(table, where, "event")
    unwanted = {"with no user": pl.col("user").is_null()}
    if "quantity" in table.columns:
        unwanted["with a quantity of 0 or less"] = (pl.col("quantity") <= 0).fill_null(False)
    for description, condition in unwanted.items():
        kept = table.filter(~condition)
        if len(kept) < len(table):
            logger.info("%s: left out %s %s.", where, counted(len(table) - len(kept), "row"), description)
        table = kept
    return table


def read_columns(
    source: TableSource, where: str, required: tuple[str, ...], optional: tuple[str, ...], columns: Columns
) -> pl.DataFrame:
    """The columns with these roles, typed and under the roles' names, with blank text as null.

    Args:
        source: The files or the frame to read.
        where: What to call it in an error.
        required: The roles that it must have.
        optional: The roles that are read if it has them.
        columns: The user's names for any of them, and how to read the files.
    """
    parts = read_parts(source, FileOptions(columns.encoding))
    if len(parts) == 1:
        parts = [replace(parts[0], where=where)]
    table = stack([part.table for part in parts])
    found = {role: require_column(table.columns, role, columns, where, strict=False) for role in required}
    found |= {role: name for role in optional if (name := _optional_column(table.columns, role, columns, where))}
    if "rank" in found:
        found.pop("score", None)
    decimals = Decimals(tuple(parts), columns.decimal)
    with naming_the_file(parts, {}):
        return pl.DataFrame(
            [_typed(table[name], role, where, decimals, columns).rename(role) for role, name in found.items()]
        )


def named(source: TableSource | None, otherwise: str) -> str:
    """What to call a `source` in an error: its path, or `otherwise` if it has none."""
    return str(source) if isinstance(source, str | Path) else otherwise


def _optional_column(names: list[str], role: str, columns: Columns, where: str) -> str | None:
    if role in _ORDERS:
        return next((name for usual in _ORDERS[role] for name in names if bare_name(name) == usual), None)
    return None if getattr(columns, role) == NONE else find_column(names, role, columns, where)


def _typed(column: pl.Series, role: str, where: str, decimals: Decimals, columns: Columns) -> pl.Series:
    if column.dtype.is_nested():
        raise InputError(f"{where}, column {column.name!r}: it needs one value a row, but holds {column.dtype}.")
    if role == "time":
        return parse_times(column, columns.time_format)[0]
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif not column.dtype.is_numeric():
        column = column.cast(pl.String)
        column = column.set((column.str.strip_chars() == "").fill_null(False), None)
    if role in _ORDERS:  # may be infinite, unlike an amount
        plain = column.cast(pl.Float64, strict=False).fill_nan(None)
        return plain if plain.count() == column.count() else to_numbers(column, decimals).cast(pl.Float64)
    if role in _AMOUNTS:
        return to_numbers(column, decimals).cast(pl.Float64)
    return id_keys(column) if role == "event" else column


def _check_filled(table: pl.DataFrame, where: str, *roles: str) -> None:
    """A row with no item needs only its user."""
    for role in (role for role in roles if role in table.columns):
        empty = table[role].is_null() & (role == "user" or table["item"].is_not_null())
        if empty.any():
            raise InputError(f"{where}, column {role!r}, row {empty.arg_true()[0] + 1}: it is empty.")
