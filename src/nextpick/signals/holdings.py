"""Holdings by calendar period: each product's transitions, and the set of products that the customer has now."""

import numpy as np
from pydantic import NonNegativeInt

from nextpick.data.periods import adoptions, last_held
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.arrays import Array, Ragged, fingerprints, kernel
from nextpick.kernels.sparse import Scored, grouped, row_sums, sparse_matmul
from nextpick.kernels.vectors import same_for_all
from nextpick.signals.base import (
    Features,
    Signal,
    State,
    for_candidates,
    item_columns,
    named,
    ratio,
    store_columns,
    store_table,
    stored_table,
)
from nextpick.signals.history import history_slots

_FIELDS = ("00", "01", "10", "11", "last", "zero_run")
_SET_PRIOR = 30.0  # a set's rate is pulled towards the product's own as if by this many customers
_RECENT_PERIODS = 3


class Holdings(Signal):
    kind: str = "holdings"
    products: NonNegativeInt = 0  # also give every candidate the transitions of the first n products

    def fit(self, snapshot: Snapshot) -> State:
        if not snapshot.schema.period:
            return {}
        moves = adoptions(snapshot.log, snapshot.schema, snapshot.presence, snapshot.now)
        sets, of_state = np.unique(_set_keys(moves.held), return_inverse=True)
        adopted = grouped(of_state[moves.state].astype(np.int32), moves.item, np.ones(len(moves.item)), len(sets))
        counts, chances = moves.by_period(snapshot.n_items)
        rates = (counts + 0.5) / (chances + 1)
        columns = {
            "rate": (counts.sum(axis=0) + 0.5) / (chances.sum(axis=0) + 1),
            "recent_rate": np.median(rates[-_RECENT_PERIODS:], axis=0)
            if len(rates)
            else np.full(snapshot.n_items, 0.5),
            "product": np.arange(snapshot.n_items),
        }
        state = {"sets": sets, "set_sizes": np.append(np.bincount(of_state, minlength=len(sets)), 0)}
        return state | store_table("adopted", adopted.summed(snapshot.n_items)) | store_columns(columns)

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        if not state:
            return {}
        features = named(_FIELDS, _transitions(queries, candidates)) | item_columns(state, candidates)
        features["return_rate"] = (features["01"] + features["rate"]) / (features["01"] + features["00"] + 1)
        held = last_held(queries.history, queries.schema, queries.presence, queries.next_step)
        keys, sets = _set_keys(held), state["sets"]
        at = np.searchsorted(sets, keys)
        at = np.where(np.append(sets, np.uint64(0))[at] == keys, at, len(sets)).astype(np.int32)
        own = Scored(np.arange(len(queries) + 1), at, np.ones(len(queries), np.float32))
        adopted = sparse_matmul(own, stored_table(state, "adopted"), queries.n_items).lookup(
            candidates.lists, queries.n_items
        )
        customers = state["set_sizes"][at]
        features["set_rate"] = ratio(adopted + _SET_PRIOR * features["rate"], customers[candidates.query] + _SET_PRIOR)
        by_query = {"held": held.lengths, "set_share": ratio(customers, state["set_sizes"].sum())}
        products = np.arange(min(self.products, len(state["table"]) - 1), dtype=np.int32)
        block = _transitions(queries, Candidates(*same_for_all(products, len(queries))))
        for field, rows in zip(_FIELDS, block.reshape(len(_FIELDS), len(queries), len(products)), strict=True):
            by_query |= named((f"product_{code}.{field}" for code in products), rows.T)
        return features | for_candidates(by_query, candidates)


def _set_keys(sets: Ragged) -> Array:
    return row_sums(sets.offsets, fingerprints(sets.values))


def _transitions(queries: Queries, candidates: Candidates) -> Array:
    history = queries.history
    slot = np.where(queries.owning, history_slots(queries, candidates), np.int32(-1))
    observed = queries.presence
    if observed is None:
        observed = Ragged.ranges(history.first(history.step, queries.next_step), queries.next_step)
    return _count_transitions(history.offsets, slot, history.step, *observed, queries.next_step, candidates.offsets)


@kernel
def _count_transitions(
    history_offsets: Array, slot: Array, step: Array, period_offsets: Array, periods: Array, now: Array, offsets: Array
) -> Array:
    """[fields, candidates]. Only two observed periods in a row make a transition."""
    block, held_in = np.zeros((6, offsets[-1]), np.float32), np.full(offsets[-1], -(2**31), np.int64)
    for row in range(len(now)):
        at = history_offsets[row]
        for place in range(offsets[row], offsets[row + 1]):
            block[4, place] = np.nan
        for index in range(period_offsets[row], period_offsets[row + 1]):
            period = periods[index]
            follows = index > period_offsets[row] and periods[index - 1] == period - 1
            while at < history_offsets[row + 1] and step[at] <= period:
                if slot[at] >= 0:
                    held_in[slot[at]] = step[at]
                at += 1
            for place in range(offsets[row], offsets[row + 1]):
                holds = np.int64(held_in[place] == period)
                if follows:
                    block[2 * np.int64(block[4, place]) + holds, place] += 1
                block[4, place] = holds
                block[5, place] = 0 if holds else block[5, place] + 1
    return block
