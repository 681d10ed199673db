"""Telling a few wrong dates from the period that a log covers."""

import numpy as np
import polars as pl

from nextpick.settings import DAY

_PLAUSIBLE_DAYS = (1, 47_116)  # after 1970-01-01 and before 2099, the usual placeholders
# A late stray moves every split by time, while an early one does little harm, so it is given more room.
_GAP_AFTER_DAYS = 180
_GAP_BEFORE_DAYS = 3 * 365


def stray_rows(times: pl.Series) -> pl.Series | None:
    """Marks the few rows that a long gap parts from the rest, if there are any."""
    day = pl.col("time").to_physical() // DAY
    table = times.to_frame("time")
    counted = table.lazy().group_by(day).len().collect(engine="streaming").sort("time")
    days, counts = counted["time"].to_numpy(), counted["len"].to_numpy().astype(np.int64)
    plausible = (days >= _PLAUSIBLE_DAYS[0]) & (days <= _PLAUSIBLE_DAYS[1])
    if counts[plausible].sum() * 2 >= counts.sum():
        counts = counts * plausible
    total = int(counts.sum())
    few = max(total // 100, min(3, total // 10))
    first, last = np.searchsorted(counts.cumsum(), [few + 1, total - few])
    gaps = np.diff(days)
    usual_gap = np.median(gaps[first:last]) if last > first else 0
    early = np.flatnonzero(gaps[:first] > max(_GAP_BEFORE_DAYS, 10 * usual_gap))
    late = np.flatnonzero(gaps[last:] > max(_GAP_AFTER_DAYS, 10 * usual_gap))
    if not len(early) and not len(late):
        return None
    start = days[early[-1] + 1 if len(early) else 0]
    end = days[last + late[0] if len(late) else -1]
    return table.select(~day.is_between(int(start), int(end))).to_series()
