"""What the log looks like, whatever the model makes of it."""

import numpy as np

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import MONDAY, format_time, milliseconds
from nextpick.data.periods import adoptions
from nextpick.data.schema import Period
from nextpick.evaluation.findings import DataProfile, Season
from nextpick.inference.explain import item_title
from nextpick.kernels.arrays import Array
from nextpick.tasks.folds import Fold
from nextpick.tasks.spikes import find_spikes

_STEPS = {"1min": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1y": "year"}
_MOST_BARS, _MOST_SEASON_PERIODS = 130, 48
_EXAMINED_ITEMS, _SHOWN_ITEMS = 2000, 8


def data_profile(data: Dataset, folds: list[Fold], account: Account) -> DataProfile:
    log = data.log
    if data.schema.calendar:
        period = data.schema.period or _period(data, _MOST_BARS)
        bar, starts = _numbered(period, log.time)
        names, step = [format_time(start) for start in starts], _STEPS.get(period.length, period.length)
        ends = [*starts[1:], int(log.time.max()) + 1]
        last = int(log.time[folds[0].end[folds[0].end > folds[0].known] - 1].max())
        held_out = [end > folds[-1].now and start <= last for start, end in zip(starts, ends, strict=True)]
    else:
        bar, step = np.minimum(log.step, _MOST_BARS - 1), "step of a user's history"
        names = [f"step {at + 1}{'+' * (at == _MOST_BARS - 1)}" for at in range(bar.max() + 1)]
        held_out = [False] * len(names)
    volume = dict(zip(names, np.bincount(bar).tolist(), strict=True))
    users, items = np.count_nonzero(log.lengths), np.count_nonzero(np.bincount(log.item))
    seasons = _seasons(data) if data.schema.calendar else []
    return DataProfile(len(log), int(users), int(items), step, volume, held_out, seasons, account.left_out, account)


def _period(data: Dataset, most: int) -> Period:
    span = np.ptp(data.log.time)
    return Period(length=next((each for each in _STEPS if span / milliseconds(each) < most), "1y"), origin=MONDAY)


def _numbered(period: Period, time: Array) -> tuple[Array, list[int]]:
    """Each time's period counted from the first, and the periods' starts."""
    index = period.index(time)
    return index - index.min(), period.start(np.arange(index.min(), index.max() + 1)).tolist()


def _seasons(data: Dataset) -> list[Season]:
    """Among the commonest items, those whose share of sales, or whose rate of adoption, has a real spike."""
    log, period = data.log, data.schema.period
    items = np.argsort(-np.bincount(log.item), kind="stable")[:_EXAMINED_ITEMS]
    if period:
        moves = adoptions(log, data.schema, data.presence, int(period.start(log.step.max(keepdims=True) + 1)[0]))
        counts, chances = (table[:, items] for table in moves.by_period(len(data.items)))
        starts = period.start(moves.first_period + np.arange(moves.periods)).tolist()
    else:
        column = np.full(len(data.items), len(items))  # one more column takes all other items
        column[items] = np.arange(len(items))
        index, starts = _numbered(_period(data, _MOST_SEASON_PERIODS), log.time)
        cells = (index * (len(items) + 1) + column[log.item])[data.schema.owns(log.event)]
        table = np.bincount(cells, minlength=len(starts) * (len(items) + 1)).reshape(len(starts), -1)
        totals = table.sum(axis=1, keepdims=True)
        busy = totals[:, 0] > 0.2 * np.median(totals)  # shares of a closed or barely begun period are noise
        counts, chances, starts = table[busy, :-1], totals[busy], np.array(starts)[busy].tolist()
    lift, spike = find_spikes(counts, chances)
    excess, seasons = (spike * counts * (1 - 1 / lift)).sum(axis=0), []
    for at in np.argsort(-excess, kind="stable")[: min(_SHOWN_ITEMS, np.count_nonzero(excess))].tolist():
        peak = int(np.argmax(lift[:, at] * spike[:, at]))
        title = item_title(data.item_attributes, data.items, int(items[at]))
        shape = lift[:, at] / lift[:, at].mean()  # not over the median, which may be next to nothing
        seasons.append(Season(title, format_time(starts[peak]), float(shape[peak]), shape.round(2).tolist()))
    return seasons
