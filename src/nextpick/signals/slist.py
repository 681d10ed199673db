"""A ridge regression of each step on the steps before it: the sequential half of SLIST (Choi and others, 2021)."""

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, row_ids, spans
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import Cost
from nextpick.signals.common.linear import LinearSignal, cross

_HALF_LIVES = 4  # earlier steps would weigh too little to matter
_MOST_INPUTS = 30  # events before a step


class Slist(LinearSignal):
    """Unlike a count of pairs, it gives an item no credit for what its companions led to."""

    kind: str = "slist"
    reads_attributes = False
    reason = "often follows {item}"
    reason_with_views = reason
    reason_code = "follows"

    l2: PositiveFloat = Field(default=1, description="The ridge, in multiples of the pool's mean sum of squares.")
    half_life_steps: PositiveFloat = Field(
        default=2, description="An earlier step's weight halves every so many steps."
    )
    steps: PositiveInt = Field(default=1_000_000, description="How many of the log's latest steps are predicted.")

    def memory(self, size: Size) -> float:
        """Also the inputs of each predicted step."""
        inputs = min(self.steps, size.events) * min(_MOST_INPUTS, size.events / max(size.users, 1))
        return super().memory(size) + 20 * size.events + 35 * inputs

    def time_cost(self, shape: Shape) -> Cost:
        """The inverse, and the inputs of each step that it learns from."""
        pool = min(self.pool, shape.items)
        steps = min(self.steps, shape.events / shape.items_per_step)
        inputs = min(shape.visible_history, 30)
        return Cost(pool**3 * 2e-11 + 5e-8 * shape.events + steps * inputs * 3e-8, pool * (1e-9 + 2e-11 * inputs))

    def _weights(self, snapshot: Snapshot, position: Array, size: int) -> Array:
        from scipy.linalg import solve

        in_pool = position[snapshot.log.item] >= 0
        log = snapshot.log.where(in_pool)
        bounds = log.by_step().offsets
        latest = np.sort(np.argsort(snapshot.age[in_pool][bounds[:-1]], kind="stable")[: self.steps])
        starts = bounds[latest]

        offsets, events = spans(starts, bounds[latest + 1])
        targets = Scored(offsets, position[log.item[events]], np.ones(len(events), np.float32))
        offsets, events = spans(np.maximum(starts - _MOST_INPUTS, log.offsets[log.row[starts]]), starts)
        half_lives = (log.step[starts][row_ids(offsets)] - 1 - log.step[events]) / np.float32(self.half_life_steps)
        weights = np.exp2(-half_lives, dtype=np.float32) * (half_lives < _HALF_LIVES)
        inputs = Scored(offsets, position[log.item[events]], weights).summed(size)
        gram = self._ridged_gram(inputs, size)
        return solve(gram.T, cross(inputs, targets, size), overwrite_a=True, check_finite=False, assume_a="pos")
