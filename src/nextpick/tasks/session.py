"""What a session does next."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from pydantic import Field

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.popularity_turnover import Pace
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, spans, uniform
from nextpick.kernels.rows import lowest_in_rows
from nextpick.tasks.base import ANY, Task, in_first_step
from nextpick.tasks.folds import Cuts, Fold, folds_between

_SESSIONS_PER_FOLD = 10_000
_FOLD_SHARE = (0.05, 0.15)
_FOLD_HALF_LIVES = 0.25  # of popularity; in a longer fold, the signals would be staler than they are in use
_MOST_HASTE = 4
_LONGEST_STRETCH = 0.25  # of the time before it
_FEWEST_SESSIONS = 1000  # in a fold that is shortened
_MIN_NEW_SHARE = 0.2  # with fewer new sessions than this, users are returning customers, and all are asked about


class Session(Task):
    """Predict what follows a cut within a session, with a list for each target event."""

    name = "session"
    default_metric = "pooled-recall"
    verb = "viewed"
    step_name = "step"
    only_buying = False
    live_steps = 30

    cut_from: int | None = Field(
        default=None,
        description="In a competition: the time, in milliseconds, from which the log has only the beginnings of "
        "sessions. Folds then end there, are as long as that last stretch, and take its form.",
    )

    @property
    def shows_cuts(self) -> bool:
        """Only in a competition. A live model never has the other sessions of its own hour."""
        return self.cut_from is not None

    @property
    def horizon_in_words(self) -> str:
        """For the commonest event, only the next one counts."""
        return "later in the session"

    def next_only(self, schema: Schema) -> str:
        """The target of which only the next event counts: the commonest in a log with this `schema`."""
        return next((name for name in schema.events if name in self.targets), ANY)

    def snapshot(self, data: Dataset, fold: Fold, seed: int) -> Snapshot:
        """In a competition, also the beginning of each session that the `fold` cuts, and none of its other events."""
        if self.cut_from is None:
            return super().snapshot(data, fold, seed)
        cuts = self.cuts(data, fold, 1, seed)
        known = fold.known.copy()
        known[cuts.user] = cuts.seen
        return Snapshot.of(data, fold.now + self._stretch(data, self.cut_from), known)

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """Equal shares of the events by time or, with no calendar, of the sessions at random."""
        log = data.log
        if self.cut_from is not None:
            stretch = self._stretch(data, self.cut_from)
            return folds_between(log, [self.cut_from - back * stretch for back in range(count + 1)])
        share = _live_share(log) if self.live else _fold_share(log) / self.haste(data)
        shares = np.maximum(1 - share * np.arange(count + 1), 0)
        if data.schema.calendar:
            return folds_between(log, [self.now(data), *_time_quantiles(log, shares[1:])])
        # Sessions that share no clock are split at random.
        split_key = uniform(np.arange(log.rows))
        split_key /= split_key[log.lengths > 0].max() + 1e-9  # a log that was cut at an earlier split is split anew
        ends = [np.where(split_key < share, log.offsets[1:], log.offsets[:-1]) for share in shares if share > 0.1]
        return [Fold(0, known, end) for end, known in pairwise(ends)]

    def haste(self, data: Dataset) -> float:
        """Above 1 where popularity would halve within four folds of the usual length."""
        return 1.0 if self.shows_cuts or self.live else _haste(data.log, data.pace)

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Up to `per_user` places in each session, drawn evenly from those between two baskets."""
        sessions = _sessions_to_cut(data.log, fold)
        if self.shows_cuts:  # or a later cut would show an earlier one's labels
            per_user = 1
        cuts = Cuts.concat([_drawn_cuts(data.log, fold, run, per_user, seed) for run in fold.in_runs(sessions)])
        if not self.live:
            return cuts
        just_after = data.log.time[cuts.seen - 1] + 1
        return replace(cuts, moment=np.minimum(just_after, data.log.time[cuts.seen]))

    def _stretch(self, data: Dataset, cut_from: int) -> int:
        """The length of a fold in a competition, within what the rest of the log allows."""
        whole = cut_from - data.log.span[0]
        return int(max(1, np.clip(self.now(data) - cut_from, _FOLD_SHARE[0] * whole, _LONGEST_STRETCH * whole)))

    def _target_events(self, schema: Schema, future: Log, target: str) -> Array:
        """The commonest target is the next such event alone; the others are all that follow."""
        events = super()._target_events(schema, future, target)
        if target == self.next_only(schema):
            return in_first_step(future, events)
        return events

    def _query_times(self, schema: Schema, history: Log, now: Array | int) -> Array:
        return history.last(history.time, now)

    def _unit(self, data: Dataset) -> int:
        if not data.schema.calendar:
            return 8 * DAY
        latest_cutoff = _time_quantiles(data.log, np.array([1 - _fold_share(data.log)]))[0]
        unit = self.now(data) - latest_cutoff
        if data.pace is not None and self.haste(data) > 1:  # a short fold's own length may be mostly a night
            unit = int(data.pace.span * _fold_share(data.log) / self.haste(data) / data.pace.share)
        return max(1000, unit)

    def _default_targets(self, schema: Schema) -> dict[str, float]:
        if len(schema.events) > 1:
            return {schema.events[0]: 1.0}
        return {ANY: 1.0}

    def _owning(self, schema: Schema) -> tuple[str, ...]:
        return schema.events


def _drawn_cuts(log: Log, fold: Fold, sessions: Array, per_user: int, seed: int) -> Cuts:
    offsets, seen = spans(fold.known[sessions] + 1, fold.end[sessions])
    user = np.repeat(sessions, np.diff(offsets))
    between_baskets = log.step[seen] != log.step[seen - 1]
    keys = np.where(between_baskets, uniform(seed, user, seen - log.offsets[user]), np.inf)
    chosen = lowest_in_rows(offsets, keys, per_user)
    return Cuts(user[chosen], seen[chosen], fold.end[user[chosen]])


def _sessions_to_cut(log: Log, fold: Fold) -> Array:
    active = fold.end > fold.known
    new = active & (fold.known == log.offsets[:-1])
    selected = new if new.sum() >= _MIN_NEW_SHARE * active.sum() else active
    return np.flatnonzero(selected).astype(np.int32)


def _fold_share(log: Log) -> float:
    """The share of the log that one fold usually takes."""
    return float(np.clip(_SESSIONS_PER_FOLD / np.count_nonzero(log.lengths), *_FOLD_SHARE))


def _live_share(log: Log) -> float:
    """About a day's, since a server's fitted signals are that stale before the next update."""
    return float(np.clip(DAY / max(log.span[1] - log.span[0], 1), _fold_share(log), _FOLD_SHARE[1]))


def _haste(log: Log, pace: Pace | None) -> float:
    if pace is None:
        return 1.0
    wanted = _fold_share(log) / (_FOLD_HALF_LIVES * pace.share)
    affordable = _fold_share(log) * np.count_nonzero(log.lengths) / _FEWEST_SESSIONS
    return float(max(1, min(wanted, affordable, _MOST_HASTE)))


def _time_quantiles(log: Log, shares: Array) -> list[int]:
    stride = max(1, len(log) // 2_000_000)
    return np.quantile(log.time[::stride], shares, method="lower").tolist()
