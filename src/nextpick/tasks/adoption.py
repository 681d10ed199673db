"""Products that a user did not hold in the last period and holds in the next."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, Duration, format_time, milliseconds
from nextpick.data.log import Log
from nextpick.data.periods import adoptions, last_held
from nextpick.data.schema import Period, Schema
from nextpick.data.views import Queries
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.tasks.base import Cuts, Fold, Task, folds_between
from nextpick.tasks.seasons import TrainingPeriods, classify, find_spikes

_MIN_CUSTOMERS = 20
_FALL = (0.1, 0.25)  # the least and the most by which a whole period is taken to fall short of the one before
_WIDE_LEAST = 0.1
_MAX_SEASONAL_PRODUCTS = 2000  # with more, chance alone would flag some
_FINDINGS = {
    "coming": "is seasonal ({}); its season is next, so it learns from that period",
    "seasonal": "is seasonal ({}); its season is not next, so it skips that period",
    "one-off": "had a one-off spike ({}), and skips that period",
}


class Adoption(Task):
    name = "adoption"
    default_metric = "map-all"
    verb = "held"

    period: Duration = "1mo"

    @property
    def period_length(self) -> str:
        return self.period

    def check(self, data: Dataset) -> None:
        """In a long log, a product with no row in the last period is not held, and would be offered."""
        first = int(data.log.step.min())
        last = _last_period(data)
        if data.presence is not None:  # a missing row is unknown, so only a clock that a few rows moved does harm
            counts = {"customers": np.bincount(data.presence.values[data.presence.values >= first] - first)}
        else:
            counts = {
                "customers": np.bincount(data.log.step[data.log.opens_step] - first),
                "holdings": np.bincount(data.log.step - first),
            }
        for noun, by_period in counts.items():
            least = _usual_least(by_period[:-1]) if data.presence is None else _WIDE_LEAST * by_period[-2:][0]
            if len(by_period) > 1 and by_period[-2] >= _MIN_CUSTOMERS and by_period[-1] < least:
                start = format_time(_periods(data.schema).start(np.array([last]))[0])
                raise InputError(
                    f"The period from {start} looks incomplete: it has {by_period[-1]:,} {noun}, against "
                    f"{by_period[-2]:,} before. Give the whole period or, if that is all of it, --force."
                )

    def now(self, data: Dataset) -> int:
        return int(_periods(data.schema).start(np.array([_last_period(data) + 1]))[0])

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        numbers = _last_period(data) + 1 - np.arange(count + 1)
        return folds_between(data.log, _periods(data.schema).start(numbers).tolist())

    def moments_from(self, data: Dataset, cutoff: int, count: int) -> list[int]:
        periods = _periods(data.schema)
        return periods.start(periods.index(np.array([cutoff])) + np.arange(count + 1)).tolist()

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Everyone who was there before: what is held in a first period, or after an unknown one, is no adoption."""
        known = fold.known > data.log.offsets[:-1]
        if data.presence is not None:
            period, everyone = _periods(data.schema).index(np.full(data.log.rows, fold.now)), np.arange(data.log.rows)
            known = data.presence.contains(everyone, period) & data.presence.contains(everyone, period - 1)
        user = np.flatnonzero(known).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    def blocked(self, queries: Queries) -> Ragged:
        if self.only == "new":
            return queries.owned
        return last_held(queries.history, queries.schema, queries.presence, queries.next_step)

    def fold_at(self, data: Dataset, start: int) -> Fold:
        return Fold(start, data.log.before(start), data.log.before(start + 1))

    def training_periods(
        self, data: Dataset, now: int, named: Mapping[str, Sequence[str]], find: bool
    ) -> TrainingPeriods:
        found = self._seasons(data, now) if find and len(data.items) <= _MAX_SEASONAL_PRODUCTS else TrainingPeriods()
        only, notes = dict(found.only), list(found.notes)
        for product, dates in named.items():
            code = int(data.items.encode(pl.Series([product]))[0])
            if code < 0:
                raise InputError(f"The recipe names training periods for {product!r}, which is not in the log.")
            only[code] = tuple(self._start_of(data, date) for date in dates)
            notes.append(f"{product} learns from {', '.join(dates)}, as the recipe says")
        return TrainingPeriods(only, found.never, tuple(notes))

    def _start_of(self, data: Dataset, date: str) -> int:
        try:
            period = _periods(data.schema).index(np.array([date], "datetime64[ms]").astype(np.int64))
        except ValueError:
            raise InputError(f"The recipe names the period {date!r}. Write it like 2015-06 or 2015-06-28.") from None
        if not data.log.step.min() < period[0] <= _last_period(data):
            raise InputError(f"The recipe names the period {date}, but the log has no adoptions to learn from there.")
        return int(_periods(data.schema).start(period)[0])

    def _seasons(self, data: Dataset, now: int) -> TrainingPeriods:
        moves = adoptions(data.log, data.schema, data.presence, now)
        lift, spike = find_spikes(*moves.by_period(len(data.items)))
        starts = _periods(data.schema).start(moves.first_period + np.arange(moves.periods)).tolist()
        year = round(milliseconds("1y") / milliseconds(self.period))
        only: dict[int, tuple[int, ...]] = {}
        never: dict[int, tuple[int, ...]] = {}
        notes = []
        for code, at in np.argwhere(spike.T).tolist():
            kind = classify(lift[:, code], spike[:, code], at, year)
            chosen = only if kind == "coming" else never
            chosen[code] = (*chosen.get(code, ()), starts[at])
            day = np.datetime64(starts[at] // DAY, "D")
            rise = f"{lift[at, code]:.1f} times its usual rate in the period from {day}"
            notes.append(f"{data.items.values[code]} {_FINDINGS[kind].format(rise)}")
        return TrainingPeriods(only, never, tuple(notes))

    def _presence(self, data: Dataset, history: Log, user: Array, times: Array) -> Ragged | None:
        if data.presence is None:
            return None
        stored = data.presence.take(user)
        stored = stored.where(stored.values < _periods(data.schema).index(times)[row_ids(stored.offsets)])
        return stored.union(Ragged(history.offsets, history.step))

    def _ask_times(self, schema: Schema, history: Log, now: int) -> Array:
        return np.maximum(now, _periods(schema).start(history.last(history.step, -1) + 1))

    def _unit(self, data: Dataset) -> int:
        self._need_calendar(data)
        if data.log.step.min() == data.log.step.max():
            raise InputError(
                f"The log covers one period of {self.period}, but an adoption needs two, and four to learn from. "
                "Give a longer log or a shorter --period."
            )
        return milliseconds(self.period)


def _usual_least(earlier: Array) -> float:
    """The lowest count that a whole next period could have, going by the log's own falls and by chance."""
    if not len(earlier):
        return 0.0
    falls = 1 - earlier[1:] / np.maximum(earlier[:-1], 1)
    worst = float(falls.max(initial=0))
    allowed = max(1.25 * worst, np.clip(2 * worst, *_FALL)) if len(falls) > 1 else _FALL[1]
    return min((1 - allowed) * earlier[-1], earlier[-1] - 2 * np.sqrt(earlier[-1]))


def _last_period(data: Dataset) -> int:
    return int((data.log.step if data.presence is None else data.presence.values).max())


def _periods(schema: Schema) -> Period:
    assert schema.period is not None
    return schema.period
