"""Which periods each product learns from: its own season if that is coming, and never a spike that is not."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, milliseconds
from nextpick.data.periods import count_adoptions
from nextpick.data.schema import Period
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.tasks.folds import Fold
from nextpick.tasks.schedule import Schedule
from nextpick.tasks.spikes import SpikeKind, classify, find_spikes

Named = Mapping[str, Sequence[str]]  # by product, dates in the periods that it learns from
StartsByItem = dict[int, tuple[int, ...]]  # a period is named by its start, which is the cutoff of its fold

_MAX_PRODUCTS = 2000  # with more, chance alone would flag some
_MAX_NOTES = 12
_NOTES = {
    SpikeKind.COMING: "is seasonal ({}); its season is next, so it learns from that period",
    SpikeKind.SEASONAL: "is seasonal ({}); its season is not next, so it skips that period",
    SpikeKind.ONE_OFF: "had a one-off spike ({}), and skips that period",
}


@dataclass(frozen=True)
class SeasonalSchedule(Schedule):
    """A product learns from the recent periods, unless it has periods of its own.

    Attributes:
        only: The periods that a product learns from, in place of the recent ones.
        never: The periods that a product skips.
    """

    only: StartsByItem = field(default_factory=dict)
    never: StartsByItem = field(default_factory=dict)

    @property
    def selects_rows(self) -> bool:
        """Whether any product has periods of its own, or periods to leave out."""
        return bool(self.only or self.never)

    def usable(self, items: Array, cutoffs: Array, recent: Array) -> Array:
        """A product's own periods if it has any, and otherwise the recent ones less those that it leaves out."""
        usable = recent.copy()
        for item, starts in self.never.items():
            usable[(items == item) & np.isin(cutoffs, starts)] = False
        for item, starts in self.only.items():
            rows = items == item
            usable[rows] = np.isin(cutoffs[rows], starts)
        return usable

    def can_reuse(self, earlier: Schedule) -> bool:
        """Not if other products are in season."""
        return isinstance(earlier, SeasonalSchedule) and self.only == earlier.only


def periods_in_log(data: Dataset, period: Period, now: int, named: Named) -> Named:
    """Those of the `named` products that the `data` has, with all their dates in a `period` before `now`."""
    found = {}
    for product, dates in named.items():
        with suppress(_Absent):
            _item_and_starts(data, period, now, product, dates)
            found[product] = dates
    return found


def named_schedule(data: Dataset, period: Period, now: int, named: Named) -> SeasonalSchedule:
    """The `named` products learn from the `period` of each of their dates in the `data`, to predict from `now`."""
    only = dict(_item_and_starts(data, period, now, product, dates) for product, dates in named.items())
    notes = [f"{product} learns from {', '.join(dates)}, as the recipe says" for product, dates in named.items()]
    return _schedule(data, only, {}, notes)


def detected_schedule(data: Dataset, period: Period, now: int) -> SeasonalSchedule:
    """By the seasons and one-off spikes in each `period` of the `data` before `now`."""
    if len(data.items) > _MAX_PRODUCTS:
        return SeasonalSchedule()
    counts = count_adoptions(data, now, np.arange(len(data.items)))
    lift, spike = find_spikes(counts.adopted, counts.chances)
    starts = period.start(counts.first_period + np.arange(len(counts.adopted))).tolist()
    periods_per_year = round(milliseconds("1y") / milliseconds(period.length))
    only: StartsByItem = {}
    never: StartsByItem = {}
    notes = []
    for item, spiked in np.argwhere(spike.T).tolist():
        kind = classify(lift[:, item], spike[:, item], spiked, periods_per_year)
        table = only if kind is SpikeKind.COMING else never
        table[item] = (*table.get(item, ()), starts[spiked])
        day = np.datetime64(starts[spiked] // DAY, "D")
        rise = f"{lift[spiked, item]:.1f} times its usual rate in the period from {day}"
        notes.append(f"{data.items.values[item]} {_NOTES[kind].format(rise)}")
    return _schedule(data, only, never, notes)


def _schedule(data: Dataset, only: StartsByItem, never: StartsByItem, notes: list[str]) -> SeasonalSchedule:
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"there are {len(notes) - _MAX_NOTES} more such products"]
    needed = sorted({start for starts in only.values() for start in starts})
    folds = tuple(Fold(start, data.log.before(start), data.log.before(start + 1)) for start in needed)
    return SeasonalSchedule(extra_folds=folds, notes=tuple(notes), only=only, never=never)


class _Absent(InputError):
    """A recipe names what the log lacks."""


def _item_and_starts(
    data: Dataset, period: Period, now: int, product: str, dates: Sequence[str]
) -> tuple[int, tuple[int, ...]]:
    item = int(data.items.encode(pl.Series([product]))[0])
    if item < 0:
        raise _Absent(f"The recipe names training periods for {product!r}, which is not in the log.")
    return item, tuple(_start_of(data, period, date, now) for date in dates)


def _start_of(data: Dataset, period: Period, date: str, now: int) -> int:
    try:
        number = period.index(np.array([date], "datetime64[ms]").astype(np.int64))
    except ValueError:
        raise InputError(f"The recipe names the period {date!r}. Write it like 2015-06 or 2015-06-28.") from None
    if not data.log.step.min() < number[0] < period.index(np.array([now]))[0]:
        raise _Absent(f"The recipe names the period {date}, but the log has no adoptions to learn from there.")
    return int(period.start(number)[0])
