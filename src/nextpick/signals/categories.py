"""Item attributes, the user's affinity to each category, and the best sellers of the categories they like."""

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from nextpick.arrays import Array, kernel
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.signals.aggregation import AGGREGATIONS, Over
from nextpick.signals.base import (
    Features,
    Signal,
    Source,
    State,
    item_columns,
    ratio,
    store_columns,
    store_table,
    stored_table,
)
from nextpick.sparse import grouped, spread

_RECENT_STEPS = 3
SHARE, RECENT_SHARE, LAST_STEP, LAST_AGE, STEPS, ITEMS, RECENT_ITEMS, ITEM_SHARE = range(8)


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
                liked = history._replace(items=state[f"{at}.codes"].take(history.items, mode="clip"))
                scored = spread(liked.summed(int(state["sizes"][at])), stored_table(state, str(at)), queries.n_items)
                sources[f"{name}.sellers"] = Source(scored, self.take)
        return sources

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        if not state:
            return {}
        features, history = item_columns(state, candidates), queries.history
        events = history.offsets, history.item, queries.steps_ago, queries.age
        weights = AGGREGATIONS["fading"].over(queries).scores, AGGREGATIONS["recent"].over(queries).scores
        for at, name in enumerate(state["categories"].tolist()):
            sizes = int(state["sizes"][at]), queries.n_items
            block = _affinities(*events, *weights, *candidates.lists, state[f"{at}.codes"], *sizes)
            features |= {
                f"{name}.affinity": block[SHARE],
                f"{name}.recent_affinity": block[RECENT_SHARE],
                f"{name}.since": block[LAST_AGE if queries.schema.calendar else LAST_STEP],
                f"{name}.steps": block[STEPS],
                f"{name}.loyalty": block[ITEM_SHARE],
                f"{name}.expected": block[SHARE] * features[f"{name}.item_share"],
            }
            if self.diversity:
                features |= {f"{name}.diversity": block[ITEMS], f"{name}.recent_diversity": block[RECENT_ITEMS]}
        return features


@kernel
def _affinities(
    history_offsets: Array,
    history: Array,
    steps_ago: Array,
    age: Array,
    fading: Array,
    recent: Array,
    offsets: Array,
    items: Array,
    codes: Array,
    n_categories: int,
    n_items: int,
) -> Array:
    block, blank = np.empty((8, len(items)), np.float32), len(codes) - 1
    totals, oldest = np.zeros((n_categories, 7), np.float32), np.zeros(n_categories, np.int32)
    met, own = np.zeros(n_items, np.bool_), np.zeros(n_items, np.float32)
    for row in range(len(offsets) - 1):
        for at in range(history_offsets[row + 1] - 1, history_offsets[row] - 1, -1):
            code = codes[min(history[at], blank)]
            if code < 0:
                continue
            if totals[code, STEPS] == 0:
                totals[code, LAST_STEP], totals[code, LAST_AGE] = steps_ago[at], age[at]
            totals[code, STEPS] += totals[code, STEPS] == 0 or oldest[code] != steps_ago[at]
            oldest[code] = steps_ago[at]
            totals[code, SHARE] += fading[at]
            totals[code, RECENT_SHARE] += recent[at]
            totals[code, ITEMS] += not met[history[at]]
            totals[code, RECENT_ITEMS] += not met[history[at]] and steps_ago[at] <= _RECENT_STEPS
            met[history[at]] = True
            own[history[at]] += fading[at]
        for at in range(offsets[row], offsets[row + 1]):
            code = codes[min(items[at], blank)]
            for field in range(7):
                block[field, at] = totals[code, field] if code >= 0 else np.nan
            block[ITEM_SHARE, at] = own[items[at]] / block[SHARE, at]
            if block[STEPS, at] == 0:
                block[LAST_STEP, at] = block[LAST_AGE, at] = np.nan
        for at in range(history_offsets[row], history_offsets[row + 1]):
            met[history[at]], own[history[at]] = False, 0
            if codes[min(history[at], blank)] >= 0:
                for field in range(7):
                    totals[codes[min(history[at], blank)], field] = 0
    return block
