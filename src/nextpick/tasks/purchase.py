"""What a user buys in the days after the log's end."""

import numpy as np
from pydantic import Field

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, Duration, milliseconds, spelt_out
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Fold, folds_between

_BARELY_BEGUN = 0.05  # of a usual day's events


class Purchase(Task):
    """Predict what a user buys within the horizon. Each fold is one horizon long."""

    name = "purchase"
    default_metric = "map"
    may_stay_away = True

    horizon: Duration = Field(default="7d", description="How far ahead purchases count.")

    @property
    def horizon_in_words(self) -> str:
        """Such as "within 7 days"."""
        return f"within {spelt_out(self.horizon)}"

    def now(self, data: Dataset) -> int:
        """Just after the last event, or the next midnight if the horizon is whole days."""
        return int(self._just_after(np.array(data.log.span[1])))

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """One horizon each. A horizon of whole days leaves out a last day that has barely begun."""
        horizon = milliseconds(self.horizon)
        end = self.now(data)
        if horizon % DAY == 0 and _last_day_barely_began(data.log, end):
            end -= DAY
        return folds_between(data.log, [end - back * horizon for back in range(count + 1)])

    def _query_times(self, schema: Schema, history: Log, now: Array | int) -> Array:
        return np.maximum(now, self._just_after(history.last(history.time, now - 1)))

    def _just_after(self, time: Array) -> Array:
        """A horizon of whole days starts at midnight."""
        if milliseconds(self.horizon) % DAY:
            return time + 1
        return (time // DAY + 1) * DAY

    def _unit(self, data: Dataset) -> int:
        self._need_calendar(data)
        horizon = milliseconds(self.horizon)
        span = self.now(data) - data.log.span[0]
        if span <= horizon:
            raise InputError(
                f"The log covers {span / DAY:.1f} days, but it must be longer than the horizon of {self.horizon}, "
                "and three horizons to learn from. Give a longer log or a shorter --horizon."
            )
        return horizon


def _last_day_barely_began(log: Log, end: int) -> bool:
    """An export from just after midnight ends with a few rows, which would be all of a short fold."""
    events_by_day = np.zeros(8, np.int64)
    for part in log.parts():
        last_week = part.time[part.time >= end - 8 * DAY]
        events_by_day += np.bincount((last_week - end) // DAY + 8, minlength=8)
    open_days = [events for events in events_by_day[:-1] if events]
    usual = np.median(open_days or [0])
    return bool(events_by_day[-1] < _BARELY_BEGUN * usual)
