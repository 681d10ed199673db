"""A history as its distinct items with their edge features, by the same kernel in training and in serving."""

from typing import NamedTuple

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import ROLES, Schema
from nextpick.kernels.arrays import Array, Ragged, kernel, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored

EDGES = 14
_OF_USER = 3  # the last edge features are the same for a whole history
_EVENTS_PER_ITEM = 20  # bounds the walk through a long history


class Histories(NamedTuple):
    offsets: Array
    items: Array  # latest first
    edges: Array  # [items, EDGES]

    @classmethod
    def of(cls, schema: Schema, log: Log, starts: Array, ends: Array, now: Array, most: int, width: int) -> "Histories":
        """One for each range of events. All item codes are below `width`."""
        roles = np.array([ROLES.index(role) / 2 for role in schema.roles])
        events = log.item, log.time, log.step, log.event
        return cls(*_summarise(*events, roles, starts, ends, now, schema.unit, most, width))

    @property
    def lists(self) -> Ragged:
        return Ragged(self.offsets, self.items)

    def latest(self, count: int) -> "Histories":
        kept = positions_in_rows(self.offsets) < count
        return Histories(*self.lists.where(kept), self.edges[kept])

    def facts(self, candidates: Ragged, width: int) -> Array:
        """[candidates, EDGES + 1]: whether the history has the item, its edges there, and those of the user."""
        entry = Scored(self.offsets, self.items, np.arange(len(self.items), dtype=np.float32))
        found = entry.lookup(candidates, width, -1.0).astype(np.int64)
        edges = np.concatenate([self.edges, np.zeros((1, EDGES), np.float32)])
        first = np.where(self.lists.lengths > 0, self.offsets[:-1], -1)[row_ids(candidates.offsets)]
        return np.concatenate([(found >= 0)[:, None], edges[found, :-_OF_USER], edges[first, -_OF_USER:]], axis=1)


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
    most: int,
    width: int,
) -> tuple[Array, Array, Array]:
    room = np.minimum(ends - starts, most).sum()
    offsets, items = np.zeros(len(starts) + 1, np.int64), np.empty(room, np.int32)
    edges, slot, size = np.zeros((room, EDGES), np.float32), np.zeros(width, np.int32), 0
    for row in range(len(starts)):
        first, last = max(starts[row], ends[row] - most * _EVENTS_PER_ITEM), ends[row] - 1
        for at in range(last, first - 1, -1):
            back, elapsed = step[last] - step[at], max(now[row] - time[at], 0)
            if slot[item[at]] <= offsets[row]:
                if size - offsets[row] == most:
                    continue
                items[size] = item[at]
                edges[size, 0], edges[size, 1] = np.log1p(elapsed / unit), np.log1p(elapsed / 1000) / 10
                edges[size, 2], edges[size, 3] = np.log1p(back), back == 0
                size += 1
                slot[item[at]] = size
            own = edges[slot[item[at]] - 1]
            own[4] += 1
            own[5] += 0.5 ** (back / 3)
            own[6] += 0.5 ** (back / 12)
            own[7] += 0.5 ** (elapsed / unit / 4)
            own[8], own[9] = max(own[8], roles[event[at]]), back
        for entry in range(offsets[row], size):
            own, steps = edges[entry], step[last] - step[first] + 1
            own[10] = own[4] / (steps + 1)
            for column in (4, 5, 6, 7, 9, 10):
                own[column] = np.log1p(own[column])
            own[11], own[12], own[13] = np.log(steps) / 2, np.log(size - offsets[row]) / 4, edges[offsets[row], 0]
        offsets[row + 1] = size
    return offsets, items[:size], edges[:size]
