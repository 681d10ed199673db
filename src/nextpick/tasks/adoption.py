"""Products that a user did not hold in the last period and holds in the next."""

import numpy as np

from nextpick.arrays import Array, Ragged
from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.schema import Period, Schema
from nextpick.data.views import Queries
from nextpick.errors import InputError
from nextpick.settings import Duration, milliseconds
from nextpick.tasks.base import Cuts, Fold, Task, folds_between


class Adoption(Task):
    name = "adoption"
    default_metric = "map-all"

    period: Duration = "1mo"

    @property
    def period_length(self) -> str:
        return self.period

    def now(self, data: Dataset) -> int:
        return int(_periods(data.schema).start(data.log.step.max(keepdims=True) + 1)[0])

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        numbers = data.log.step.max() + 1 - np.arange(count + 1)
        return folds_between(data.log, _periods(data.schema).start(numbers).tolist())

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """Everyone who was there before: what a customer holds in their first period is no adoption."""
        user = np.flatnonzero(fold.known > data.log.offsets[:-1]).astype(np.int32)
        return Cuts(user, fold.known[user], fold.end[user])

    def blocked(self, queries: Queries) -> Ragged:
        if self.only == "new":
            return queries.owned
        return queries.history.items((queries.steps_ago == 1) & queries.schema.owns(queries.history.event))

    def _ask_times(self, schema: Schema, history: Log, now: int) -> Array:
        return np.maximum(now, _periods(schema).start(history.last(history.step, -1) + 1))

    def _unit(self, data: Dataset) -> int:
        self._need_calendar(data)
        if data.log.step.min() == data.log.step.max():
            raise InputError(
                f"The log covers one period of {self.period}, but an adoption needs two, and four to learn from. "
                "Give a longer log or a shorter --period."
            )
        return milliseconds(self.period)


def _periods(schema: Schema) -> Period:
    assert schema.period is not None
    return schema.period
