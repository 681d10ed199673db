"""The two baselines, which every recipe has: recency-weighted repeats, and best sellers."""

from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from nextpick.data.queries import Queries
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import Scored
from nextpick.settings import Settings
from nextpick.signals.base import Source, State

_LONGEST_FADE = 60  # half-lives; beyond them a float32 would lose the item


class Rules(Settings):
    """A recipe's `[candidates]`. Its `version` is a signal's, and also covers how sources' ranks are fused."""

    version: ClassVar[int] = 1

    repeats: NonNegativeInt = Field(default=200, description="Candidates from the user's own history; at least k.")
    popular: NonNegativeInt = Field(default=20, description="Candidates from the recent best sellers; at least k.")
    half_life_steps: PositiveFloat = Field(default=12, description="A repeat's weight halves every so many steps.")
    rivals: tuple[str, ...] = Field(
        default=(), description="Patterns of the features that also give their share of the best candidate's value."
    )

    def fit(self, snapshot: Snapshot) -> State:
        """The `snapshot`'s shares of recent sales, and its items in their order."""
        return {"sales": snapshot.sales, "best_sellers": snapshot.best_sellers}

    def propose(self, queries: Queries, k: int) -> Source:
        """At least `k` repeats for each of the `queries`, scored by the faded share of its steps that had the item."""
        history = queries.history
        shares = _shares(history.offsets, queries.steps_ago, queries.owning, self.half_life_steps)
        repeats = Scored(history.offsets, history.item, shares).summed(queries.n_items)
        return Source(repeats, max(k, self.repeats))


@kernel
def _shares(offsets: Array, steps_ago: Array, owning: Array, half_life: float) -> Array:
    shares = np.empty(len(steps_ago), np.float32)
    rate = 0.5 ** (1 / half_life)
    for row in range(len(offsets) - 1):
        faded_steps = 1.0
        share = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            if at == offsets[row]:
                faded_steps = (1 - rate ** float(max(steps_ago[at], 1))) / (1 - rate)
            if at == offsets[row] or steps_ago[at] != steps_ago[at - 1]:
                share = rate ** min(steps_ago[at] - 1.0, _LONGEST_FADE * half_life) / faded_steps
            shares[at] = share * owning[at]
    return shares
