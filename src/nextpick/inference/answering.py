"""From a request to its lists. Batch and HTTP both come through `Inference.lists`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.inference.explain import explain
from nextpick.inference.explain.reasons import launch_reason
from nextpick.inference.exploring import explorable
from nextpick.inference.pins import with_places, without_repeats
from nextpick.inference.ranking import Ranking
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping
from nextpick.kernels.arrays import NOTHING, Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.model.head import Head
from nextpick.model.model import Model
from nextpick.model.retrieval import Retrieval
from nextpick.signals.common.reason import Reason


class Recommendations(NamedTuple):
    """One target's lists.

    Attributes:
        scored: Each query's items, best first, with their chances.
        comes: Each query's chance of any true item.
        reasons: One for each of the items, if they were asked for.
        marks: `explored` and `pinned`, where they were asked for: masks of the items.
    """

    scored: Scored
    comes: Array
    reasons: list[Reason] | None
    marks: dict[str, Array]


class Shard(NamedTuple):
    """What the targets share of some rows of a request."""

    retrieval: Retrieval
    shut_out: Ragged | None
    candidates: Candidates
    eligible: Array | None
    impossible: Ragged | None  # given items that the task rules out
    undated: Ragged | None
    pinned: Scored | None = None  # with their ranks
    explorable: Scored | None = None  # best first


@dataclass(frozen=True)
class Inference:
    """A request with how it is to be answered.

    Attributes:
        model: Answers it.
        request: Its users.
        shaping: What the lists must be like.
        excluded: The items that each of the request's rows must not get.
        explained: Whether to give reasons.
        given: Each row's items to put in order, ascending. By default, the model finds the items.
        pins: Each row's items with the ranks that they are to have.
    """

    model: Model
    request: Request
    shaping: Shaping
    excluded: Ragged | None = None
    explained: bool = False
    given: Ragged | None = None
    pins: Scored | None = None

    @classmethod
    def of_given(cls, model: Model, request: Request, shaping: Shaping, given: Ragged, k: int | None) -> "Inference":
        """One that orders the `given` items, and keeps the first `k` of each row or all. See the class for the rest."""
        if k is None and shaping.repeats is None:
            shaping = replace(shaping, k=int(given.lengths.max(initial=1)))
        return cls(model, request, shaping, given=given)

    def shards(self) -> list[slice]:
        """Runs of the request's rows to ask `lists` for."""
        outsiders = self.shaping.k - self.model.pipeline.task.k if self.given is None else self.given.lengths
        return self.request.shards(self.model, np.maximum(outsiders, 0))

    def lists(self, rows: slice, targets: Iterable[str] | None = None) -> dict[str, Recommendations]:
        """The lists for some `rows` of the request, by target: for the `targets`, or for all."""
        shard = self.shard(self.request.queries(self.model, rows), rows)
        return {target: self.lists_by(shard, self.model.heads[target]) for target in targets or self.model.heads}

    def shard(self, queries: Queries, rows: slice) -> Shard:
        """The candidates of the `queries`, which are those of some `rows` of the request."""
        given = rows_of(self.given, rows)
        if given is not None and self.model.pipeline.task.ranks_shown:
            queries = replace(queries, given=Scored(*given, np.ones(len(given.values), np.float32)))
        retrieval = self.model.pipeline.retrieve(queries, None if self.explained else self.model.features)
        shut_out = self.shaping.shut_out(queries, rows_of(self.excluded, rows))
        undated = rows_of(self.request.undated, rows)
        if given is None:
            pinned = self._pinned(retrieval, shut_out, rows)
            explorable = self._explorable(retrieval, shut_out, rows)
            others = [
                self.shaping.further_candidates(retrieval, shut_out),
                self._launches(retrieval),
                *(placed.lists for placed in (pinned, explorable) if placed is not None),
            ]
            outsiders = [lists for lists in others if lists is not None]
            candidates = retrieval.described(reduce(Ragged.union, outsiders) if outsiders else None)
            eligible = self.shaping.eligible(queries, candidates, shut_out)
            return Shard(retrieval, shut_out, candidates, eligible, None, undated, pinned, explorable)
        if (allowed := self.shaping.eligible(queries, Candidates(*given), shut_out)) is not None:
            given = given.where(allowed)
        is_possible = retrieval.possible(given)
        possible = given.where(is_possible)
        candidates = retrieval.described(possible)
        eligible = possible.contains(candidates.query, candidates.items)
        return Shard(retrieval, shut_out, candidates, eligible, given.where(~is_possible), undated)

    def lists_by(self, shard: Shard, head: Head) -> Recommendations:
        """What a `head` lists for the queries of a `shard`. It must read no other features than the model's heads."""
        retrieval = shard.retrieval
        queries = retrieval.queries
        ranking = self._ranking(head, queries, shard.candidates)
        marks: dict[str, Array] = {}
        order = self.shaping.order(ranking)
        if shard.eligible is not None:
            order = order.where(shard.eligible)
        if shard.impossible is not None:
            listed = self.shaping.cut(queries, order).followed_by(Scored.unscored(shard.impossible))
            listed = self.shaping.item_filter.first(listed, self.shaping.k)
        elif head.sets:
            listed = head.best_sets(ranking.scores, order, self.shaping.item_filter)
        else:
            listed = self.shaping.cut(queries, order)
            fill = self.shaping.fill(retrieval, listed, shard.candidates.lists, shard.shut_out)
            if fill is not None:
                listed = listed.followed_by(Scored.unscored(fill))
            if shard.pinned is not None or shard.explorable is not None:
                listed, marks = with_places(listed, shard.pinned, shard.explorable, self.shaping, queries)
            if fill is not None:
                ranking = self._ranking(head, queries, retrieval.described(listed.lists))
        scored = _with_chances(listed, ranking, queries)
        reasons = None
        if self.explained:
            sources = list(retrieval.sources)
            items = self.request.items
            nameable = self.shaping.item_filter.nameable
            reasons = explain(
                self.model, head, queries, ranking.candidates, scored, sources, items, nameable, shard.undated
            )
            borrows = Scored(*ranking.candidates.lists, ranking.borrows.astype(np.float32))
            is_launch = marks.get("explored", False) | _marked(borrows, scored.lists, queries.n_items)
            for at, row in zip(np.flatnonzero(is_launch), row_ids(scored.offsets)[is_launch], strict=True):
                if not reasons[at].code.startswith("same_"):  # a count of the user's own purchases says more
                    of_launch = launch_reason(self.model, queries, row, scored.items[at], items, nameable)
                    reasons[at] = of_launch or reasons[at]
            for at in np.flatnonzero(marks.get("pinned", [])):
                reasons[at] = Reason("picked by the shop", "pinned")
        return Recommendations(scored, ranking.propensity, reasons, marks)

    def _ranking(self, head: Head, queries: Queries, candidates: Candidates) -> Ranking:
        ranking = Ranking.of(self.model.pipeline, head, queries, candidates, named=self.given is not None)
        return ranking.by_product(queries.variants)

    def _launches(self, retrieval: Retrieval) -> Ragged | None:
        """They stay outside the pool, so that no other item's score depends on them."""
        if (launches := self.model.launches) is None:
            return None
        found = launches.proposals(retrieval.queries, retrieval.least_share, self.shaping.allowed(retrieval.queries))
        return None if found is None else found.where(retrieval.possible(found))

    def _pinned(self, retrieval: Retrieval, shut_out: Ragged | None, rows: slice) -> Scored | None:
        if self.pins is None:
            return None
        pins = self.pins.part(rows)
        return self._within_rules(without_repeats(pins.where(pins.scores <= self.shaping.k)), retrieval, shut_out)

    def _explorable(self, retrieval: Retrieval, shut_out: Ragged | None, rows: slice) -> Scored | None:
        """Twice as many as there are places, since some may be listed anyway."""
        if not self.shaping.explore:
            return None
        queries = retrieval.queries
        keys = queries.user if self.request.draw_keys is None else self.request.draw_keys[rows]
        found = explorable(self.model, queries, keys, self.shaping.allowed(queries))
        found = self._within_rules(found.without(queries.owned, queries.n_items), retrieval, shut_out)
        return self.shaping.item_filter.cut(found, 2 * self.shaping.explore + 1)

    def _within_rules(self, lists: Scored, retrieval: Retrieval, shut_out: Ragged | None) -> Scored:
        lists = lists.where(retrieval.possible(lists.lists))
        eligible = self.shaping.eligible(retrieval.queries, Candidates(*lists.lists), shut_out)
        return lists if eligible is None else lists.where(eligible)


def rows_of(lists: Ragged | None, rows: slice) -> Ragged | None:
    """Some `rows` of the `lists` that a request has for its users, if it has any."""
    return None if lists is None else lists.take(np.arange(rows.start, rows.stop))


def _marked(marks: Scored, lists: Ragged, n_items: int) -> Array:
    is_item = lists.values != NOTHING
    marked = np.zeros(len(is_item), bool)
    marked[is_item] = marks.lookup(lists.where(is_item), n_items) > 0
    return marked


def _with_chances(listed: Scored, ranking: Ranking, queries: Queries) -> Scored:
    if not ranking.head.sets:
        return listed._replace(scores=ranking.chances.lookup(listed.lists, queries.n_items))
    is_item = listed.items != NOTHING
    stays_away = 1 - ranking.propensity[row_ids(listed.offsets)]
    scores = stays_away + (1 - stays_away) * listed.scores  # right for NOTHING
    scores[is_item] = ranking.chances.lookup(listed.lists.where(is_item), queries.n_items)
    return listed._replace(scores=scores)
