"""How much of an item's traffic came after the user was last seen."""

from functools import partial

import numpy as np
from pydantic import Field

from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel, offsets_of
from nextpick.kernels.sparse import counting_order
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.sales_reasons import PopularitySignal


class TrafficSinceSeen(PopularitySignal):
    """The share of the item's events in the snapshot that are later than the history's last event.

    It is above zero only for a history that ends before the snapshot does: a customer who has been away, or a stored
    session. A live session is newer than the snapshot, and so is every session that a ranker trains on, so the
    session task learns nothing from it. Without a calendar there is no such feature.
    """

    kind: str = "aftermath"
    reads_attributes = False

    marks: int = Field(
        default=32, ge=1, le=1024, description="Times kept per item: exact up to so many events, then within 1 / marks."
    )

    def memory(self, size: Size) -> float:
        """The events in the order of their items, and the marks."""
        return 16 * size.events + (40 + 8 * self.marks) * size.items

    def fit(self, snapshot: Snapshot) -> State:
        """Quantiles of each item's times."""
        if not snapshot.schema.calendar:
            return {}
        log = snapshot.log
        counts = np.bincount(log.item, minlength=snapshot.n_items)
        starts = offsets_of(counts)
        offsets = offsets_of(np.minimum(counts, self.marks))
        return {"offsets": offsets, "times": _quantiles(starts, counting_order(log.item, starts), log.time, offsets)}

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The one share."""
        return [FeatureGroup(("share",), partial(_share_after_history, state))] if state else []


def _share_after_history(state: State, queries: Queries, candidates: Candidates) -> list[Array]:
    history = queries.history
    last_seen = history.last(history.time)[candidates.query]
    share = _shares_after(state["offsets"], state["times"], candidates.items, last_seen)
    share[history.lengths[candidates.query] == 0] = np.nan
    return [share]


@kernel
def _quantiles(starts: Array, order: Array, time: Array, offsets: Array) -> Array:
    marks = np.empty(offsets[-1], np.int64)
    for item in range(len(starts) - 1):
        times = np.sort(time[order[starts[item] : starts[item + 1]]])
        kept = offsets[item + 1] - offsets[item]
        for at in range(kept):
            marks[offsets[item] + at] = times[(2 * at + 1) * len(times) // (2 * kept)]
    return marks


@kernel
def _shares_after(offsets: Array, marks: Array, items: Array, since: Array) -> Array:
    shares = np.zeros(len(items), np.float32)
    for at in range(len(items)):
        item = min(items[at], len(offsets) - 2)
        first = offsets[item]
        end = offsets[item + 1]
        later = 0
        while end - later > first and marks[end - later - 1] > since[at]:
            later += 1
        shares[at] = later / max(end - first, 1)
    return shares
