"""EASE (Steck, 2019): a ridge regression of each item on all the others, for the items that sell."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.durations import Span
from nextpick.data.views import Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import pooled, same_for_all
from nextpick.signals.base import DeclaredSource, Source, State
from nextpick.signals.common.aggregation import Aggregation
from nextpick.signals.common.matrix import profiles
from nextpick.signals.common.related import RelatedItemsSignal
from nextpick.signals.common.table_use import Retrieval

_LAST_EVENTS = 1000  # of each user
_SCALE_ROWS = 500  # the best sellers, whose weights set the scale


class Ease(RelatedItemsSignal, Retrieval):
    """A dense item-item matrix over the best sellers."""

    kind: str = "ease"
    rows: Literal["users", "baskets"] = Field(
        default="users", description="Whether items predict the others of the same user, or of the same basket."
    )
    pool: int = Field(
        default=3000,
        ge=2,
        le=30_000,
        description="How many best sellers it covers. Time grows with the cube, and memory with the square.",
    )
    l2: PositiveFloat = Field(default=10, description="The ridge, in multiples of the pool's mean sum of squares.")
    damping: float = Field(
        default=0.25, ge=0, le=1, description="A user's row is divided by its number of items to this power."
    )
    half_life: Span | None = Field(default=None, description="The half-life of the events that predict.")
    target_half_life: Span | None = Field(
        default=None, description="The half-life of the events that are predicted; by default `half_life`."
    )

    def fit(self, snapshot: Snapshot) -> State:
        """The pool, each item's position in it, and the weights between its items."""
        sellers = snapshot.best_sellers[: self.pool]
        pool = sellers[snapshot.sales[sellers] > 0]
        position = np.full(snapshot.n_items, -1, np.int32)
        position[pool] = np.arange(len(pool))
        if self.rows == "baskets":
            snapshot = snapshot.by_basket()
        weights = self._weights(snapshot, position, len(pool)) if len(pool) else np.zeros((0, 0), np.float32)
        return {"pool": pool, "position": position, "weights": weights}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The whole pool's scores, for each aggregation."""
        return [
            DeclaredSource(name, partial(self._scores, state, aggregation), retrieves=self.take > 0)
            for name, aggregation in self.retrieving.items()
        ]

    def _weights(self, snapshot: Snapshot, position: Array, size: int) -> Array:
        from scipy.linalg import inv

        kept = (position[snapshot.log.item] >= 0) & (snapshot.log.from_end < _LAST_EVENTS)
        inputs = self._matrix(profiles(snapshot, self.half_life, kept), position)
        gram = _cross(*inputs, *inputs, size)
        gram.flat[:: size + 1] += self.l2 * gram.diagonal().mean() + 1e-6
        precision = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
        if self.target_half_life:
            targets = self._matrix(profiles(snapshot, self.target_half_life, kept), position)
            weights = precision @ _cross(*inputs, *targets, size)
            precision *= weights.diagonal() / precision.diagonal()  # the share that would predict an item from itself
            weights -= precision
        else:
            weights = precision / -precision.diagonal()
        np.fill_diagonal(weights, 0)
        # The scale drifts as the log grows, and trees want one that holds.
        weights /= np.float32(np.abs(weights[:_SCALE_ROWS]).mean(dtype=np.float64)) or 1
        return np.ascontiguousarray(weights, np.float32)

    def _scores(self, state: State, aggregation: Aggregation, queries: Queries) -> Source:
        pool = state["pool"]
        history = aggregation.over(queries)
        positions = state["position"].take(history.items, mode="clip")
        inputs = Scored(history.offsets, positions, history.scores).summed(len(pool))
        scores = pooled(inputs._replace(scores=np.sqrt(inputs.scores)), state["weights"])
        has_input = inputs.lists.lengths > 0
        return Source(Scored(*same_for_all(pool, len(queries)), scores.ravel()), self.budget(queries) * has_input)

    def _matrix(self, table: Scored, position: Array) -> Scored:
        """Heavy users are damped, or a few wholesalers would decide every weight."""
        lengths = table.lists.lengths
        damping = np.repeat(np.maximum(lengths, 1).astype(np.float32) ** np.float32(-self.damping), lengths)
        return Scored(table.offsets, position[table.items], np.minimum(table.scores, 2) * damping)


@kernel
def _cross(
    offsets: Array, items: Array, weights: Array, other_offsets: Array, others: Array, other_weights: Array, size: int
) -> Array:
    """The dense product of one sparse matrix's transpose with another."""
    product = np.zeros((size, size), np.float32)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            sums = product[items[at]]
            weight = weights[at]
            for other in range(other_offsets[row], other_offsets[row + 1]):
                sums[np.uint32(others[other])] += weight * other_weights[other]
    return product
