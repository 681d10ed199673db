"""Labelled candidates for one target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.data.queries import Candidates
from nextpick.kernels.arrays import Array, offsets_of
from nextpick.runtime import spill
from nextpick.runtime.executor import map_shards
from nextpick.runtime.memory import release_memory

_BY_ROW = ("items", "label", "negative_share", "sample_key")
_BY_QUERY = ("user", "fold", "replicate", "query_weight")
_FREED_AT_ONCE = 32  # parts


@dataclass(frozen=True, kw_only=True)
class Examples(Candidates):
    """Candidates to train on.

    Attributes:
        label: By row: whether the item is true.
        negative_share: By row: its share of its query's budget of negatives. It does not depend on labels.
        sample_key: By row: a negative is kept if this is below its sampling rate, so small samples nest in larger ones.
        user: By query: the user's code.
        fold: By query: the fold's number, 0 for the latest.
        replicate: By query: which sample of the cuts and negatives it belongs to.
        query_weight: By query: what a hit adds to the metric.
    """

    label: Array
    negative_share: Array
    sample_key: Array
    user: Array
    fold: Array
    replicate: Array
    query_weight: Array

    @classmethod
    def concat(cls, parts: list["Examples"]) -> "Examples":
        """Join the `parts`, and empty that list on the way, so that the features are never held twice."""
        names = parts[0].names
        offsets = offsets_of(np.concatenate([part.lists.lengths for part in parts]))
        arrays = {name: spill.kept(np.concatenate([getattr(part, name) for part in parts])) for name in _BY_ROW}
        arrays |= {name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_QUERY}
        features = spill.empty((len(names), offsets[-1]), np.float32)
        blocks = {number: part.features for number, part in enumerate(parts)}
        starts = offsets_of([len(part) for part in parts])
        parts.clear()

        def move(number: int) -> None:
            features[:, starts[number] : starts[number + 1]] = blocks.pop(number)
            if number % _FREED_AT_ONCE == 0:
                release_memory()

        list(map_shards(move, reversed(blocks)))
        return cls(offsets=offsets, names=names, features=features, **arrays)

    def subset(self, keep: Array, names: Sequence[str] | None = None) -> "Examples":
        """The rows in the mask `keep`, with the features in `names` or all. Queries with no row left are dropped."""
        names = self.names if names is None else tuple(names)
        if names == self.names and keep.all() and self.lists.lengths.all():
            return self
        lengths = np.bincount(self.query[keep], minlength=len(self.user))
        kept_queries = lengths > 0
        rows = np.flatnonzero(keep)
        features = self.features_at(rows, names)
        arrays = {name: getattr(self, name)[rows] for name in _BY_ROW}
        arrays |= {name: getattr(self, name)[kept_queries] for name in _BY_QUERY}
        return Examples(offsets=offsets_of(lengths[kept_queries]), names=names, features=features, **arrays)

    def features_at(self, rows: Array, names: tuple[str, ...]) -> Array:
        """[names, rows]: a copy of the features with these `names`, for the positions in `rows`."""
        features = np.empty((len(names), len(rows)), np.float32)
        for column, position in zip(features, self.positions(names), strict=True):
            self.features[position].take(rows, out=column, mode="clip")
        return features

    def in_positive_queries(self, rows: Array) -> Array:
        """Narrow a mask of `rows` to the queries that have a positive among them."""
        positives = np.bincount(self.query[rows & self.label], minlength=len(self.user))
        return rows & (positives > 0)[self.query]
