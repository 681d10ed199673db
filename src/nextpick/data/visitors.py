"""Anonymous visitors who sign in. The visitor's events are then the customer's, also those that are stored already."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from nextpick.data.baskets import TAG
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.log import Events, Log
from nextpick.data.receipts import is_receipt
from nextpick.kernels.arrays import Array

VISITOR = "Visitor"  # the column of anonymous ids. It has a capital, unlike any feature
VISITOR_PREFIX = "visitor "


def is_customer(users: pl.Series) -> pl.Series:
    """Marks the ids among `users` that a shop can write to: neither a receipt's nor an anonymous visitor's."""
    is_nobody = is_receipt(users)
    if users.dtype == pl.String:
        is_nobody |= users.str.starts_with(VISITOR_PREFIX)
    return ~is_nobody


def sole_customers(sign_ins: pl.DataFrame) -> pl.DataFrame:
    """Of the distinct pairs of a visitor and a user in `sign_ins`, those of visitors who are only one customer."""
    return sign_ins.filter(pl.col(VISITOR).is_unique(), pl.col(VISITOR) != pl.col("user"))


def with_visits_moved(log: Log, links: pl.DataFrame, users: Ids) -> Log:
    """The `log` of these `users`, with the events of each visitor in `links` in the row of its customer."""
    visitor = users.encode(links[VISITOR])
    customer = users.encode(links["user"])
    moves = (visitor != UNKNOWN) & (customer != UNKNOWN) & (log.lengths[visitor] > 0)
    if not moves.any():
        return log
    visits = log.take(visitor[moves])
    arriving = as_events(visits, customer[moves][visits.row])

    def parts() -> Iterator[Log]:
        for rows in log.partitions:
            part = log.part(rows)
            events = as_events(part, part.row + np.int32(rows.start))
            staying = events.where(~np.isin(events.row, visitor[moves]))
            added = arriving.where((rows.start <= arriving.row) & (arriving.row < rows.stop))
            row, *columns = map(np.concatenate, zip(staying.columns, added.columns, strict=True))
            yield events.with_columns([row - np.int32(rows.start), *columns]).to_log(part.rows)

    return Log.joined(parts(), log.rows, len(log))


def as_events(log: Log, row: Array) -> Events:
    """The events of a `log`, each in its entry of `row`."""
    return Events(row, log.item, log.time, log.event, log.step if TAG in log.values else None, log.values)
