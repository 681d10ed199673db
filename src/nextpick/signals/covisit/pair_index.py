"""The selected events, packed tightly and indexed by item."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, inlined, kernel, offsets_of, runs_of
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.sparse import add_totals
from nextpick.runtime.executor import distribute, thread_count
from nextpick.runtime.memory import working_memory
from nextpick.runtime.spill import Filler
from nextpick.signals.covisit.patterns import EventSelection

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
_SMALLEST_BAND = 500_000  # occurrences
_BYTES_IN_FLIGHT = 64  # for each occurrence of a band and each thread
_BLOCK = 4096  # events
_AHEAD = 16  # events between asking for memory and using it


class Index(NamedTuple):
    """The selected events, visit by visit, and where each item occurs among them."""

    events: Array  # [events, 2]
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
    """A `EventSelection` in the kernel's terms."""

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


def build_index(snapshot: Snapshot, selection: EventSelection) -> Index:
    """Index the events of the `snapshot` that the `selection` keeps."""
    events = Filler(snapshot.n_events, np.int32, width=(2,))
    ages = Filler(snapshot.n_events, np.int32)
    counts = np.zeros(snapshot.n_items)
    for part_events, part_ages in distribute(partial(_packed, snapshot, selection), snapshot.partitions):
        events.add(part_events)
        ages.add(part_ages)
        add_totals(counts, np.ascontiguousarray(part_events[:, ITEM]))
    offsets = offsets_of(counts.astype(np.int64))

    # Each band of items takes a pass over the events, so there are as few as the threads and the memory allow.
    threads = thread_count()
    band_size = min(max(events.size // threads + 1, _SMALLEST_BAND), working_memory() // (_BYTES_IN_FLIGHT * threads))
    occurrences = Filler(events.size, np.int64)
    for band in distribute(partial(_occurrences, events.filled, offsets), runs_of(offsets, band_size)):
        occurrences.add(band)
    return Index(events.filled, ages.filled, offsets, occurrences.filled)


def _packed(snapshot: Snapshot, selection: EventSelection, users: slice) -> tuple[Array, Array]:
    """The selected events of some users, and their ages."""
    part = snapshot.part(users)
    log = part.log
    columns = _Columns(log.item, log.time, log.event, log.step)
    events = np.empty((len(log), 2), np.int32)
    ages = np.empty(len(log), np.int32)
    size = _pack(log.offsets, part.nows, columns, _filter_of(selection, part.schema), events, ages, part.n_items)
    return events[:size], ages[:size]


def _occurrences(events: Array, offsets: Array, band: slice) -> Array:
    next_free = offsets[band] - offsets[band.start]
    occurrences = np.empty(offsets[band.stop] - offsets[band.start], np.int64)
    _scatter(events, band.start, next_free, occurrences)
    return occurrences


def _filter_of(selection: EventSelection, schema: Schema) -> _Filter:
    max_age = _NO_LIMIT
    if selection.recent:
        max_age = round(in_units(selection.recent, schema.unit) * schema.unit)
    visit_gap = milliseconds(selection.visit_gap) if selection.visit_gap else _NO_LIMIT
    return _Filter(schema.mask(selection.events), max_age, visit_gap, selection.distinct, selection.last)


@kernel
def _pack(
    offsets: Array, nows: Array, columns: _Columns, event_filter: _Filter, events: Array, ages: Array, n_items: int
) -> int:
    """Write some users' selected events and their ages, and return how many there are."""
    item, time, event, step = columns
    event_types, max_age, visit_gap, distinct, last = event_filter
    last_visit_of_item = np.zeros(n_items if distinct else 0, np.int32)
    chosen = np.empty(last, np.int64)  # a visit's events, newest first
    size = 0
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
                size += 1
            visit += 1
    return size


@kernel
def _scatter(events: Array, first_item: int, next_free: Array, occurrences: Array) -> None:
    """Enter the events of a band of items under those items. Each block's are picked out first, with no branch."""
    items = np.zeros(_BLOCK + 2 * _AHEAD, np.uint32)
    picked = np.empty(_BLOCK, np.int64)
    behind = 0
    for start in range(0, len(events), _BLOCK):
        count = np.uint64(0)
        for at in range(start, min(start + _BLOCK, len(events))):
            item = np.uint32(events[np.uint64(at), ITEM] - first_item)
            ahead = events[np.uint64(at), PLACE] >> (COUNT_BITS + TYPE_BITS)
            items[count] = item
            picked[count] = (at << COUNT_BITS | behind) << COUNT_BITS | ahead
            count += np.uint64(item < len(next_free))
            behind = (behind + 1) * (ahead != 0)
        items[count] = 0  # it is looked up ahead, and may not be of the band
        for at in range(np.int64(count)):
            prefetch(next_free, items[at + 2 * _AHEAD])
            prefetch(occurrences, next_free[items[at + _AHEAD]])
            occurrences[np.uint64(next_free[items[at]])] = picked[at]
            next_free[items[at]] += 1
