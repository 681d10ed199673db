"""A history's events matched to the candidates that they are about."""

from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import mark, unmark

NO_SLOT = np.int32(-1)


class SlotStatistics(NamedTuple):
    """For each candidate, of its events' values that are not NaN."""

    number: Array
    mean: Array
    last: Array


def history_slots(queries: Queries, candidates: Candidates) -> Array:
    """For each event of the `queries`' histories, the position of its item among the `candidates`, or NO_SLOT."""
    history = queries.history

    def compute() -> Array:
        return _slots(history.offsets, history.item, candidates.offsets, candidates.items, scratch(queries.n_items))

    return queries.shared_for("slots", candidates, compute)


def owning_slots(queries: Queries, candidates: Candidates) -> Array:
    """`history_slots` of the `queries` and `candidates`, for only those events that make their item a repeat."""
    return np.where(queries.owning, history_slots(queries, candidates), NO_SLOT)


def slot_statistics(slots: Array, values: Array, size: int) -> SlotStatistics:
    """Sum up the events' `values` by their `slots`, for `size` candidates."""
    return SlotStatistics(*_statistics(slots, values, size))


def first_values(slots: Array, values: Array, size: int) -> Array:
    """For each of `size` candidates, the entry of `values` at the earliest event that `slots` gives it.

    It is like the `last` of `slot_statistics`, from the other end.
    """
    return slot_statistics(slots[::-1].copy(), values[::-1].copy(), size).last


@kernel
def _slots(history_offsets: Array, history_items: Array, offsets: Array, items: Array, marks: Array) -> Array:
    slots = np.empty(len(history_items), np.int32)
    for row in range(len(offsets) - 1):
        mark(marks, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            slots[at] = marks[history_items[at]] - 1
        unmark(marks, offsets, items, row)
    return slots


@kernel
def _statistics(slots: Array, values: Array, size: int) -> tuple[Array, Array, Array]:
    number = np.zeros(size, np.float32)
    mean = np.zeros(size, np.float32)
    last = np.full(size, np.nan, np.float32)
    for at in range(len(slots)):
        if slots[at] >= 0 and not np.isnan(values[at]):
            number[slots[at]] += 1
            mean[slots[at]] += values[at]
            last[slots[at]] = values[at]
    for slot in range(size):
        mean[slot] /= number[slot]
    return number, mean, last
