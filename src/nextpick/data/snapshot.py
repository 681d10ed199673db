"""What signals learn from: a log cut short."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from zlib_ng import zlib_ng

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.ids import Ids
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged, uniform
from nextpick.kernels.sparse import add_totals, totals

_COPIED_PARTITIONS = 2  # a log of no more is cut once, and not again for each pass
_SAMPLED_USERS = 200_000  # they tell which users are the latest


@dataclass(frozen=True)
class Snapshot:
    """The only thing that a signal is fitted on. Its `log` has no later events.

    It holds only a cutoff for each user. The events are copied when `log` is asked for, or a partition at a time by
    `parts`.

    Attributes:
        schema: What the log's columns mean.
        now: The cutoff, in milliseconds.
        items: The items' attributes by code, as they stood before `now`. Only their `changes` reach further.
        presence: The periods in which each user was observed, as in `Dataset`.
        users: The users' attributes. Read them through `traits`, which leaves out later changes.
        item_ids: The items' real ids by code, for a signal that joins data of its own.
        user_ids: The same for users.
    """

    schema: Schema
    _uncut: Log
    now: int
    items: Attributes
    presence: Ragged | None = None
    users: Attributes | None = None
    item_ids: Ids = field(default_factory=Ids)
    user_ids: Ids = field(default_factory=Ids)
    _ends: Array | None = None  # by user

    @classmethod
    def of(cls, data: Dataset, now: int, known: Array | None = None) -> "Snapshot":
        """The `data` as it stood at `now`: each user's events before their offset in `known`, or all of them."""
        presence = data.presence
        if presence is not None and data.schema.period:
            presence = presence.where(data.schema.period.start(presence.values) < now)
        items = data.item_attributes.before(now)
        return cls(data.schema, data.log, now, items, presence, data.user_attributes, data.items, data.users, known)

    @cached_property
    def log(self) -> Log:
        """One row for each user code."""
        return self._uncut if self._ends is None else self._uncut.between(self._uncut.offsets[:-1], self._ends)

    @cached_property
    def n_events(self) -> int:
        """The length of its `log`."""
        return int(self._lengths.sum())

    @cached_property
    def partitions(self) -> list[slice]:
        """Runs of user codes, each of which has few enough events to work on in memory."""
        return self._uncut.partitions

    def part(self, users: slice) -> "Snapshot":
        """With only the events of a run of `users`, whose rows then count from 0."""
        if self._ends is None or len(self.partitions) <= _COPIED_PARTITIONS:
            log = self.log.part(users)
        else:
            log = self._uncut.between(self._uncut.offsets[users], self._ends[users])
        return self._with_rows(log)

    def parts(self) -> Iterator["Snapshot"]:
        """The `part` of each of the `partitions`."""
        return map(self.part, self.partitions)

    def of_latest_users(self, events: int) -> "Snapshot":
        """With only the histories that end last, which have about so many `events`. All codes stay as they are.

        Without a calendar, and among those that end together, the users are drawn by their codes.
        """
        if self.n_events <= events:
            return self
        starts = self._uncut.offsets[:-1]
        lengths = self._lengths
        users = np.flatnonzero(lengths)
        recency = uniform(users)
        if self.schema.calendar:
            recency += self._uncut.time[starts[users] + lengths[users] - 1] - self.now
        sample = slice(None, None, len(users) // _SAMPLED_USERS + 1)
        share = events / self.n_events
        least = np.quantile(recency[sample], 1 - share, weights=lengths[users[sample]], method="inverted_cdf")
        rows = np.full(len(starts), -1)
        latest = users[recency >= least]
        rows[latest] = latest
        ends = np.where(rows < 0, starts, starts + lengths)
        return replace(self, _ends=ends, presence=self.presence and self.presence.take(rows))

    def by_basket(self) -> "Snapshot":
        """With each basket as a user of its own, of whom nothing else is known."""
        return self._with_rows(self.log.by_step())

    @property
    def n_items(self) -> int:
        """The length of arrays by item. The last entry is blank, and stands for any item that is new to the model."""
        return len(self.items.listed) + 1

    @property
    def age(self) -> Array:
        """Each event's age in the schema's units. Without a calendar, it counts back from the user's last basket."""
        return self.log.ages(self.nows, self.schema.unit)

    @property
    def nows(self) -> Array:
        """The moment that each user's ages count back from."""
        log = self.log
        return np.full(log.rows, self.now) if self.schema.calendar else log.last(log.time) + DAY

    @cached_property
    def digest(self) -> str:
        """A hash of all that a built-in signal reads."""
        digest = hashlib.sha256(f"{self.schema.model_dump_json()} {self.now}".encode())
        for part in self.parts():
            log = part.log
            for array in (log.offsets, log.item, log.time, log.event, log.step, *log.values.values()):
                checksum = zlib_ng.crc32(np.ascontiguousarray(array).data)  # SHA-256 would take as long as some fits
                digest.update(f"{len(array)} {checksum} ".encode())
        arrays = [*(self.presence or ())]
        for side in (self.items, self.users):
            if side is not None:
                arrays += [side.listed, side.table.hash_rows().to_numpy() if side.table.width else side.listed]
                digest.update(f"{side.table.schema} {side.numeric} {list(side.vocabularies)}".encode())
        if changes := self.items.changes:
            arrays.append(changes.rows.hash_rows().to_numpy())
            digest.update(str(changes.tracked).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def decay(self, half_life: float | None) -> Array:
        """Each event's weight, halved by every `half_life` of age. A floor keeps the long-gone from the never-seen."""
        if half_life is None:
            return np.ones(len(self.log), np.float32)
        powers = self.age  # a new array, as keeping one would add a quarter to the snapshot
        powers *= np.float32(-1 / half_life)
        return np.exp2(np.maximum(powers, np.float32(-60), out=powers), out=powers)

    def item_totals(self, weights: Array | None = None) -> Array:
        """The sum of the events' `weights` by item code, or their count."""
        if weights is None:
            return self._counts_and_sales[0].copy()
        return totals(self.log.item, weights, self.n_items).astype(np.float32)

    def summed_by_item(self, weigh: Callable[["Snapshot"], list[Array | None]]) -> list[Array]:
        """The `item_totals` of each of the weights that `weigh` gives for a part's events, in one pass."""
        sums: list[Array] = []
        for part in self.parts():
            all_weights = weigh(part)
            sums = sums or [np.zeros(self.n_items) for _ in all_weights]
            for total, weights in zip(sums, all_weights, strict=True):
                add_totals(total, part.log.item, weights)
        return [total.astype(np.float32) for total in sums]

    @cached_property
    def sales(self) -> Array:
        """Each item's share of recent sales."""
        sold = self._counts_and_sales[1]
        return sold / np.float32(sold.sum(dtype=np.float64) or 1)

    @cached_property
    def best_sellers(self) -> Array:
        """Every item that is in the snapshot or the catalogue, best seller first."""
        eligible = np.flatnonzero((self.item_totals()[:-1] > 0) | self.items.listed).astype(np.int32)
        return eligible[np.argsort(-self.sales[eligible], kind="stable")]

    @cached_property
    def _counts_and_sales(self) -> list[Array]:
        return self.summed_by_item(lambda part: [None, part.decay(1.0) * part.schema.owns(part.log.event)])

    @property
    def _lengths(self) -> Array:
        return self._uncut.lengths if self._ends is None else self._ends - self._uncut.offsets[:-1]

    def _with_rows(self, log: Log) -> "Snapshot":
        """With a `log` whose rows are not the users' codes."""
        return replace(self, _uncut=log, _ends=None, presence=None, users=None, user_ids=Ids())
