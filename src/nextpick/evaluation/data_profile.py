"""What the log looks like, whatever the model makes of it."""

from typing import NamedTuple

import numpy as np

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import MONDAY, format_time, milliseconds
from nextpick.data.periods import count_adoptions
from nextpick.data.receipts import is_receipt
from nextpick.data.schema import Period
from nextpick.evaluation.results import DataProfile, Season
from nextpick.inference.explain import item_title
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import totals
from nextpick.tasks.folds import Fold
from nextpick.tasks.spikes import find_spikes

_STEPS = {"1min": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1y": "year"}
_MOST_BARS = 130
_MOST_SEASON_PERIODS = 48
_EXAMINED_ITEMS = 2000
_SHOWN_ITEMS = 8


class _VolumeChart(NamedTuple):
    """The chart of the log's volume."""

    step: str  # what one bar covers
    names: list[str]
    events: Array
    held_out: list[bool]


class _Rates(NamedTuple):
    """What `find_spikes` takes, and when each of its periods starts."""

    counts: Array
    exposures: Array
    starts: list[int]


def data_profile(data: Dataset, folds: list[Fold], account: Account) -> DataProfile:
    """Describe the `data`, with the `folds` that were held out, latest first, and the `account` of its reading."""
    log = data.log
    bars = _bars_by_time(data, folds) if data.schema.calendar else _bars_by_step(data)
    return DataProfile(
        events=len(log),
        users=int(np.count_nonzero(log.lengths[~is_receipt(data.users.values).to_numpy()])),
        items=int(np.count_nonzero(totals(log.item, None, len(data.items)))),
        step=bars.step,
        volume=dict(zip(bars.names, bars.events.tolist(), strict=True)),
        held_out=bars.held_out,
        seasons=_seasons(data) if data.schema.calendar else [],
        left_out=account.left_out,
        account=account,
    )


def _bars_by_time(data: Dataset, folds: list[Fold]) -> _VolumeChart:
    log = data.log
    period = data.schema.period or _period(data, _MOST_BARS)
    first, starts = _numbered(period, data)
    events = sum(np.bincount(period.index(part.time) - first, minlength=len(starts)) for part in log.parts())
    ends = [*starts[1:], log.span[1] + 1]
    latest = folds[0]
    first_held_out = folds[-1].now
    last_held_out = int(log.time[latest.end[latest.end > latest.known] - 1].max())
    return _VolumeChart(
        step=_STEPS.get(period.length, period.length),
        names=[format_time(start) for start in starts],
        events=np.asarray(events),
        held_out=[end > first_held_out and start <= last_held_out for start, end in zip(starts, ends, strict=True)],
    )


def _bars_by_step(data: Dataset) -> _VolumeChart:
    bars = min(int(data.log.step.max()) + 1, _MOST_BARS)
    events = sum(np.bincount(np.minimum(part.step, bars - 1), minlength=bars) for part in data.log.parts())
    names = [f"step {bar + 1}" for bar in range(bars)]
    if len(names) == _MOST_BARS:
        names[-1] += "+"
    return _VolumeChart("step of a user's history", names, np.asarray(events), held_out=[False] * len(names))


def _period(data: Dataset, most: int) -> Period:
    """The shortest of which the log spans fewer than `most`."""
    span = np.ptp(data.log.span)
    long_enough = (length for length in _STEPS if span / milliseconds(length) < most)
    return Period(length=next(long_enough, "1y"), origin=MONDAY)


def _numbered(period: Period, data: Dataset) -> tuple[int, list[int]]:
    """The number of the log's first period, and the starts of all its periods."""
    first, last = period.index(np.array(data.log.span)).tolist()
    return first, period.start(np.arange(first, last + 1)).tolist()


def _seasons(data: Dataset) -> list[Season]:
    """Among the commonest items, those whose share of sales, or whose rate of adoption, has a real spike."""
    events_by_item = np.trim_zeros(totals(data.log.item, None, len(data.items)), "b")
    items = np.argsort(-events_by_item, kind="stable")[:_EXAMINED_ITEMS]
    period = data.schema.period
    rates = _adoption_rates(data, period, items) if period else _sales_shares(data, items)
    lift, spike = find_spikes(rates.counts, rates.exposures)
    excess = (spike * rates.counts * (1 - 1 / lift)).sum(axis=0)
    shown = min(_SHOWN_ITEMS, np.count_nonzero(excess))
    seasons = []
    for column in np.argsort(-excess, kind="stable")[:shown].tolist():
        peak = int(np.argmax(lift[:, column] * spike[:, column]))
        title = item_title(data.item_attributes, data.items, int(items[column]))
        shape = lift[:, column] / lift[:, column].mean()  # not over the median, which may be next to nothing
        seasons.append(Season(title, format_time(rates.starts[peak]), float(shape[peak]), shape.round(2).tolist()))
    return seasons


def _adoption_rates(data: Dataset, period: Period, items: Array) -> _Rates:
    end = int(period.start(data.log.step.max(keepdims=True) + 1)[0])
    counts = count_adoptions(data, end, items)
    starts = period.start(counts.first_period + np.arange(len(counts.adopted))).tolist()
    return _Rates(counts.adopted, counts.chances, starts)


def _sales_shares(data: Dataset, items: Array) -> _Rates:
    width = len(items) + 1  # the last column takes all other items
    column_of_item = np.full(len(data.items), len(items))
    column_of_item[items] = np.arange(len(items))
    period = _period(data, _MOST_SEASON_PERIODS)
    first, starts = _numbered(period, data)
    sales = np.zeros((len(starts), width), np.int64)
    for part in data.log.parts():
        cells = (period.index(part.time) - first) * width + column_of_item[part.item]
        is_sale = data.schema.owns(part.event)
        sales += np.bincount(cells[is_sale], minlength=sales.size).reshape(sales.shape)
    all_sales = sales.sum(axis=1, keepdims=True)
    busy = all_sales[:, 0] > 0.2 * np.median(all_sales)  # shares of a closed or barely begun period are noise
    return _Rates(sales[busy, :-1], all_sales[busy], np.array(starts)[busy].tolist())
