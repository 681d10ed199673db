"""A fold made ready to ask: signals fitted on its snapshot, and queries whose labels are kept apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.queries import Queries
from nextpick.kernels.arrays import Array, Ragged, uniform
from nextpick.model.pipeline import Pipeline
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import track
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts, Fold

Result = TypeVar("Result")


@dataclass(frozen=True)
class FittedFold:
    """A fold with its signals.

    Attributes:
        data: The whole log, from which histories and labels are cut.
        pipeline: Fitted on the fold's snapshot alone.
        fold: Where the log is cut.
    """

    data: Dataset
    pipeline: Pipeline
    fold: Fold

    def queries(self, cuts: Cuts, context_share: float = 0.0) -> tuple[Queries, dict[str, Ragged]]:
        """The queries, and their true items by target.

        Args:
            cuts: Where each query's history ends.
            context_share: The share of the queries that are told their next step's context. It is 0 where scores are
                reported, since a column such as the basket's total would flatter them.
        """
        return cut_queries(self.data, self.pipeline.task, self.fold, cuts, context_share)

    def map(self, work: Callable[[Cuts], Result], cuts: Cuts, description: str) -> Iterator[Result]:
        """Do the `work` on shards of the `cuts`, side by side, and show the progress under a `description`."""
        shards = self.pipeline.shards(cuts.history_lengths(self.data.log))
        results = distribute(work, (cuts[shard] for shard in shards))
        return track(results, description, len(shards))


def cut_queries(
    data: Dataset, task: Task, fold: Fold, cuts: Cuts, context_share: float
) -> tuple[Queries, dict[str, Ragged]]:
    """`FittedFold.queries`, for a `task`'s `fold` of the `data` that needs no fitted signals."""
    history = data.log.between(data.log.offsets[cuts.user], cuts.seen)
    future = data.log.between(cuts.seen, cuts.end)
    has_context = uniform(cuts.user, history.lengths) < context_share
    future_purchases = future.where(data.schema.owns(future.event))
    context = {
        name: np.where(has_context, _first_value(future_purchases, name), np.nan)
        for name in task.known_context(data.schema)
    }
    queries = task.ask(data, history, cuts.user, fold.now, context, cart=cuts.cart)
    return queries, {target: task.labels(queries, future, target) for target in task.targets}


def _first_value(future: Log, name: str) -> Array:
    column = future.time if name == "time" else future.values[name]
    return future.first(column.astype(np.float64), np.nan)
