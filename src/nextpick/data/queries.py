"""What signals are asked: queries without their labels, and their candidates."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from nextpick.data.ids import UNKNOWN
from nextpick.data.log import Log
from nextpick.data.pool import Pool
from nextpick.data.schema import Schema
from nextpick.data.stream import Stream
from nextpick.data.variants import Variants
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored

Value = TypeVar("Value")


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
        shown: What each query's user was shown before, if anything is known of that.
        stream: Everyone's latest events, for running signals. Only its rows before `as_of` may be read.
        as_of: How many of the stream's rows came before each query.
        given: For the click task, the items to put in order, ascending, with their positions' attention.
        variants: Which items are one product.
        attribute_rows: Each query's row in the users' attributes, if a caller gave some. By default, its `user`.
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
    shown: Log | None = None
    stream: Stream | None = None
    as_of: Array | None = None
    given: Scored | None = None
    variants: Variants = field(default_factory=Variants)
    attribute_rows: Array | None = None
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
            shown=None if self.shown is None else self.shown.take(rows),
            as_of=None if self.as_of is None else self.as_of[rows],
            given=self.given and self.given.take(rows),
            attribute_rows=None if self.attribute_rows is None else self.attribute_rows[rows],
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
            shown=None,
            stream=None,
            as_of=None,
            given=None,
            attribute_rows=None,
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
        return self.history.ages(self.now, self.schema.unit)

    @cached_property
    def owning(self) -> Array:
        """Which events make their item a repeat."""
        return self.schema.owns(self.history.event)

    @cached_property
    def owned(self) -> Ragged:
        """The items that would be repeats: all variants of the products that the user has had."""
        return self.variants.with_siblings(self.history.items(self.owning))

    @property
    def attribute_row(self) -> Array:
        """Where the rules find each query's user attributes."""
        return self.user if self.attribute_rows is None else self.attribute_rows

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
