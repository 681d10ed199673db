"""A signal learns from a snapshot, proposes candidates and describes them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveInt

from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored, grouped
from nextpick.runtime.kinds import Registered

State = dict[str, Array]  # all that a signal learns; plain arrays, so that they can be saved and memory-mapped
Features = dict[str, Array]  # one value per candidate, NaN for "does not apply"


class Source(NamedTuple):
    """Scores for each query. The best `take` become candidates; every candidate's score and rank become features."""

    scored: Scored
    take: int | Array

    @property
    def retrieves(self) -> bool:
        return isinstance(self.take, np.ndarray) or self.take > 0

    @classmethod
    def of(cls, queries: Queries, query: Array, items: Array, scores: Array | float, take: int) -> "Source":
        """From (query, item, score) entries in any order. Those of one pair add up; a negative item is skipped."""
        query, items = np.asarray(query), np.asarray(items)
        if query.shape != items.shape:
            raise InputError(f"Source.of got {query.size} query numbers for {items.size} items.")
        if len(query) and (query.min() < 0 or query.max() >= len(queries) or items.max() >= queries.n_items):
            raise InputError(f"Source.of takes query numbers from 0 to {len(queries) - 1}, and item codes, not ids.")
        weights = np.broadcast_to(scores, len(items)).astype(np.float32)
        entries = grouped(query.astype(np.int32), items.astype(np.int32), weights, len(queries))
        return cls(entries.summed(queries.n_items), take)


class Signal(Registered):
    """Settings and behaviour only. A subclass sets a default for `kind`, its name in recipes and saved models."""

    kinds: ClassVar[dict[str, type["Signal"]]] = {}
    shards_itself: ClassVar[bool] = False  # on a cluster, any other signal is fitted whole on one worker
    reason: ClassVar[str | None] = None  # for --explain; may use {verb}, and {item} for the history's item behind it

    every: PositiveInt = 1  # fit on every nth fold only; those between use the fit of an earlier one
    optional: bool = False  # leave it out, and say so, if an extra that it needs is missing

    @property
    def cacheable(self) -> bool:
        """Whether the snapshot and the settings decide the fit. A user's own code can change unseen."""
        return type(self).__module__.startswith("nextpick.")

    def check(self) -> None:
        """Fail now, before any long work, if an extra that this needs is missing."""

    def fit(self, snapshot: Snapshot) -> State:
        return {}

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        return {}

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        """Which names come back may depend on the schema and the settings, but not on the events."""
        return {}


def named(names: Iterable[str], block: Array) -> Features:
    """The block's first rows, one for each name."""
    return dict(zip(names, block, strict=False))


@lru_cache(1024)
def prefixed(prefix: str, names: tuple[str, ...], suffix: str = "") -> tuple[str, ...]:
    """The same strings each time, since making and hashing them anew shows in a request's time."""
    return tuple(f"{prefix}{name}{suffix}" for name in names)


def store_table(name: str, table: Scored) -> State:
    return {f"{name}.{field}": array for field, array in zip(Scored._fields, table, strict=True)}


def stored_table(state: State, name: str) -> Scored:
    return Scored(state[f"{name}.offsets"], state[f"{name}.items"], state[f"{name}.scores"])


def store_columns(columns: dict[str, Array]) -> State:
    """Columns by item or by user, laid out so that one gather reads them all."""
    return {"names": np.array(list(columns)), "table": np.stack(list(columns.values()), axis=1, dtype=np.float32)}


def ratio(top: Array, bottom: Array | float) -> Array:
    """NaN where the bottom is 0."""
    return (top / np.where(bottom, bottom, np.nan)).astype(np.float32, copy=False)


def for_candidates(by_query: dict[str, Array], candidates: Candidates) -> Features:
    """Repeat each query's values for its candidates."""
    if not by_query:
        return {}
    return named(by_query, np.array(list(by_query.values()), np.float32).repeat(candidates.lists.lengths, axis=1))


def item_columns(state: State, candidates: Candidates) -> Features:
    """Read what `store_columns` stored."""
    return named(state["names"].tolist(), np.ascontiguousarray(candidates.by_item(state["table"]).T))
