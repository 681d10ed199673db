"""From a message's queries to the request that batch would build from files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from nextpick.data.durations import DAY
from nextpick.data.ids import UNKNOWN, Ids, as_ids
from nextpick.data.impressions import encode_impressions
from nextpick.errors import InputError
from nextpick.inference.request import CodedRows, Request, check_takes_cart, history_application
from nextpick.io.cells.values import BadValue
from nextpick.io.id_variants import find_variants, misspelt
from nextpick.io.logs.applying import Application
from nextpick.kernels.arrays import Array, Ragged, offsets_of, row_ids, row_ranges
from nextpick.model.model import Model
from nextpick.serve.messages import Event, UserQuery

_PACE = 30_000  # milliseconds between events that come with no time
_LONG_AGO = -(2**62)
EPOCH = datetime(1970, 1, 1)


def encode(
    model: Model, queries: Sequence[UserQuery], given: Sequence[str | int] = (), begun: Request | None = None
) -> tuple[Request, Ragged | None]:
    """The `model`'s request, with one row for each of the `queries` even if users repeat, and its excluded items.

    Any of the `given` items that the model lacks get codes too. The request continues one that was `begun`.
    """
    codes = model.data.users.encode_few([query.user for query in queries])
    for query, code in zip(queries, codes.tolist(), strict=True):
        if code == UNKNOWN and query.user is not None and not query.history:
            _check_newcomer(str(query.user), model.data.users)
    with _in_field("context"):
        request = Request.of(model, codes, _next_steps(model, queries))
    if begun is not None:
        request = replace(begun, context=request.context)
    if model.pipeline.task.follows_moments:
        now = model.now if request.stream is None else max(model.now, request.stream.clock)
        request = replace(request, moments=np.array([milliseconds(query.time) or now for query in queries]))
    if any(query.history for query in queries):
        with _in_field("history"):
            request = _with_history(model, request, queries)
    if given and UNKNOWN in check_items(model, request.items, given, "items"):
        request = replace(request, items=request.items.extended_with_codes(as_ids(given))[0])
    if any(query.cart for query in queries):
        check_takes_cart(model, "cart")
        request = replace(request, cart=item_lists(model, request, [query.cart for query in queries], "cart"))
    if not any(query.exclude for query in queries):
        return request, None
    return request, item_lists(model, request, [query.exclude for query in queries], "exclude")


def with_undated(request: Request, queries: Sequence[UserQuery]) -> Request:
    """The `request` for these `queries`, with the items whose times were filled in, so that no reason cites them."""
    undated = [[event.item for event in query.history if event.time is event.order is None] for query in queries]
    query_of_item = row_ids(offsets_of([len(listed) for listed in undated]))
    codes = request.items.extended_with_codes(as_ids(item for listed in undated for item in listed), loosely=True)[1]
    return replace(request, undated=request.items_by_query(query_of_item, codes))


def item_lists(model: Model, request: Request, lists: list[list[str | int]], field: str) -> Ragged:
    """The codes of the `lists` in a `field`, one for each row of a `request` to the `model`, less unknown items."""
    query_of_item = row_ids(offsets_of([len(listed) for listed in lists]))
    codes = check_items(model, request.items, [item for listed in lists for item in listed], field)
    return request.items_by_query(query_of_item, codes)


def check_items(model: Model, items: Ids, listed: Sequence[str | int], field: str) -> Array:
    """The codes in `items` of those `listed` in a `field`. One that the `model` has in another spelling is refused."""
    codes = items.encode_few(listed)
    unknown = [item for item, code in zip(listed, codes.tolist(), strict=True) if code == UNKNOWN]
    if unknown and (variants := find_variants(as_ids(unknown), model.data.items)):
        raise misspelt(variants, field, "item")
    return codes


def _check_newcomer(user: str, known: Ids) -> None:
    codes = known.encode_few_loosely([user])
    if codes[0] != UNKNOWN:
        raise misspelt([(user, str(known.to_list(codes)[0]))], "The request", "user")


@contextmanager
def _in_field(field: str) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        raise InputError(f"{field}: {bad.value!r} {bad}") from None
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def _with_history(model: Model, request: Request, queries: Sequence[UserQuery]) -> Request:
    events = [event for query in queries for event in query.history]
    query = row_ids(offsets_of([len(query.history) for query in queries]))
    ids = [event.item for event in events]
    items = request.items
    item = items.encode_few(ids)
    if UNKNOWN in item:
        items, item = items.extended_with_codes(as_ids(ids), loosely=True)
        item[[key is None for key in ids]] = UNKNOWN  # a journal's refund of a whole basket
    rows = CodedRows(_event_table(model, events, query, request.codes), query, item)
    application = history_application(model)
    names = {event.event for event in events if event.event is not None}
    if all(map(application.keeps, names)):  # as in most requests, which are spared the time that Polars takes
        return request.with_history(model, items, rows, returns=None)
    kept = _sorted_out(application, rows)
    if application.shown:
        shown = _coded(pl.concat(application.shown))
        request = request.with_shown(model, encode_impressions(*shown))
    returns = _coded(pl.concat(application.returns)) if application.returns else None
    return request.with_history(model, items, _coded(kept), returns)


def _sorted_out(application: Application, rows: CodedRows) -> pl.DataFrame:
    table = rows.table
    amounts = pl.col([name for name in ("price", "quantity") if name in table.columns]).cast(pl.Float32)
    names = pl.col("event").cast(pl.Enum(table["event"].unique().sort()))
    items = pl.Series(rows.item).replace(UNKNOWN, None)
    return application.sorted_out(table.with_columns(amounts, names, user=rows.query, item=items))


def _coded(table: pl.DataFrame) -> CodedRows:
    return CodedRows(
        table, table["user"].to_numpy(writable=True), table["item"].fill_null(UNKNOWN).to_numpy(writable=True)
    )


def _event_table(model: Model, events: list[Event], query: Array, codes: Array) -> pl.DataFrame:
    schema = model.data.schema
    clock = "time" if schema.calendar else "order"
    other = "order" if schema.calendar else "time"
    if any(getattr(event, clock) is None and getattr(event, other) is not None for event in events):
        raise InputError(f"this model's events have {clock}, not {other}.")
    times = _times(model, events, query, codes)
    columns = {clock: pl.Series(times, dtype=pl.Int64)}
    if any(event.event for event in events):
        columns["event"] = as_ids([event.event or schema.usual_event for event in events])
    for name in ("basket", "price", "quantity"):
        if any(getattr(event, name) is not None for event in events):
            columns[name] = as_ids([getattr(event, name) for event in events])
    known = {*schema.numbers, *schema.labels} - {"price", "quantity"}
    columns |= _context_columns([event.context for event in events], known)
    return pl.DataFrame(columns)


def _times(model: Model, events: list[Event], query: Array, codes: Array) -> list[int]:
    """Each event's time or order number. One that has none comes just now, and after the stored history."""
    log = model.data.log
    starts, ends = row_ranges(log.offsets, codes[query])
    position = np.arange(len(query))
    events_before = position - np.searchsorted(query, query)
    if model.data.schema.calendar:
        given = [milliseconds(event.time) for event in events]
        latest = np.full(len(codes), model.now - 1)
        np.maximum.at(latest, query, [model.now - 1 if time is None else time for time in given])
        last_stored = np.where(ends > starts, log.time[ends - 1], _LONG_AGO)
        events_after = np.searchsorted(query, query, "right") - 1 - position
        usual = np.maximum(latest[query] - _PACE * events_after, last_stored + 1 + events_before)
    else:
        given = [event.order for event in events]
        last_stored = np.where(ends > starts, log.time[ends - 1] // DAY, 0)
        usual = last_stored + 1 + events_before
    return [default if time is None else time for time, default in zip(given, usual.tolist(), strict=True)]


def _next_steps(model: Model, queries: Sequence[UserQuery]) -> pl.DataFrame | None:
    """What the queries say of the step to predict, where the model's task takes that."""
    names = model.pipeline.task.known_context(model.data.schema)
    columns = _context_columns([query.context for query in queries], set(names) - {"time"})
    if not names:
        return None
    times = pl.Series([milliseconds(query.time) for query in queries], dtype=pl.Int64)
    return pl.DataFrame(columns | {"time": times})


def _context_columns(contexts: Sequence[dict[str, float | str | None]], known: set[str]) -> dict[str, pl.Series]:
    lowered = [{name.lower(): value for name, value in context.items()} for context in contexts]
    names = {name for context in lowered for name in context}
    if unknown := sorted(names - known):
        raise InputError(f"the model has no context {unknown[0]!r}; it has {', '.join(sorted(known)) or 'none'}.")
    return {name: as_ids([context.get(name) for context in lowered]) for name in names}


def milliseconds(time: datetime | None) -> int | None:
    """A `time` in UTC as the log has it."""
    return None if time is None else (time - EPOCH) // timedelta(milliseconds=1)
