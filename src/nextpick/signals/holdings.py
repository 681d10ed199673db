"""Holdings by calendar period: each product's transitions, and the set of products that the customer has now."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt

from nextpick.data.periods import adoptions, last_held
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, fingerprints, kernel
from nextpick.kernels.rows import row_sums
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul
from nextpick.kernels.vectors import same_for_all
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.history_reasons import OwnHistorySignal
from nextpick.signals.common.slots import owning_slots
from nextpick.signals.common.state import item_features, ratio, store_columns, store_table, stored_column, stored_table

_TRANSITIONS = ("00", "01", "10", "11", "last", "zero_run")  # the first four are at 2 x before + after
_STAYED_OUT = _TRANSITIONS.index("00")
_TOOK_UP = _TRANSITIONS.index("01")
_LAST = _TRANSITIONS.index("last")
_ZERO_RUN = _TRANSITIONS.index("zero_run")
_WIDTH = len(_TRANSITIONS)
_SET_PRIOR = 30.0  # a set's rate is pulled towards the product's own as if by this many customers
_RECENT_PERIODS = 3


class Holdings(OwnHistorySignal):
    """For logs that are read in periods: who took up and dropped what, and what goes with each set of products."""

    kind: str = "holdings"
    reads_attributes = False

    products: NonNegativeInt = Field(default=0, description="Also give the transitions of the first n products.")

    def memory(self, size: Size) -> float:
        """Each user's holdings in each period."""
        return 120 * size.events + 100 * size.items

    @property
    def many_features(self) -> int:
        """Six for each product that it describes."""
        return 6 * self.products

    def fit(self, snapshot: Snapshot) -> State:
        """Each product's rate of adoption, overall and among the customers who held each exact set."""
        if not snapshot.schema.period:
            return {}
        moves = adoptions(snapshot.log, snapshot.schema, snapshot.presence, snapshot.now)
        sets, set_of_state = np.unique(_set_keys(moves.held), return_inverse=True)
        adopted = grouped(set_of_state[moves.state].astype(np.int32), moves.item, np.ones(len(moves.item)), len(sets))
        counts, chances = moves.by_period(snapshot.n_items)
        recent_rate = np.full(snapshot.n_items, 0.5)
        if len(counts):
            recent_rate = np.median(((counts + 0.5) / (chances + 1))[-_RECENT_PERIODS:], axis=0)
        columns = {
            "rate": (counts.sum(axis=0) + 0.5) / (chances.sum(axis=0) + 1),
            "recent_rate": recent_rate,
            "product": np.arange(snapshot.n_items),
        }
        set_sizes = np.append(np.bincount(set_of_state, minlength=len(sets)), 0)  # the last is for an unknown set
        state = {"sets": sets, "set_sizes": set_sizes}
        return state | store_table("adopted", adopted.summed(snapshot.n_items)) | store_columns(columns)

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The pair's transitions, the product's rates, the customer's set, and the first products' transitions."""
        if not state:
            return []
        rates = stored_column(state, "rate")
        products = np.arange(min(self.products, len(rates) - 1), dtype=np.int32)
        of_products = tuple(f"product_{code}.{name}" for name in _TRANSITIONS for code in products)
        return [
            FeatureGroup(_TRANSITIONS, _transitions),
            item_features(state),
            FeatureGroup(("return_rate",), partial(_return_rate, rates)),
            FeatureGroup(("set_rate",), partial(_set_rate, state, rates)),
            FeatureGroup(("held", "set_share"), partial(_set_sizes, state), per_query=True),
            FeatureGroup(of_products, partial(_product_transitions, products), per_query=True),
        ]


def _set_keys(sets: Ragged) -> Array:
    return row_sums(sets.offsets, fingerprints(sets.values))


def _held_sets(state: State, queries: Queries) -> tuple[Ragged, Array]:
    """What each query holds, and that set's position among the state's."""

    def compute() -> tuple[Ragged, Array]:
        held = last_held(queries.history, queries.schema, queries.presence, queries.next_step)
        keys = _set_keys(held)
        sets = state["sets"]
        position = np.searchsorted(sets, keys)
        is_known = np.append(sets, np.uint64(0))[position] == keys
        return held, np.where(is_known, position, len(sets)).astype(np.int32)

    return queries.shared_for("held sets", state, compute)


def _return_rate(rates: Array, queries: Queries, candidates: Candidates) -> list[Array]:
    transitions = _transitions(queries, candidates)
    took_up = transitions[_TOOK_UP]
    return [(took_up + candidates.by_item(rates)) / (took_up + transitions[_STAYED_OUT] + 1)]


def _set_rate(state: State, rates: Array, queries: Queries, candidates: Candidates) -> list[Array]:
    _, position = _held_sets(state, queries)
    sets = Scored(np.arange(len(queries) + 1), position, np.ones(len(queries), np.float32))
    adoptions_by_set = sparse_matmul(sets, stored_table(state, "adopted"), queries.n_items)
    adopted = adoptions_by_set.lookup(candidates.lists, queries.n_items)
    customers = state["set_sizes"][position][candidates.query]
    return [ratio(adopted + _SET_PRIOR * candidates.by_item(rates), customers + _SET_PRIOR)]


def _set_sizes(state: State, queries: Queries, candidates: Candidates) -> list[Array]:
    held, position = _held_sets(state, queries)
    return [held.lengths, ratio(state["set_sizes"][position], state["set_sizes"].sum())]


def _product_transitions(products: Array, queries: Queries, candidates: Candidates) -> Array:
    block = _transitions(queries, Candidates(*same_for_all(products, len(queries))))
    by_product = block.reshape(_WIDTH, len(queries), len(products)).transpose(0, 2, 1)
    return by_product.reshape(_WIDTH * len(products), len(queries))


def _transitions(queries: Queries, candidates: Candidates) -> Array:
    def compute() -> Array:
        history = queries.history
        observed = queries.presence
        if observed is None:
            observed = Ragged.ranges(history.first(history.step, queries.next_step), queries.next_step)
        slots = owning_slots(queries, candidates)
        return _count_transitions(history.offsets, slots, history.step, *observed, candidates.offsets)

    return queries.shared_for("transitions", candidates, compute)


@kernel
def _count_transitions(
    history_offsets: Array, slots: Array, step: Array, period_offsets: Array, periods: Array, offsets: Array
) -> Array:
    """[_TRANSITIONS, candidates]. Only two observed periods in a row make a transition."""
    block = np.zeros((_WIDTH, offsets[-1]), np.float32)
    last_held_in = np.full(offsets[-1], -(2**31), np.int64)
    for row in range(len(offsets) - 1):
        at = history_offsets[row]
        for slot in range(offsets[row], offsets[row + 1]):
            block[_LAST, slot] = np.nan
        for index in range(period_offsets[row], period_offsets[row + 1]):
            period = periods[index]
            follows = index > period_offsets[row] and periods[index - 1] == period - 1
            while at < history_offsets[row + 1] and step[at] <= period:
                if slots[at] >= 0:
                    last_held_in[slots[at]] = step[at]
                at += 1
            for slot in range(offsets[row], offsets[row + 1]):
                holds = np.int64(last_held_in[slot] == period)
                if follows:
                    block[2 * np.int64(block[_LAST, slot]) + holds, slot] += 1
                block[_LAST, slot] = holds
                block[_ZERO_RUN, slot] = 0 if holds else block[_ZERO_RUN, slot] + 1
    return block
