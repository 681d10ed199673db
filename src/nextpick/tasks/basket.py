"""A user's next basket."""

import numpy as np

from nextpick.data.baskets import CHECKOUT
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, offsets_of
from nextpick.runtime import spill
from nextpick.tasks.base import Task, in_first_step
from nextpick.tasks.folds import Cuts, Fold, folds_between

MEASURED_EVENTS = 3_000_000  # of a larger log, a sample of the users sets the time scale


class Basket(Task):
    """Predict the items of a user's next basket, whenever it comes."""

    name = "basket"
    default_metric = "recall"

    @property
    def horizon_in_words(self) -> str:
        """However far off that is."""
        return "in their next basket"

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """With a calendar, one cutoff holds for all users. Without, each is cut at their nth basket from last."""
        if not data.schema.calendar:
            return _last_baskets(data.log, count)
        now = self.now(data)
        return folds_between(data.log, [now - back * data.schema.unit for back in range(count + 1)])

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Users who have a basket on each side of the cut."""
        cuts = self._before_baskets(data, fold, seed)
        return cuts[cuts.history_lengths(data.log) > 0]

    def known_context(self, schema: Schema) -> tuple[str, ...]:
        """The context columns, and the basket's time if the log has a calendar."""
        if schema.calendar:
            return (*schema.context, "time")
        return schema.context

    def _before_baskets(self, data: Dataset, fold: Fold, seed: int) -> Cuts:
        """At the fold's start or, for a live model, at the start of the visit that led to each of its baskets."""
        if not self.live:
            return super().cuts(data, fold, 1, seed)
        active = np.flatnonzero(fold.end > fold.known).astype(np.int32)
        return Cuts.concat([_before_visits(data, fold, users) for users in fold.in_runs(active)])

    def _target_events(self, schema: Schema, future: Log, target: str) -> Array:
        return in_first_step(future, super()._target_events(schema, future, target))

    def _unit(self, data: Dataset) -> int:
        """Long enough for most users to return, and short enough to leave several folds."""
        if not data.schema.calendar:
            return DAY
        log = data.log.sample(MEASURED_EVENTS)
        first, last = data.log.span
        starts = np.flatnonzero(log.opens_step)
        gaps = np.diff(log.time[starts])[log.step[starts[1:]] > 0]
        usual_gap = np.quantile(gaps, 0.8) if len(gaps) else DAY
        return in_whole_days(max(1000, int(min(usual_gap, (last - first) / 8))))


def in_whole_days(span: int) -> int:
    """A `span` of milliseconds, rounded down to days if it is a day or more."""
    return span // DAY * DAY or span


def _before_visits(data: Dataset, fold: Fold, users: Array) -> Cuts:
    """The lists, views and carts that led up to a basket would give it away."""
    future = data.log.between(fold.known[users], fold.end[users])
    steps = future.by_step()
    is_basket = steps.where(data.schema.owns(future.event)).lengths > 0
    starts = steps.offsets[:-1][is_basket]
    ends = steps.offsets[1:][is_basket]
    row = future.row[starts]
    seen = np.maximum(future.first_from(row, future.time[starts] - CHECKOUT), np.append(0, ends)[:-1])
    shift = (fold.known[users] - future.offsets[:-1])[row]
    moment = future.time[seen]
    if data.shown:
        after_history = np.where(seen > future.offsets[row], future.time[seen - 1] + 1, fold.now)
        earliest = np.maximum(future.time[starts] - CHECKOUT, after_history)
        first = data.shown.first_from(users[row], earliest)
        was_shown = first < data.shown.first_from(users[row], moment)
        moment[was_shown] = data.shown.time[first[was_shown]]
    return Cuts(users[row], seen + shift, ends + shift, moment=moment)


def _last_baskets(log: Log, count: int) -> list[Fold]:
    """A fold of each user's last basket, one of the basket before it, and so on."""
    folds = []
    end = log.offsets[1:]
    for back in range(1, min(count, log.last(log.step).max()) + 1):
        known = spill.Filler(log.rows, np.int64)
        for rows in log.partitions:
            known.add(log.offsets[rows.start] + _before_last_baskets(log.part(rows), back))
        folds.append(Fold(0, known.filled, end))
        end = known.filled
    return folds


def _before_last_baskets(log: Log, count: int) -> Array:
    """For each row, the offset at which its last `count` baskets start."""
    basket_starts = np.append(np.flatnonzero(log.opens_step), len(log))
    basket_counts = log.last(log.step, -1) + 1
    return basket_starts[offsets_of(basket_counts)[:-1] + np.maximum(basket_counts - count, 0)]
