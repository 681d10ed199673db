"""A fold made ready to ask: signals fitted on its snapshot, and queries whose labels are kept apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.impressions import POSITION, latest_impressions
from nextpick.data.log import Log
from nextpick.data.queries import Candidates, Queries
from nextpick.data.replay import replayed, rows_before, stream_before
from nextpick.data.stream import Stream
from nextpick.kernels.arrays import Array, Ragged, uniform
from nextpick.kernels.sparse import Scored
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
                reported, since a column such as the basket's total would flatter them. A shown list's context
                is its items' positions, which all are told or none.
        """
        task = self.pipeline.task
        queries, truths = cut_queries(self.data, task, self.fold, cuts, context_share)
        if (stream := self._stream) is None:
            return queries, truths
        given = queries.given
        if given is not None:  # its scores are its positions so far
            attention = stream.attention_at(given.scores) if context_share else np.ones_like(given.scores)
            given = given._replace(scores=attention)
        as_of = rows_before(stream, _moments(self.fold, cuts))
        return replace(queries, stream=stream, as_of=as_of, given=given), truths

    def candidates(self, queries: Queries, truths: dict[str, Ragged], with_misses: bool = True) -> Candidates:
        """Those of the `queries`, less shown items that were probably not looked at, and are in none of the `truths`.

        Each stays by its position's attention, so that rankers learn an item's appeal, and not where it was put.
        Unless they are wanted `with_misses`, a query with no true candidate has none, which spares their features.
        """
        retrieval = self.pipeline.retrieve(queries)
        candidates = (retrieval if with_misses else retrieval.for_hits(truths.values())).described()
        if queries.given is None:
            return candidates
        query = candidates.query
        was_seen = uniform(queries.user[query], queries.now[query], candidates.items) < queries.given.scores
        was_taken = [truth.contains(query, candidates.items) for truth in truths.values()]
        return candidates.where(np.any([was_seen, *was_taken], axis=0))

    def map(self, work: Callable[[Cuts], Result], cuts: Cuts, description: str) -> Iterator[Result]:
        """Do the `work` on shards of the `cuts`, side by side, and show the progress under a `description`."""
        _ = self._stream  # once, and not in each shard
        shards = self.pipeline.shards(cuts.history_lengths(self.data.log))
        results = distribute(work, (cuts[shard] for shard in shards))
        return track(results, description, len(shards))

    @cached_property
    def _stream(self) -> Stream | None:
        """Only a live model follows the fold's own events."""
        if not self.pipeline.runs(self.data.schema):
            return None
        stream = stream_before(self.data, self.fold.now)
        return replayed(stream, self.data, self.fold.now, self.fold.until) if self.pipeline.task.live else stream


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
    moments = _moments(fold, cuts)
    queries = task.ask(data, history, cuts.user, moments, context, cart=cuts.cart)
    if data.shown is not None:
        queries = _with_shown(queries, data.shown, moments, task.ranks_shown)
    return queries, {target: task.labels(queries, future, target) for target in task.targets}


def _moments(fold: Fold, cuts: Cuts) -> Array:
    return np.full(len(cuts), fold.now) if cuts.moment is None else cuts.moment


def _with_shown(queries: Queries, shown: Log, moments: Array, ranks_shown: bool) -> Queries:
    """With what their users were shown before, and with the lists of those very `moments` if they are to be ranked."""
    ends = shown.first_from(queries.user, moments)
    queries = replace(queries, shown=latest_impressions(shown, shown.offsets[queries.user], ends))
    if not ranks_shown:
        return queries
    lists = shown.between(ends, shown.first_from(queries.user, moments + 1))
    return replace(queries, given=Scored(lists.offsets, lists.item, lists.values[POSITION]))


def _first_value(future: Log, name: str) -> Array:
    column = future.time if name == "time" else future.values[name]
    return future.first(column.astype(np.float64), np.nan)
