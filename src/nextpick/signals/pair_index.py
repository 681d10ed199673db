"""The selected events, packed tightly and indexed by item."""

from typing import NamedTuple

import numpy as np

from nextpick.arrays import Array, kernel, offsets_of, slices
from nextpick.data.views import Snapshot
from nextpick.executor import map_shards, thread_count
from nextpick.settings import in_units, milliseconds
from nextpick.signals.patterns import Selection

# The int32 fields of a packed event. AGE is in seconds; PLACE is its step << 5 | its event type.
ITEM, AGE, PLACE, VISIT = range(4)
FOREVER = 2**31 - 1
_MAX_SHARDS = 8  # each holds a count for every item


class Index(NamedTuple):
    events: Array  # [room, 4]: one run for each shard of users, between sentinels that belong to no visit
    runs: Array  # [shards, 2]: where each run starts and ends
    offsets: Array  # by item, into `occurrences`
    occurrences: Array  # positions in `events`, rising for each item
    visit_scale: Array  # one over the root of each visit's length


def build_index(snapshot: Snapshot, selection: Selection) -> Index:
    log, schema, now = snapshot.log, snapshot.schema, snapshot.nows
    oldest = round(in_units(selection.recent, schema.unit) * schema.unit) if selection.recent else 2**62
    gap = milliseconds(selection.visit_gap) if selection.visit_gap else 2**62
    shards = slices(log.rows, log.rows // min(thread_count(), _MAX_SHARDS) + 1)
    room = len(log) + 2 * len(shards)  # room that stays untouched costs no memory
    events, visit_scale = np.empty((room, 4), np.int32), np.empty(room, np.float32)
    counts = np.zeros((len(shards), snapshot.n_items), np.int32)
    columns = log.item, log.time, log.event, log.step, schema.mask(selection.events)

    def pack(at: int) -> tuple[int, int]:
        rows, start = shards[at], int(log.offsets[shards[at].start]) + 2 * at + 1
        limits = oldest, gap, selection.distinct, selection.last, start
        return start, _pack(
            log.offsets[rows.start : rows.stop + 1], now[rows], *columns, *limits, events, counts[at], visit_scale
        )

    runs = np.array(list(map_shards(pack, range(len(shards)))), np.int64).reshape(-1, 2)
    offsets = offsets_of(counts.sum(axis=0))
    places = (offsets[:-1] + np.cumsum(counts, axis=0) - counts).astype(np.int32)
    occurrences = np.empty(offsets[-1], np.int32)
    list(map_shards(lambda at: _scatter(events, runs[at, 0], runs[at, 1], places[at], occurrences), range(len(shards))))
    return Index(events, runs, offsets, occurrences, visit_scale)


@kernel
def _pack(
    offsets: Array,
    now: Array,
    item: Array,
    time: Array,
    event: Array,
    step: Array,
    wanted: Array,
    oldest: int,
    gap: int,
    distinct: bool,
    last: int,
    start: int,
    events: Array,
    counts: Array,
    visit_scale: Array,
) -> int:
    """Write a run of events from `start`, and return its end."""
    met, chosen = np.zeros(len(counts) if distinct else 0, np.int32), np.empty(last, np.int64)
    size, visit = start, start
    for row in range(len(offsets) - 1):
        at, first, moment = offsets[row + 1] - 1, offsets[row], now[row]
        while at >= first and moment - time[at] <= oldest:
            taken, opened = 0, False
            while not opened and moment - time[at] <= oldest:
                if taken < last and wanted[event[at]] and not (distinct and met[item[at]] == visit):
                    if distinct:
                        met[item[at]] = visit
                    chosen[taken] = at
                    taken += 1
                opened = at == first or time[at] - time[at - 1] > gap
                at -= 1
            if not taken:
                continue
            place, before = 0, step[chosen[taken - 1]]
            for back in range(taken - 1, -1, -1):
                source, target = np.uint64(chosen[back]), np.uint64(size)
                place, before = place + (step[source] != before), step[source]
                events[target, ITEM], events[target, AGE] = (
                    item[source],
                    min(max(moment - time[source], 0) // 1000, FOREVER),
                )
                events[target, PLACE], events[target, VISIT] = place << 5 | event[source], visit
                counts[np.uint32(item[source])] += 1
                size += 1
            visit_scale[visit] = 1 / np.sqrt(taken)
            visit += 1
    events[start - 1, VISIT] = events[size, VISIT] = -1
    return size


@kernel
def _scatter(events: Array, start: int, end: int, places: Array, occurrences: Array) -> None:
    for at in range(np.uint64(start), np.uint64(end)):
        item = np.uint32(events[at, ITEM])
        occurrences[np.uint32(places[item])] = at
        places[item] += 1
