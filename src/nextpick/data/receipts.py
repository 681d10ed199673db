"""Baskets with no customer. Each is stored as a user of its own, under an id that says so."""

import polars as pl

from nextpick.data.ids import id_keys
from nextpick.runtime.long_tables import computed

_PREFIX = "(receipt) "
_ANONYMOUS = "Anonymous"  # no column of a log has a capital by now


def with_receipts_as_users(events: pl.DataFrame, anonymous: pl.Series) -> pl.DataFrame:
    """The typed `events`, where the rows that `anonymous` marks have their basket as their user, or null without one.

    The day is part of the id, since a till may number its receipts anew each morning.
    """
    day = pl.col("time").dt.date() if "time" in events.columns else pl.col("order")

    def users(rows: pl.DataFrame) -> pl.Series:
        receipt = pl.format(_PREFIX + "{} {}", day, pl.lit(id_keys(rows["basket"])))
        return rows.select(user=pl.when(_ANONYMOUS).then(receipt).otherwise(id_keys(rows["user"]))).to_series()

    return events.with_columns(computed(events.with_columns(anonymous.alias(_ANONYMOUS)), users))


def is_receipt(users: pl.Series) -> pl.Series:
    """Marks the ids among `users` that stand for a receipt."""
    if users.dtype != pl.String:
        return pl.repeat(False, len(users), eager=True)
    return users.str.starts_with(_PREFIX)
