"""Candidates and features from any item-item table."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored, fetch_row, mark, sparse_matmul, unmark
from nextpick.settings import Settings
from nextpick.signals.base import DeclaredSource, FeatureGroup, Source
from nextpick.signals.common.aggregation import AGGREGATIONS, Aggregation, AnyAggregation
from nextpick.signals.common.large_tables import Table, readable

_AHEAD = 3  # events between asking for their rows and using them
_LONGEST_GROWTH = 500  # events; a longer history gets no more candidates


class ItemItemSettings(Settings):
    """The settings of a signal that finds candidates from the items of a history."""

    take: NonNegativeInt = Field(default=0, description="Candidates per query from each aggregation in `retrieve`.")
    grow: bool = Field(
        default=False, description="Multiply `take` by the root of the history's length, counted up to 500 events."
    )
    retrieve: tuple[AnyAggregation, ...] = Field(
        default=(AGGREGATIONS["recent"],), description="The aggregations of the history that each make a source."
    )

    @property
    def retrieving(self) -> dict[str, Aggregation]:
        """Those of `retrieve`, by name."""
        return {aggregation.name: aggregation for aggregation in self.retrieve}

    def budget(self, queries: Queries) -> int | Array:
        """The number of candidates for all of the `queries`, or for each."""
        if not self.grow or not self.take:
            return self.take
        return (self.take * np.sqrt(np.minimum(queries.history.lengths, _LONGEST_GROWTH))).astype(np.int64)

    def table_sources(self, name: str, table: Table) -> list[DeclaredSource]:
        """The neighbours in `table` of a history's items, added up by each aggregation. `name` starts their names."""
        if not self.take:
            return []
        return [
            DeclaredSource(f"{name}.{way}", partial(self._neighbours_of_history, table, aggregation), retrieves=True)
            for way, aggregation in self.retrieving.items()
        ]

    def _neighbours_of_history(self, table: Table, aggregation: Aggregation, queries: Queries) -> Source:
        history = aggregation.over(queries)
        neighbours, rows = readable(table, history.items, history.scores)
        if aggregation.count:
            neighbours = neighbours._replace(scores=np.ones_like(neighbours.scores))
        summed = sparse_matmul(Scored(history.offsets, rows, history.scores), neighbours, queries.n_items)
        return Source(summed, self.budget(queries))


class TableUse(ItemItemSettings):
    """The settings of a table that also gives features."""

    features: tuple[AnyAggregation, ...] = Field(default=(), description="Aggregations that each give a feature.")

    def table_features(self, name: str, table: Table) -> FeatureGroup:
        """A candidate's scores in `table` from a history's items, added up by each aggregation that makes no source."""
        sources = self.retrieving if self.take else {}
        wanted = {aggregation.name: aggregation for aggregation in self.features if aggregation.name not in sources}
        aggregations = list(wanted.values())
        counts = np.array([aggregation.count for aggregation in aggregations], bool)
        return FeatureGroup(tuple(f"{name}.{way}" for way in wanted), partial(_sums_of, table, aggregations, counts))


def _sums_of(
    table: Table, aggregations: list[Aggregation], counts: Array, queries: Queries, candidates: Candidates
) -> Array:
    history = queries.history
    weights = np.array([aggregation.over(queries).scores for aggregation in aggregations])
    neighbours, rows = readable(table, history.item, weights)
    return _sums(history.offsets, rows, weights, counts, *neighbours, *candidates.lists, scratch(queries.n_items))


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
    slots: Array,
) -> Array:
    """[aggregations, candidates], from weights of [aggregations, events]."""
    sums = np.zeros((len(counts), len(items)), np.float32)
    used = np.zeros(len(history) + _AHEAD, np.bool_)
    for way in range(len(counts)):
        for at in range(len(history)):
            used[at] |= weights[way, at] != 0 and history[at] < len(table_offsets) - 1
    hits = np.empty(len(items) + 1, np.uint64)
    for row in range(len(offsets) - 1):
        mark(slots, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            if used[at + _AHEAD]:
                fetch_row(table_offsets, neighbours, scores, history[at + _AHEAD])
            if not used[at]:
                continue
            count = np.uint64(0)  # the entries that are candidates are picked out first, which takes no branch
            for entry in range(np.uint64(table_offsets[history[at]]), np.uint64(table_offsets[history[at] + 1])):
                hits[count] = entry
                count += np.uint64(slots[np.uint32(neighbours[entry])] != 0)
            for way in range(len(counts)):
                weight = weights[way, at]
                for hit in range(count if weight else np.uint64(0)):
                    slot = np.uint32(slots[np.uint32(neighbours[hits[hit]])] - 1)
                    sums[way, slot] += weight * (np.float32(1) if counts[way] else scores[hits[hit]])
        unmark(slots, offsets, items, row)
    return sums
