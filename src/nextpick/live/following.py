"""A model that follows a journal. Its state depends on the two alone, and not on how the records were read."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from nextpick.data.ids import UNKNOWN, GrowingIds, Ids, Joined
from nextpick.data.log import Log
from nextpick.data.replay import channels_of, stream_before
from nextpick.data.stream import REACH, SHOWN, Arrivals, Stream
from nextpick.data.visitors import VISITOR, sole_customers
from nextpick.errors import InputError, JournalError
from nextpick.inference.request import history_application
from nextpick.kernels.arrays import Array, Ragged
from nextpick.live.item_changes import ItemValues, merged_changes
from nextpick.live.journal import MOST_VISITORS, Journal
from nextpick.live.records import IMPRESSION, ITEM_CHANGE, SIGN_IN, Record
from nextpick.model.model import Model
from nextpick.runtime.progress import logger

MOST_NEW_ITEMS = 1_000_000  # between two updates; later ones wait for the next
_NOT_COUNTED = -1


@dataclass(frozen=True)
class LiveState:
    """A model's view of its journal, up to one position.

    Attributes:
        position: That of the last record which it has.
        items: The model's ids, and then the new ones in the order of their coming.
        stream: Everyone's latest events.
        item_values: The attributes that have changed since the model was saved.
    """

    position: int
    items: Ids
    stream: Stream
    item_values: ItemValues


class Follower:
    """Keeps a `model` abreast of a `journal`. It holds nothing by user, so its memory is bounded.

    Attributes:
        model: As it was loaded.
        journal: What it follows.
        start: The position up to which the model holds the journal's records.
        state: As of the last `catch_up`.
        is_cut_off: Whether that one failed.
    """

    def __init__(self, model: Model, journal: Journal) -> None:
        check_can_follow(model)
        self.model = model
        self.journal = journal
        self.start = model.options.journals.get(journal.id, 0)
        if self.start < journal.trimmed:
            logger.warning("The journal was trimmed past this model, which lacks those events unless a file had them.")
        self.state = LiveState(self.start, model.data.items, stream_before(model.data, model.now), {})
        self.is_cut_off = False
        self._new_items = GrowingIds(model.data.items.values.dtype)
        self._channel = lru_cache(1024)(partial(_channel_of, model))
        self._lock = threading.Lock()

    def catch_up(self) -> LiveState:
        """Take in all that the journal has acknowledged so far."""
        with self._lock:
            try:
                for records in self.journal.after(self.state.position):
                    self.state = self._after(records)
            except JournalError:
                self.is_cut_off = True
                raise
            self.is_cut_off = False
            return self.state

    def catch_up_if_reachable(self) -> LiveState:
        """`catch_up` for a request. While it is cut off, trying may take seconds, and that is left to others."""
        if self.is_cut_off:
            raise JournalError(f"The journal {self.journal.database.name} is out of reach.")
        return self.catch_up()

    def records_of(self, user: str, until: int) -> tuple[list[Record], list[str]]:
        """A `user`'s records `until` a position, with those of the visitors who were they and no other customer.

        With them come those of the visitors whose stored events the model does not have as the user's yet.
        """
        if self.model.erased.covers_one(user):
            return [], []
        records = self.journal.of_user(user, self.start, until)
        stored = self._stored_visitors(user)
        signed_in = [str(record.visitor) for record in records if record.kind == SIGN_IN]
        visitors = [visitor for visitor in dict.fromkeys([*stored, *signed_in]) if self._is_only(user, visitor, until)]
        for visitor in visitors:
            records += self.journal.of_user(visitor, self.start, until)
        return [record for record in records if record.kind != SIGN_IN], [v for v in visitors if v not in stored]

    def _is_only(self, user: str, visitor: str, until: int) -> bool:
        visitors, customers = self._stored_sign_ins
        known = customers.take(visitors.encode_few([visitor])).values
        others = known != self.model.data.users.encode_few([user])[0]
        return not others.any() and self.journal.customers_of(visitor, until) <= {user}

    def _stored_visitors(self, user: str) -> list[str]:
        if self.model.data.sign_ins is None:
            return []
        codes = self._sole_visitors.take(self.model.data.users.encode_few([user])).values
        return self._stored_sign_ins[0].to_list(codes[:MOST_VISITORS])

    @cached_property
    def _stored_sign_ins(self) -> tuple[Ids, Ragged]:
        """The model's visitors, and the codes of each one's customers."""
        data = self.model.data
        if data.sign_ins is None:
            return Ids(), Ragged.empty(0)
        visitors = Ids().extended(data.sign_ins[VISITOR])
        customers = data.users.encode(data.sign_ins["user"])
        return visitors, Ragged.distinct(visitors.encode(data.sign_ins[VISITOR]), customers, len(visitors))

    @cached_property
    def _sole_visitors(self) -> Ragged:
        """By user code, the visitors who were no other customer."""
        data = self.model.data
        assert data.sign_ins is not None
        links = sole_customers(data.sign_ins)
        visitors = self._stored_sign_ins[0].encode(links[VISITOR])
        return Ragged.distinct(data.users.encode(links["user"]), visitors, len(data.users))

    def _after(self, records: list[Record]) -> LiveState:
        state = replace(self.state, position=records[-1].key)
        counted = [record for record in records if record.item is not None and self._channel_for(record) >= 0]
        if self.model.erased:
            counted = [record for record in counted if not self.model.erased.covers_one(record.user)]
        if not counted:
            return state
        stream = state.stream.compacted() if state.stream.size > 2 * REACH else state.stream
        stream = stream.after(self._arrivals(counted))
        known = self.model.data.items
        has_grown = len(known) + len(self._new_items) > len(state.items)
        items = Joined(known, self._new_items.so_far()) if has_grown else state.items
        changes = [record for record in counted if record.kind == ITEM_CHANGE]
        return LiveState(state.position, items, stream, merged_changes(state.item_values, changes))

    def _channel_for(self, record: Record) -> int:
        return SHOWN if record.kind in (IMPRESSION, ITEM_CHANGE) else self._channel(record.event)

    def _arrivals(self, records: list[Record]) -> Arrivals:
        """A changed item arrives with no weight, so that a new one is a candidate at once."""
        _, kinds, users, items, times, _, places, *_ = zip(*records, strict=True)
        kind = np.array(kinds)
        time = np.array(times, np.int64)
        item = self._item_codes(items)
        code = self.model.data.users.encode_few(users)
        user = np.where(code == UNKNOWN, [-abs(hash(key)) - 1 for key in users], code)
        channel = np.array(list(map(self._channel_for, records)), np.int8)
        weight = np.where(kind == IMPRESSION, self.state.stream.attention_at(np.array(places, np.float32)), 1)
        weight = np.where(kind == ITEM_CHANGE, 0, weight).astype(np.float32)
        kept = item != UNKNOWN
        if (is_early := (time < self.model.now) & (code != UNKNOWN)).any():  # a file may have brought them too
            data = self.model.data
            for log, rows in ((data.log, is_early & (channel != SHOWN)), (data.shown, is_early & (channel == SHOWN))):
                kept[rows] &= ~(log or Log.empty(len(data.users))).has(code[rows], item[rows], time[rows])
        return Arrivals(user[kept], item[kept], channel[kept], time[kept], weight[kept])

    def _item_codes(self, items: tuple[Any, ...]) -> Array:
        known = self.model.data.items
        codes = known.encode_few(items)
        for at in np.flatnonzero(codes == UNKNOWN).tolist():
            if (code := self._new_items.code_of(items[at], MOST_NEW_ITEMS)) != UNKNOWN:
                codes[at] = len(known) + code
        return codes


def check_can_follow(model: Model) -> None:
    """Refuse a journal for a `model` that has no calendar."""
    if not model.data.schema.calendar:
        raise InputError("--journal needs a log with dates, and this model's has only an order.")


def _channel_of(model: Model, event: str | None) -> int:
    """Returns, and events that the model does not learn from, are not counted."""
    schema = model.data.schema
    if event is not None and not (schema.spec.event_meaning(event) and history_application(model).keeps(event)):
        return _NOT_COUNTED
    name = event if event is not None and schema.has_events else schema.owning[0]
    return int(channels_of(schema)[schema.event_code(name)])
