"""Users' attributes through time, kept small: a panel repeats most of them in every period."""

import polars as pl

from nextpick.data.ids import id_keys

_KEYS = ["user", "time"]


def packed(values: pl.Series) -> pl.Series:
    """Text as an Enum, and fractions as Float32."""
    if values.dtype in (pl.String, pl.Categorical):
        return values.cast(pl.Enum(values.unique().drop_nulls().cast(pl.String).sort()))
    return values.cast(pl.Float32) if values.dtype.is_float() else values


def changes_only(table: pl.DataFrame) -> pl.DataFrame:
    """Sorted by user and time, without the rows that repeat their user's previous values."""
    order = table.select(pl.arg_sort_by(_KEYS, maintain_order=True)).to_series()
    changed = pl.int_range(len(table), eager=True) == 0
    for column in table.drop("time"):  # one at a time, so that the whole table is never copied
        values = column.gather(order)
        changed |= values.ne_missing(values.shift())
    kept = order.filter(changed)
    return pl.DataFrame([column.gather(kept) for column in table])


def merged(dated: pl.DataFrame | None, users: pl.DataFrame | None) -> pl.DataFrame | None:
    """A panel's `dated` attributes with a table of `users`. Of two columns with one name, the table's counts."""
    if dated is None or users is None:
        return users if dated is None else dated
    if "time" not in users.columns or users["user"].n_unique() == len(users):
        users = users.with_columns(time=pl.lit(dated["time"].min(), dated["time"].dtype))
    dated = dated.drop(set(users.columns) - set(_KEYS), strict=False)
    if dated["user"].dtype != users["user"].dtype:
        dated, users = (table.with_columns(id_keys(table["user"])) for table in (dated, users))
    rows = pl.concat([dated.select(_KEYS), users.select(_KEYS)]).drop_nulls().unique().sort("time")
    for table in (dated, users):
        rows = rows.join_asof(table.drop_nulls("time").sort("time"), on="time", by="user", check_sortedness=False)
    return rows
