"""Reading what happened after some lists were made. It is a log like any other, but that it may lack times."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

import polars as pl

from nextpick.data.ids import Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.io.building import build_dataset
from nextpick.io.files.parts import Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.lists import events_of
from nextpick.io.logs.inferring import read_events
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.tables import file_options
from nextpick.options.reading import NONE, ReadOptions


def read_truth(
    source: TableSource,
    where: str,
    given: ReadOptions,
    lists: Collection[pl.DataFrame],
    targets: Iterable[str],
    users: pl.Series | None,
) -> tuple[pl.DataFrame, ReadSpec]:
    """The user and the item, with any event, price and quantity; and what they mean.

    A customer with nothing left has one row with no item.

    Args:
        source: The files or the frame to read.
        where: What to call it in an error.
        given: What the user says of it.
        lists: Those to be judged. Their users are no guests, and their events are kept whatever they mean.
        targets: Further events to keep.
        users: Further users who are no guests.
    """
    customers = Ids() if users is None else Ids().extended(users)
    for table in lists:
        customers = customers.extended(table["user"])
    wanted = (*targets, *(event for table in lists for event in events_of(table)))
    parts = read_parts(source, file_options(given))
    parts = [replace(parts[0], where=where)] if len(parts) == 1 else parts
    reading = _read(parts, given, Purpose("truth", targets=wanted, customers=customers))
    has_purchases = "event" not in reading.events.columns or "buy" in reading.spec.events.values()
    rows = reading.events
    if reading.returns is not None and len(rows) and has_purchases:
        rows = _less_returns(reading)
    rows = rows.select(name for name in ("user", "item", "event", "price", "quantity") if name in rows.columns)
    rows = rows.cast({"event": pl.String}) if "event" in rows.columns else rows
    reading.account.log_left_out(where)
    if reading.asked is not None:
        asked = Ids().extended(reading.asked).values
        with_nothing = asked.filter(Ids().extended(rows["user"]).encode(asked) < 0)
        rows = pl.concat([rows, with_nothing.to_frame("user")], how="diagonal_relaxed")
    return rows, reading.spec


def _read(parts: list[Part], given: ReadOptions, purpose: Purpose) -> Reading:
    """Times that are unclear stand in the way only if a return needs them."""
    try:
        return read_events(parts, given, purpose).answered()
    except InputError:
        with suppress(InputError):
            without_times = given.model_copy(update={"time_col": NONE, "order_col": NONE})
            untimed = read_events(parts, without_times, purpose).answered()
            if untimed.returns is None:
                return untimed
        raise


def _less_returns(reading: Reading) -> pl.DataFrame:
    assert reading.returns is not None
    if not {"time", "order"} & set(reading.events.columns):  # a return then comes after every purchase
        events = reading.events.with_columns(order=pl.lit(0, pl.Int64))
        reading = replace(reading, events=events, returns=reading.returns.with_columns(order=pl.lit(1, pl.Int64)))
    has_events = "event" in reading.events.columns
    data = build_dataset(replace(reading, spec=reading.spec.changed(name_col=None, parent_col=None)))
    log = data.log
    rows = pl.DataFrame({"user": data.users.decode(log.row), "item": data.items.decode(log.item), **log.values})
    return rows.with_columns(event=pl.Series(data.schema.events).gather(log.event)) if has_events else rows
