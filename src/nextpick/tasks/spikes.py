"""Find the periods in which an item's rate stood out, and tell a season from a one-off."""

from enum import Enum, auto

import numpy as np

from nextpick.kernels.arrays import Array

_MIN_PERIODS = 6
_MIN_LOG_LIFT = np.log(1.5)
_SURE = 4.0  # in standard deviations, of counting noise and of the product's ordinary ups and downs alike
_MAD_TO_DEVIATION = 1.48  # for a normal distribution


class SpikeKind(Enum):
    """What a spike means for the period that is predicted."""

    COMING = auto()  # a season, which is next
    SEASONAL = auto()  # a season at another time of the year
    ONE_OFF = auto()


def find_spikes(counts: Array, exposures: Array) -> tuple[Array, Array]:
    """Each rate over its item's usual one, and a mask of where that is a real spike.

    Args:
        counts: [periods, items]: how often each item was adopted or bought.
        exposures: How often it could have been.
    """
    if len(counts) < _MIN_PERIODS:
        return np.ones(counts.shape), np.zeros(counts.shape, bool)
    log_rate = np.log((counts + 0.5) / (exposures + 1))
    log_lift = log_rate - np.median(log_rate, axis=0)
    selling = np.median(counts, axis=0) >= 5
    if selling.sum() >= 3:  # a busy period for all products reorders nothing
        log_lift -= np.median(log_lift[:, selling], axis=1, keepdims=True)

    deviation = _MAD_TO_DEVIATION * np.median(np.abs(log_lift - np.median(log_lift, axis=0)), axis=0)
    expected = (counts + 0.5) / np.exp(log_lift)
    unusual = log_lift > np.maximum(_MIN_LOG_LIFT, _SURE * deviation)
    beyond_noise = counts - expected > _SURE * np.sqrt(expected + 1)
    raised = unusual & beyond_noise
    # A rise that lasts to the log's end may be the new normal, such as a launch.
    lasting = np.logical_and.accumulate(raised[::-1], axis=0)[::-1]
    return np.exp(log_lift), raised & ~lasting


def classify(lift: Array, spike: Array, period: int, periods_per_year: int) -> SpikeKind:
    """Tell what one product's spike is. The period after the last is the one predicted.

    A spike exactly a year before that period cannot be checked in a short log, and is taken to come again.

    Args:
        lift: The product's rate over its usual one, by period.
        spike: Where that is a spike.
        period: The position of the spike in question.
        periods_per_year: How many periods lie between two of the same season.
    """
    if periods_per_year <= 1:
        return SpikeKind.ONE_OFF
    same_season = range(period % periods_per_year, len(lift), periods_per_year)
    other_years = [other for other in same_season if other != period]
    recurs = all(spike[other] or lift[other] > np.sqrt(lift[period]) for other in other_years)
    if recurs and (len(lift) - period) % periods_per_year == 0:
        return SpikeKind.COMING
    if recurs and other_years:
        return SpikeKind.SEASONAL
    return SpikeKind.ONE_OFF
