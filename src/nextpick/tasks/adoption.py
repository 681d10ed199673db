"""Products that a user did not hold in the last period and holds in the next."""

import numpy as np
from pydantic import Field

from nextpick.data.dataset import Dataset
from nextpick.data.durations import Duration, format_time, milliseconds, spelt_out
from nextpick.data.log import Log
from nextpick.data.periods import last_held
from nextpick.data.queries import Queries
from nextpick.data.schema import Period, Schema
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.options.checks import refuse
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts, Fold, folds_between
from nextpick.tasks.schedule import Schedule, ScheduleOptions
from nextpick.tasks.seasons import SeasonalSchedule, detected_schedule, named_schedule, periods_in_log

_MIN_CUSTOMERS = 20
# The least and the most by which a whole period is taken to fall short of the one before.
_LEAST_FALL = 0.1
_MOST_FALL = 0.25
_WIDE_LEAST = 0.1  # of the period before, where a missing row is unknown


class Adoption(Task):
    """Predict the products that a user adds in the next period. Each period is a fold."""

    name = "adoption"
    default_metric = "map-all"
    verb = "held"

    period: Duration = Field(default="1mo", description="The length of the periods in which holdings are recorded.")

    @property
    def horizon_in_words(self) -> str:
        """Such as "within 1 month"."""
        return f"within {spelt_out(self.period)}"

    @property
    def period_length(self) -> str:
        """The option `period`."""
        return self.period

    def check(self, data: Dataset) -> None:
        """In a long log, a product with no row in the last period is not held, and would be offered."""
        for noun, counts in _counts_by_period(data).items():
            if len(counts) < 2 or counts[-2] < _MIN_CUSTOMERS:
                continue
            # With presence a missing row is unknown, so only a clock that a few rows moved does harm.
            least = _usual_least(counts[:-1]) if data.presence is None else _WIDE_LEAST * counts[-2]
            if counts[-1] < least:
                start = format_time(_period_start(data.schema, _last_period(data)))
                reason = (
                    f"The period from {start} looks incomplete: it has {counts[-1]:,} {noun}, against "
                    f"{counts[-2]:,} before. Give the whole period, or leave it out with --until."
                )
                refuse({"period": reason})

    def now(self, data: Dataset) -> int:
        """The start of the period after the last one that was observed."""
        return _period_start(data.schema, _last_period(data) + 1)

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """One period each."""
        numbers = _last_period(data) + 1 - np.arange(count + 1)
        return folds_between(data.log, _periods(data.schema).start(numbers).tolist())

    def moments_from(self, data: Dataset, cutoff: int, count: int) -> list[int]:
        """The starts of periods, from that of the period which holds the `cutoff`."""
        periods = _periods(data.schema)
        numbers = periods.index(np.array([cutoff])) + np.arange(count + 1)
        return periods.start(numbers).tolist()

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Everyone who was there before: what is held in a first period, or after an unknown one, is no adoption."""
        if data.presence is None:
            eligible = fold.known > data.log.offsets[:-1]
        else:
            (period,) = _periods(data.schema).index(np.array([fold.now]))
            in_either = (data.presence.values == period) | (data.presence.values == period - 1)
            eligible = data.presence.where(in_either).lengths == 2
        user = np.flatnonzero(eligible).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    def schedule(self, data: Dataset, now: int, options: ScheduleOptions) -> Schedule:
        """The periods that a recipe names, which are meant for the real future alone, or else the products' seasons."""
        period = _periods(data.schema)
        named = {**periods_in_log(data, period, self.now(data), options.optional_periods), **options.periods}
        if named:
            return named_schedule(data, period, now, named if now == self.now(data) else {})
        return detected_schedule(data, period, now) if options.seasons else SeasonalSchedule()

    def blocked(self, queries: Queries) -> Ragged:
        """The products that were last held or, if only new ones are listed, that were ever held."""
        if self.only == "new":
            return queries.owned
        return last_held(queries.history, queries.schema, queries.presence, queries.next_step)

    def _presence(self, data: Dataset, history: Log, user: Array, times: Array) -> Ragged | None:
        if data.presence is None:
            return None
        stored = data.presence.take(user)
        predicted_period = _periods(data.schema).index(times)
        earlier = stored.where(stored.values < predicted_period[row_ids(stored.offsets)])
        return earlier.union(Ragged(history.offsets, history.step))

    def _query_times(self, schema: Schema, history: Log, now: Array | int) -> Array:
        next_period = history.last(history.step, -1) + 1
        return np.maximum(now, _periods(schema).start(next_period))

    def _unit(self, data: Dataset) -> int:
        self._need_calendar(data)
        if data.log.step.min() == data.log.step.max():
            raise InputError(
                f"The log covers one period of {self.period}, but an adoption needs two, and four to learn from. "
                "Give a longer log or a shorter --period."
            )
        return milliseconds(self.period)


def _counts_by_period(data: Dataset) -> dict[str, Array]:
    """What there should be about as many of in each period, by its noun."""
    log = data.log
    first = int(log.step.min())
    if data.presence is not None:
        observed = data.presence.values
        return {"customers": np.bincount(observed[observed >= first] - first)}
    periods = int(log.step.max()) + 1 - first
    counts = {"customers": np.zeros(periods, np.int64), "holdings": np.zeros(periods, np.int64)}
    for part in log.parts():
        counts["customers"] += np.bincount(part.step[part.opens_step] - first, minlength=periods)
        counts["holdings"] += np.bincount(part.step - first, minlength=periods)
    return counts


def _usual_least(earlier: Array) -> float:
    """The lowest count that a whole next period could have, going by the log's own falls and by chance."""
    falls = 1 - earlier[1:] / np.maximum(earlier[:-1], 1)
    allowed_fall = _MOST_FALL
    if len(falls) > 1:
        worst = float(falls.max(initial=0))
        allowed_fall = max(1.25 * worst, np.clip(2 * worst, _LEAST_FALL, _MOST_FALL))
    latest = earlier[-1]
    return min((1 - allowed_fall) * latest, latest - 2 * np.sqrt(latest))


def _last_period(data: Dataset) -> int:
    observed = data.log.step if data.presence is None else data.presence.values
    return int(observed.max())


def _period_start(schema: Schema, number: int) -> int:
    return int(_periods(schema).start(np.array([number]))[0])


def _periods(schema: Schema) -> Period:
    assert schema.period is not None
    return schema.period
