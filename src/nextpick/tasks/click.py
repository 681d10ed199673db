"""Which of the items that were shown is taken: search results, a front page, a shelf."""

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.impressions import answered_impressions
from nextpick.data.log import Log
from nextpick.data.queries import Queries
from nextpick.data.schema import Schema
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts, Fold, folds_between

_FOLDS_IN_LOG = 8


class Click(Task):
    """Predict which items of a shown list the user takes. A list is one user's impressions at one time."""

    name = "click"
    default_metric = "mrr"
    verb = "viewed"
    step_name = "step"
    only_buying = False
    ranks_shown = True

    @property
    def horizon_in_words(self) -> str:
        """Items that were not shown do not count."""
        return "from the list that they were shown"

    def now(self, data: Dataset) -> int:
        """Just after the last event or list."""
        return max(log.span[1] for log in (data.log, data.shown) if log) + 1

    def folds(self, data: Dataset, count: int) -> list[Fold]:
        """One unit each."""
        now = self.now(data)
        return folds_between(data.log, [now - back * data.schema.unit for back in range(count + 1)])

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """The fold's lists that got a click."""
        lists = self.everyone(data, fold, seed)
        return lists[lists.end > lists.seen]

    def everyone(self, data: Dataset, fold: Fold, seed: int) -> Cuts:
        """All lists of the `fold`. Each one's future ends with the last click that answers it."""
        assert data.shown is not None
        shown = data.shown.during(fold.now, fold.until)
        clicks = data.log.between(fold.known, fold.end)
        user = shown.row[shown.opens_step]
        moment = shown.time[shown.opens_step]
        seen = data.log.first_from(user, moment)

        impression = answered_impressions(clicks, shown)
        answers = np.flatnonzero(impression >= 0)
        list_of_impression = np.cumsum(shown.opens_step) - 1
        in_log = answers + (fold.known - clicks.offsets[:-1])[clicks.row[answers]]
        end = seen.copy()
        np.maximum.at(end, list_of_impression[impression[answers]], in_log + 1)
        return Cuts(user, seen, end, moment=moment)

    def true_events(self, queries: Queries, future: Log, target: str) -> Array:
        """Only those of the shown items."""
        assert queries.given is not None
        return super().true_events(queries, future, target) & queries.given.lists.contains(future.row, future.item)

    def _unit(self, data: Dataset) -> int:
        self._need_calendar(data)
        if not data.shown:
            raise InputError(
                "--task click learns from shown lists, and the log has none. It needs a row for each item that was "
                "shown, with an event that means impression: give --events NAME=impression."
            )
        span = self.now(data) - data.shown.span[0]
        return max(1000, min(span // _FOLDS_IN_LOG, 7 * DAY))

    def _owning(self, schema: Schema) -> tuple[str, ...]:
        return schema.events
