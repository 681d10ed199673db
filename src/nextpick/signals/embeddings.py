"""The vectors that come with the catalogue, such as those of texts or images. They need no sales."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from nextpick.data.queries import Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored, grouped
from nextpick.signals.base import DeclaredSource, FeatureGroup, State
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.common.related import VectorSignal
from nextpick.signals.common.state import store_table, stored_table


class Embeddings(VectorSignal, ItemItemSettings):
    """Cosines with the history, and the nearest items to it, by the catalogue's columns of vectors."""

    kind: str = "embeddings"
    family = "similar content"
    reason = "similar to {item}"
    reason_with_views = reason
    reason_code = "similar"

    top: PositiveInt = Field(default=30, description="Neighbours kept for each item.")
    leaf: int = Field(default=2048, ge=2, description="The most items that are all compared. More are split first.")
    trees: PositiveInt = Field(default=3, description="In how many ways more items than `leaf` are split.")

    def memory(self, size: Size) -> float:
        """A few copies of the vectors, and each item's nearest in each tree."""
        vectors = sum(block.nbytes for block in size.catalogue.vectors.values())
        return vectors and 4 * vectors + 60 * self.trees * self.top * size.items + 20 * self.leaf**2

    def fit(self, snapshot: Snapshot) -> State:
        """One unit vector for each item, in which all columns count alike, and each item's neighbours."""
        blocks = [unit_rows(block) for block in snapshot.items.vectors.values()]
        if not blocks:
            return {}
        vectors = unit_rows(np.concatenate(blocks, axis=1))
        neighbours = store_table("nearest", self._nearest(vectors)) if self.take else {}
        return {"vectors": vectors, **neighbours}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The nearest items to the history's."""
        return self.table_sources("nearest", stored_table(state, "nearest")) if state and self.take else []

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One cosine for each aggregation, if the catalogue has vectors."""
        return super().feature_groups(state, blank) if state else []

    def item_vectors(self, state: State) -> Array | None:
        """The vectors behind the cosines, if the catalogue has any."""
        return state.get("vectors")

    def _nearest(self, vectors: Array) -> Scored:
        """Exact within one leaf. A larger catalogue is searched in the leaves of several random trees."""
        members = np.flatnonzero(vectors.any(axis=1)).astype(np.int32)
        random = np.random.default_rng(0)
        trees = self.trees if len(members) > self.leaf else 1
        leaves = [leaf for _ in range(trees) for leaf in _leaves(vectors, members, self.leaf, random)]
        pairs = pl.concat([_closest_pairs(vectors, leaf, self.top) for leaf in leaves])
        pairs = pairs.unique(["item", "other"], keep="first", maintain_order=True)
        item, other, cosine = (column.to_numpy(writable=True) for column in pairs)
        return grouped(item, other, cosine, len(vectors)).top(self.top)


def _leaves(vectors: Array, members: Array, most: int, random: np.random.Generator) -> Iterator[Array]:
    """The `members`, halved along the line between two of them until no part has more than `most`."""
    if len(members) <= most:
        yield members
        return
    one, other = vectors[random.choice(members, 2, replace=False)]
    order = np.argsort(vectors[members] @ (one - other), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _leaves(vectors, half, most, random)


def _closest_pairs(vectors: Array, members: Array, top: int) -> pl.DataFrame:
    """Each of the `members` with its `top` others, where their cosine is above 0."""
    cosines = vectors[members] @ vectors[members].T
    np.fill_diagonal(cosines, 0)
    count = min(top, len(members))
    closest = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
    pairs = {
        "item": members.repeat(count),
        "other": members[closest].ravel(),
        "cosine": np.take_along_axis(cosines, closest, axis=1).ravel(),
    }
    return pl.DataFrame(pairs).filter(pl.col("cosine") > 0)
