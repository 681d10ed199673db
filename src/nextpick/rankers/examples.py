"""Labelled candidates for one target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.data.views import Candidates
from nextpick.kernels.arrays import Array, offsets_of
from nextpick.runtime.memory import release_memory

_BY_ROW = ("items", "label", "negative_share", "sample_key")
_BY_QUERY = ("user", "fold", "replicate", "query_weight")


@dataclass(frozen=True, kw_only=True)
class Examples(Candidates):
    label: Array  # bool
    negative_share: Array  # each row's share of its query's budget of negatives; it does not depend on labels
    sample_key: Array  # a negative is kept if this is below its chance, so smaller samples nest in larger ones
    user: Array  # by query, like those below
    fold: Array  # 0 is the latest
    replicate: Array  # which sample of the cuts and negatives
    query_weight: Array  # what a hit adds to the metric

    @classmethod
    def concat(cls, parts: list["Examples"]) -> "Examples":
        """Empties `parts` as it goes, so that the features are never held twice."""
        names, offsets = parts[0].names, offsets_of(np.concatenate([part.lists.lengths for part in parts]))
        small = {name: np.concatenate([getattr(part, name) for part in parts]) for name in (*_BY_ROW, *_BY_QUERY)}
        features, end = np.empty((len(names), offsets[-1]), np.float32), offsets[-1]
        while parts:
            block = parts.pop().features
            features[:, end - block.shape[1] : end] = block
            end -= block.shape[1]
            if len(parts) % 32 == 0:
                release_memory()
        return cls(offsets=offsets, names=names, features=features, **small)

    def subset(self, keep: Array, names: Sequence[str] | None = None) -> "Examples":
        """The kept rows, without the queries that have none left."""
        names = self.names if names is None else tuple(names)
        if names == self.names and keep.all() and self.lists.lengths.all():
            return self
        lengths = np.bincount(self.query[keep], minlength=len(self.user))
        rows = np.flatnonzero(keep)
        features = np.empty((len(names), len(rows)), np.float32)
        for at, position in enumerate(self.positions(names)):
            self.features[position].take(rows, out=features[at], mode="clip")
        small = {name: getattr(self, name)[rows] for name in _BY_ROW}
        small |= {name: getattr(self, name)[lengths > 0] for name in _BY_QUERY}
        return Examples(offsets=offsets_of(lengths[lengths > 0]), names=names, features=features, **small)

    def answered(self, rows: Array) -> Array:
        """Those of the rows whose query has a positive among them."""
        return rows & (np.bincount(self.query[rows & self.label], minlength=len(self.user)) > 0)[self.query]
