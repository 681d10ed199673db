"""What users with the same attributes took first, and what they take now."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.log_statistics import Shape
from nextpick.data.quantiles import range_starts
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, offsets_of, row_ids
from nextpick.kernels.rows import row_sums
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul
from nextpick.signals.base import Cost, DeclaredSource, FeatureGroup, Signal, Source, State
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.reason import Reason
from nextpick.signals.common.state import ratio, store_table, stored_table

_TABLES = ("first", "recent")
_RANGES = 5  # of a numeric attribute
_ITEMS_PER_USER = 50  # so that the tastes grow with the users, and not with the log
_CLEAR = 3.0  # standard errors; of many idle attributes, one would pass at two


class Peers(Signal):
    """Each attribute's values have their own shares of items. A query mixes those of its values."""

    kind: str = "peers"
    family = "users' attributes"

    candidates: NonNegativeInt = Field(
        default=30, description="From each table, for a user with no history. With n events, it is divided by n + 1."
    )
    top: PositiveInt = Field(default=200, description="Items kept for each value of an attribute.")
    half_life: Span = Field(default=2, description="The half-life of recent events.")
    first_half_life: Span = Field(default=8, description="The half-life of users' first steps.")

    def memory(self, size: Size) -> float:
        """Both tables of tastes, and one attribute's sums. The log is read a partition at a time."""
        if not size.traits:
            return 0
        entries = min(size.events, _ITEMS_PER_USER * size.users)
        return 70 * entries + (100 + 30 * size.traits) * size.users + 40 * size.items

    def time_cost(self, shape: Shape) -> Cost:
        """A pass over the log, and over the tastes for each attribute."""
        if not shape.traits:
            return Cost(0, 0)
        entries = min(shape.events, _ITEMS_PER_USER * shape.users)
        return Cost(5e-8 * shape.events + 2e-8 * entries * shape.traits, 1e-6 + 5e-9 * self.top * shape.traits)

    def fit(self, snapshot: Snapshot) -> State:
        """For first steps and for recent events: a row of items' shares for each value, and each row's weight."""
        users = snapshot.users
        if users is None or not users.n_traits:
            return {}
        first, recent = map(Scored.concat, zip(*map(self._tastes, snapshot.parts()), strict=True))
        buyers = np.flatnonzero(recent.lists.lengths).astype(np.int32)
        traits = users.traits(buyers, snapshot.now)
        sizes = [len(users.vocabularies[name]) if name in users.vocabularies else _RANGES for name in traits]
        edges = np.full((len(traits), _RANGES - 1), np.inf, np.float32)
        for at, name in enumerate(traits):
            if name in users.numeric:
                starts = range_starts(traits[name], _RANGES)[1:]
                edges[at, : len(starts)] = starts
        state: State = {
            "names": np.array(list(traits), str),
            "is_number": np.array([name in users.numeric for name in traits]),
            "edges": edges,
            "sizes": np.array(sizes, np.int64),
        }
        values = _values(state, traits)
        for name, profiles in zip(_TABLES, (first, recent), strict=True):
            tastes = _Tastes(profiles.take(buyers), snapshot.n_items)
            tables, weights = zip(*map(partial(tastes.by_value, top=self.top), values, sizes), strict=True)
            state |= store_table(name, Scored.concat(tables))
            state[f"{name}.weights"] = np.concatenate(weights, dtype=np.float32)
            state[f"{name}.shares"] = tastes.shares.astype(np.float32)
        return state

    def sources(self, state: State) -> list[DeclaredSource]:
        """The peers' items, from each table. It is empty where no attribute says anything."""
        retrieves = {name: self.candidates > 0 and len(state[f"{name}.items"]) > 0 for name in _TABLES if state}
        return [DeclaredSource(name, partial(self._source, state, name), retrieves[name]) for name in retrieves]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """For each table, the item's share among the peers over its share among everyone."""
        return [FeatureGroup((f"{name}.lift",), partial(_lift, state, name)) for name in _TABLES if state]

    def reasons(self, evidence: Evidence) -> list[str]:
        """For items that the peers take more than others do. It names no attribute, since any may be sensitive."""
        is_lifted = np.any([evidence.listed.column(f"{evidence.signal}.{name}.lift") > 1 for name in _TABLES], axis=0)
        return [Reason("popular with similar customers", self.kind) if lifted else "" for lifted in is_lifted]

    def _tastes(self, part: Snapshot) -> tuple[Scored, Scored]:
        """Each user's items in their first step with any, and in all steps."""
        owning = part.schema.owns(part.log.event)
        log = part.log.where(owning)
        is_first = log.step == log.first(log.step)[log.row]

        def profiles(half_life: str | float, kept: Array | bool) -> Scored:
            faded = part.decay(in_units(half_life, part.schema.unit))[owning] * kept
            items = Scored(log.offsets, log.item, faded).summed(part.n_items).top(_ITEMS_PER_USER)
            total = np.maximum(row_sums(items.offsets, items.scores), 1)  # a heavy user has one vote, like any other
            return items._replace(scores=items.scores / total[row_ids(items.offsets)])

        return profiles(self.first_half_life, is_first), profiles(self.half_life, True)

    def _source(self, state: State, name: str, queries: Queries) -> Source:
        # A history soon says more than attributes do.
        return Source(_mixture(state, name, queries)[0], self.candidates // (1 + queries.history.lengths))


class _Tastes:
    """Users' weighted items, and how far each user lies from everyone's shares."""

    def __init__(self, profiles: Scored, n_items: int) -> None:
        self.profiles = profiles
        user = row_ids(profiles.offsets)
        scores = profiles.scores.astype(np.float64)
        self.votes = np.bincount(user, scores, profiles.lists.rows)
        self.shares = np.bincount(profiles.items, scores, n_items) / (scores.sum() or 1)
        self.distances = self._distances(profiles, self.votes)
        self.noise = np.sum(np.bincount(profiles.items, scores**2) ** 2)

    def by_value(self, value: Array, size: int, top: int) -> tuple[Scored, Array]:
        """For an attribute with so many values: each one's `top` items with their shares, and its weight.

        The weight is by how much two users with one value are likelier to take the same item than any two are. It is
        less for a value that few users have. Each user's `value` is a code below `size`, or -1.
        """
        users = np.flatnonzero(value >= 0).astype(np.int32)
        value = value[users]
        members = grouped(value, users, np.ones(len(users), np.float32), size)
        sums = sparse_matmul(members, self.profiles, len(self.shares))
        votes, squares = (np.bincount(value, self.votes[users] ** power, size) for power in (1, 2))
        excess = self._excess(sums, users, votes, squares)
        if not excess:
            return Scored.empty(size), np.zeros(size)
        correlation = excess * np.sum(self.votes**2) / self.distances.sum()
        evidence = correlation * votes**2 / np.where(squares, squares, 1)
        weights = excess / np.sum(self.shares**2) * evidence / (1 + evidence)
        # What one user alone took is not popular, and is not for their neighbour to see.
        taken = self.profiles._replace(scores=np.ones_like(self.profiles.scores))
        takers = sparse_matmul(members, taken, len(self.shares))
        shares = sums._replace(scores=ratio(sums.scores, votes[row_ids(sums.offsets)]))
        return shares.where(takers.scores > 1).top(top), weights

    def _excess(self, sums: Scored, users: Array, votes: Array, squares: Array) -> float:
        """The chance that two users with one value take the same item, less that of any two and less a margin."""
        all_squares = np.sum(self.votes**2)
        pairs = np.sum(votes**2 - squares)
        all_pairs = self.votes.sum() ** 2 - all_squares
        if pairs <= 0 or all_pairs <= 0 or self.distances.sum() <= 0:
            return 0.0
        agreement = self._distances(sums, votes).sum() - self.distances[users].sum()
        by_chance = -self.distances.sum() * pairs / all_pairs  # the shares are these users' own mean
        error = np.sqrt(2 * self.noise * np.sum(squares**2)) / all_squares
        return max(float(agreement - by_chance - _CLEAR * error) / pairs, 0.0)

    def _distances(self, rows: Scored, votes: Array) -> Array:
        """The squared distance of each of the `rows` from everyone's shares of its `votes`."""
        row = row_ids(rows.offsets)
        scores = rows.scores.astype(np.float64)
        of_own_items = scores * (scores - 2 * votes[row] * self.shares[rows.items])
        return np.bincount(row, of_own_items, len(votes)) + votes**2 * np.sum(self.shares**2)


def _values(state: State, traits: dict[str, Array]) -> Array:
    """[attributes, users]: a category's code or a number's range, and -1 for a missing or a new value."""
    given = np.array([traits[name] for name in state["names"].tolist()])
    ranges = (given[:, None] >= state["edges"][:, :, None]).sum(axis=1, dtype=np.int8)
    values = np.where(state["is_number"][:, None], ranges, given)
    is_known = ~np.isnan(given) & (values < state["sizes"][:, None])
    return np.where(is_known, values, -1).astype(np.int32)


def _mixture(state: State, name: str, queries: Queries) -> tuple[Scored, Array]:
    """Each query's weighted mean of its values' shares, and the part of it that is left for everyone's shares."""

    def rows() -> Ragged:
        values = _values(state, queries.traits).T
        is_known = values >= 0
        positions = (values + offsets_of(state["sizes"])[:-1])[is_known].astype(np.int32)
        return Ragged(offsets_of(is_known.sum(axis=1)), positions)

    def compute() -> tuple[Scored, Array]:
        own = queries.shared_for("peers", state, rows)
        weights = state[f"{name}.weights"][own.values]
        left = 1 / (1 + row_sums(own.offsets, weights))
        weighted = Scored(*own, weights * left[row_ids(own.offsets)])
        return sparse_matmul(weighted, stored_table(state, name), queries.n_items), left

    return queries.shared_for(("peers", name), state, compute)


def _lift(state: State, name: str, queries: Queries, candidates: Candidates) -> list[Array]:
    mixture, left = _mixture(state, name, queries)
    among_peers = mixture.lookup(candidates.lists, queries.n_items)
    return [ratio(among_peers, candidates.by_item(state[f"{name}.shares"])) + left[candidates.query]]
