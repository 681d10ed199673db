"""What a session does next."""

from itertools import pairwise

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, run_starts, spans, uniform
from nextpick.tasks.base import ANY, Cuts, Fold, Task, folds_between, in_first_step

_SESSIONS_PER_FOLD = 10_000
_FOLD_SHARE = (0.05, 0.15)
_MIN_NEW_SHARE = 0.2  # with fewer new sessions than this, users are returning customers, and all are asked about


class Session(Task):
    name = "session"
    default_metric = "pooled-recall"
    verb = "viewed"
    step_name = "step"
    only_buying = False

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        log = data.log
        shares = np.maximum(1 - _fold_share(log) * np.arange(count + 1), 0)
        if data.schema.calendar:
            return folds_between(log, [self.now(data), *_time_quantiles(log, shares[1:])])
        # Sessions that share no clock are split at random.
        draw = uniform(np.arange(log.rows))
        draw /= draw[log.lengths > 0].max() + 1e-9  # a log that was cut at an earlier split is split anew
        ends = [np.where(draw < share, log.offsets[1:], log.offsets[:-1]) for share in shares if share > 0.1]
        return [Fold(0, known, end) for end, known in pairwise(ends)]

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Up to `per_user` places in each session, drawn evenly from those between two baskets."""
        log = data.log
        active = fold.end > fold.known
        new = active & (fold.known == log.offsets[:-1])
        user = np.flatnonzero(new if new.sum() >= _MIN_NEW_SHARE * active.sum() else active).astype(np.int32)
        offsets, seen = spans(fold.known[user] + 1, fold.end[user])
        between = log.step[seen] != log.step[seen - 1]
        user, seen = np.repeat(user, np.diff(offsets))[between], seen[between]
        order = np.lexsort((uniform(seed, user, seen - log.offsets[user]), user))
        place = np.arange(len(order))
        chosen = np.sort(order[place - np.maximum.accumulate(place * run_starts(user)) < per_user])
        return Cuts(user[chosen], seen[chosen], fold.end[user[chosen]])

    def _wanted(self, schema: Schema, future: Log, target: str) -> Array:
        """The commonest target is the next such event alone; the others are all that follow."""
        wanted = super()._wanted(schema, future, target)
        if target != next((name for name in schema.events if name in self.targets), ANY):
            return wanted
        return in_first_step(future, wanted)

    def _ask_times(self, schema: Schema, history: Log, now: int) -> Array:
        return history.last(history.time, now)

    def _unit(self, data: Dataset) -> int:
        if not data.schema.calendar:
            return 8 * DAY
        return max(1000, self.now(data) - _time_quantiles(data.log, np.array([1 - _fold_share(data.log)]))[0])

    def _default_targets(self, schema: Schema) -> dict[str, float]:
        return {schema.events[0] if len(schema.events) > 1 else ANY: 1.0}

    def _owning(self, schema: Schema) -> tuple[str, ...]:
        return schema.events


def _fold_share(log: Log) -> float:
    return float(np.clip(_SESSIONS_PER_FOLD / np.count_nonzero(log.lengths), *_FOLD_SHARE))


def _time_quantiles(log: Log, shares: Array) -> list[int]:
    stride = max(1, len(log) // 2_000_000)
    return np.quantile(log.time[::stride], shares, method="lower").tolist()
