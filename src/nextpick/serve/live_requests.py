"""A request's users with what the journal has of them, as if the caller had sent it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from nextpick.data.ids import UNKNOWN
from nextpick.data.impressions import POSITION
from nextpick.data.log import Events
from nextpick.data.schema import Schema
from nextpick.inference.request import Request
from nextpick.kernels.arrays import Ragged
from nextpick.live.following import Follower, LiveState
from nextpick.live.records import EVENT, IMPRESSION, Record
from nextpick.model.model import Model
from nextpick.serve.encoding import EPOCH, encode
from nextpick.serve.intake import user_key
from nextpick.serve.messages import UserQuery


class _StoredEvent(NamedTuple):
    """The fields of `messages.Event`. They were checked when it came in, and Pydantic is slow to build even so."""

    item: str | None
    time: datetime
    order: None
    event: str | None
    basket: str | None
    price: float | None
    quantity: float | None
    context: dict[str, float | str | None]


def encode_live(
    model: Model, follower: Follower | None, state: LiveState, queries: Sequence[UserQuery], given: Sequence[str | int]
) -> tuple[Request, Ragged | None]:
    """`encode` for the `model`, its `queries` and any `given` items, as of a `state`.

    The `follower` gives each user's own records, unless its journal is out of reach.
    """
    continued = []
    impressions: list[tuple[int, Record]] = []
    visitors: list[tuple[int, str]] = []
    for row, query in enumerate(queries):
        if follower is None or query.user is None:
            continued.append(query)
            continue
        records, signed_in = follower.records_of(user_key(model, query.user), state.position)
        events = _as_events(records, model.data.schema)
        continued.append(query.model_copy(update={"history": [*events, *query.history]}) if events else query)
        impressions += [(row, record) for record in records if record.kind == IMPRESSION]
        visitors += [(row, visitor) for visitor in signed_in]

    request = Request.of(model, model.data.users.encode_few([query.user for query in queries]), None)
    request = replace(request, items=state.items, stream=state.stream)
    if visitors:
        rows, keys = zip(*visitors, strict=True)
        request = request.with_visits(model, np.array(rows, np.int32), model.data.users.encode_few(keys))
    if impressions:
        request = request.with_shown(model, _as_impressions(impressions, state))
    return encode(model, continued, given, request)


def _as_events(records: list[Record], schema: Schema) -> list[_StoredEvent]:
    """Those that the model knows. Another model of the server may have known the others."""
    names = {record.event for record in records}
    known = {name for name in names if name is None or schema.spec.event_meaning(name) is not None}
    return [_as_event(record, schema) for record in records if record.kind == EVENT and record.event in known]


def _as_event(record: Record, schema: Schema) -> _StoredEvent:
    values = record.values
    context = {name: values[name] for name in schema.labels if name in values}
    context |= {name: values[name] for name in schema.numbers if isinstance(values.get(name), float)}
    return _StoredEvent(
        item=record.item,
        time=EPOCH + timedelta(milliseconds=record.time),
        order=None,
        event=record.event,
        basket=values.get("basket"),
        price=context.pop("price", None),
        quantity=context.pop("quantity", values.get("quantity")),
        context=context,
    )


def _as_impressions(impressions: list[tuple[int, Record]], state: LiveState) -> Events:
    rows, records = zip(*impressions, strict=True)
    item = state.items.encode_few([record.item for record in records])
    time = np.array([record.time for record in records], np.int64)
    values = {POSITION: np.array([record.place for record in records], np.float32)}
    return Events(np.array(rows, np.int32), item, time, np.zeros(len(rows), np.int8), None, values).where(
        item != UNKNOWN
    )
