"""Which periods each product learns from: its own season if that is coming, and never a spike that is not."""

from dataclasses import dataclass, field

import numpy as np

from nextpick.kernels.arrays import Array

_MIN_PERIODS = 6
_MIN_LIFT = np.log(1.5)
_SURE = 4.0  # in standard deviations, of counting noise and of the product's ordinary ups and downs alike


@dataclass(frozen=True)
class TrainingPeriods:
    """Periods are named by their starts, which are the cutoffs of their folds."""

    only: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by item code
    never: dict[int, tuple[int, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def wanted(self) -> set[int]:
        return {start for starts in self.only.values() for start in starts}

    def usable(self, item: Array, start: Array, recent: Array) -> Array:
        """For rows of these items and periods. Unless a product has periods of its own, it uses the recent ones."""
        usable = recent.copy()
        for code, starts in self.never.items():
            usable[(item == code) & np.isin(start, starts)] = False
        for code, starts in self.only.items():
            usable[item == code] = np.isin(start[item == code], starts)
        return usable


def find_spikes(adopted: Array, chances: Array) -> tuple[Array, Array]:
    """From [periods, items] of counts: each rate over the product's usual one, and where that is a real spike."""
    if len(adopted) < _MIN_PERIODS:
        return np.ones(adopted.shape), np.zeros(adopted.shape, bool)
    log_rate = np.log((adopted + 0.5) / (chances + 1))
    lift = log_rate - np.median(log_rate, axis=0)
    selling = np.median(adopted, axis=0) >= 5
    if selling.sum() >= 3:
        lift -= np.median(lift[:, selling], axis=1, keepdims=True)  # a busy period for all products reorders nothing
    ordinary = 1.48 * np.median(np.abs(lift - np.median(lift, axis=0)), axis=0)
    expected = (adopted + 0.5) / np.exp(lift)
    raised = (lift > np.maximum(_MIN_LIFT, _SURE * ordinary)) & (adopted - expected > _SURE * np.sqrt(expected + 1))
    # A rise that lasts to the log's end may be the new normal, such as a launch.
    return np.exp(lift), raised & ~np.logical_and.accumulate(raised[::-1], axis=0)[::-1]


def classify(lift: Array, spike: Array, period: int, year: int) -> str:
    """One product's spike is "coming", "seasonal" or "one-off". The period after the last is the one predicted.

    A spike exactly a year before that period cannot be checked in a short log, and is taken to come again.
    """
    others = [at for at in range(period % year, len(lift), year) if at != period] if year > 1 else []
    confirmed = [bool(spike[at]) or lift[at] > np.sqrt(lift[period]) for at in others]
    if year > 1 and (len(lift) - period) % year == 0 and all(confirmed):
        return "coming"
    return "seasonal" if confirmed and all(confirmed) else "one-off"
