"""Item attributes, the user's affinity to each category, and the best sellers of the categories they like."""

from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul, unmark
from nextpick.signals.base import (
    Features,
    Signal,
    Source,
    State,
    item_columns,
    named,
    prefixed,
    ratio,
    store_columns,
    store_table,
    stored_table,
)
from nextpick.signals.common.aggregation import AGGREGATIONS, Over

_RECENT_STEPS = 3
_FEATURES = ("affinity", "recent_affinity", "since", "steps", "loyalty", "expected", "diversity", "recent_diversity")
# Those features as tallies of one category. The user's oldest step in it so far borrows the place of `expected`.
SHARE, RECENT_SHARE, SINCE, STEPS, LOYALTY, EXPECTED, ITEMS, RECENT_ITEMS = range(8)
OLDEST = EXPECTED


class Categories(Signal):
    kind: str = "categories"
    take: NonNegativeInt = 0  # candidates per query from each of the `finest` category columns
    finest: PositiveInt = 2
    retrieve: Over = AGGREGATIONS["fading"]
    diversity: bool = True  # count the user's distinct items in each category

    def fit(self, snapshot: Snapshot) -> State:
        items = snapshot.items
        if not items.categories and not items.numbers:
            return {}
        state: State = {"categories": np.array(list(items.categories), str)}
        columns, overall = dict(items.numbers), snapshot.item_totals()
        for at, (name, codes) in enumerate(items.categories.items()):
            size = len(items.vocabularies[name])
            sales, ever = (
                np.bincount(codes + 1, by_item, size + 1)[codes + 1] for by_item in (snapshot.sales, overall)
            )
            within = np.where(codes >= 0, ratio(snapshot.sales, sales), np.float32("nan"))
            columns |= {f"{name}.sales": sales, f"{name}.item_share": within}
            columns[f"{name}.trend"] = ratio(sales * overall.sum(dtype=np.float64), ever)
            if name in items.coarse:
                columns[name] = np.where(codes >= 0, codes, np.nan)
            state[f"{at}.codes"] = codes
            if self.take and at >= len(items.categories) - self.finest:
                members = snapshot.best_sellers[codes[snapshot.best_sellers] >= 0]
                # The floor lets an item that has not sold yet be found through its category.
                table = grouped(codes[members], members, np.nan_to_num(within[members]) + np.float32(1e-4), size)
                state |= store_table(str(at), table.top(2 * self.take))
        state["sizes"] = np.array([len(ids) for ids in items.vocabularies.values()], np.int64)
        return state | store_columns(columns)

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        sources = {}
        for at, name in enumerate(state["categories"].tolist() if state else ()):
            if f"{at}.offsets" in state:
                history = self.retrieve.over(queries)
                liked = Scored(history.offsets, state[f"{at}.codes"].take(history.items, mode="clip"), history.scores)
                scored = sparse_matmul(
                    liked.summed(int(state["sizes"][at])), stored_table(state, str(at)), queries.n_items
                )
                sources[f"{name}.sellers"] = Source(scored, self.take)
        return sources

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        if not state:
            return {}
        features, history = item_columns(state, candidates), queries.history
        fading, recent = AGGREGATIONS["fading"].over(queries), AGGREGATIONS["recent"].over(queries)
        own = fading.summed(queries.n_items).lookup(candidates.lists, queries.n_items)
        latest = _latest_of_item(history.offsets, history.item, scratch(queries.n_items))
        since = queries.age if queries.schema.calendar else queries.steps_ago.astype(np.float32)
        events = history.offsets, queries.steps_ago, since, latest, fading.scores, recent.scores
        kept = _FEATURES if self.diversity else _FEATURES[:ITEMS]
        items = np.concatenate([history.item, candidates.items], dtype=np.intp)  # or each `take` would convert them
        for at, (name, size) in enumerate(zip(state["categories"].tolist(), state["sizes"].tolist(), strict=True)):
            codes, slot = state[f"{at}.codes"].take(items, mode="clip"), scratch(size + 1)
            block = _affinities(*events, candidates.offsets, own, features[f"{name}.item_share"], codes, slot)
            features |= named(prefixed(f"{name}.", kept), block)
        return features


@kernel
def _latest_of_item(offsets: Array, item: Array, met: Array) -> Array:
    """True for each row's newest event of each item."""
    latest = np.empty(len(item), np.bool_)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            latest[at], met[item[at]] = met[item[at]] == 0, 1
        unmark(met, offsets, item, row)
    return latest


@kernel
def _affinities(
    history_offsets: Array,
    steps_ago: Array,
    since: Array,
    latest: Array,
    fading: Array,
    recent: Array,
    offsets: Array,
    own: Array,
    item_share: Array,
    codes: Array,
    slot: Array,
) -> Array:
    """[_FEATURES, candidates]. `codes` has the category of each event and then of each candidate, or -1."""
    events, longest = len(steps_ago), 0
    for row in range(len(offsets) - 1):
        longest = max(longest, history_offsets[row + 1] - history_offsets[row])
    # Tally 0 stands for a category that the user never had, and tally 1 for none.
    block, tally = np.empty((8, len(own)), np.float32), np.zeros((longest + 2, 8), np.float32)
    tally[0, SINCE] = np.nan
    for field in range(8):
        tally[1, field] = np.nan
    slot[0] = 1
    for row in range(len(offsets) - 1):
        size = 2
        for back in range(history_offsets[row + 1] - history_offsets[row]):
            at: Any = np.uint64(history_offsets[row + 1] - 1 - back)
            code, ago = np.uint32(codes[at] + 1), np.float32(steps_ago[at])
            if not slot[code]:
                for field in range(8):
                    tally[size, field] = 0
                slot[code], tally[size, SINCE], tally[size, OLDEST] = size, since[at], np.nan
                size += 1
            place = np.uint32(slot[code])
            tally[place, STEPS] += np.float32(tally[place, OLDEST] != ago)
            tally[place, OLDEST] = ago
            tally[place, SHARE] += fading[at]
            tally[place, RECENT_SHARE] += recent[at]
            tally[place, ITEMS] += np.float32(latest[at])
            tally[place, RECENT_ITEMS] += np.float32(latest[at] & (ago <= _RECENT_STEPS))
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            place = np.uint32(slot[np.uint32(codes[np.uint64(events) + at] + 1)])
            for field in range(8):
                block[field, at] = tally[place, field]
            block[LOYALTY, at] = own[at] / tally[place, SHARE]
            block[EXPECTED, at] = tally[place, SHARE] * item_share[at]
        for at in range(np.uint64(history_offsets[row]), np.uint64(history_offsets[row + 1])):
            slot[np.uint32(codes[at] + 1)] = codes[at] < 0
    slot[0] = 0
    return block
