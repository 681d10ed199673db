"""The two baselines, which every recipe has: recency-weighted repeats, and best sellers."""

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from nextpick.data.views import Queries, Snapshot
from nextpick.settings import Settings
from nextpick.signals.base import Source, State
from nextpick.sparse import Scored


class Rules(Settings):
    repeats: NonNegativeInt = 200  # candidates from the user's own history
    popular: NonNegativeInt = 20  # and from the best sellers
    half_life_steps: PositiveFloat = 12

    def fit(self, snapshot: Snapshot) -> State:
        return {"sales": snapshot.sales, "best_sellers": snapshot.best_sellers}

    def propose(self, queries: Queries, k: int) -> Source:
        """Scores are the faded share of the user's steps that had the item, and so a rough probability."""
        history = queries.history
        rate = 0.5 ** (1 / self.half_life_steps)
        steps = queries.next_step - history.first(history.step)
        whole = (1 - rate ** np.maximum(steps, 1)) / (1 - rate)
        weights = rate ** np.minimum(queries.steps_ago - 1, 60 * self.half_life_steps) / whole[history.row]
        weights = (weights * queries.schema.owns(history.event)).astype(np.float32)
        totals = Scored(history.offsets, history.item, weights).summed(queries.n_items)
        return Source(totals, max(k, self.repeats))
