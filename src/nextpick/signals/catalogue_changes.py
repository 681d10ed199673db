"""What a dated catalogue says of an item at the time of asking, and what it announces for the time ahead."""

import re
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeInt

from nextpick.data.item_changes import Tracked
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, inlined, kernel, offsets_of, run_starts
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import same_for_all
from nextpick.signals.base import DeclaredSource, FeatureGroup, Signal, Source, State
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.reason import Reason

_FEATURES = ("now", "since", "change", "lowest_ahead", "highest_ahead", "change_ahead")
_NOW, _SINCE, _CHANGE, _LOWEST, _HIGHEST, _CHANGE_AHEAD = range(len(_FEATURES))
_WIDTH = len(_FEATURES)
_UNSOLD_SHARE = np.float32(1e-9)  # a source's scores are above 0
_PRICE = re.compile("price")
_PROMOTION = re.compile("promo|offer|deal|discount|on_?sale")
_YES = ("true", "yes", "y")
_LEAST_CUT = 0.01  # of a price; a smaller one is not worth a word


class CatalogueChanges(Signal):
    """For each changing column of the catalogue: its value, its last change, and the values that are announced."""

    kind: str = "changes"
    family = "prices and promotions"

    take: NonNegativeInt = Field(default=0, description="Candidates from the best sellers with an announced change.")

    def memory(self, size: Size) -> float:
        """A few copies of the catalogue's dated rows."""
        changes = size.catalogue.changes
        return 0 if changes is None else 3 * changes.rows.estimated_size() + 30 * size.items

    def fit(self, snapshot: Snapshot) -> State:
        """Each column's runs of one value by item. A query reads none that starts past its time and the lead."""
        changes = snapshot.items.changes
        if changes is None or not changes.tracked:
            return {}
        leads = np.array([tracked.lead for tracked in changes.tracked.values()], np.int64)
        state: State = {"names": np.array(list(changes.tracked)), "leads": leads}
        items = changes.rows["item"].to_numpy(writable=True)
        times = changes.rows["time"].to_numpy()
        about_to_change = np.zeros(snapshot.n_items, bool)
        for at, (name, tracked) in enumerate(changes.tracked.items()):
            values = changes.numbers(name)
            starts = run_starts(items) | run_starts(values.view(np.int32))  # as bits, so that NaN equals NaN
            state[f"{at}.offsets"] = offsets_of(np.bincount(items[starts], minlength=snapshot.n_items))
            state[f"{at}.times"] = times[starts]
            state[f"{at}.values"] = values[starts]
            announced = (times >= snapshot.now) & (times < snapshot.now + tracked.lead)
            about_to_change[items[starts & announced]] = True
        if self.take and leads.any():
            state["sellers"] = snapshot.best_sellers[about_to_change[snapshot.best_sellers]][: 2 * self.take]
            state["sales"] = snapshot.sales[state["sellers"]] + _UNSOLD_SHARE
        return state

    def sources(self, state: State) -> list[DeclaredSource]:
        """The best sellers that are about to change, if the catalogue announces anything."""
        if "sellers" not in state:
            return []
        return [DeclaredSource("announced", partial(self._announced, state), retrieves=True)]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One group for each column. Only a column with announced rows looks ahead."""
        groups = []
        for at, name in enumerate(state.get("names", ())):
            lead = int(state["leads"][at])
            features = _FEATURES if lead else _FEATURES[:_LOWEST]
            runs = (state[f"{at}.offsets"], state[f"{at}.times"], state[f"{at}.values"])
            names = tuple(f"{name}.{feature}" for feature in features)
            groups.append(FeatureGroup(names, partial(_features_of, runs, lead, len(features))))
        return groups

    def reasons(self, evidence: Evidence) -> list[str]:
        """A cut in price or a promotion. Other changes are nothing to tell a customer."""
        reasons = np.full(len(evidence.listed), "", object)
        changes = evidence.items.changes
        for name, tracked in changes.tracked.items() if changes else ():
            prefix = f"{evidence.signal}.{name}"
            if _PROMOTION.search(name):
                feature = "highest_ahead" if tracked.lead else "now"
                is_on = _says_yes(evidence.listed.column(f"{prefix}.{feature}"), tracked)
                is_on &= _still_holds(evidence, name, tracked)
                reasons[is_on] = [Reason("on promotion", "promotion")] * is_on.sum()
            elif _PRICE.search(name) and tracked.levels is None:
                feature = "change_ahead" if tracked.lead else "change"
                cuts = -evidence.listed.column(f"{prefix}.{feature}")
                is_cut = (cuts >= _LEAST_CUT) & _still_holds(evidence, name, tracked)
                reasons[is_cut] = [
                    Reason(f"price down {cut:.0%}", "price_down", cut=round(cut, 4)) for cut in cuts[is_cut].tolist()
                ]
        return reasons.tolist()

    def _announced(self, state: State, queries: Queries) -> Source:
        lists = same_for_all(state["sellers"], len(queries))
        return Source(Scored(*lists, np.tile(state["sales"], len(queries))), self.take)


def _still_holds(evidence: Evidence, name: str, tracked: Tracked) -> Array:
    """Whether the catalogue's value that is in force for the rules is one that the features knew of."""
    column = evidence.items.table[name]
    if tracked.levels is not None:
        column = column.cast(pl.String).replace_strict(tracked.levels, range(len(tracked.levels)), default=None)
    in_force = evidence.listed.by_item(column.cast(pl.Float32).to_numpy())
    features = ("now", "lowest_ahead", "highest_ahead") if tracked.lead else ("now",)
    return np.any([in_force == evidence.listed.column(f"{evidence.signal}.{name}.{each}") for each in features], axis=0)


def _says_yes(values: Array, tracked: Tracked) -> Array:
    if tracked.levels is None:
        return values > 0
    return np.isin(values, [code for code, level in enumerate(tracked.levels) if level.lower() in _YES])


def _features_of(
    runs: tuple[Array, Array, Array], lead: int, count: int, queries: Queries, candidates: Candidates
) -> Array:
    nows = queries.now[candidates.query]
    return _features(*runs, candidates.items, nows, lead, queries.schema.unit)[:count]


@kernel
def _features(offsets: Array, times: Array, values: Array, items: Array, nows: Array, lead: int, unit: int) -> Array:
    """[_FEATURES, candidates]. Changes are shares of the value before them."""
    block = np.full((_WIDTH, len(items)), np.nan, np.float32)
    for at in range(len(items)):
        item = min(items[at], len(offsets) - 2)
        first = offsets[item]
        end = offsets[item + 1]
        coming = first + np.searchsorted(times[first:end], nows[at])
        value = values[coming - 1] if coming > first else np.float32(np.nan)
        block[_NOW, at] = value
        if coming - 1 > first:
            block[_SINCE, at] = (nows[at] - times[coming - 1]) / unit
            block[_CHANGE, at] = _relative(value, values[coming - 2])
        lowest = value
        highest = value
        for run in range(coming, end):
            if times[run] >= nows[at] + lead:
                break
            replaces = times[run] == nows[at]  # the present value then holds for none of the time ahead
            lowest = values[run] if replaces else np.fmin(lowest, values[run])
            highest = values[run] if replaces else np.fmax(highest, values[run])
        block[_LOWEST, at] = lowest
        block[_HIGHEST, at] = highest
        block[_CHANGE_AHEAD, at] = _relative(lowest if lowest < value else highest, value)
    return block


@inlined
def _relative(value: Any, before: Any) -> float:
    return (value - before) / abs(before) if before else np.nan
