"""Some queries' pools, and the description of any items beside them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nextpick.data.pool import Pool
from nextpick.data.queries import Candidates, Queries
from nextpick.decide.fusion import BEST_SELLERS_WEIGHT, fuse_sources, reciprocal_rank
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Allowed, Scored
from nextpick.model.feature_layout import FeatureLayout
from nextpick.signals import DeclaredSource, Source

RULES = "rules"  # the name of the built-in signal, and of its ordering of the candidates
REPEATS = f"{RULES}.repeats"
SELLERS = f"{RULES}.sellers"
FUSED = f"{RULES}.fused"
_LEAST_FUSED = 1e-6  # for a shown item that no source has


class FeaturePlan(NamedTuple):
    """The signals' sources by their whole names, and the features to compute."""

    sources: dict[str, DeclaredSource]
    layout: FeatureLayout

    def described(
        self, queries: Queries, candidates: Candidates, scores: dict[str, Array], sources: dict[str, Source]
    ) -> Candidates:
        """The `candidates` of the `queries` with their features. `scores` and `sources` hold what is known already."""
        for name in self.layout.scores:
            if name not in scores:
                source = sources.get(name) or self.sources[name].compute(queries)
                scores[name] = source.scored.lookup(candidates.lists, queries.n_items)
        return self.layout.filled(queries, candidates, scores)


class BestSellers(NamedTuple):
    """What recent sales add to any query's candidates.

    Attributes:
        items: Item codes in order. There are none where only repeats are listed.
        popular: How many of them join a pool.
        sales: Each item's share, by code.
        places: Each item's position in `items`, by code.
    """

    items: Array
    popular: int
    sales: Array
    places: Array


class Proposals(NamedTuple):
    """What each source put forward, and all of that with its fused scores."""

    by_source: dict[str, Scored]
    fused: Scored


@dataclass(frozen=True)
class Retrieval:
    """All that the sources found for some queries.

    Attributes:
        queries: Those that were asked.
        blocked: The items that the task keeps from each.
        sources: By name.
        best_sellers: The last source.
        columns: The features to give.
        pool: The best of each source, which depend on the query alone. A shown list is its own pool.
    """

    queries: Queries
    blocked: Ragged
    sources: dict[str, Source]
    best_sellers: BestSellers
    columns: FeaturePlan
    pool: Proposals

    @classmethod
    def of(
        cls,
        queries: Queries,
        blocked: Ragged,
        sources: dict[str, Source],
        best_sellers: BestSellers,
        columns: FeaturePlan,
    ) -> "Retrieval":
        """With the pool that follows from the other attributes."""
        pool = _proposals(sources, best_sellers, None, blocked, queries.n_items)
        if queries.given is not None:
            shown = queries.given.lists
            pool = pool._replace(fused=Scored(*shown, pool.fused.lookup(shown, queries.n_items, _LEAST_FUSED)))
        return cls(queries, blocked, sources, best_sellers, columns, pool)

    def best_within(self, allowed: Allowed, shut_out: Ragged) -> Ragged:
        """The pools that there would be if only the `allowed` items existed, and none that is `shut_out` of a query."""
        return _proposals(self.sources, self.best_sellers, allowed, shut_out, self.queries.n_items).fused.lists

    @property
    def least_share(self) -> float:
        """The share of sales of the last best seller that joins a pool. An item below it would hardly be listed."""
        sellers = self.best_sellers
        return float(sellers.sales[sellers.items[: sellers.popular][-1]]) if len(sellers.items) else np.inf

    def possible(self, items: Ragged) -> Array:
        """A mask of those of each query's `items` that can be true in its task."""
        query = row_ids(items.offsets)
        possible = ~self.blocked.contains(query, items.values)
        if self.only_repeats:
            possible &= self.queries.owned.contains(query, items.values)
        return possible

    @property
    def only_repeats(self) -> bool:
        """Whether the task lists no other items."""
        return not len(self.best_sellers.items)

    def for_hits(self, truths: Iterable[Ragged]) -> "Retrieval":
        """With an empty pool for each query whose pool has no item of any of the `truths`."""
        fused = self.pool.fused
        query = row_ids(fused.offsets)
        has_hit = np.zeros(len(self.queries), bool)
        for truth in truths:
            has_hit[query[truth.contains(query, fused.items)]] = True
        return replace(self, pool=self.pool._replace(fused=fused.where(has_hit[query])))

    def described(self, others: Ragged | None = None) -> Candidates:
        """The pools with their features, followed by those of the `others` that are not in them."""
        fused = self.pool.fused
        outside = None
        if others is not None:
            outsiders = Scored.unscored(others).without(fused.lists, self.queries.n_items)
            if len(outsiders.items):
                fused = fused.followed_by(outsiders)
                outside = fused.scores == 0
        candidates = Candidates(fused.offsets, fused.items, outside=outside)
        scores = {FUSED: fused.scores, SELLERS: candidates.by_item(self.best_sellers.sales)}
        if outside is not None:
            scores |= {
                name: source.scored.lookup(fused.lists, self.queries.n_items) for name, source in self.sources.items()
            }
            scores[FUSED] = np.where(outside, self._fused_outside(candidates.pool, scores), fused.scores)
        return self.columns.described(self.queries, candidates, scores, self.sources)

    def _fused_outside(self, pool: Pool, scores: dict[str, Array]) -> Array:
        """Scores below the pool's lowest, in the order of the votes that the sources' whole lists would give."""
        seller_place = self.best_sellers.places.take(pool.lists.values, mode="clip")
        votes = reciprocal_rank(seller_place, BEST_SELLERS_WEIGHT)
        for name in self.sources:
            votes += reciprocal_rank(pool.ranks(scores[name]), scores[name] > 0)
        lowest = pool.minima(scores[FUSED])[row_ids(pool.lists.offsets)]
        return (lowest * votes / (1 + votes)).astype(np.float32)


def _proposals(
    sources: dict[str, Source], best_sellers: BestSellers, allowed: Allowed, shut_out: Ragged, n_items: int
) -> Proposals:
    by_source = {name: source.scored.top(source.take, allowed, shut_out) for name, source in sources.items()}
    fused = fuse_sources(list(by_source.values()), shut_out, best_sellers.items, best_sellers.popular, allowed, n_items)
    return Proposals(by_source, fused)
