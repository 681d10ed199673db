"""A base for the linear item models: a dense item-item matrix over the best sellers."""

from abc import abstractmethod
from functools import partial

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.queries import Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import pooled, same_for_all
from nextpick.signals.base import DeclaredSource, Source, State
from nextpick.signals.common.aggregation import Aggregation
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.related import RelatedItemsSignal

_SCALE_ROWS = 500  # the best sellers, whose weights set the scale


class LinearSignal(RelatedItemsSignal, ItemItemSettings):
    """A ridge regression of each best seller on the others. A subclass writes `_weights`."""

    pool: int = Field(
        default=3000,
        ge=2,
        le=30_000,
        description="How many best sellers it covers. Time grows with the cube, and memory with the square.",
    )
    l2: PositiveFloat = Field(default=10, description="The ridge, in multiples of the pool's mean sum of squares.")

    def memory(self, size: Size) -> float:
        """A few squares of the pool, and the histories as a matrix."""
        return 20 * min(self.pool, size.items) ** 2 + 50 * size.events + 40 * size.items

    def fit(self, snapshot: Snapshot) -> State:
        """The pool, each item's position in it, and the weights between its items."""
        sellers = snapshot.best_sellers[: self.pool]
        pool = sellers[snapshot.sales[sellers] > 0]
        position = np.full(snapshot.n_items, -1, np.int32)
        position[pool] = np.arange(len(pool))
        weights = np.zeros((0, 0), np.float32)
        if len(pool):
            weights = self._weights(snapshot, position, len(pool))
            # The scale drifts as the log grows, and rankers want one that holds.
            weights /= np.float32(np.abs(weights[:_SCALE_ROWS]).mean(dtype=np.float64)) or 1
        return {"pool": pool, "position": position, "weights": np.ascontiguousarray(weights, np.float32)}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The whole pool's scores, for each aggregation."""
        return [
            DeclaredSource(name, partial(self._scores, state, aggregation), retrieves=self.take > 0)
            for name, aggregation in self.retrieving.items()
        ]

    @abstractmethod
    def _weights(self, snapshot: Snapshot, position: Array, size: int) -> Array:
        """[size, size], by the items' positions in the pool."""

    def _input_weights(self, totals: Array) -> Array:
        """What goes into the matrix, from the total weight of each item in a history."""
        return totals

    def _ridged_gram(self, inputs: Scored, size: int) -> Array:
        gram = cross(inputs, inputs, size)
        gram.flat[:: size + 1] += self.l2 * gram.diagonal().mean() + 1e-6
        return gram

    def _scores(self, state: State, aggregation: Aggregation, queries: Queries) -> Source:
        pool = state["pool"]
        history = aggregation.over(queries)
        positions = state["position"].take(history.items, mode="clip")
        inputs = Scored(history.offsets, positions, history.scores).summed(len(pool))
        scores = pooled(inputs._replace(scores=self._input_weights(inputs.scores)), state["weights"])
        has_input = inputs.lists.lengths > 0
        return Source(Scored(*same_for_all(pool, len(queries)), scores.ravel()), self.budget(queries) * has_input)


def cross(left: Scored, right: Scored, size: int) -> Array:
    """The dense product of the `left` matrix's transpose with the `right` one, which both have `size` columns."""
    return _cross(*left, *right, size)


@kernel
def _cross(
    offsets: Array, items: Array, weights: Array, other_offsets: Array, others: Array, other_weights: Array, size: int
) -> Array:
    product = np.zeros((size, size), np.float32)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            sums = product[items[at]]
            weight = weights[at]
            for other in range(other_offsets[row], other_offsets[row + 1]):
                sums[np.uint32(others[other])] += weight * other_weights[other]
    return product
