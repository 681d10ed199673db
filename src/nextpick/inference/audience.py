"""The likeliest users for each of some items, or for any item of a group.

Users stream by in shards, and only each item's best so far are kept. A pair is scored if the item is in the user's
pool. Of the other pairs, only those of the keenest users who may get the item are: those with the highest
chances for a typical candidate. A launch is in few pools, so everyone gets its borrowed chance, which is cheap, and
those with the highest are scored.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from nextpick.data.queries import Candidates, Queries
from nextpick.decide.expected_f1 import none_of
from nextpick.errors import InputError
from nextpick.inference.answering import rows_of
from nextpick.inference.holdout import with_holdout
from nextpick.inference.ranking import Ranking
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping
from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, row_ids, slices
from nextpick.kernels.rows import row_means, row_sums
from nextpick.kernels.sparse import Scored, grouped
from nextpick.kernels.vectors import same_for_all
from nextpick.model.model import Model
from nextpick.model.retrieval import RULES, Retrieval
from nextpick.options.lists import Holdout
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import counted, track

EXPECTED_BUYERS = "expected_buyers"  # the column by which a file of audiences is told from one of lists
_KEEN_PER_PLACE = 5
_FEWEST_KEEN = 1000
_GROUP_LAUNCHES = 10  # for each user, of a group of items
_RULE_HALF_LIFE = 4  # in the task's units
_ACTIVITY_WEIGHT = 0.01  # so small that it mostly orders those who have not bought the item

Result = TypeVar("Result")


@dataclass(frozen=True)
class AudienceFinder:
    """Some users of a model, from whom to pick.

    Attributes:
        model: Scores them.
        target: The event whose chance counts.
        users: Their codes.
        shaping: Which items each may be offered. Its `k` is the number of users to pick.
        excluded: Further items that each of them must not be picked for.
    """

    model: Model
    target: str
    users: Array
    shaping: Shaping
    excluded: Ragged | None = None

    @staticmethod
    def reachable(model: Model, wanted: Array) -> Array:
        """The codes of those of the `model`'s users in the mask `wanted` who have a chance to go by."""
        data = model.data
        seen = data.log.lengths > 0
        if data.presence is not None:
            seen |= data.presence.lengths > 0
        users = np.flatnonzero(seen & wanted).astype(np.int32)
        if not len(users):
            raise InputError("No customer both has a history and passes any --who, so the audience would be empty.")
        return users

    def of_items(self, items: Array) -> Scored:
        """For each of the distinct codes in `items`, the likeliest users' codes with their chances."""
        row_of_item = self._rows_of(items)
        is_launch = self._borrowing(items)
        keenness = []

        def in_pools() -> Iterator[Scored]:
            for best, of_users in self._map(partial(self._in_pools, row_of_item), "Scoring users"):
                keenness.append(of_users)
                yield best

        best = self._best(in_pools(), len(items))
        by_keenness = np.argsort(-np.concatenate(keenness), kind="stable")
        beyond_pools = self._best(self._of_keenest(by_keenness, items[~is_launch], row_of_item), len(items))
        of_launches = self._of_launches(np.sort(items[is_launch]), row_of_item) if is_launch.any() else ()
        return self._best([best, beyond_pools, *of_launches], len(items))

    def of_group(self) -> Scored:
        """One row: the users who are likeliest to take any of the items that `shaping` allows."""
        return self._best(self._map(self._any_of_group, "Scoring users"), 1)

    def by_rule(self, items: Array) -> Scored:
        """Like `of_items`, with no model: each of the `items` goes to its recent buyers, then to the most active."""
        row_of_item = self._rows_of(items)
        shards = self._map(partial(self._by_rule, np.sort(items), row_of_item), "Picking by rule", len(items))
        return self._best(shards, len(items))

    def _rows_of(self, items: Array) -> Array:
        row_of_item = np.full(len(self.model.data.items) + 1, -1, np.int32)
        row_of_item[items] = np.arange(len(items))
        return row_of_item

    def _by_rule(self, items: Array, row_of_item: Array, rows: slice) -> Scored:
        queries = self._queries(rows)
        history = queries.history
        faded = (queries.owning * 0.5 ** (queries.age / _RULE_HALF_LIFE)).astype(np.float32)
        wanted = Candidates(*self._open(queries, same_for_all(items, len(queries)), rows))
        bought = Scored(history.offsets, history.item, faded).summed(queries.n_items)
        activity = row_sums(history.offsets, faded)[wanted.query]
        scores = bought.lookup(wanted.lists, queries.n_items) + _ACTIVITY_WEIGHT * np.log1p(activity)
        return self._by_item(Scored(*wanted.lists, scores), rows, row_of_item)

    def _of_keenest(self, by_keenness: Array, items: Array, row_of_item: Array) -> Iterator[Scored]:
        """Goes down the users a block at a time, for each item until half a block of them could get it."""
        block_size = max(_FEWEST_KEEN, _KEEN_PER_PLACE * self.shaping.k)
        eligible_users = np.zeros(len(row_of_item), np.int64)  # by item code
        if (allowed := self.shaping.item_filter.allowed) is not None:
            items = items[allowed[items]]
        for block in slices(len(by_keenness), block_size):
            unfinished = np.sort(items[eligible_users[items] < block_size // 2])
            if not len(unfinished):
                return
            keen = self._among(np.sort(by_keenness[block]))
            work = partial(keen._beyond_pools, partial(_for_all, unfinished), row_of_item)
            for pairs, counts in keen._map(work, "Scoring the keenest", len(unfinished)):
                eligible_users += counts
                yield pairs

    def _borrowing(self, items: Array) -> Array:
        if (launches := self.model.launches) is None:
            return np.zeros(len(items), bool)
        return launches.has_relatives(items)

    def _of_launches(self, launches: Array, row_of_item: Array) -> Iterator[Scored]:
        """Twice as many are scored as are wanted, since the rankers have their say too."""
        wider = replace(self, shaping=replace(self.shaping, k=2 * self.shaping.k))
        shards = self._map(partial(self._by_relatives, launches, row_of_item), "Scoring launches", len(launches))
        likeliest = wider._best(shards, int(row_of_item.max()) + 1)
        item_of_row = np.argsort(row_of_item)[np.count_nonzero(row_of_item < 0) :].astype(np.int32)
        rows, position = np.unique(np.searchsorted(self.users, likeliest.items), return_inverse=True)
        if len(rows):
            wanted = Ragged.distinct(position, item_of_row[row_ids(likeliest.offsets)], len(rows))
            chosen = self._among(rows)
            work = partial(chosen._beyond_pools, partial(rows_of, wanted), row_of_item)
            yield from (pairs for pairs, _ in chosen._map(work, "Scoring the likeliest", len(launches)))

    def _by_relatives(self, items: Array, row_of_item: Array, rows: slice) -> Scored:
        pipeline = self.model.pipeline
        head = self.model.heads[self.target]
        assert pipeline.launches is not None and head.launch is not None
        queries = self._queries(rows)
        wanted = self._open(queries, same_for_all(items, len(queries)), rows)
        chances = head.launch.chances(pipeline.launches.features(queries, wanted))
        chances *= pipeline.propensity(head.propensity, head.newcomers, queries)[row_ids(wanted.offsets)]
        return self._by_item(Scored(*wanted, chances), rows, row_of_item)

    def _open(self, queries: Queries, wanted: Ragged, rows: slice) -> Ragged:
        """Those of the `wanted` items that the users of some `rows` may get."""
        pairs = Candidates(*wanted)
        kept = self._eligible(queries, pairs, self.shaping.shut_out(queries, rows_of(self.excluded, rows)))
        return wanted.where(kept & ~self.model.pipeline.task.blocked(queries).contains(pairs.query, pairs.items))

    def _among(self, rows: Array) -> "AudienceFinder":
        return replace(self, users=self.users[rows], excluded=self.excluded and self.excluded.take(rows))

    def _queries(self, rows: slice) -> Queries:
        users = self.users[rows]
        return Request.of(self.model, users, pl.DataFrame({"user": users})).queries(self.model, slice(0, len(users)))

    def _map(self, work: Callable[[slice], Result], description: str, outsiders: int = 0) -> Iterator[Result]:
        shards = self.model.pipeline.shards(self.model.data.log.lengths[self.users], outsiders)
        return track(distribute(work, shards), description, len(shards))

    def _retrieved(self, rows: slice) -> tuple[Retrieval, Ragged | None]:
        queries = self._queries(rows)
        retrieval = self.model.pipeline.retrieve(queries, self.model.heads[self.target].features)
        return retrieval, self.shaping.shut_out(queries, rows_of(self.excluded, rows))

    def _ranking(self, retrieval: Retrieval, others: Ragged | None) -> Ranking:
        head = self.model.heads[self.target]
        return Ranking.of(self.model.pipeline, head, retrieval.queries, retrieval.described(others), named=True)

    def _eligible(self, queries: Queries, candidates: Candidates, shut_out: Ragged | None) -> Array:
        eligible = self.shaping.eligible(queries, candidates, shut_out)
        return np.ones(len(candidates), bool) if eligible is None else eligible

    def _in_pools(self, row_of_item: Array, rows: slice) -> tuple[Scored, Array]:
        """The pairs that are in pools, and each user's keenness."""
        retrieval, shut_out = self._retrieved(rows)
        ranking = self._ranking(retrieval, None)
        chances = ranking.chances
        keenness = row_means(chances.offsets, np.log(np.maximum(chances.scores, np.float32(1e-20))))
        pairs = chances.where(self._eligible(retrieval.queries, ranking.candidates, shut_out))
        return self._by_item(pairs, rows, row_of_item), np.nan_to_num(keenness, nan=-np.inf)

    def _beyond_pools(self, items_for: Callable[[slice], Any], row_of_item: Array, rows: slice) -> tuple[Scored, Array]:
        """Of the `items_for` the rows: the pairs that are in no pool, and by item how many users could get each."""
        retrieval, shut_out = self._retrieved(rows)
        wanted = items_for(rows)
        wanted = wanted.where(
            retrieval.possible(wanted) & self._eligible(retrieval.queries, Candidates(*wanted), shut_out)
        )
        ranking = self._ranking(retrieval, wanted)
        outside = ranking.candidates.outside
        pairs = ranking.chances.where(np.zeros(len(ranking.candidates), bool) if outside is None else outside)
        return self._by_item(pairs, rows, row_of_item), np.bincount(wanted.values, minlength=len(row_of_item))

    def _by_item(self, pairs: Scored, rows: slice, row_of_item: Array) -> Scored:
        wanted = pairs.where(row_of_item[pairs.items] >= 0)
        user = self.users[rows][row_ids(wanted.offsets)]
        return grouped(row_of_item[wanted.items], user, wanted.scores, int(row_of_item.max()) + 1)

    def _any_of_group(self, rows: slice) -> Scored:
        """Given that a user comes, their items are taken to be independent."""
        retrieval, shut_out = self._retrieved(rows)
        others = self.shaping.further_candidates(retrieval, shut_out)
        if (launches := self.model.pipeline.launches) is not None and others is not None:
            queries = retrieval.queries
            new = launches.little_known(queries, _GROUP_LAUNCHES, self.shaping.allowed(queries))
            others = others.union(new.where(retrieval.possible(new)))
        ranking = self._ranking(retrieval, others)
        in_group = ranking.if_any.where(self._eligible(retrieval.queries, ranking.candidates, shut_out))
        chances = (ranking.propensity * (1 - none_of(in_group))).astype(np.float32)
        users = Scored(np.array([0, len(chances)]), self.users[rows], chances)
        return users.where(in_group.lists.lengths > 0)

    def _best(self, parts: Iterable[Scored], rows: int) -> Scored:
        """Parts wait until there are as many entries as a result has, so merging takes linear time."""
        waiting = [Scored.unscored(Ragged.empty(rows))]
        entries = 0
        for part in parts:
            waiting.append(part)
            entries += len(part.items) + rows
            if entries > rows * self.shaping.k:
                waiting = [Scored.side_by_side(waiting).top(self.shaping.k)]
                entries = 0
        return Scored.side_by_side(waiting).top(self.shaping.k)


def _for_all(items: Array, rows: slice) -> Ragged:
    return same_for_all(items, rows.stop - rows.start)


def unfounded_note(model: Model, items: Array) -> str | None:
    """A sentence on those of the codes in `items` that the `model` has nothing to go on for, if there are any."""
    is_unsold = model.pipeline.states[RULES]["sales"].take(items, mode="clip") == 0
    if model.launches is not None:
        is_unsold &= ~model.launches.has_relatives(items)
    if not is_unsold.any():
        return None
    return (
        f"There is nothing to go on for {counted(int(is_unsold.sum()), 'item')}, such as "
        f"{model.data.items.to_list(items[is_unsold])[0]!r}: no sales, and no words, categories or vectors in common "
        "with items that sell, as of the last update. The audience is just those who buy most."
    )


def audience_size(k: int) -> int:
    """A caller's `k`, checked."""
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number above 0, not {k}.")
    return int(min(k, np.iinfo(np.int32).max))


def audience_frame(model: Model, audiences: Scored, items: pl.Series | None, holdout: Holdout) -> pl.DataFrame:
    """A table of the `audiences` of the `model`'s users: one for each of the ids in `items`, or one for a group.

    With a `holdout`, the two groups keep their ranks, and each adds up its own expected buyers.
    """
    frame = pl.DataFrame(
        {
            "item": row_ids(audiences.offsets),
            "user": model.data.users.decode(audiences.items),
            "rank": (positions_in_rows(audiences.offsets) + 1).astype(np.int32),
            "score": audiences.scores,
        }
    )
    (frame,) = with_holdout(iter([frame]), holdout)
    held_out = [] if holdout.holdout is None else ["held_out"]
    buyers = pl.col("score").cast(pl.Float64).cum_sum().over("item", *held_out).round(3)
    frame = frame.select("item", "user", "rank", "score", buyers.alias(EXPECTED_BUYERS), *held_out)
    return frame.drop("item") if items is None else frame.with_columns(item=items.gather(frame["item"]))
