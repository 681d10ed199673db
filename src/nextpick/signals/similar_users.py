"""User-based filtering: what the most similar users or sessions had."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, offsets_of, row_ids
from nextpick.kernels.rows import row_shares, row_sums
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul
from nextpick.signals.base import Cost, DeclaredSource, Signal, Source, State
from nextpick.signals.common.aggregation import Aggregation
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.matrix import profiles
from nextpick.signals.common.state import store_table, stored_table

_OFFERED_HALF_LIVES = 7  # older events would weigh under 1%, and take most of the time


class SimilarUsers(Signal, ItemItemSettings):
    """Matches a history with other users', and passes their items on."""

    kind: str = "similar-users"
    reads_attributes = False
    family = "similar users"
    reason = "popular with others who {verb} {item}"
    reason_with_views = "popular with others who looked at {item}"
    reason_code = "similar_users"
    neighbour_weight = 0.5  # it favours best sellers

    rows: Literal["users", "baskets"] = Field(
        default="users", description="Whether a neighbour is a user with all their events, or a single basket."
    )
    neighbours: PositiveInt = Field(default=100, description="The most similar users, who vote.")
    sample: PositiveInt = Field(default=300, description="Users kept for each item: those who would match it best.")
    last: PositiveInt = Field(default=100, description="The newest events kept for each user.")
    events: tuple[str, ...] | None = Field(default=None, description="The neighbours' events that are passed on.")
    half_life: Span | None = Field(default=None, description="The half-life of other users' events in a match.")
    offer_half_life: Span | None = Field(
        default=None,
        description="The half-life of the events that are passed on. Those over seven half-lives old are not.",
    )
    idf: NonNegativeFloat = Field(default=1, description="The power of an item's rarity in a match.")
    sharpness: PositiveFloat = Field(default=1, description="The power of a neighbour's similarity.")

    def memory(self, size: Size) -> float:
        """Both tables, and the steps to them."""
        return (90 if self.rows == "baskets" else 55) * size.events + 40 * size.items

    def time_cost(self, shape: Shape) -> Cost:
        """Mostly a query's: matching users, and collecting their items."""
        matched = sum(way.usual_events(shape) for way in self.retrieve) * self.sample
        offered = len(self.retrieve) * self.neighbours * min(self.last, shape.visible_history)
        return Cost(2e-8 * shape.events, 3e-6 + 2e-10 * matched + 5e-10 * offered)

    def fit(self, snapshot: Snapshot) -> State:
        """Each item's users, to match by, and each user's items, to pass on."""
        if self.rows == "baskets":
            snapshot = snapshot.by_basket()
        recent = snapshot.log.from_end < self.last
        users_by_item = self._users_by_item(snapshot, recent)
        offered = recent & snapshot.schema.mask(self.events)[snapshot.log.event]
        if self.offer_half_life:
            offered &= snapshot.age <= _OFFERED_HALF_LIVES * in_units(self.offer_half_life, snapshot.schema.unit)
        items_by_user = profiles(snapshot, self.offer_half_life, offered)
        return store_table("users", users_by_item) | store_table("items", items_by_user)

    def sources(self, state: State) -> list[DeclaredSource]:
        """The neighbours' votes, for each aggregation."""
        tables = (stored_table(state, "users"), stored_table(state, "items"))
        return [
            DeclaredSource(name, partial(self._votes, *tables, aggregation), retrieves=self.take > 0)
            for name, aggregation in self.retrieving.items()
        ]

    def _users_by_item(self, snapshot: Snapshot, kept: Array) -> Scored:
        matched = profiles(snapshot, self.half_life, kept)
        user = row_ids(matched.offsets)
        users = np.count_nonzero(snapshot.log.lengths)
        rarity = np.log1p(users / np.maximum(np.bincount(matched.items), 1)) ** self.idf
        # The floor leaves a user whose events have all faded with little say.
        norms = np.sqrt(row_sums(matched.offsets, np.maximum(matched.scores, 1) ** 2))
        weights = matched.scores * (rarity.astype(np.float32)[matched.items] / norms[user])
        return grouped(matched.items, user, weights, snapshot.n_items).top(self.sample)

    def _votes(
        self, users_by_item: Scored, items_by_user: Scored, aggregation: Aggregation, queries: Queries
    ) -> Source:
        is_known = (queries.user >= 0) & (self.rows == "users")
        themselves = Ragged(offsets_of(is_known), queries.user[is_known])
        history = aggregation.over(queries).summed(queries.n_items)
        similarities = sparse_matmul(history, users_by_item, len(items_by_user.offsets) - 1)
        nearest = similarities.top(self.neighbours, blocked=themselves)
        weights = nearest.scores
        if self.sharpness != 1:
            weights = weights ** np.float32(self.sharpness)
        voters = nearest._replace(scores=row_shares(nearest.offsets, weights))
        return Source(sparse_matmul(voters, items_by_user, queries.n_items), self.budget(queries))
