"""EASE (Steck, 2019): a ridge regression of each item on all the others, for the items that sell."""

import numpy as np
from pydantic import Field, PositiveFloat

from nextpick.data.durations import Span
from nextpick.data.views import Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import pooled, same_for_all
from nextpick.signals.base import Signal, Source, State
from nextpick.signals.common.matrix import profiles
from nextpick.signals.common.table_use import Retrieval


class Ease(Signal, Retrieval):
    kind: str = "ease"
    pool: int = Field(3000, ge=2, le=30_000)  # time grows with its cube, and memory with its square
    l2: PositiveFloat = 10  # in multiples of the pool's mean sum of squares
    damping: float = Field(0.25, ge=0, le=1)  # the power of their number of items by which users are divided
    half_life: Span | None = None  # of the events that predict
    target_half_life: Span | None = None  # and of those that are predicted, if they are to fade faster

    def fit(self, snapshot: Snapshot) -> State:
        from scipy.linalg import inv

        sellers = snapshot.best_sellers[: self.pool]
        pool = sellers[snapshot.sales[sellers] > 0]
        position = np.full(snapshot.n_items, -1, np.int32)
        position[pool] = np.arange(len(pool))
        if not len(pool):
            return {"pool": pool, "position": position, "weights": np.zeros((0, 0), np.float32)}
        kept = (position[snapshot.log.item] >= 0) & (snapshot.log.from_end < 1000)
        inputs = self._matrix(profiles(snapshot, self.half_life, kept), position)
        gram = _cross(*inputs, *inputs, len(pool))
        gram.flat[:: len(pool) + 1] += self.l2 * gram.diagonal().mean() + 1e-6
        precision = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
        if self.target_half_life:
            targets = self._matrix(profiles(snapshot, self.target_half_life, kept), position)
            weights = precision @ _cross(*inputs, *targets, len(pool))
            precision *= weights.diagonal() / precision.diagonal()  # the share that would predict an item from itself
            weights -= precision
        else:
            weights = precision / -precision.diagonal()
        np.fill_diagonal(weights, 0)
        # The scale drifts as the log grows, and trees want one that holds.
        weights /= np.float32(np.abs(weights[:500]).mean(dtype=np.float64)) or 1
        return {"pool": pool, "position": position, "weights": np.ascontiguousarray(weights, np.float32)}

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        pool, sources = state["pool"], {}
        for aggregation in self.retrieve:
            history = aggregation.over(queries)
            positions = state["position"].take(history.items, mode="clip")
            inputs = Scored(history.offsets, positions, history.scores).summed(len(pool))
            scores = pooled(Scored(inputs.offsets, inputs.items, np.sqrt(inputs.scores)), state["weights"])
            scored = Scored(*same_for_all(pool, len(queries)), scores.ravel())
            sources[aggregation.name] = Source(scored, self.take and self.budget(queries) * (inputs.lists.lengths > 0))
        return sources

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
            sums, weight = product[items[at]], weights[at]
            for other in range(other_offsets[row], other_offsets[row + 1]):
                sums[np.uint32(others[other])] += weight * other_weights[other]
    return product
