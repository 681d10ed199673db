"""The selected events, packed tightly and indexed by item."""

from typing import NamedTuple

import numpy as np

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array, inlined, kernel, offsets_of, slices
from nextpick.kernels.prefetch import prefetch
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.signals.covisit.patterns import Selection

# The int32 fields of a packed event. PLACE holds, from the highest bits down: how many of its visit's events follow
# it, its step within the visit, and its event type.
ITEM, PLACE = range(2)
KIND_BITS, COUNT_BITS = 5, 13
KIND_MASK, COUNT_MASK = 2**KIND_BITS - 1, 2**COUNT_BITS - 1
FOREVER = 2**31 - 1
_MAX_SHARDS = 8  # each holds a count for every item


class Index(NamedTuple):
    events: Array  # [room, 2]: one run for each shard of users
    ages: Array  # of those events, in seconds
    offsets: Array  # by item, into `occurrences`
    occurrences: Array  # int64 for `unpack`, rising for each item


@inlined
def unpack(occurrence: int) -> tuple[int, int, int]:
    """The positions of the first event of its visit, of the event itself, and of the last."""
    at = occurrence >> 2 * COUNT_BITS
    return at - (occurrence >> COUNT_BITS & COUNT_MASK), at, at + (occurrence & COUNT_MASK)


def build_index(snapshot: Snapshot, selection: Selection) -> Index:
    log, schema, now = snapshot.log, snapshot.schema, snapshot.nows
    oldest = round(in_units(selection.recent, schema.unit) * schema.unit) if selection.recent else 2**62
    gap = milliseconds(selection.visit_gap) if selection.visit_gap else 2**62
    shards = slices(log.rows, log.rows // min(thread_count(), _MAX_SHARDS) + 1)
    events, ages = np.empty((len(log), 2), np.int32), np.empty(len(log), np.int32)  # untouched room costs no memory
    counts = np.zeros((len(shards), snapshot.n_items), np.int32)
    columns = log.item, log.time, log.event, log.step, schema.mask(selection.events)

    def pack(at: int) -> tuple[int, int]:
        rows, start = shards[at], int(log.offsets[shards[at].start])
        limits = oldest, gap, selection.distinct, selection.last, start
        offsets = log.offsets[rows.start : rows.stop + 1]
        return start, _pack(offsets, now[rows], *columns, *limits, events, ages, counts[at])

    runs = list(map_shards(pack, range(len(shards))))
    offsets = offsets_of(counts.sum(axis=0))
    places = (offsets[:-1] + np.cumsum(counts, axis=0) - counts).astype(np.int32)
    occurrences = np.empty(offsets[-1], np.int64)
    list(map_shards(lambda at: _scatter(events, *runs[at], places[at], occurrences), range(len(shards))))
    return Index(events, ages, offsets, occurrences)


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
    ages: Array,
    counts: Array,
) -> int:
    """Write a run of events from `start`, and return its end."""
    met, chosen = np.zeros(len(counts) if distinct else 0, np.int32), np.empty(last, np.int64)
    size, visit = start, 1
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
                events[target, ITEM] = item[source]
                events[target, PLACE] = (back << COUNT_BITS | place) << KIND_BITS | event[source]
                ages[target] = min(max(moment - time[source], 0) // 1000, FOREVER)
                counts[np.uint32(item[source])] += 1
                size += 1
            visit += 1
    return size


@kernel
def _scatter(events: Array, start: int, end: int, places: Array, occurrences: Array) -> None:
    behind = 0
    for at in range(start, end):
        prefetch(places, events[np.uint64(min(at + 32, end - 1)), ITEM])
        prefetch(occurrences, places[np.uint32(events[np.uint64(min(at + 16, end - 1)), ITEM])])
        item, ahead = np.uint32(events[np.uint64(at), ITEM]), events[np.uint64(at), PLACE] >> COUNT_BITS + KIND_BITS
        occurrences[np.uint32(places[item])] = (at << COUNT_BITS | behind) << COUNT_BITS | ahead
        places[item] += 1
        behind = behind + 1 if ahead else 0
