"""A log read as holdings: who held what in each period, and what they took up in the next."""

from dataclasses import dataclass

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged, row_ids


def last_held(history: Log, schema: Schema, presence: Ragged | None, next_period: Array) -> Ragged:
    """What each row held in the period before `next_period`, or if that is unknown, when it was last observed."""
    last = next_period - 1 if presence is None else history.last(history.step)
    if presence is not None and len(presence.values):
        last = presence.values[presence.offsets[1:] - 1]  # a row with no periods has no events either
    return history.items((history.step == last[history.row]) & schema.owns(history.event))


@dataclass(frozen=True)
class Adoptions:
    """A state is one user in one period whose next period is known too."""

    first_period: int  # the first in which something could be adopted
    periods: int
    period: Array  # by state: the next period, counted from the first
    held: Ragged  # by state
    state: Array  # by adoption, like the next
    item: Array

    def by_period(self, n_items: int) -> tuple[Array, Array]:
        """[periods, items]: the adoptions, and the customers who could have adopted."""

        def count(state: Array, item: Array) -> Array:
            cells = self.period[state].astype(np.int64) * n_items + item
            return np.bincount(cells, minlength=self.periods * n_items).reshape(self.periods, n_items)

        customers = np.bincount(self.period, minlength=self.periods)
        return count(self.state, self.item), customers[:, None] - count(row_ids(self.held.offsets), self.held.values)


def adoptions(log: Log, schema: Schema, presence: Ragged | None, now: int) -> Adoptions:
    """From the periods before `now`. With no `presence`, a user is observed in every period from their first."""
    assert schema.period is not None
    end = int(schema.period.index(np.array([now]))[0])
    if presence is None:
        presence = Ragged.ranges(np.minimum(log.first(log.step, end), end), np.full(log.rows, end))
    presence = presence.where(presence.values < end)
    user, period = row_ids(presence.offsets), presence.values
    continues = np.zeros(len(user), bool)
    continues[:-1] = (user[1:] == user[:-1]) & (period[1:] == period[:-1] + 1)
    kept = schema.owns(log.event) & (log.step < end)
    item = log.item[kept]
    observation = np.searchsorted(
        user.astype(np.int64) << 32 | period + 2**30, log.row[kept].astype(np.int64) << 32 | log.step[kept] + 2**30
    )
    held = Ragged.distinct(observation, item, len(user))
    observation, item = row_ids(held.offsets), held.values
    new = continues[observation - 1] & ~held.contains(observation - 1, item)
    first = int(period[continues].min(initial=end - 1)) + 1
    state = (np.cumsum(continues) - 1)[observation[new] - 1]
    return Adoptions(
        first, end - first, period[continues] + 1 - first, held.take(np.flatnonzero(continues)), state, item[new]
    )
