"""Frames under the canonical names to the arrays of a log, by a schema that is settled."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.baskets import TAG, checkout_times, encode_baskets
from nextpick.data.durations import DAY
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.log import Events, Log
from nextpick.data.overlap import appended, is_known
from nextpick.data.returns import VOIDED, WHOLE_BASKET, remembered, take_back
from nextpick.data.schema import Schema
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array


@dataclass(frozen=True)
class Continued:
    """A stored log after further events and returns."""

    log: Log
    settled: Log | None  # the returns so far, and the purchases that they took back
    known: int = 0  # events that were there already
    merged: int = 0  # new events that repeat another new one
    returned: int = 0  # new events that the new returns took back


def encode_events(frame: pl.DataFrame, schema: Schema, row: Array, item: Array) -> Events:
    """Encode a `frame` by the `schema`, given the codes of its users (`row`) and of its items (`item`)."""
    return at_checkouts(encode_rows(frame, schema, row, item))


def encode_rows(frame: pl.DataFrame, schema: Schema, row: Array, item: Array, baskets: Ids | None = None) -> Events:
    """The part of `encode_events` that takes each row by itself.

    Args:
        frame: Some rows of a log.
        schema: How to encode them.
        row: The codes of their users.
        item: Those of their items.
        baskets: The ids of the whole log's baskets, if the frame is not all of it.
    """
    time = _times(frame, schema)
    event = _event_codes(frame, schema)
    values = {name: encode_values(frame, schema, name) for name in (*schema.numbers, *schema.labels)}
    if "quantity" in values:
        values["quantity"][np.isnan(values["quantity"])] = 1
    basket = None
    if schema.baskets and not schema.period:
        basket, values[TAG] = encode_baskets(frame, baskets)
    return Events(row, item, time, event, basket, values)


def at_checkouts(events: Events) -> Events:
    """The rest of `encode_events`, for all `events` of some users."""
    if events.basket is None:
        return events
    return replace(events, time=checkout_times(events.row, events.basket, events.event, events.time))


def encode_returns(frame: pl.DataFrame, schema: Schema, row: Array, item: Array) -> Events:
    """Like `encode_events`, with each return's kind as its event. Those of unknown users or items are left out."""
    units = np.ones(len(frame), np.float32)
    if "quantity" in frame.columns and schema.spec.quantity_col:
        units = frame["quantity"].cast(pl.Float32).abs().replace(0, None).fill_null(1).to_numpy()
    basket, tags = encode_baskets(frame)
    of_basket = frame["item"].is_null().to_numpy()
    item = np.where(of_basket, np.int32(WHOLE_BASKET), item)
    returns = Events(
        row, item, _times(frame, schema), frame["event"].to_numpy(), basket, {"quantity": units, TAG: tags}
    )
    return returns.where((row != UNKNOWN) & (of_basket | (item != UNKNOWN)))


def encode_values(frame: pl.DataFrame, schema: Schema, name: str) -> Array:
    """The column `name` of a `frame` as float32: a number, or a position in the `schema`'s labels. NaN is missing."""
    if name not in frame.columns:
        return np.full(len(frame), np.nan, np.float32)
    column = frame[name]
    if name in schema.labels:
        codes = Ids(pl.Series(schema.labels[name], dtype=pl.String)).encode(column)
        return np.where(codes < 0, np.nan, codes).astype(np.float32)
    numbers = column.cast(pl.Float32, strict=False)
    if numbers.null_count() > column.null_count():
        wrong = column.filter(numbers.is_null() & column.is_not_null())[0]
        raise InputError(f"Column {name!r} held numbers when the model was fitted, but here it has {wrong!r}.")
    values = numbers.to_numpy(writable=True)
    values[np.isinf(values)] = np.nan
    return values


def begun(stored: Log, settled: Log | None, events: Events, returns: Events | None, schema: Schema) -> Continued:
    """Like `continued` for a first log, where nothing is `stored` or `settled`. Identical `events` add a quantity.

    The `returns` and the `schema` are as there.
    """
    log = numbered(events.to_log(stored.rows), schema)
    return _after_returns(Continued(log, settled, merged=len(events.row) - len(log)), returns, stored, schema)


def continued(stored: Log, settled: Log | None, events: Events, returns: Events | None, schema: Schema) -> Continued:
    """A log with further rows. What it has already is skipped, so the same rows twice change nothing.

    Args:
        stored: The log so far.
        settled: Its earlier returns, and the purchases that they took back.
        events: The further events.
        returns: The further returns, if any.
        schema: By which all of these were encoded.
    """
    if returns is not None and (voided := returns.event == VOIDED).any():
        # First, so that an order which failed once and was then paid comes back with its new rows.
        stored = take_back(stored, returns.where(voided).to_log(stored.rows), schema.takes_returns).log
    if not len(stored) and settled is None:
        every = events
        new = np.ones(len(events.row), bool)
    else:
        every, new = appended(stored, events, settled)
    log = every.to_log(stored.rows)
    log = numbered(replace(log, values={name: log.values[name] for name in every.values}), schema)
    known = len(new) - int(new.sum())
    merged = len(every.row) - len(log)
    return _after_returns(Continued(log, settled, known, merged), returns, stored, schema)


def _after_returns(before: Continued, returns: Events | None, stored: Log, schema: Schema) -> Continued:
    """Less the purchases that the unsettled returns take back."""
    if returns is None:
        return before
    pending = returns.event != VOIDED
    if before.settled is not None:
        pending &= ~is_known(returns, before.settled)
    if not pending.any():
        return before
    return_log = returns.where(pending).to_log(before.log.rows)
    settlement = take_back(before.log, return_log, schema.takes_returns, before.settled)
    taken = settlement.taken_back
    settled = remembered(before.settled, return_log, taken)
    stored_earlier = is_known(Events(taken.row, taken.item, taken.time, taken.event, None, taken.values), stored)
    returned = len(taken) - int(stored_earlier.sum())
    return replace(before, log=numbered(settlement.log, schema), settled=settled, returned=returned)


def numbered(log: Log, schema: Schema) -> Log:
    """The `log` with each step as the number of its period, if the `schema` has periods."""
    return replace(log, step=schema.period.index(log.time).astype(np.int32)) if schema.period else log


def _times(frame: pl.DataFrame, schema: Schema) -> Array:
    clock = "time" if schema.calendar else "order"
    if clock not in frame.columns:
        raise InputError(f"The model was fitted on a log with the column {clock!r}, which these events lack.")
    time = frame[clock].to_numpy(writable=True).view(np.int64)
    if not schema.calendar:
        time *= DAY
    return schema.period.start(schema.period.index(time)) if schema.period else time


def _event_codes(frame: pl.DataFrame, schema: Schema) -> Array:
    if "event" not in frame.columns or not schema.has_events:
        return np.full(len(frame), schema.events.index(schema.owning[0]), np.int8)
    events = frame["event"]
    if events.dtype != pl.Enum:
        return _codes_of_text(events, schema)
    names = events.unique()
    codes = np.array([schema.event_code(name) for name in names], np.int8)
    by_position = np.zeros(len(events.dtype.categories), np.int8)  # type: ignore[attr-defined]
    by_position[names.to_physical().to_numpy()] = codes
    return by_position[events.to_physical().to_numpy()]


def _codes_of_text(events: pl.Series, schema: Schema) -> Array:
    """One comparison for each name. For all else Polars plans a query, which would take a third of a request's time."""
    codes = np.full(len(events), UNKNOWN, np.int8)
    while UNKNOWN in codes:
        name = events[int(codes.argmin())]
        codes[(events == name).to_numpy()] = schema.event_code(name)
    return codes
