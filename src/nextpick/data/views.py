"""What signals may see: a log cut short, and queries without their labels."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged, kernel, row_ids
from nextpick.kernels.sparse import totals

Value = TypeVar("Value")


@dataclass(frozen=True)
class Snapshot:
    """The only thing that a signal is fitted on. Later events are not hidden in it: they are absent."""

    schema: Schema
    log: Log  # one row per user code
    now: int
    items: Attributes
    presence: Ragged | None = None  # as in Dataset
    users: Attributes | None = None  # read them through `traits`, which leaves out later changes

    @classmethod
    def of(cls, data: Dataset, now: int, known: Array | None = None) -> "Snapshot":
        """Each user's events before the offset `known`, or all of them."""
        log = data.log if known is None else data.log.between(data.log.offsets[:-1], known)
        presence = data.presence
        if presence is not None and data.schema.period:
            presence = presence.where(data.schema.period.start(presence.values) < now)
        return cls(data.schema, log, now, data.item_attributes, presence, data.user_attributes)

    @property
    def n_items(self) -> int:
        """The length of arrays by item. The last entry is blank, and stands for any item that is new to the model."""
        return len(self.items.listed) + 1

    @property
    def age(self) -> Array:
        """Each event's age in the schema's units. Without a calendar, it counts back from the user's last basket."""
        log = self.log
        return _ages(log.offsets, log.time, self.nows, self.schema.unit)

    @property
    def nows(self) -> Array:
        """The moment that each user's ages count back from."""
        log = self.log
        return np.full(log.rows, self.now) if self.schema.calendar else log.last(log.time) + DAY

    @cached_property
    def digest(self) -> str:
        """A hash of all that a signal can see."""
        log, digest = self.log, hashlib.sha256(f"{self.schema.model_dump_json()} {self.now}".encode())
        arrays = [log.offsets, log.item, log.time, log.event, log.step, *log.values.values(), *(self.presence or ())]
        for side in (self.items, self.users):
            if side is not None:
                arrays += [side.listed, side.table.hash_rows().to_numpy() if side.table.width else side.listed]
                digest.update(f"{side.table.schema} {side.numeric} {list(side.vocabularies)}".encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def decay(self, half_life: float | None) -> Array:
        """Each event's weight. The floor keeps the long-gone apart from the never-seen."""
        if half_life is None:
            return np.ones(len(self.log), np.float32)
        powers = self.age  # a new array, as keeping one would add a quarter to the snapshot
        powers *= np.float32(-1 / half_life)
        return np.exp2(np.maximum(powers, np.float32(-60), out=powers), out=powers)

    def item_totals(self, weights: Array | None = None) -> Array:
        return totals(self.log.item, weights, self.n_items).astype(np.float32)

    @cached_property
    def sales(self) -> Array:
        """Each item's share of recent sales."""
        weights = self.decay(1.0)
        weights *= self.schema.owns(self.log.event)
        sold = self.item_totals(weights)
        return sold / np.float32(sold.sum(dtype=np.float64) or 1)

    @cached_property
    def best_sellers(self) -> Array:
        """Every item that is in the snapshot or the catalogue, best seller first."""
        eligible = np.flatnonzero((self.item_totals()[:-1] > 0) | self.items.listed).astype(np.int32)
        return eligible[np.argsort(-self.sales[eligible], kind="stable")]


@dataclass(frozen=True)
class Queries:
    """Visible histories, the time of asking and known context. No labels."""

    schema: Schema
    history: Log  # one row per query
    user: Array  # int32 codes, -1 for an unknown user
    now: Array  # int64 milliseconds
    n_items: int  # above every item code here, which may pass the snapshot's: gather with mode="clip"
    context: dict[str, Array] = field(default_factory=dict)  # float64 values of the next step, NaN if not known
    traits: dict[str, Array] = field(default_factory=dict)  # the users' attributes, with categories as codes
    presence: Ragged | None = None  # the observed periods before now, where a missing one is unknown
    _memo: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def next_step(self) -> Array:
        if self.schema.period:
            return self.schema.period.index(self.now).astype(np.int32)
        return self.history.last(self.history.step, -1) + 1

    @cached_property
    def steps_ago(self) -> Array:
        """For each event: 1 in the last basket, 2 in the one before, and so on."""
        return self.next_step.repeat(self.history.lengths) - self.history.step

    @cached_property
    def age(self) -> Array:
        """Each event's age in the schema's units."""
        return _ages(self.history.offsets, self.history.time, self.now, self.schema.unit)

    @cached_property
    def owning(self) -> Array:
        """Which events make their item a repeat."""
        return self.schema.owns(self.history.event)

    @cached_property
    def owned(self) -> Ragged:
        """The items that would be repeats."""
        return self.history.items(self.owning)

    def shared(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Work that several signals need, done once."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


@dataclass(frozen=True)
class Candidates:
    """Each query's items, with their features as one row of `features` per name."""

    offsets: Array  # int64
    items: Array  # int32
    names: tuple[str, ...] = ()
    features: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def __len__(self) -> int:
        return len(self.items)

    @property
    def lists(self) -> Ragged:
        return Ragged(self.offsets, self.items)

    @cached_property
    def query(self) -> Array:
        """The query of each candidate."""
        return row_ids(self.offsets)

    def column(self, name: str) -> Array:
        return self.features[self.names.index(name)]

    def columns(self, names: tuple[str, ...]) -> Array:
        """[candidates, names] in column-major order, which boosters read fastest."""
        if names == self.names:
            return self.features.T
        return self.features[self.positions(names)].T

    def positions(self, names: tuple[str, ...]) -> Array:
        return _positions(self.names, names)

    def where(self, keep: Array) -> "Candidates":
        return Candidates(*self.lists.where(keep), self.names, self.features.compress(keep, axis=1))

    def by_item(self, table: Array) -> Array:
        """Gather from an array by item code, whose last entry stands for new items."""
        return table.take(self.items, axis=0, mode="clip")


@lru_cache(256)
def _positions(every: tuple[str, ...], wanted: tuple[str, ...]) -> Array:
    position = {name: at for at, name in enumerate(every)}
    return np.array([position[name] for name in wanted], np.int64)


@kernel
def _ages(offsets: Array, time: Array, now: Array, unit: int) -> Array:
    ages = np.empty(len(time), np.float32)
    for row in range(len(now)):
        for at in range(offsets[row], offsets[row + 1]):
            ages[at] = (now[row] - time[at]) / unit
    return ages
