"""How fast the best sellers are replaced: within hours on a news site, and hardly at all in a grocery."""

from typing import NamedTuple

import numpy as np

from nextpick.data.durations import format_span
from nextpick.data.log import Log

_MEASURED_EVENTS = 1_000_000
_LATEST_SHARE = 0.4  # of the events
_SLICES = 64
_FEWEST_MATCHES = 500  # pairs of events with one item in one slice; with fewer, the measure is noise


class Pace(NamedTuple):
    """The lag at which the chance that two users take the same item has halved.

    Attributes:
        share: That lag as a share of the log's events.
        span: Its usual length in milliseconds.
    """

    share: float
    span: int

    def __str__(self) -> str:
        return f"popularity halves in {format_span(self.span)}"


def pace_of(log: Log) -> Pace | None:
    """That of a `log` with a calendar, or None if its best sellers last for a good part of it."""
    from scipy.sparse import csr_array

    log = log.sample(_MEASURED_EVENTS)
    edges = np.quantile(log.time, np.linspace(1 - _LATEST_SHARE, 1, _SLICES + 1), method="lower")
    slice_of_event = np.searchsorted(edges, log.time) - 1

    def counts(parity: int) -> csr_array:
        kept = (slice_of_event >= 0) & (log.row % 2 == parity)
        cells = (slice_of_event[kept], log.item[kept])
        return csr_array((np.ones(len(cells[0])), cells), shape=(_SLICES, log.item.max() + 1))

    # Two halves of the users are compared, so that no one's own repeats count.
    even, odd = counts(0), counts(1)
    matches = (even @ odd.T).toarray()
    if matches.trace() < _FEWEST_MATCHES:
        return None
    pairs = np.outer(even.sum(axis=1), odd.sum(axis=1))
    lags = range(_SLICES // 2)
    chances = np.array([_at_lag(matches, lag) / max(_at_lag(pairs, lag), 1) for lag in lags])
    below = np.flatnonzero(chances < chances[0] / 2)
    if not len(below):
        return None
    after = below[0]
    slices = np.interp(chances[0] / 2, chances[[after, after - 1]], [after, after - 1])
    usual_slice = np.median(np.diff(edges))  # which passes over nights and outages
    if not usual_slice:  # the clock is coarser than the slices
        return None
    return Pace(float(slices * _LATEST_SHARE / _SLICES), int(slices * usual_slice))


def _at_lag(table: np.ndarray, lag: int) -> float:
    return table.trace(lag) + table.trace(-lag)
