"""The two baselines, which every recipe has: recency-weighted repeats, and best sellers."""

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from nextpick.data.views import Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import Scored
from nextpick.settings import Settings
from nextpick.signals.base import Source, State


class Rules(Settings):
    repeats: NonNegativeInt = 200  # candidates from the user's own history
    popular: NonNegativeInt = 20  # and from the best sellers
    half_life_steps: PositiveFloat = 12

    def fit(self, snapshot: Snapshot) -> State:
        return {"sales": snapshot.sales, "best_sellers": snapshot.best_sellers}

    def propose(self, queries: Queries, k: int) -> Source:
        """Scores are the faded share of the user's steps that had the item, and so a rough probability."""
        history = queries.history
        shares = _shares(history.offsets, queries.steps_ago, queries.owning, self.half_life_steps)
        return Source(Scored(history.offsets, history.item, shares).summed(queries.n_items), max(k, self.repeats))


@kernel
def _shares(offsets: Array, steps_ago: Array, owning: Array, half_life: float) -> Array:
    shares, rate = np.empty(len(steps_ago), np.float32), 0.5 ** (1 / half_life)
    for row in range(len(offsets) - 1):
        whole, share = 1.0, 0.0
        for at in range(offsets[row], offsets[row + 1]):
            if at == offsets[row]:
                whole = (1 - rate ** float(max(steps_ago[at], 1))) / (1 - rate)
            if at == offsets[row] or steps_ago[at] != steps_ago[at - 1]:
                share = rate ** min(steps_ago[at] - 1.0, 60 * half_life) / whole
            shares[at] = share * owning[at]
    return shares
