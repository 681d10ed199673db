"""The selected events, packed tightly and indexed by item."""

from typing import NamedTuple

import numpy as np

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.schema import Schema
from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array, inlined, kernel, offsets_of, slices
from nextpick.kernels.prefetch import prefetch
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.signals.covisit.patterns import Selection

# The int32 fields of a packed event. PLACE holds, from the highest bits down: how many of its visit's events follow
# it, its step within the visit, and its event type.
ITEM = 0
PLACE = 1
TYPE_BITS = 5
COUNT_BITS = 13
TYPE_MASK = 2**TYPE_BITS - 1
COUNT_MASK = 2**COUNT_BITS - 1
FOREVER = 2**31 - 1  # seconds
_NO_LIMIT = 2**62  # milliseconds
_MAX_SHARDS = 8  # each holds a count for every item


class Index(NamedTuple):
    """The selected events, visit by visit, and where each item occurs among them."""

    events: Array  # [room, 2]: one run for each shard of users
    ages: Array  # of those events, in seconds
    offsets: Array  # by item, into `occurrences`
    occurrences: Array  # int64 for `unpack`, rising for each item


class _Columns(NamedTuple):
    """The log's arrays by event."""

    item: Array
    time: Array
    event: Array
    step: Array


class _Filter(NamedTuple):
    """A `Selection` in the kernel's terms."""

    event_types: Array  # a mask
    max_age: int  # milliseconds, like the gap
    visit_gap: int
    distinct: bool
    last: int


@inlined
def unpack(occurrence: int) -> tuple[int, int, int]:
    """The positions of the first event of an `occurrence`'s visit, of its own event, and of the last."""
    at = occurrence >> 2 * COUNT_BITS
    behind = occurrence >> COUNT_BITS & COUNT_MASK
    ahead = occurrence & COUNT_MASK
    return at - behind, at, at + ahead


def build_index(snapshot: Snapshot, selection: Selection) -> Index:
    """Index the events of the `snapshot` that the `selection` keeps."""
    log = snapshot.log
    nows = snapshot.nows
    columns = _Columns(log.item, log.time, log.event, log.step)
    event_filter = _filter_of(selection, snapshot.schema)
    shards = slices(log.rows, log.rows // min(thread_count(), _MAX_SHARDS) + 1)
    events = np.empty((len(log), 2), np.int32)  # untouched room costs no memory
    ages = np.empty(len(log), np.int32)
    counts = np.zeros((len(shards), snapshot.n_items), np.int32)

    def pack(shard: int) -> tuple[int, int]:
        users = shards[shard]
        user_offsets = log.offsets[users.start : users.stop + 1]
        end = _pack(user_offsets, nows[users], columns, event_filter, events, ages, counts[shard])
        return int(user_offsets[0]), end

    runs = list(map_shards(pack, range(len(shards))))
    offsets = offsets_of(counts.sum(axis=0))
    next_free = (offsets[:-1] + np.cumsum(counts, axis=0) - counts).astype(np.int32)  # by shard and item
    occurrences = np.empty(offsets[-1], np.int64)

    def scatter(shard: int) -> None:
        start, end = runs[shard]
        _scatter(events, start, end, next_free[shard], occurrences)

    list(map_shards(scatter, range(len(shards))))
    return Index(events, ages, offsets, occurrences)


def _filter_of(selection: Selection, schema: Schema) -> _Filter:
    max_age = _NO_LIMIT
    if selection.recent:
        max_age = round(in_units(selection.recent, schema.unit) * schema.unit)
    visit_gap = milliseconds(selection.visit_gap) if selection.visit_gap else _NO_LIMIT
    return _Filter(schema.mask(selection.events), max_age, visit_gap, selection.distinct, selection.last)


@kernel
def _pack(
    offsets: Array, nows: Array, columns: _Columns, event_filter: _Filter, events: Array, ages: Array, counts: Array
) -> int:
    """Write some users' selected events from where their log starts, count them by item, and return the run's end."""
    item, time, event, step = columns
    event_types, max_age, visit_gap, distinct, last = event_filter
    last_visit_of_item = np.zeros(len(counts) if distinct else 0, np.int32)
    chosen = np.empty(last, np.int64)  # a visit's events, newest first
    size = offsets[0]
    visit = 1
    for row in range(len(offsets) - 1):
        first = offsets[row]
        at = offsets[row + 1] - 1
        now = nows[row]
        while at >= first and now - time[at] <= max_age:
            taken = 0
            at_visit_start = False
            while not at_visit_start and now - time[at] <= max_age:
                if taken < last and event_types[event[at]] and not (distinct and last_visit_of_item[item[at]] == visit):
                    if distinct:
                        last_visit_of_item[item[at]] = visit
                    chosen[taken] = at
                    taken += 1
                at_visit_start = at == first or time[at] - time[at - 1] > visit_gap
                at -= 1
            if not taken:
                continue
            step_in_visit = 0
            previous_step = step[chosen[taken - 1]]
            for following in range(taken - 1, -1, -1):
                source = np.uint64(chosen[following])
                target = np.uint64(size)
                step_in_visit += step[source] != previous_step
                previous_step = step[source]
                events[target, ITEM] = item[source]
                events[target, PLACE] = (following << COUNT_BITS | step_in_visit) << TYPE_BITS | event[source]
                ages[target] = min(max(now - time[source], 0) // 1000, FOREVER)
                counts[np.uint32(item[source])] += 1
                size += 1
            visit += 1
    return size


@kernel
def _scatter(events: Array, start: int, end: int, next_free: Array, occurrences: Array) -> None:
    """Enter a run of events under their items."""
    behind = 0
    for at in range(start, end):
        prefetch(next_free, events[np.uint64(min(at + 32, end - 1)), ITEM])
        prefetch(occurrences, next_free[np.uint32(events[np.uint64(min(at + 16, end - 1)), ITEM])])
        item = np.uint32(events[np.uint64(at), ITEM])
        ahead = events[np.uint64(at), PLACE] >> (COUNT_BITS + TYPE_BITS)
        occurrences[np.uint32(next_free[item])] = (at << COUNT_BITS | behind) << COUNT_BITS | ahead
        next_free[item] += 1
        behind = behind + 1 if ahead else 0
