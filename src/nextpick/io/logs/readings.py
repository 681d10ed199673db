"""A log as it was read, before it is encoded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import Columns
from nextpick.runtime.long_tables import filtered


@dataclass(frozen=True)
class Reading:
    """A log in either form, long or wide."""

    where: str  # the first file, or a stand-in that can start a message
    events: pl.DataFrame  # under the canonical names
    columns: Columns  # reads further files of the same kind
    account: Account
    returns: pl.DataFrame | None = None  # rows that take a purchase back, with their kind as `event`
    presence: pl.DataFrame | None = None  # of a wide log: the user and time of each observed row
    attributes: pl.DataFrame | None = None  # of a wide log: the users', dated
    asked: pl.Series | None = None  # of a history: its users
    day_month_open: bool = False  # whether the dates are spelt with day and month before the year

    def filtered(self, keep: Callable[[pl.DataFrame], pl.Series]) -> "Reading":
        """With only the rows that `keep` marks in each table. The caller accounts for the others."""
        tables = {name: getattr(self, name) for name in ("events", "returns", "presence", "attributes")}
        kept: dict[str, Any] = {
            name: filtered(table, keep(table)) for name, table in tables.items() if table is not None
        }
        return replace(self, **kept)

    def between(self, first: Any, last: Any) -> "Reading":
        """Only the events from `first`, which may be None, to `last`. A return counts however late it is dated."""

        def inside(table: pl.DataFrame) -> pl.Series:
            return (table["time"] <= last) & (first is None or table["time"] >= first)

        # A user's earliest attributes stand for all their later rows.
        attributes = None if self.attributes is None else self.attributes.filter(pl.col("time") <= last)
        return replace(self.filtered(inside), returns=self.returns, attributes=attributes)
