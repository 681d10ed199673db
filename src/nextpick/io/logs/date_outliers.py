"""Rows that are dated far from the rest of a log. A late one would move the model's clock, so they are asked about."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, parse_duration
from nextpick.kernels.arrays import Array
from nextpick.questions import Question
from nextpick.runtime.long_tables import computed, counted, distinct, filtered
from nextpick.runtime.progress import counted as in_words

NEARLY_A_YEAR = 330  # days of a jump that may as well be a mistyped year
_OUTLYING_SHARE = 0.05  # of a first log's rows, at most, at either end
_QUIET = 0.1  # of a usual day's rows
_FEW_USERS = 3
_RECENT_DAYS = 90  # of those with events: they say what is usual


def rows_by_day(times: pl.Series) -> tuple[Array, Array]:
    """The days since 1970 that the `times` fall on, rising, and how many fall on each."""
    counts = counted(computed(times, _days)).sort(times.name)
    return counts.to_series().to_numpy(), counts["len"].to_numpy().astype(np.int64)


def recent_days(data: Dataset) -> tuple[Array, Array]:
    """`rows_by_day` for the end of a model's `data`."""
    days, rows = rows_by_day(pl.Series("time", data.log.time))
    return days[-_RECENT_DAYS:], rows[-_RECENT_DAYS:]


def longest_pause(days: Array, period: str | None) -> int:
    """The longest usual gap after these `days`, in a log with any `period`. Weekends are within it."""
    usual = int(np.quantile(np.diff(days[-_RECENT_DAYS:]), 0.95, method="higher")) if len(days) > 1 else 1
    if period:
        return max(3 * parse_duration(period)[1] // (2 * DAY), usual)
    return 2 * usual + 1


def date_questions(rows: pl.DataFrame, fitted: Dataset | None, period: str | None, where: str) -> list[Question]:
    """About the outliers at either end.

    Args:
        rows: A log's users and times.
        fitted: The data that they continue, if any.
        period: The length of a period, if the log is one of holdings.
        where: What to call the column of times.
    """
    days, counts = rows_by_day(rows["time"])
    if fitted is None:
        outlying = _OUTLYING_SHARE * len(rows)
        first_settled = days[np.searchsorted(counts.cumsum(), outlying, "right")]
        settled = int(np.searchsorted(counts.cumsum(), len(rows) - outlying)) + 1
        last = _last_day_of_trade(rows, days, counts, settled, period)
    else:  # a gap before the first new day is for the update's checks
        first_settled = fitted.log.span[0] // DAY
        stored_days, stored_counts = recent_days(fitted)
        later = days > stored_days[-1]
        joined = np.append(stored_days, days[later]), np.append(stored_counts, counts[later])
        last = _last_day_of_trade(rows, *joined, len(stored_days) + later.any(), period)
    early = np.append(days[days < first_settled], first_settled)
    pause = max(NEARLY_A_YEAR, longest_pause(days[days >= first_settled], period))
    first = early[np.append(True, np.diff(early) > pause)][-1]
    questions = []
    for outside, bound, day in ((days < first, "since", first), (days > last, "until", last)):
        if outside.any():
            ends = map(as_date, days[outside][[0, -1]])
            span = " to ".join(map(str, dict.fromkeys(ends)))
            outliers = in_words(counts[outside].sum(), "row")
            text = f"{where} has {outliers} dated {span}, far from the rest. Do they count?"
            questions.append(Question(text, [{bound: as_date(day)}, {"all_dates": True}]))
    return questions


def as_date(day: int) -> date:
    """A `day` since 1970 as a date, or the nearest one that Python has."""
    epoch = date(1970, 1, 1)
    return epoch + timedelta(int(np.clip(day, (date.min - epoch).days, (date.max - epoch).days)))


def _days(times: pl.Series) -> pl.Series:
    return (times.to_physical() // DAY).cast(pl.Int32)


def _last_day_of_trade(rows: pl.DataFrame, days: Array, counts: Array, settled: int, period: str | None) -> int:
    """After the `settled` days, each pause starts a run, and so does a long trickle. A run must look like trade."""
    pause = longest_pause(days[:settled], period)
    usual = np.median(counts[:settled][-_RECENT_DAYS:])
    busy = np.flatnonzero(counts >= _QUIET * usual)
    last_busy = days[max([settled - 1, *busy[-1:]])]
    ends_a_pause = np.diff(days) > pause
    outlasts_trade = np.diff(days > last_busy + pause)
    starts = np.flatnonzero(ends_a_pause | outlasts_trade) + 1
    attached, *runs = np.split(np.arange(len(days)), starts[starts >= settled])
    for run in reversed(runs):
        follows_soon = days[run[0]] - days[run[0] - 1] < NEARLY_A_YEAR
        is_more_than_a_slip = (len(run) > 1 and not period) or 2 * counts[run].sum() >= usual
        inside = computed(rows["time"], _days).is_between(days[run[0]], days[run[-1]])
        if follows_soon and is_more_than_a_slip and len(distinct(filtered(rows, inside)["user"])) > _FEW_USERS:
            return days[run[-1]]
    return days[attached[-1]]
