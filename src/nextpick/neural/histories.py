"""A history as its distinct items with their edge features, by the same kernel in training and in serving.

An edge joins a user to an item of their history. Its features say when, how often and how the two met.
"""

from typing import NamedTuple

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import ROLES, Schema
from nextpick.kernels.arrays import Array, Ragged, kernel, positions_in_rows
from nextpick.kernels.sparse import Scored

EDGE_FEATURES = 14

# The item's latest event.
_AGE = 0  # in the schema's units
_AGE_SECONDS = 1
_STEPS_BACK = 2
_IN_LAST_STEP = 3
# All of the item's events.
_COUNT = 4
_COUNT_SHORT_DECAY = 5
_COUNT_LONG_DECAY = 6
_COUNT_TIME_DECAY = 7
_STRONGEST_ROLE = 8
_FIRST_STEPS_BACK = 9
_COUNT_PER_STEP = 10
# The whole history.
_USER_STEPS = 11
_USER_ITEMS = 12
_USER_IDLE = 13

_LOGGED = (_COUNT, _COUNT_SHORT_DECAY, _COUNT_LONG_DECAY, _COUNT_TIME_DECAY, _FIRST_STEPS_BACK, _COUNT_PER_STEP)
_EVENTS_PER_ITEM = 20  # bounds the walk through a long history


class Histories(NamedTuple):
    """Several histories, one after another."""

    offsets: Array  # where each starts
    items: Array  # distinct, latest first
    edges: Array  # [items, EDGE_FEATURES]

    @classmethod
    def of(
        cls, schema: Schema, log: Log, starts: Array, ends: Array, now: Array, max_items: int, n_items: int
    ) -> "Histories":
        """One history for each range of events.

        Args:
            schema: The log's schema.
            log: The events.
            starts: Each history's first event.
            ends: The event after each history's last.
            now: The time from which each history's ages count.
            max_items: How many distinct items a history keeps, from the latest back.
            n_items: A bound on the item codes.
        """
        roles = np.array([ROLES.index(role) / 2 for role in schema.roles])
        events = (log.item, log.time, log.step, log.event)
        return cls(*_summarise(*events, roles, starts, ends, now, schema.unit, max_items, n_items))

    @property
    def lists(self) -> Ragged:
        """Each history's items."""
        return Ragged(self.offsets, self.items)

    def latest(self, count: int) -> "Histories":
        """Each history cut to its latest `count` items."""
        kept = positions_in_rows(self.offsets) < count
        return Histories(*self.lists.where(kept), self.edges[kept])

    def candidate_edges(self, candidates: Ragged, n_items: int) -> Array:
        """[candidates, 1 + EDGE_FEATURES]: whether the history has the item, its edge there, and the user's features.

        Args:
            candidates: Items for each history.
            n_items: A bound on the item codes.
        """
        entries = Scored(self.offsets, self.items, np.arange(len(self.items), dtype=np.float32))
        entry = entries.lookup(candidates, n_items, -1.0).astype(np.int64)
        first_entry = np.where(self.lists.lengths > 0, self.offsets[:-1], -1)
        edges = np.concatenate([self.edges, np.zeros((1, EDGE_FEATURES), np.float32)])  # entry -1 reads the zeros
        in_history = entry >= 0
        item_features = edges.take(entry, axis=0)[:, :_USER_STEPS]
        user_features = edges[first_entry, _USER_STEPS:].repeat(candidates.lengths, axis=0)
        return np.concatenate([in_history[:, None], item_features, user_features], axis=1)


@kernel
def _summarise(
    item: Array,
    time: Array,
    step: Array,
    event: Array,
    roles: Array,
    starts: Array,
    ends: Array,
    now: Array,
    unit: int,
    max_items: int,
    n_items: int,
) -> tuple[Array, Array, Array]:
    capacity = np.minimum(ends - starts, max_items).sum()
    offsets = np.zeros(len(starts) + 1, np.int64)
    items = np.empty(capacity, np.int32)
    edges = np.zeros((capacity, EDGE_FEATURES), np.float32)
    entry_after = np.zeros(n_items, np.int32)  # by item: 1 + its latest entry, which may be another history's
    size = 0
    for row in range(len(starts)):
        first = max(starts[row], ends[row] - max_items * _EVENTS_PER_ITEM)
        last = ends[row] - 1
        for at in range(last, first - 1, -1):
            steps_back = step[last] - step[at]
            elapsed = max(now[row] - time[at], 0)
            if entry_after[item[at]] <= offsets[row]:
                if size - offsets[row] == max_items:
                    continue
                items[size] = item[at]
                edges[size, _AGE] = np.log1p(elapsed / unit)
                edges[size, _AGE_SECONDS] = np.log1p(elapsed / 1000) / 10
                edges[size, _STEPS_BACK] = np.log1p(steps_back)
                edges[size, _IN_LAST_STEP] = steps_back == 0
                size += 1
                entry_after[item[at]] = size
            edge = edges[entry_after[item[at]] - 1]
            edge[_COUNT] += 1
            edge[_COUNT_SHORT_DECAY] += 0.5 ** (steps_back / 3)
            edge[_COUNT_LONG_DECAY] += 0.5 ** (steps_back / 12)
            edge[_COUNT_TIME_DECAY] += 0.5 ** (elapsed / unit / 4)
            edge[_STRONGEST_ROLE] = max(edge[_STRONGEST_ROLE], roles[event[at]])
            edge[_FIRST_STEPS_BACK] = steps_back
        for entry in range(offsets[row], size):
            edge = edges[entry]
            steps = step[last] - step[first] + 1
            edge[_COUNT_PER_STEP] = edge[_COUNT] / (steps + 1)
            for column in _LOGGED:
                edge[column] = np.log1p(edge[column])
            edge[_USER_STEPS] = np.log(steps) / 2
            edge[_USER_ITEMS] = np.log(size - offsets[row]) / 4
            edge[_USER_IDLE] = edges[offsets[row], _AGE]
        offsets[row + 1] = size
    return offsets, items[:size], edges[:size]
