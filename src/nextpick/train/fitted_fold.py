"""A fold made ready to ask: signals fitted on its snapshot, and queries whose labels are kept apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.data.views import Queries
from nextpick.kernels.arrays import Array, Ragged, uniform
from nextpick.model.pipeline import Pipeline
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import track
from nextpick.tasks.base import Cuts, Fold

Result = TypeVar("Result")


@dataclass(frozen=True)
class FittedFold:
    data: Dataset
    pipeline: Pipeline
    fold: Fold

    def queries(self, cuts: Cuts, context_share: float = 0.0) -> tuple[Queries, dict[str, Ragged]]:
        """The queries, and their true items by target.

        Those whose scores are reported get no context: a column such as the basket's total would flatter the score.
        """
        data, task = self.data, self.pipeline.task
        history, future = (
            data.log.between(data.log.offsets[cuts.user], cuts.seen),
            data.log.between(cuts.seen, cuts.end),
        )
        told = uniform(cuts.user, history.lengths) < context_share
        coming = future.where(data.schema.owns(future.event))
        context = {name: np.where(told, _first(coming, name), np.nan) for name in task.known_context(data.schema)}
        queries = task.ask(data, history, cuts.user, self.fold.now, context)
        return queries, {target: task.labels(queries, future, target) for target in task.targets}

    def map(self, work: Callable[[Cuts], Result], cuts: Cuts, description: str) -> Iterator[Result]:
        shards = self.pipeline.shards(cuts.seen - self.data.log.offsets[cuts.user])
        return track(distribute(work, (cuts[shard] for shard in shards)), description, len(shards))


def _first(future: Log, name: str) -> Array:
    return future.first((future.time if name == "time" else future.values[name]).astype(np.float64), np.nan)
