"""From the events and items that are sent to the journal's records. Each is judged alone, and a bad one is named."""

import re
import secrets
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import polars as pl
from pydantic_core import to_json

from nextpick.data.columns import find_named
from nextpick.data.durations import DAY, format_time
from nextpick.data.ids import UNKNOWN, id_key
from nextpick.data.item_changes import AS_OF
from nextpick.data.visitors import VISITOR_PREFIX
from nextpick.data.vocabulary import known_as
from nextpick.errors import InputError
from nextpick.io.cells.ids import NO_ITEM
from nextpick.live.records import EVENT, IMPRESSION, ITEM_CHANGE, SIGN_IN, Record, key_of
from nextpick.model.model import Model
from nextpick.options.reading import NONE
from nextpick.serve.encoding import milliseconds
from nextpick.serve.messages import LiveEvent

_NO_ITEM = re.compile(NO_ITEM)
UNDOING = ("return", "void")
_KEPT_ANSWERS = 50_000  # for the ids that come again and again


class Intake:
    """Checks what is sent against a server's models.

    Args:
        models: An event is taken if any of them knows its name and its context. The first says how ids are spelt.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = models
        self._model = model = models[0]
        self._meaning = lru_cache(1024)(partial(_meaning_of, models))
        self._user = lru_cache(_KEPT_ANSWERS)(partial(_checked_user, model))
        self._item = lru_cache(_KEPT_ANSWERS)(partial(_checked_item, model))
        schemas = [model.data.schema for model in models]
        self._numbers = {name for schema in schemas for name in schema.numbers} - {"price", "quantity"}
        self._labels = {name for schema in schemas for name in schema.labels}
        self._earliest = min(model.data.log.span[0] for model in models) - 365 * DAY
        self._erased = [model.erased for model in models if model.erased]

    def of_event(self, event: LiveEvent, now: int) -> list[Record]:
        """The records of an `event` that comes in `now`: its own, and that of any sign-in. An erased user has none."""
        visitor = None if event.visitor is None else visitor_key(self._model, event.visitor)
        user = visitor if event.user is None else self._user(event.user)
        if user is None:
            raise InputError("user: give the user, or else the visitor.")
        if self._erased and any(erased.covers_one(user) for erased in self._erased):
            return []
        sign_in = []
        if visitor not in (None, user):
            sign_in = [Record(key_of(user, visitor), SIGN_IN, user, None, now, visitor=visitor)]
            if event.item is event.event is None:
                return sign_in
        return [self._record(event, user, now), *sign_in]

    def is_impression(self, event: LiveEvent) -> bool:
        """Whether the `event` says that its item was shown."""
        return self._meaning(event.event) == "impression"

    def of_item(self, row: dict[str, Any]) -> Record:
        """The record of a `row` with an item's id and its new attributes."""
        row = dict(row)
        name = find_named(list(row), "item") or find_named(list(row), self._model.data.schema.spec.item_col)
        item = row.pop(name, None) if name else None
        if not isinstance(item, str | int) or isinstance(item, bool):
            raise InputError("item: give the item's id, as text or a whole number.")
        values = dict(self._attribute(name, value) for name, value in row.items())
        return Record(
            key_of(secrets.token_hex()), ITEM_CHANGE, "", self._item(item), 0, details=to_json(values).decode()
        )

    def _record(self, event: LiveEvent, user: str, now: int) -> Record:
        meaning = self._meaning(event.event)
        if event.order is not None:
            raise InputError("order: this model's events have time, not order.")
        if event.item is None and not (meaning in UNDOING and event.basket is not None):
            raise InputError("item: it is missing. Only a sign-in, or the refund of a whole basket, needs none.")
        item = None if event.item is None else self._item(event.item)
        moment = milliseconds(event.time)
        if moment is None:
            moment = now
        elif moment > max(now, self._model.now) + DAY:
            raise InputError(f"time: {format_time(moment)} is over a day from now.")
        elif moment < self._earliest:
            raise InputError(f"time: {format_time(moment)} is over a year before the model's log begins.")
        details = self._details(event)
        if event.id is not None:
            key = key_of(user, item, str(event.id))
        elif event.time is None:
            key = secrets.randbits(63)  # nothing tells it from another like it
        else:
            key = key_of(user, item, moment, event.event, event.position, details)
        kind = IMPRESSION if meaning == "impression" else EVENT
        return Record(key, kind, user, item, moment, event.event, event.position, details, None, event.model_id)

    def _details(self, event: LiveEvent) -> str | None:
        if event.basket is event.price is event.quantity is None and not event.context:
            return None
        basket = None if event.basket is None else _checked_text(event.basket, "basket")
        details: dict[str, Any] = {"basket": basket, "price": event.price, "quantity": event.quantity}
        for name, value in sorted(event.context.items()):
            name = name.lower()
            if name not in self._numbers and name not in self._labels:
                known = ", ".join(sorted(self._numbers | self._labels)) or "none"
                raise InputError(f"context: the model has no context {name!r}; it has {known}.")
            if name not in self._labels and isinstance(value, str):
                raise InputError(f"context: {name!r} holds numbers, not {value!r}.")
            details[name] = value
        return to_json({name: value for name, value in details.items() if value is not None}).decode()

    def _attribute(self, name: str, value: Any) -> tuple[str, Any]:
        """The catalogue's own name for a column, and a value that suits it."""
        schema = self._model.data.item_attributes.table.schema
        column = find_named(list(schema), name) or _checked_text(name, "A name").lower()
        kind = schema.get(column, pl.String())
        is_plain = kind.is_numeric() or kind in (pl.Boolean, pl.String, pl.Categorical, pl.Enum)
        if column in ("time", "user", "item", AS_OF) or not is_plain:
            raise InputError(f"{name}: only `nextpick update --items` can change it.")
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if value is not None and kind.is_numeric() and not is_number:
            raise InputError(f"{name}: it holds numbers, not {value!r}.")
        if value is not None and kind == pl.Boolean and not isinstance(value, bool):
            raise InputError(f"{name}: it holds true or false, not {value!r}.")
        return column, value


def user_key(model: Model, user: str | int) -> str:
    """The text under which a journal has the `model`'s `user`."""
    key = _checked_text(user, "user")
    return key.lower() if model.data.schema.spec.user_case == "lower" else key


def visitor_key(model: Model, visitor: str | int) -> str:
    """The same for a `visitor`, with a prefix unless the `model`'s have none: visitor 17 is not customer 17."""
    spec = model.data.schema.spec
    is_apart = spec.visitors_apart or spec.visitor_col in (None, NONE)
    return (VISITOR_PREFIX if is_apart else "") + user_key(model, visitor)


def _meaning_of(models: Sequence[Model], event: str | None) -> str | None:
    if event is None:
        return None
    _checked_text(event, "event")
    meaning = next(filter(None, (model.data.schema.spec.event_meaning(event) for model in models)), None)
    if meaning is None:
        known = ", ".join(dict.fromkeys([*models[0].data.schema.spec.events, "purchase", "impression"]))
        raise InputError(f"event: the model does not know what {event!r} means. It knows {known}.")
    return meaning


def _checked_user(model: Model, user: str | int) -> str:
    key = user_key(model, user)
    if key in model.data.schema.spec.guests or known_as("ids", key):
        raise InputError(f"user: {key!r} stands for all guests. Send each one's own id as visitor.")
    users = model.data.users
    if users.encode_few([key])[0] == UNKNOWN and (code := users.encode_few_loosely([key]))[0] != UNKNOWN:
        raise InputError(f"user: the log has {key!r} only as {users.to_list(code)[0]!r}.")
    return key


def _checked_item(model: Model, item: str | int) -> str:
    """In the model's spelling, as for a history."""
    key = _checked_text(item, "item")
    if _NO_ITEM.match(key):
        raise InputError(f"item: {key!r} is no item's id.")
    items = model.data.items
    if items.encode_few([key])[0] == UNKNOWN and (code := items.encode_few_loosely([key]))[0] != UNKNOWN:
        return id_key(items.to_list(code)[0])
    return key


def _checked_text(value: str | int, field: str) -> str:
    key = id_key(value)
    if not key or not key.isprintable():
        raise InputError(f"{field}: {value!r} is blank, or has a control character.")
    return key
