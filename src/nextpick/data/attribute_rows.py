"""The rows of a user's table of attributes, put in the order and the types of a stored one."""

import re

import numpy as np
import polars as pl

from nextpick.data.ids import Ids
from nextpick.data.item_changes import ALWAYS, AS_OF
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array

CODE_NAME = re.compile(r"(^|[_ ])(id|no|code|key)$|(product|store|group|class)id$|category|aisle|department|brand")


def with_dated_rows(table: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A dated `table` of users with its `new` rows.

    A column that those lack keeps the user's last value. Of two rows of one time, the new one wins.
    """
    lacking = pl.col([name for name in table.columns if name not in new.columns])
    table = pl.concat([table, new], how="diagonal")
    table = table.sort("user", "time", maintain_order=True)
    table = table.with_columns(lacking.forward_fill().over("user"))
    return table.unique(["user", "time"], keep="last", maintain_order=True)


def not_older(rows: pl.DataFrame, table: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    """Those of a catalogue's `rows` that are no older than what the `table` has for their codes in `ids`."""
    if AS_OF not in table.columns:
        return rows
    known_dates = table[AS_OF].gather(ids.encode(rows["item"]))
    is_older = (rows[AS_OF] < known_dates).fill_null(False)
    return rows.filter(~is_older)


def widened(known: pl.Series, column: pl.Series) -> pl.Series:
    """The `known` column or, if it is an Enum, one with room for the values of the new `column` too."""
    if not isinstance(known.dtype, pl.Enum):
        return known
    values = pl.concat([known.dtype.categories, column.unique().drop_nulls().cast(pl.String)])
    return known.cast(pl.Enum(values.unique(maintain_order=True)))


def typed_like(column: pl.Series, known: pl.Series) -> pl.Series:
    """A new `column` in the type of the `known` one. A value that would be lost is an error."""
    if column.dtype == pl.Array and known.dtype == pl.String:  # the fit took such lists for tags
        return "[" + column.cast(pl.List(pl.String)).list.join(",").str.replace_all(r"\.0\b", "") + "]"
    if pl.Array in (column.dtype, known.dtype) and column.dtype != known.dtype:
        if column.count():
            raise InputError(f"Column {column.name!r} held {_held(known)} at fitting, but here it has {_held(column)}.")
        return known.clear(len(column))
    if column.dtype == pl.Enum or known.dtype == pl.Enum:
        column = column.cast(pl.String)
    converted = column.cast(known.dtype, strict=False)
    lost = column.is_not_null() & converted.is_null()
    if lost.any():
        raise InputError(
            f"Column {column.name!r} held {known.dtype} at fitting, but here it has {column.filter(lost)[0]!r}."
        )
    return converted


def _held(column: pl.Series) -> str:
    return f"vectors of {column.dtype.size} numbers" if isinstance(column.dtype, pl.Array) else str(column.dtype)


def aligned(table: pl.DataFrame, key: str, ids: Ids) -> tuple[pl.DataFrame, Array]:
    """One row per code of `ids`, and which codes the table has in its column `key`. Its times are left out."""
    rows, listed = _coded(table.drop("time", strict=False), [key], ids)
    codes = pl.DataFrame({key: np.arange(len(ids), dtype=np.int32)})
    return codes.join(rows, on=key, how="left", maintain_order="left").drop(key), listed


def latest_rows(catalogue: pl.DataFrame) -> pl.DataFrame:
    """The latest row of each item in the `catalogue`."""
    if "time" not in catalogue.columns:
        return catalogue
    return catalogue.filter(pl.col("time").eq_missing(pl.col("time").max().over("item")))


def timed_rows(catalogue: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    """A dated `catalogue` as `ItemChanges` takes it, with items as codes of `ids`."""
    timed = catalogue.with_columns(pl.col("time").to_physical().fill_null(ALWAYS))
    return _coded(timed, ["item", "time"], ids)[0]


def dated_rows(table: pl.DataFrame, ids: Ids) -> tuple[pl.DataFrame, Array]:
    """The table's dated rows, with users as codes of `ids` and sorted by user and time, and which codes it has."""
    if table["time"].has_nulls():
        table = table.drop_nulls("time")
    rows, listed = _coded(table, ["user", "time"], ids, pl.Float32)
    user = pl.col("user")
    time = pl.col("time")
    next_user = user > user.shift()
    next_time = (user == user.shift()) & (time > time.shift())
    in_order = rows.select((next_user | next_time).all()).item()
    if not in_order:
        rows = rows.sort("user", "time")
    return rows, listed


def _coded(
    table: pl.DataFrame, keys: list[str], ids: Ids, number: type[pl.DataType] = pl.Float64
) -> tuple[pl.DataFrame, Array]:
    """Of several rows with the same keys, the same one wins in any order. Numbers get one type, whatever the file's."""
    codes = ids.encode(table[keys[0]])
    rows = table.with_columns(pl.Series(keys[0], codes))
    if (codes < 0).any():
        rows = rows.filter(codes >= 0)
    if rows.select(keys).n_unique() < len(rows):
        rows = rows.sort(sorted(rows.columns), nulls_last=True).unique(keys, keep="first")
    listed = np.zeros(len(ids), bool)
    listed[codes[codes >= 0]] = True
    measured = [c.name for c in rows if c.dtype.is_integer() and c.name not in keys and not CODE_NAME.search(c.name)]
    return rows.with_columns(pl.col(measured).cast(number)), listed
