"""EASE (Steck, 2019): a ridge regression of each item on all the others, for the items that sell."""

from typing import Literal

import numpy as np
from pydantic import Field

from nextpick.data.durations import Span
from nextpick.data.log_statistics import Shape
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import Cost
from nextpick.signals.common.linear import LinearSignal, cross
from nextpick.signals.common.matrix import profiles

_LAST_EVENTS = 1000  # of each user


class Ease(LinearSignal):
    """Each item is predicted from the others of the same user or basket, in any order."""

    kind: str = "ease"
    reads_attributes = False

    rows: Literal["users", "baskets"] = Field(
        default="users", description="Whether items predict the others of the same user, or of the same basket."
    )
    damping: float = Field(
        default=0.25, ge=0, le=1, description="A user's row is divided by its number of items to this power."
    )
    half_life: Span | None = Field(default=None, description="The half-life of the events that predict.")
    target_half_life: Span | None = Field(
        default=None, description="The half-life of the events that are predicted; by default `half_life`."
    )

    def time_cost(self, shape: Shape) -> Cost:
        """Mostly the inverse, on one core, which the other then waits for."""
        pool = min(self.pool, shape.items)
        inverse = pool**3 * (2.5e-11 if self.target_half_life else 1e-11)
        return Cost(inverse + 2e-8 * shape.events, pool * (1e-9 + 2e-11 * shape.visible_history))

    def _weights(self, snapshot: Snapshot, position: Array, size: int) -> Array:
        from scipy.linalg import inv

        if self.rows == "baskets":
            snapshot = snapshot.by_basket()
        kept = (position[snapshot.log.item] >= 0) & (snapshot.log.from_end < _LAST_EVENTS)
        inputs = self._matrix(profiles(snapshot, self.half_life, kept), position)
        gram = self._ridged_gram(inputs, size)
        precision = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
        if self.target_half_life:
            targets = self._matrix(profiles(snapshot, self.target_half_life, kept), position)
            weights = precision @ cross(inputs, targets, size)
            precision *= weights.diagonal() / precision.diagonal()  # the share that would predict an item from itself
            weights -= precision
        else:
            weights = precision / -precision.diagonal()
        np.fill_diagonal(weights, 0)
        return weights

    def _input_weights(self, totals: Array) -> Array:
        return np.sqrt(totals)

    def _matrix(self, table: Scored, position: Array) -> Scored:
        """Heavy users are damped, or a few wholesalers would decide every weight."""
        lengths = table.lists.lengths
        damping = np.repeat(np.maximum(lengths, 1).astype(np.float32) ** np.float32(-self.damping), lengths)
        return Scored(table.offsets, position[table.items], np.minimum(table.scores, 2) * damping)
