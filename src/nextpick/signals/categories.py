"""Item attributes, the user's affinity to each category, and the best sellers of the categories they like."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel, row_ids, scratch
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul, unmark
from nextpick.signals.base import DeclaredSource, FeatureGroup, Signal, Source, State
from nextpick.signals.common.aggregation import AGGREGATIONS, AnyAggregation
from nextpick.signals.common.category_reasons import others_in_words
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.state import item_features, ratio, store_columns, store_table, stored_column, stored_table

_RECENT_STEPS = 3
_MOST_TOLD = 20  # items; a category in which a user has more says nothing about one of them
_UNSOLD_SHARE = np.float32(1e-4)  # lets an item that has not sold yet be found through its category

# A category column's features, which are also the columns of a user's tally of one category.
_FEATURES = ("affinity", "recent_affinity", "since", "steps", "loyalty", "expected", "diversity", "recent_diversity")
_AFFINITY = _FEATURES.index("affinity")
_RECENT_AFFINITY = _FEATURES.index("recent_affinity")
_SINCE = _FEATURES.index("since")
_STEPS = _FEATURES.index("steps")
_LOYALTY = _FEATURES.index("loyalty")
_EXPECTED = _FEATURES.index("expected")
_DIVERSITY = _FEATURES.index("diversity")
_RECENT_DIVERSITY = _FEATURES.index("recent_diversity")
_WIDTH = len(_FEATURES)
_OLDEST_STEP = _EXPECTED  # so far; it borrows a column that is filled last
_NEVER_HAD = 0  # the tally of a category that the user never had
_NO_CATEGORY = 1


class _Events(NamedTuple):
    """The histories, as all category columns read them."""

    offsets: Array
    steps_ago: Array
    since: Array
    is_latest: Array  # whether it is its row's newest event of its item
    fading: Array  # weights by that aggregation
    recent: Array


class Categories(Signal):
    """For each category column of the catalogue: how its values sell, and how much the user likes each."""

    kind: str = "categories"
    family = "categories"
    neighbour_weight = 0.25  # it favours best sellers

    take: NonNegativeInt = Field(default=0, description="Candidates per query from each of the `finest` columns.")
    finest: PositiveInt = Field(default=2, description="How many columns give candidates, from the most detailed.")
    retrieve: AnyAggregation = Field(default=AGGREGATIONS["fading"], description="Weighs the history's categories.")
    diversity: bool = Field(default=True, description="Also count the user's distinct items in each category.")

    def memory(self, size: Size) -> float:
        """A few columns by item for each of the catalogue's."""
        return 60 * size.catalogue.table.width * size.items

    def fit(self, snapshot: Snapshot) -> State:
        """The columns by item, each item's categories, and the best sellers of the finest ones."""
        items = snapshot.items
        if not items.categories and not items.numbers:
            return {}
        state: State = {"categories": np.array(list(items.categories), str)}
        columns = dict(items.numbers)
        events = snapshot.item_totals()
        for at, (name, codes) in enumerate(items.categories.items()):
            size = len(items.vocabularies[name])
            category_sales = _category_totals(codes, snapshot.sales, size)
            item_share = np.where(codes >= 0, ratio(snapshot.sales, category_sales), np.float32("nan"))
            columns[f"{name}.sales"] = category_sales
            columns[f"{name}.item_share"] = item_share
            category_events = _category_totals(codes, events, size)
            columns[f"{name}.trend"] = ratio(category_sales * events.sum(dtype=np.float64), category_events)
            if name in items.coarse:
                columns[name] = np.where(codes >= 0, codes, np.nan)
            state[f"{at}.codes"] = codes
            if self.take and at >= len(items.categories) - self.finest:
                members = snapshot.best_sellers[codes[snapshot.best_sellers] >= 0]
                sellers = grouped(codes[members], members, np.nan_to_num(item_share[members]) + _UNSOLD_SHARE, size)
                state |= store_table(str(at), sellers.top(2 * self.take))
        state["sizes"] = np.array([len(ids) for ids in items.vocabularies.values()], np.int64)
        return state | store_columns(columns)

    def sources(self, state: State) -> list[DeclaredSource]:
        """The best sellers of the user's categories, for each of the finest columns."""
        return [
            DeclaredSource(f"{name}.sellers", partial(self._sellers, codes, size, stored_table(state, str(at))), True)
            for at, (name, codes, size) in enumerate(_category_columns(state))
            if f"{at}.offsets" in state
        ]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The item's columns, and the user's affinities for each category column."""
        if not state:
            return []
        features = _FEATURES if self.diversity else _FEATURES[:_DIVERSITY]
        groups = [item_features(state)]
        for name, codes, size in _category_columns(state):
            item_share = stored_column(state, f"{name}.item_share")
            names = tuple(f"{name}.{feature}" for feature in features)
            groups.append(FeatureGroup(names, partial(_affinities_of, codes, size, item_share, len(features))))
        return groups

    def reasons(self, evidence: Evidence) -> list[str]:
        """The category column that added most, of those in which the user has a few items like a new one."""
        listed = evidence.listed
        reasons = [""] * len(listed)
        best_gain = np.zeros(len(listed))
        is_own = evidence.queries.history.items(evidence.queries.owning).contains(listed.query, listed.items)
        for name, codes in evidence.items.categories.items():
            added = [values for column, values in evidence.contributions.items() if column.startswith(f"{name}.")]
            gain = sum(added, np.zeros(len(listed)))
            category = listed.by_item(codes)
            owned = _owned_alike(evidence.queries, listed, codes)
            is_telling = ~is_own & (owned > 0) & (owned <= _MOST_TOLD)
            for at in np.flatnonzero((gain > best_gain) & is_telling & (category >= 0)).tolist():
                value = evidence.items.vocabularies[name].values[int(category[at])]
                is_title = name == evidence.items.title_column and evidence.items.is_title(name)
                reasons[at] = others_in_words(evidence.verb, int(owned[at]), name, str(value), is_title)
                best_gain[at] = gain[at]
        return reasons

    def _sellers(self, codes: Array, size: int, sellers: Scored, queries: Queries) -> Source:
        history = self.retrieve.over(queries)
        liked = Scored(history.offsets, codes.take(history.items, mode="clip"), history.scores).summed(size)
        return Source(sparse_matmul(liked, sellers, queries.n_items), self.take)


def _category_columns(state: State) -> list[tuple[str, Array, int]]:
    """Each one's name, its codes by item, and its number of values."""
    names = state["categories"].tolist() if state else []
    return [(name, state[f"{at}.codes"], int(state["sizes"][at])) for at, name in enumerate(names)]


def _category_totals(codes: Array, by_item: Array, size: int) -> Array:
    """For each item, the sum over its category."""
    return np.bincount(codes + 1, by_item, size + 1)[codes + 1]


def _owned_alike(queries: Queries, listed: Candidates, codes: Array) -> Array:
    """For each listed item, how many of its user's own items share its category."""
    owned = queries.history.items(queries.owning)
    pairs = np.sort(row_ids(owned.offsets).astype(np.int64) << 32 | codes.take(owned.values, mode="clip") + 1)
    wanted = listed.query.astype(np.int64) << 32 | listed.by_item(codes) + 1
    return np.searchsorted(pairs, wanted, "right") - np.searchsorted(pairs, wanted)


def _affinities_of(
    codes: Array, size: int, item_share: Array, features: int, queries: Queries, candidates: Candidates
) -> Array:
    events, items, item_weights = queries.shared_for("categories", candidates, partial(_inputs, queries, candidates))
    categories = codes.take(items, mode="clip")
    shares = candidates.by_item(item_share)
    return _affinities(*events, candidates.offsets, item_weights, shares, categories, scratch(size + 1))[:features]


def _inputs(queries: Queries, candidates: Candidates) -> tuple[_Events, Array, Array]:
    """The events; their items followed by the candidates; and each candidate's own weight in its history."""
    history = queries.history
    fading = AGGREGATIONS["fading"].over(queries)
    events = _Events(
        offsets=history.offsets,
        steps_ago=queries.steps_ago,
        since=queries.age if queries.schema.calendar else queries.steps_ago.astype(np.float32),
        is_latest=_latest_of_item(history.offsets, history.item, scratch(queries.n_items)),
        fading=fading.scores,
        recent=AGGREGATIONS["recent"].over(queries).scores,
    )
    items = np.concatenate([history.item, candidates.items], dtype=np.intp)  # or each `take` would convert them
    return events, items, fading.summed(queries.n_items).lookup(candidates.lists, queries.n_items)


@kernel
def _latest_of_item(offsets: Array, item: Array, seen: Array) -> Array:
    is_latest = np.empty(len(item), np.bool_)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            is_latest[at] = seen[item[at]] == 0
            seen[item[at]] = 1
        unmark(seen, offsets, item, row)
    return is_latest


@kernel
def _affinities(
    history_offsets: Array,
    steps_ago: Array,
    since: Array,
    is_latest: Array,
    fading: Array,
    recent: Array,
    offsets: Array,
    item_weights: Array,
    item_share: Array,
    categories: Array,
    tally_of: Array,
) -> Array:
    """[_FEATURES, candidates]. `categories` has that of each event and then of each candidate, or -1."""
    events = len(steps_ago)
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, history_offsets[row + 1] - history_offsets[row])
    block = np.empty((_WIDTH, len(item_weights)), np.float32)
    tally = np.zeros((longest + 2, _WIDTH), np.float32)
    tally[_NEVER_HAD, _SINCE] = np.nan
    for field in range(_WIDTH):
        tally[_NO_CATEGORY, field] = np.nan
    tally_of[0] = _NO_CATEGORY
    for row in range(len(offsets) - 1):
        tallies = 2
        for back in range(history_offsets[row + 1] - history_offsets[row]):
            at: Any = np.uint64(history_offsets[row + 1] - 1 - back)
            category = np.uint32(categories[at] + 1)
            ago = np.float32(steps_ago[at])
            if not tally_of[category]:
                for field in range(_WIDTH):
                    tally[tallies, field] = 0
                tally[tallies, _SINCE] = since[at]
                tally[tallies, _OLDEST_STEP] = np.nan
                tally_of[category] = tallies
                tallies += 1
            place = np.uint32(tally_of[category])
            tally[place, _STEPS] += np.float32(tally[place, _OLDEST_STEP] != ago)
            tally[place, _OLDEST_STEP] = ago
            tally[place, _AFFINITY] += fading[at]
            tally[place, _RECENT_AFFINITY] += recent[at]
            tally[place, _DIVERSITY] += np.float32(is_latest[at])
            tally[place, _RECENT_DIVERSITY] += np.float32(is_latest[at] & (ago <= _RECENT_STEPS))
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            place = np.uint32(tally_of[np.uint32(categories[np.uint64(events) + at] + 1)])
            for field in range(_WIDTH):
                block[field, at] = tally[place, field]
            block[_LOYALTY, at] = item_weights[at] / tally[place, _AFFINITY]
            block[_EXPECTED, at] = tally[place, _AFFINITY] * item_share[at]
        for at in range(np.uint64(history_offsets[row]), np.uint64(history_offsets[row + 1])):
            tally_of[np.uint32(categories[at] + 1)] = categories[at] < 0
    tally_of[0] = 0
    return block
