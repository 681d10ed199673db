"""Candidates and features from any item-item table."""

import numpy as np
from pydantic import NonNegativeInt

from nextpick.data.views import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored, fetch_row, mark, sparse_matmul, unmark
from nextpick.settings import Settings
from nextpick.signals.base import Features, Source, named
from nextpick.signals.common.aggregation import AGGREGATIONS, Over

_AHEAD = 3  # events between asking for their rows and using them


class Retrieval(Settings):
    take: NonNegativeInt = 0  # candidates per query from each aggregation in `retrieve`
    grow: bool = False  # multiply `take` by the root of the history's length
    retrieve: tuple[Over, ...] = (AGGREGATIONS["recent"],)

    def budget(self, queries: Queries) -> int | Array:
        if not self.grow or not self.take:
            return self.take
        return (self.take * np.sqrt(np.minimum(queries.history.lengths, 500))).astype(np.int64)

    def sources(self, name: str, table: Scored, queries: Queries) -> dict[str, Source]:
        sources = {}
        for aggregation in self.retrieve if self.take else ():
            counted = table._replace(scores=np.ones_like(table.scores)) if aggregation.count else table
            scored = sparse_matmul(aggregation.over(queries), counted, queries.n_items)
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
        weights = np.array([aggregation.over(queries).scores for aggregation in wanted])
        counts = np.array([aggregation.count for aggregation in wanted])
        history, slot = queries.history, scratch(queries.n_items)
        block = _sums(history.offsets, history.item, weights, counts, *table, *candidates.lists, slot)
        return named([f"{name}.{aggregation.name}" for aggregation in wanted], block)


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
    slot: Array,
) -> Array:
    """[aggregations, candidates], from weights of [aggregations, events]."""
    sums, used = np.zeros((len(counts), len(items)), np.float32), np.zeros(len(history) + _AHEAD, np.bool_)
    for way in range(len(counts)):
        for at in range(len(history)):
            used[at] |= weights[way, at] != 0 and history[at] < len(table_offsets) - 1
    hits = np.empty(len(items) + 1, np.uint64)
    for row in range(len(offsets) - 1):
        mark(slot, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            if used[at + _AHEAD]:
                fetch_row(table_offsets, neighbours, scores, history[at + _AHEAD])
            if not used[at]:
                continue
            count = np.uint64(0)  # the entries that are candidates are picked out first, which takes no branch
            for entry in range(np.uint64(table_offsets[history[at]]), np.uint64(table_offsets[history[at] + 1])):
                hits[count] = entry
                count += np.uint64(slot[np.uint32(neighbours[entry])] != 0)
            for way in range(len(counts)):
                weight = weights[way, at]
                for hit in range(count if weight else np.uint64(0)):
                    place = np.uint32(slot[np.uint32(neighbours[hits[hit]])] - 1)
                    sums[way, place] += weight * (np.float32(1) if counts[way] else scores[hits[hit]])
        unmark(slot, offsets, items, row)
    return sums
