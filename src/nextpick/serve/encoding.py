"""From a message's queries to the request that batch would build from files."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.durations import DAY
from nextpick.data.encoding import encode_events, encode_returns
from nextpick.data.event_names import buying_events
from nextpick.data.ids import UNKNOWN, Ids, as_ids
from nextpick.data.log import Events
from nextpick.errors import InputError
from nextpick.inference.request import Request, next_context, with_stored
from nextpick.io.cells.numbers import Decimals
from nextpick.io.cells.values import BadValue
from nextpick.io.logs.cleaning import Cleaning, Purpose
from nextpick.io.twins import find_twins, misspelt
from nextpick.kernels.arrays import Array, Ragged, offsets_of, row_ids, row_ranges
from nextpick.model.model import Model
from nextpick.serve.messages import Event, UserQuery

_PACE = 30_000  # milliseconds between events that come with no time
_EPOCH = datetime(1970, 1, 1)


def encode(model: Model, queries: Sequence[UserQuery]) -> tuple[Request, Ragged | None]:
    """The request, with one row for each query even if users repeat, and its excluded items."""
    data, history = model.data, None
    codes, items = data.users.encode_few([query.user for query in queries]), data.items
    if events := [event for query in queries for event in query.history]:
        row, given = row_ids(offsets_of([len(query.history) for query in queries])), [event.item for event in events]
        if UNKNOWN in (item := items.encode_few(given)):
            items, item = items.extended_with_codes(as_ids(given))
        try:
            encoded, returns = _encoded(model, _events(model, events, row, codes), row, item, events)
        except BadValue as bad:
            raise InputError(f"history: the event {bad.value!r} may or may not be a purchase.") from None
        except InputError as error:
            raise InputError(f"history: {error}") from None
        history = with_stored(model, codes, encoded, returns)
    request = Request(codes, _context(model, queries), history, items)
    if not any(query.exclude for query in queries):
        return request, None
    row = row_ids(offsets_of([len(query.exclude) for query in queries]))
    item = check_items(model, items, [item for query in queries for item in query.exclude], "exclude")
    return request, Ragged.distinct(row[item != UNKNOWN], item[item != UNKNOWN], len(queries))


def check_items(model: Model, items: Ids, listed: Sequence[str | int], field: str) -> Array:
    """The codes of a rule's items. One that the model has in another spelling is refused."""
    codes = items.encode_few(listed)
    unknown = [item for item, code in zip(listed, codes.tolist(), strict=True) if code == UNKNOWN]
    if unknown and (twins := find_twins(as_ids(unknown), model.data.items)):
        raise misspelt(twins, field, "item")
    return codes


def _encoded(
    model: Model, frame: pl.DataFrame, row: Array, item: Array, events: list[Event]
) -> tuple[Events, Events | None]:
    """The events, and the returns among them. Names that the model does not have are sorted out as a file's are."""
    schema = model.data.schema
    given = {event.event for event in events if event.event is not None}
    if given <= set(schema.events if schema.has_events else buying_events(sorted(given))):
        return encode_events(frame, schema, row, item), None
    names = pl.Enum(frame["event"].unique().sort())
    amounts = pl.col([name for name in ("price", "quantity") if name in frame.columns]).cast(pl.Float32)
    frame = frame.with_columns(amounts, pl.col("event").cast(names), user=row, item=item)
    purpose = Purpose("history", model.data, only_buying=model.pipeline.task.only_buying)
    cleaning = Cleaning(schema.columns, purpose, Decimals(), Account())
    kept = cleaning.without_unwanted(frame)
    encoded = encode_events(kept, schema, kept["user"].to_numpy(writable=True), kept["item"].to_numpy(writable=True))
    if not cleaning.returns:
        return encoded, None
    undone = pl.concat(cleaning.returns)
    return encoded, encode_returns(undone, schema, undone["user"].to_numpy(), undone["item"].to_numpy())


def _events(model: Model, events: list[Event], row: Array, codes: Array) -> pl.DataFrame:
    schema, place = model.data.schema, np.arange(len(row))
    clock, other = ("time", "order") if schema.calendar else ("order", "time")
    if any(getattr(event, clock) is None and getattr(event, other) is not None for event in events):
        raise InputError(f"this model's events have {clock}, not {other}.")
    starts, ends = row_ranges(model.data.log.offsets, codes[row])
    stored = np.where(ends > starts, model.data.log.time[ends - 1], -(2**62) if schema.calendar else 0)
    before, after = place - np.searchsorted(row, row), np.searchsorted(row, row, "right") - 1 - place
    if schema.calendar:
        given, latest = [_milliseconds(event.time) for event in events], np.full(len(codes), model.now - 1)
        np.maximum.at(latest, row, [model.now - 1 if time is None else time for time in given])
        usual = np.maximum(latest[row] - _PACE * after, stored + 1 + before)
    else:
        given, usual = [event.order for event in events], stored // DAY + 1 + before
    times = [default if time is None else time for time, default in zip(given, usual.tolist(), strict=True)]
    columns = {clock: pl.Series(times, dtype=pl.Int64)}
    if any(event.event for event in events):
        usual_event = schema.owning[0] if schema.has_events else "purchase"
        columns["event"] = as_ids([event.event or usual_event for event in events])
    for name in ("basket", "price", "quantity"):
        if any(getattr(event, name) is not None for event in events):
            columns[name] = as_ids([getattr(event, name) for event in events])
    known = {*schema.numbers, *schema.labels} - {"price", "quantity"}
    return pl.DataFrame(columns | _columns([event.context for event in events], known))


def _context(model: Model, queries: Sequence[UserQuery]) -> dict[str, Array]:
    names = model.pipeline.task.known_context(model.data.schema)
    try:
        columns = _columns([query.context for query in queries], set(names) - {"time"})
        if not names:
            return {}
        times = pl.Series([_milliseconds(query.time) for query in queries], dtype=pl.Int64)
        return next_context(pl.DataFrame(columns | {"time": times}), model)
    except InputError as error:
        raise InputError(f"context: {error}") from None


def _columns(contexts: Sequence[dict[str, float | str | None]], known: set[str]) -> dict[str, pl.Series]:
    lowered = [{name.lower(): value for name, value in context.items()} for context in contexts]
    names = {name for context in lowered for name in context}
    if unknown := sorted(names - known):
        raise InputError(f"the model has no context {unknown[0]!r}; it has {', '.join(sorted(known)) or 'none'}.")
    return {name: as_ids([context.get(name) for context in lowered]) for name in names}


def _milliseconds(time: datetime | None) -> int | None:
    return None if time is None else (time - _EPOCH) // timedelta(milliseconds=1)
