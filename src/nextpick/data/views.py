"""What signals may see: a log cut short, and queries without their labels."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.log import Log
from nextpick.data.pool import Pool
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged, kernel, row_ids
from nextpick.kernels.sparse import totals

Value = TypeVar("Value")


@dataclass(frozen=True)
class Snapshot:
    """The only thing that a signal is fitted on. Later events are not hidden in it: they are absent.

    Attributes:
        schema: What the log's columns mean.
        log: One row for each user code.
        now: The cutoff, in milliseconds.
        items: The items' attributes by code, as they stood before `now`. Only their `changes` reach further.
        presence: The periods in which each user was observed, as in `Dataset`.
        users: The users' attributes. Read them through `traits`, which leaves out later changes.
        item_ids: The items' real ids by code, for a signal that joins data of its own.
        user_ids: The same for users.
    """

    schema: Schema
    log: Log
    now: int
    items: Attributes
    presence: Ragged | None = None
    users: Attributes | None = None
    item_ids: Ids = field(default_factory=Ids)
    user_ids: Ids = field(default_factory=Ids)

    @classmethod
    def of(cls, data: Dataset, now: int, known: Array | None = None) -> "Snapshot":
        """The `data` as it stood at `now`: each user's events before their offset in `known`, or all of them."""
        log = data.log if known is None else data.log.between(data.log.offsets[:-1], known)
        presence = data.presence
        if presence is not None and data.schema.period:
            presence = presence.where(data.schema.period.start(presence.values) < now)
        items = data.item_attributes.before(now)
        return cls(data.schema, log, now, items, presence, data.user_attributes, data.items, data.users)

    def by_basket(self) -> "Snapshot":
        """With each basket as a user of its own, of whom nothing else is known."""
        return replace(self, log=self.log.by_step(), presence=None, users=None, user_ids=Ids())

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
        """A hash of all that a built-in signal reads."""
        log = self.log
        digest = hashlib.sha256(f"{self.schema.model_dump_json()} {self.now}".encode())
        arrays = [log.offsets, log.item, log.time, log.event, log.step, *log.values.values(), *(self.presence or ())]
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
    """Visible histories, the time of asking and known context. No labels.

    Attributes:
        schema: What the log's columns mean.
        history: One row for each query.
        user: int32 codes, with -1 for an unknown user.
        now: The times of asking, as int64 milliseconds.
        n_items: Above every item code here, which may pass the snapshot's: gather with mode="clip".
        context: float64 values of the next step by name, NaN if not known.
        traits: The users' attributes by name, with categories as codes.
        presence: The observed periods before now, for a log in which a missing one is unknown.
        cart: For the cart task, the items in each query's cart, ascending. They are also its history's last step.
    """

    schema: Schema
    history: Log
    user: Array
    now: Array
    n_items: int
    context: dict[str, Array] = field(default_factory=dict)
    traits: dict[str, Array] = field(default_factory=dict)
    presence: Ragged | None = None
    cart: Ragged | None = None
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Array) -> "Queries":
        """The queries at the positions in `rows`, which may repeat."""
        return replace(
            self,
            history=self.history.take(rows),
            user=self.user[rows],
            now=self.now[rows],
            context={name: values[rows] for name, values in self.context.items()},
            traits={name: values[rows] for name, values in self.traits.items()},
            presence=self.presence and self.presence.take(rows),
            cart=self.cart and self.cart.take(rows),
        )

    def blank(self) -> "Queries":
        """One query like these, for a user of whom nothing is known."""
        nobody = np.array([UNKNOWN], np.int32)
        return replace(
            self,
            history=self.history.take(nobody),
            user=nobody,
            now=np.array([self.now.max(initial=0)]),
            context={name: np.array([np.nan]) for name in self.context},
            traits={name: np.array([np.nan], np.float32) for name in self.traits},
            presence=self.presence and self.presence.take(nobody),
            cart=self.cart and self.cart.take(nobody),
        )

    @cached_property
    def next_step(self) -> Array:
        """The number of the step that each query asks about."""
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
        """Work that several signals need: `compute` runs once for each `key`."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def shared_for(self, key: Hashable, subject: object, compute: Callable[[], Value]) -> Value:
        """Like `shared`, for work that also depends on a `subject`, such as some candidates."""
        _, value = self.shared((key, id(subject)), lambda: (subject, compute()))  # holding it keeps its id from reuse
        return value


@dataclass(frozen=True)
class Candidates:
    """Each query's items, with their features.

    Attributes:
        offsets: Where each query's items start, and at last where they end, as int64.
        items: int32 codes.
        names: Those of the features.
        features: float32, with one row for each name.
        outside: A mask of those that are not of their query's `pool`, if there are any.
    """

    offsets: Array
    items: Array
    names: tuple[str, ...] = ()
    features: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    outside: Array | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def lists(self) -> Ragged:
        """The items alone."""
        return Ragged(self.offsets, self.items)

    @cached_property
    def pool(self) -> Pool:
        """What to rank a candidate against, so that its features do not depend on which others were asked about."""
        return Pool(self.lists, self.outside)

    @cached_property
    def query(self) -> Array:
        """The query of each candidate."""
        return row_ids(self.offsets)

    def column(self, name: str) -> Array:
        """The feature with this `name`."""
        return self.features[self.names.index(name)]

    def columns(self, names: tuple[str, ...]) -> Array:
        """[candidates, names] in column-major order, which boosters read fastest."""
        if names == self.names:
            return self.features.T
        return self.features[self.positions(names)].T

    def positions(self, names: tuple[str, ...]) -> Array:
        """The rows of `features` that have these `names`."""
        return _positions(self.names, names)

    def where(self, keep: Array) -> "Candidates":
        """Those that the mask `keep` marks."""
        outside = None if self.outside is None else self.outside[keep]
        return Candidates(*self.lists.where(keep), self.names, self.features.compress(keep, axis=1), outside)

    def by_item(self, table: Array) -> Array:
        """Gather from an array by item code, whose last entry stands for new items."""
        return table.take(self.items, axis=0, mode="clip")


def matches(feature: str, patterns: Sequence[str]) -> bool:
    """Whether the name of a `feature` fits any of the `patterns`, such as "history.*"."""
    return any(fnmatchcase(feature, pattern) for pattern in patterns)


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
