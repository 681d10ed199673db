"""What signals may see: a log cut short, and queries without their labels."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nextpick.arrays import Array, Ragged, owners
from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.settings import DAY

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

    @cached_property
    def age(self) -> Array:
        """Each event's age in the schema's units. Without a calendar, it counts back from the user's last basket."""
        log = self.log
        now = self.now if self.schema.calendar else np.repeat(log.last(log.time) + DAY, log.lengths)
        return (now - log.time).astype(np.float32) / np.float32(self.schema.unit)

    def decay(self, half_life: float | None) -> Array:
        """Each event's weight. The floor keeps the long-gone apart from the never-seen."""
        if half_life is None:
            return np.ones(len(self.log), np.float32)
        return np.exp2(np.maximum(self.age * np.float32(-1 / half_life), np.float32(-60)))

    def item_totals(self, weights: Array | None = None) -> Array:
        return np.bincount(self.log.item, weights, minlength=self.n_items).astype(np.float32)

    @cached_property
    def sales(self) -> Array:
        """Each item's share of recent sales."""
        totals = self.item_totals(self.decay(1.0) * self.schema.owns(self.log.event))
        return totals / np.float32(totals.sum(dtype=np.float64) or 1)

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
        return self.next_step[self.history.row] - self.history.step

    @cached_property
    def age(self) -> Array:
        """Each event's age in the schema's units."""
        return ((self.now[self.history.row] - self.history.time) / self.schema.unit).astype(np.float32)

    @cached_property
    def owned(self) -> Ragged:
        """The items that would be repeats."""
        return self.history.items(self.schema.owns(self.history.event))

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
        return owners(self.offsets)

    def column(self, name: str) -> Array:
        return self.features[self.names.index(name)]

    def columns(self, names: tuple[str, ...]) -> Array:
        """[candidates, names] in column-major order, which boosters read fastest."""
        if names == self.names:
            return self.features.T
        position = {name: at for at, name in enumerate(self.names)}
        return self.features[[position[name] for name in names]].T

    def where(self, keep: Array) -> "Candidates":
        return Candidates(*self.lists.where(keep), self.names, self.features.compress(keep, axis=1))

    def by_item(self, table: Array) -> Array:
        """Gather from an array by item code, whose last entry stands for new items."""
        return table.take(self.items, axis=0, mode="clip")
