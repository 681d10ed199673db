"""Telling a few wrong dates from the time that a log covers. The log's clock follows the mass of its events."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.durations import DAY
from nextpick.data.schema import Period
from nextpick.kernels.arrays import Array
from nextpick.runtime.long_tables import computed

_PLAUSIBLE_DAYS = (1, 47_116)  # after 1970-01-01 and before 2099, the usual placeholders
_STRAY_SHARE = 0.05  # of the rows, at most, at the late end
_EARLY_SHARE = 0.01
_EARLY_PAUSE = 365  # days; an early stray moves no clock, so it is given more room
_LONGEST_PAUSE = 28  # days that are a pause in however quiet a log
_MISSED_VISITS = 100  # a shorter silence is a pause if so many visits would have been usual in it
_THIN = 0.1  # of a usual day's visits
_BUSY = 0.5
_SILENCE_BY_CHANCE = 12  # usual gaps between visits; a longer one comes once in 100,000
FEW_VISITS = 3
SEASON_DAYS = 5  # of trade in a row, which show that a jump is a reopening
NEARLY_A_YEAR = 330  # days of a jump that may as well be a mistyped year
USUAL_DAYS = 14  # the latest days with events, which say what is usual


@dataclass(frozen=True)
class DailyVisits:
    """A log's days that have events, rising, and how many users came on each. In a panel, periods stand for days."""

    days: Array
    visits: Array
    settled: int  # how many of them are beyond doubt
    usual_gap: float  # nearly all gaps between the settled days are this short

    @property
    def usual_visits(self) -> float:
        """The visits of a usual day, lately."""
        return float(np.median(self.visits[: self.settled][-USUAL_DAYS:]))

    @property
    def pause(self) -> float:
        """The longest gap in days that parts nothing from the log."""
        recent = self.days[: self.settled][-USUAL_DAYS:]
        days_per_visit = (np.ptp(recent) + 1) / len(recent) / self.usual_visits
        by_chance = _SILENCE_BY_CHANCE * days_per_visit
        return max(2 * self.usual_gap, by_chance, min(_LONGEST_PAUSE, _MISSED_VISITS / self.usual_visits))

    def runs(self, pause: float) -> list[Array]:
        """The positions of the last settled day and the later ones, split at each pause."""
        positions = np.arange(self.settled - 1, len(self.days))
        return np.split(positions, np.flatnonzero(np.diff(self.days[positions]) > pause) + 1)

    def is_real(self, run: Array) -> bool:
        """Whether days that follow a pause look like trade, and not like slips."""
        visits = self.visits[run]
        if visits.sum() <= FEW_VISITS:
            return False
        if len(run) >= SEASON_DAYS:
            return bool(visits.max() >= _THIN * self.usual_visits)
        jump = self.days[run[0]] - self.days[self.settled - 1]
        return bool(visits.max() >= _BUSY * self.usual_visits and jump < NEARLY_A_YEAR)

    def last_real_day(self, pause: float) -> int:
        """The end of the last run that looks like trade."""
        attached, *later = self.runs(pause)
        real = [attached, *filter(self.is_real, later)]
        return int(self.days[real[-1][-1]])


def day_numbers(times: pl.Series, period: Period | None) -> pl.Series:
    """Each time's day since 1970, or its period."""
    ticks = times.to_physical()
    if period is None:
        return (ticks // DAY).cast(pl.Int32)
    return pl.Series(period.index(ticks.to_numpy()))


def visits_by_day(users: pl.Series, days: pl.Series) -> tuple[Array, Array]:
    """The distinct days, rising, and the number of users on each."""
    table = pl.DataFrame({"user": users, "day": days})
    counted = table.group_by("day").agg(pl.col("user").n_unique()).sort("day")
    return counted["day"].to_numpy(), counted["user"].to_numpy()


def usual_gap(days: Array) -> float:
    """Weekends and other regular closures are within it."""
    return float(np.quantile(np.diff(days), 0.95, method="lower")) if len(days) > 1 else 1.0


def without_strays(events: pl.DataFrame, period: Period | None, account: Account) -> pl.DataFrame:
    """The `events` without placeholder dates, and without the few rows that lie far from the rest.

    `period` is the task's, if it counts in periods. The `account` counts what is left out.
    """
    day = pl.col("time").to_physical() // DAY
    counted = events.lazy().group_by(day).len().collect(engine="streaming").sort("time")
    plausible = counted.filter(pl.col("time").is_between(*_PLAUSIBLE_DAYS))
    if 2 * plausible["len"].sum() < len(events):
        plausible = counted
    days = plausible["time"].to_numpy()
    rows = plausible["len"].to_numpy().astype(np.int64)
    first = _first_real_day(days, rows)
    last = _last_real_day(events, days, rows) if period is None else _end_of_last_real_period(days, rows, period)
    if first == counted["time"][0] and last >= counted["time"][-1]:
        return events
    return drop_strays(
        events, computed(events, lambda rows: rows.select(~day.is_between(first, last)).to_series()), account
    )


def drop_strays(events: pl.DataFrame, strays: pl.Series, account: Account) -> pl.DataFrame:
    """The `events` less the `strays`, which the `account` counts with an example and the flag that keeps them."""
    if not strays.any():
        return events
    example = events["time"].filter(strays).sort().dt.to_string("%Y-%m-%d")[-1]
    return account.drop(events, strays, f"dated far from the rest, such as {example} (--all-dates keeps them)")


def _days_beyond_doubt(rows: Array, share: float = _STRAY_SHARE) -> int:
    """How many days from the start hold all rows but that share."""
    total = int(rows.sum())
    few = max(int(share * total), min(FEW_VISITS, total // 10))
    return int(np.searchsorted(rows.cumsum(), total - few)) + 1


def _first_real_day(days: Array, rows: Array) -> int:
    doubtful = len(days) - _days_beyond_doubt(rows[::-1], _EARLY_SHARE)
    pause = max(_EARLY_PAUSE, 10 * usual_gap(days[doubtful:]))
    pauses = np.flatnonzero(np.diff(days)[:doubtful] > pause)
    return int(days[pauses[-1] + 1 if len(pauses) else 0])


def _last_real_day(events: pl.DataFrame, days: Array, rows: Array) -> int:
    settled = _days_beyond_doubt(rows)
    gap = usual_gap(days[:settled])
    steady = np.diff(days[settled - 1 :]).max(initial=0) <= 2 * gap
    if steady and days[-1] - _last_busy_day(days, rows, settled) <= 2 * gap:
        return int(days[-1])  # as in most logs, which are spared the count of visits
    looked_at = days[max(0, settled - USUAL_DAYS) :]
    dated = events.lazy().select("user", day=(pl.col("time").to_physical() // DAY).cast(pl.Int32))
    dated = dated.filter(pl.col("day").is_between(int(looked_at[0]), int(days[-1])))
    recent = dated.unique().collect(engine="streaming")
    _, visits = visits_by_day(recent["user"], recent["day"])
    daily = DailyVisits(looked_at, visits, min(settled, USUAL_DAYS), gap)
    last = daily.last_real_day(daily.pause)
    kept = looked_at <= last
    end_of_trade = int(_last_busy_day(looked_at[kept], visits[kept], daily.settled) + daily.pause)
    trickle = recent.filter(pl.col("day").is_between(end_of_trade + 1, last))
    return end_of_trade if len(trickle) and _is_dated_ahead(trickle, last - end_of_trade) else last


def _last_busy_day(days: Array, counts: Array, settled: int) -> int:
    usual = np.median(counts[:settled][-USUAL_DAYS:])
    is_busy = (counts >= _THIN * usual) & (counts > (usual > FEW_VISITS))
    return int(days[max(np.flatnonzero(is_busy)[-1], settled - 1)])


def _is_dated_ahead(trickle: pl.DataFrame, days: int) -> bool:
    """A few customers' standing orders, or scattered slips. A quiet season has new faces on most days."""
    return trickle["user"].n_unique() <= FEW_VISITS or 2 * trickle["day"].n_unique() < days


def _end_of_last_real_period(days: Array, rows: Array, period: Period) -> int:
    """A few rows in a new period would make it the one in which everyone else holds nothing."""
    periods, position = np.unique(period.index(days * DAY), return_inverse=True)
    by_period = np.bincount(position, rows)
    settled = _days_beyond_doubt(by_period)
    follows_a_gap = np.diff(periods, prepend=periods[0]) > 1
    least = np.where(follows_a_gap, _BUSY, _THIN) * np.median(by_period[:settled])
    last = max([settled - 1, *np.flatnonzero(by_period >= least)])
    return int(days[position <= last][-1])
