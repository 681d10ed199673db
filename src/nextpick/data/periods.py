"""A log read as holdings: who held what in each period, and what they took up in the next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged, row_ids

_PERIOD_BITS = 32  # a key has the user above these bits, and the period in them
_PERIOD_BIAS = 2**30  # periods before 1970 are negative


def last_held(history: Log, schema: Schema, presence: Ragged | None, next_period: Array) -> Ragged:
    """What each row held in the period before `next_period`, or if that is unknown, when it was last observed.

    Args:
        history: Holdings, whose steps are periods.
        schema: Says which events count as holding an item.
        presence: Each row's observed periods, or None if every period is observed.
        next_period: For each row, the period to be predicted.
    """
    if presence is None:
        last = next_period - 1
    elif len(presence.values):
        last = presence.values[presence.offsets[1:] - 1]  # a row with no periods has no events either
    else:
        last = history.last(history.step)
    in_last_period = history.step == last[history.row]
    return history.items(in_last_period & schema.owns(history.event))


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
        """Two arrays of [periods, n_items]: the adoptions, and the customers who could have adopted."""

        def count(state: Array, item: Array) -> Array:
            cells = self.period[state].astype(np.int64) * n_items + item
            return np.bincount(cells, minlength=self.periods * n_items).reshape(self.periods, n_items)

        customers = np.bincount(self.period, minlength=self.periods)
        adopted = count(self.state, self.item)
        holders = count(row_ids(self.held.offsets), self.held.values)
        return adopted, customers[:, None] - holders


def adoptions(log: Log, schema: Schema, presence: Ragged | None, now: int) -> Adoptions:
    """The items that users hold in one period and did not hold in the one before.

    Args:
        log: Holdings, whose steps are periods.
        schema: Numbers the periods, and says which events count as holding an item.
        presence: Each user's observed periods. With None, a user is observed in every period from their first.
        now: Only the periods before this moment's count.
    """
    assert schema.period is not None
    end = int(schema.period.index(np.array([now]))[0])
    if presence is None:
        first_seen = np.minimum(log.first(log.step, end), end)
        presence = Ragged.ranges(first_seen, np.full(log.rows, end))
    presence = presence.where(presence.values < end)

    # An observation is one user in one period. It is a state if the user's next period is observed too.
    user = row_ids(presence.offsets)
    period = presence.values
    continues = np.zeros(len(user), bool)
    continues[:-1] = (user[1:] == user[:-1]) & (period[1:] == period[:-1] + 1)

    kept = schema.owns(log.event) & (log.step < end)
    observation = np.searchsorted(_period_keys(user, period), _period_keys(log.row[kept], log.step[kept]))
    held = Ragged.distinct(observation, log.item[kept], len(user))

    previous = row_ids(held.offsets) - 1
    is_adoption = continues[previous] & ~held.contains(previous, held.values)
    state_of_observation = np.cumsum(continues) - 1
    state_period = period[continues]
    first = int(state_period.min(initial=end - 1)) + 1
    return Adoptions(
        first_period=first,
        periods=end - first,
        period=state_period + 1 - first,
        held=held.take(np.flatnonzero(continues)),
        state=state_of_observation[previous[is_adoption]],
        item=held.values[is_adoption],
    )


class PeriodCounts(NamedTuple):
    """Adoptions by period and item, with the customers who could have adopted. Periods count from the first."""

    first_period: int
    adopted: Array
    chances: Array


def count_adoptions(data: Dataset, now: int, items: Array) -> PeriodCounts:
    """Those of the `items`, by code, in the `data` before the moment `now`, counted a partition at a time."""
    totals = np.zeros((2, 0, len(items)), np.int64)
    for users in data.log.partitions:
        presence = data.presence and data.presence.take(np.arange(users.start, users.stop))
        part = adoptions(data.log.part(users), data.schema, presence, now)
        end = part.first_period + part.periods
        earlier_periods = max(part.periods - totals.shape[1], 0)  # all partitions end in the same period
        totals = np.pad(totals, ((0, 0), (earlier_periods, 0), (0, 0)))
        counts = np.array(part.by_period(len(data.items)))
        totals[:, totals.shape[1] - part.periods :] += counts[:, :, items]
    return PeriodCounts(end - totals.shape[1], *totals)


def _period_keys(user: Array, period: Array) -> Array:
    """Numbers that sort by user and then by period."""
    return (user.astype(np.int64) << _PERIOD_BITS) | (period + _PERIOD_BIAS)
