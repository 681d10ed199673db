"""A user's next basket."""

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, offsets_of
from nextpick.tasks.base import Cuts, Fold, Task, folds_between, in_first_step


class Basket(Task):
    name = "basket"
    default_metric = "recall"

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """With a calendar, one cutoff holds for all users. Without, each is cut at their nth basket from last."""
        log = data.log
        if data.schema.calendar:
            now = self.now(data)
            return folds_between(log, [now - back * data.schema.unit for back in range(count + 1)])
        starts = np.append(np.flatnonzero(log.opens_step), len(log))
        baskets = log.last(log.step, -1) + 1
        firsts = offsets_of(baskets)[:-1]
        folds, end = [], log.offsets[1:]
        for back in range(1, min(count, baskets.max() - 1) + 1):
            known = starts[firsts + np.maximum(baskets - back, 0)]
            folds.append(Fold(0, known, end))
            end = known
        return folds

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Users who have a basket on each side of the cut."""
        cuts = super().cuts(data, fold, per_user, seed)
        return cuts[cuts.seen > data.log.offsets[cuts.user]]

    def known_context(self, schema: Schema) -> tuple[str, ...]:
        return (*schema.context, "time") if schema.calendar else schema.context

    def _wanted(self, schema: Schema, future: Log, target: str) -> Array:
        return in_first_step(future, super()._wanted(schema, future, target))

    def _unit(self, data: Dataset) -> int:
        """Long enough for most users to return, and short enough to leave several folds."""
        log = data.log
        if not data.schema.calendar:
            return DAY
        starts = np.flatnonzero(log.opens_step)
        gaps = np.diff(log.time[starts])[log.step[starts[1:]] > 0]
        usual = np.quantile(gaps, 0.8) if len(gaps) else DAY
        unit = max(1000, int(min(usual, np.ptp(log.time) / 8)))
        return unit // DAY * DAY or unit
