"""Candidates and features from any item-item table."""

import numpy as np
from pydantic import NonNegativeInt

from nextpick.arrays import Array, kernel
from nextpick.data.views import Candidates, Queries
from nextpick.settings import Settings
from nextpick.signals.aggregation import AGGREGATIONS, Over
from nextpick.signals.base import Features, Source, named
from nextpick.sparse import Scored, mark, spread


class Retrieval(Settings):
    take: NonNegativeInt = 0  # candidates per query from each aggregation in `retrieve`
    grow: bool = False  # multiply `take` by the root of the history's length
    retrieve: tuple[Over, ...] = (AGGREGATIONS["recent"],)

    def budget(self, queries: Queries) -> int | Array:
        if not self.grow:
            return self.take
        return (self.take * np.sqrt(np.minimum(queries.history.lengths, 500))).astype(np.int64)

    def sources(self, name: str, table: Scored, queries: Queries) -> dict[str, Source]:
        sources = {}
        for aggregation in self.retrieve if self.take else ():
            counted = table._replace(scores=np.ones_like(table.scores)) if aggregation.count else table
            scored = spread(aggregation.over(queries), counted, queries.n_items)
            sources[f"{name}.{aggregation.name}"] = Source(scored, self.budget(queries))
        return sources


class TableUse(Retrieval):
    features: tuple[Over, ...] = ()

    def sums(self, name: str, table: Scored, queries: Queries, candidates: Candidates) -> Features:
        """Aggregations that retrieve are features already, so they are left out."""
        retrieving = {aggregation.name for aggregation in self.retrieve if self.take}
        wanted = [aggregation for aggregation in self.features if aggregation.name not in retrieving]
        if not wanted:
            return {}
        weights = np.stack([aggregation.over(queries).scores for aggregation in wanted], axis=1)
        counts = np.array([aggregation.count for aggregation in wanted])
        history = queries.history
        block = _sums(history.offsets, history.item, weights, counts, *table, *candidates.lists, queries.n_items)
        return named((f"{name}.{aggregation.name}" for aggregation in wanted), block)


@kernel
def _sums(
    history_offsets: Array,
    history: Array,
    weights: Array,
    counts: Array,
    table_offsets: Array,
    neighbours: Array,
    scores: Array,
    offsets: Array,
    items: Array,
    n_items: int,
) -> Array:
    """[aggregations, candidates], from weights of [events, aggregations]."""
    sums, slot = np.zeros((len(counts), len(items)), np.float32), np.zeros(n_items, np.int32)
    for row in range(len(offsets) - 1):
        first = mark(slot, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            used = False
            for way in range(len(counts)):
                used |= weights[at, way] != 0
            if not used or history[at] >= len(table_offsets) - 1:
                continue
            for entry in range(table_offsets[history[at]], table_offsets[history[at] + 1]):
                place = slot[neighbours[entry]] - 1
                if place >= first:
                    for way in range(len(counts)):
                        sums[way, place] += weights[at, way] * (np.float32(1) if counts[way] else scores[entry])
    return sums
