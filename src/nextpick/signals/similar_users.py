"""User-based filtering: what the most similar users or sessions had."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.views import Queries, Snapshot
from nextpick.kernels.arrays import Ragged, offsets_of, row_ids
from nextpick.kernels.sparse import Scored, grouped, row_shares, row_sums, sparse_matmul
from nextpick.signals.base import Signal, Source, State, store_table, stored_table
from nextpick.signals.common.matrix import profiles
from nextpick.signals.common.table_use import Retrieval

_OFFERED_HALF_LIVES = 7  # older events would weigh under 1%, and take most of the time


class SimilarUsers(Signal, Retrieval):
    kind: str = "similar-users"
    neighbours: PositiveInt = 100
    sample: PositiveInt = 300  # users kept for each item: those who would match it best
    last: PositiveInt = 100  # events kept for each user
    events: tuple[str, ...] | None = None  # the neighbours' events that are passed on
    half_life: Span | None = None  # of the events that are matched
    offer_half_life: Span | None = None  # and of those that are passed on
    idf: NonNegativeFloat = 1  # the power of an item's rarity in a match
    sharpness: PositiveFloat = 1  # the power of a neighbour's similarity

    def fit(self, snapshot: Snapshot) -> State:
        log, schema = snapshot.log, snapshot.schema
        kept = log.from_end < self.last

        matched = profiles(snapshot, self.half_life, kept)
        user = row_ids(matched.offsets)
        rarity = np.log1p(np.count_nonzero(log.lengths) / np.maximum(np.bincount(matched.items), 1)) ** self.idf
        # The floor leaves a user whose events have all faded with little say.
        norms = np.sqrt(row_sums(matched.offsets, np.maximum(matched.scores, 1) ** 2))
        weights = matched.scores * (rarity.astype(np.float32)[matched.items] / norms[user])
        users_of = grouped(matched.items, user, weights, snapshot.n_items).top(self.sample)
        kept &= schema.mask(self.events)[log.event]
        if self.offer_half_life:
            kept &= snapshot.age <= _OFFERED_HALF_LIVES * in_units(self.offer_half_life, schema.unit)
        offered = profiles(snapshot, self.offer_half_life, kept)
        return store_table("users", users_of) | store_table("items", offered)

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        users_of, items_of = stored_table(state, "users"), stored_table(state, "items")
        themselves = Ragged(offsets_of(queries.user >= 0), queries.user[queries.user >= 0])
        sources = {}
        for aggregation in self.retrieve:
            history = aggregation.over(queries).summed(queries.n_items)
            near = sparse_matmul(history, users_of, len(items_of.offsets) - 1).top(self.neighbours, blocked=themselves)
            weights = near.scores if self.sharpness == 1 else near.scores ** np.float32(self.sharpness)
            votes = Scored(near.offsets, near.items, row_shares(near.offsets, weights))
            sources[aggregation.name] = Source(sparse_matmul(votes, items_of, queries.n_items), self.budget(queries))
        return sources
