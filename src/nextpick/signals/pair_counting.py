"""Item-item tables from patterns, without ever writing pairs out.

Events are indexed by item. For one anchor item at a time, the events around each of its occurrences are added into a
small accumulator with one lane per pattern, and only the top k leave it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.arrays import Array, kernel, offsets_of
from nextpick.data.views import Snapshot
from nextpick.executor import map_shards, slices, thread_count
from nextpick.settings import DAY, in_units, milliseconds
from nextpick.signals.patterns import Pattern, Selection
from nextpick.sparse import Scored, key_code, select_top, sort_key

# The int32 fields of a packed event. AGE is in seconds; PLACE is its step << 5 | its event type.
ITEM, AGE, PLACE, VISIT = range(4)
_FOREVER = 2**31 - 1
_SHARD_ENTRIES = 4_000_000
_NONE, _MAX, _SUM, _COSINE = range(4)
_NORMS = {"none": _NONE, "max": _MAX, "sum": _SUM, "cosine": _COSINE, "pair-cosine": _COSINE}


class Index(NamedTuple):
    events: Array  # [events + 2, 4], between two sentinels that belong to no visit
    offsets: Array  # by item, into `occurrences`
    occurrences: Array
    visit_scale: Array  # one over the root of each visit's length


class Lanes(NamedTuple):
    """The patterns of one walk as tables, with the pattern as the last axis."""

    types: Array
    distances: Array
    windows: Array
    anchor: Array  # [3, patterns]: the recency ramp, its slope and the decay rate, by age in seconds
    by_length: Array
    norms: Array
    tops: Array


def count_pairs(snapshot: Snapshot, patterns: Sequence[Pattern]) -> list[Scored]:
    """One table per pattern, with a row for every item, best neighbour first."""
    groups: dict[Selection, list[int]] = {}
    for at, pattern in enumerate(patterns):
        groups.setdefault(pattern.selection, []).append(at)
    tables: dict[int, Scored] = {}
    for selection, members in groups.items():
        index, group = _index(snapshot, selection), [patterns[at] for at in members]
        found = _walk_all(index, _lanes(snapshot, group), _damping(snapshot, index, group), selection.once)[0]
        tables.update(zip(members, found, strict=True))
    return [tables[at] for at in range(len(patterns))]


def _index(snapshot: Snapshot, selection: Selection) -> Index:
    log, schema = snapshot.log, snapshot.schema
    now = np.full(log.rows, snapshot.now) if schema.calendar else log.last(log.time) + DAY
    oldest = round(in_units(selection.recent, schema.unit) * schema.unit) if selection.recent else 2**62
    gap = milliseconds(selection.visit_gap) if selection.visit_gap else 2**62
    events, counts, visit_scale = _pack(
        *(log.offsets, log.item, log.time, log.event, log.step, now, schema.mask(selection.events)),
        *(oldest, gap, selection.distinct, selection.last, snapshot.n_items),
    )
    offsets = offsets_of(counts)
    return Index(events, offsets, _occurrences(events, offsets), visit_scale)


def _lanes(snapshot: Snapshot, patterns: Sequence[Pattern]) -> Lanes:
    schema = snapshot.schema
    span = 1.0
    if any(pattern.recency for pattern in patterns):
        span = max(1.0, float(snapshot.age.max(initial=0)) * schema.unit / 1000)
    rates = [1000 / (in_units(p.half_life, schema.unit) * schema.unit) if p.half_life else 0.0 for p in patterns]
    return Lanes(
        np.stack([pattern.type_table(schema) for pattern in patterns], axis=-1, dtype=np.float32),
        np.stack([pattern.distance_table() for pattern in patterns], axis=-1, dtype=np.float32),
        np.array([min(milliseconds(p.window) // 1000, _FOREVER) if p.window else _FOREVER for p in patterns], np.int32),
        np.array([[1 + p.recency for p in patterns], [p.recency / span for p in patterns], rates], np.float64),
        np.array([pattern.inverse_root_length for pattern in patterns]),
        np.array([_NORMS[pattern.normalize] for pattern in patterns]),
        np.array([pattern.top for pattern in patterns]),
    )


def _damping(snapshot: Snapshot, index: Index, patterns: Sequence[Pattern]) -> Array:
    """[patterns, items]: one over the root of each item's weight, for the cosines."""
    by_pairs = [at for at, pattern in enumerate(patterns) if pattern.normalize == "pair-cosine"]
    if not any(pattern.normalize.endswith("cosine") for pattern in patterns):
        return np.ones((len(patterns), 0), np.float32)
    lanes = _lanes(snapshot, patterns)
    mass = _masses(index.events, index.visit_scale, lanes.anchor, lanes.by_length, snapshot.n_items).T
    if by_pairs:
        plain = _lanes(snapshot, [patterns[at].unweighted(snapshot.schema) for at in by_pairs])
        totals = _walk_all(index, plain, np.ones((len(by_pairs), 0), np.float32), patterns[0].once)[1]
        mass[by_pairs] = np.maximum(totals, 1)
    return np.ascontiguousarray(np.where(mass > 0, mass, 1) ** -0.5, np.float32)


def _walk_all(index: Index, lanes: Lanes, damping: Array, once: bool) -> tuple[list[Scored], Array]:
    """The tables, and [patterns, items] of each row's total before the cut."""
    n_items, reach = len(index.offsets) - 1, len(lanes.distances) // 2
    used = np.flatnonzero(lanes.distances.any(axis=1)) - reach
    behind, ahead = (int(-used.min()), int(used.max())) if len(used) else (-1, -1)

    def walk(anchors: slice) -> tuple[list[Scored], Array]:
        limits = anchors.start, anchors.stop, behind, ahead, int(lanes.windows.max())
        offsets, items, scores, totals = _walk(*index, *lanes, damping, once, *limits)
        rows = zip(offsets, items, scores, strict=True)
        return [
            Scored(ends, found[: ends[-1]].copy(), values[: ends[-1]].copy()) for ends, found, values in rows
        ], totals

    size = min(_SHARD_ENTRIES // (int(lanes.tops.max()) * len(lanes.tops)), n_items // (8 * thread_count()))
    tables, totals = zip(*map_shards(walk, slices(n_items, max(size, 64))), strict=True)
    return [Scored.concat(parts) for parts in zip(*tables, strict=True)], np.concatenate(totals, axis=1)


@kernel
def _pack(
    offsets: Array,
    item: Array,
    time: Array,
    event: Array,
    step: Array,
    now: Array,
    wanted: Array,
    oldest: int,
    gap: int,
    distinct: bool,
    last: int,
    n_items: int,
) -> tuple[Array, Array, Array]:
    """The selected events, their count by item, and each visit's scale. Untouched room costs no memory."""
    events, visit_scale = np.empty((len(item) + 2, 4), np.int32), np.empty(len(item) + 1, np.float32)
    counts, met, chosen = np.zeros(n_items, np.int32), np.zeros(n_items, np.int32), np.empty(last, np.int64)
    size, visit = 1, 0
    for row in range(len(offsets) - 1):
        at = offsets[row + 1] - 1
        while at >= offsets[row] and now[row] - time[at] <= oldest:
            taken, opened = 0, False
            while not opened and now[row] - time[at] <= oldest:
                if taken < last and wanted[event[at]] and not (distinct and met[item[at]] == visit + 1):
                    if distinct:
                        met[item[at]] = visit + 1
                    chosen[taken] = at
                    taken += 1
                opened = at == offsets[row] or time[at] - time[at - 1] > gap
                at -= 1
            place = 0
            for back in range(taken - 1, -1, -1):
                source = chosen[back]
                place += back < taken - 1 and step[source] != step[chosen[back + 1]]
                events[size, ITEM], events[size, AGE] = item[source], min((now[row] - time[source]) // 1000, _FOREVER)
                events[size, PLACE], events[size, VISIT] = place << 5 | event[source], visit
                counts[item[source]] += 1
                size += 1
            if taken:
                visit_scale[visit] = taken**-0.5
                visit += 1
    events[0, VISIT] = events[size, VISIT] = -1
    return events[: size + 1], counts, visit_scale[:visit]


@kernel
def _occurrences(events: Array, offsets: Array) -> Array:
    place, occurrences = offsets.copy(), np.empty(len(events) - 2, np.int32)
    for at in range(1, len(events) - 1):
        occurrences[place[events[at, ITEM]]] = at
        place[events[at, ITEM]] += 1
    return occurrences


@kernel
def _anchor_weights(weights: Array, age: int, visit: int, visit_scale: Array, anchor: Array, by_length: Array) -> None:
    for lane in range(len(weights)):
        weight = anchor[0, lane] - anchor[1, lane] * age
        if anchor[2, lane]:
            weight *= np.exp2(np.float32(-min(40.0, anchor[2, lane] * age)))
        weights[lane] = weight * visit_scale[visit] if by_length[lane] else weight


@kernel
def _masses(events: Array, visit_scale: Array, anchor: Array, by_length: Array, n_items: int) -> Array:
    mass, weights = np.zeros((n_items, len(by_length)), np.float64), np.empty(len(by_length), np.float32)
    for at in range(1, len(events) - 1):
        _anchor_weights(weights, events[at, AGE], events[at, VISIT], visit_scale, anchor, by_length)
        for lane in range(len(weights)):
            mass[events[at, ITEM], lane] += weights[lane]
    return mass


@kernel
def _walk(
    events: Array,
    item_offsets: Array,
    occurrences: Array,
    visit_scale: Array,
    types: Array,
    distances: Array,
    windows: Array,
    anchor_terms: Array,
    by_length: Array,
    norms: Array,
    tops: Array,
    damping: Array,
    once: bool,
    first: int,
    end: int,
    behind: int,
    ahead: int,
    window: int,
) -> tuple[Array, Array, Array, Array]:
    """Offsets, items, scores and row totals for the anchors first:end, each with the pattern as its first axis."""
    n_items, lanes, reach, top = len(item_offsets) - 1, len(tops), len(distances) // 2, 0
    for lane in range(lanes):
        top = max(top, tops[lane])
    offsets, totals = np.zeros((lanes, end - first + 1), np.int64), np.zeros((lanes, end - first), np.float32)
    items, scores = np.empty((lanes, (end - first) * top), np.int32), np.empty((lanes, (end - first) * top), np.float32)
    slot, found, keys = np.zeros(n_items, np.int32), np.empty(n_items, np.int32), np.empty(n_items, np.int64)
    sums, weights = np.empty((n_items, lanes), np.float32), np.empty(lanes, np.float32)
    counted, counted_in = np.empty((n_items, lanes), np.float32), np.empty(n_items, np.int32)
    for anchor in range(first, end):
        size = 0
        for occurrence in range(item_offsets[anchor], item_offsets[anchor + 1]):
            x = np.int64(occurrences[occurrence])
            age, place, visit = events[x, AGE], events[x, PLACE], events[x, VISIT]
            _anchor_weights(weights, age, visit, visit_scale, anchor_terms, by_length)
            for side in range(-1, 2, 2):
                y, furthest = x + side, behind if side < 0 else ahead
                while events[y, VISIT] == visit:
                    gap, distance = abs(events[y, AGE] - age), (events[y, PLACE] >> 5) - (place >> 5)
                    if gap >= window or abs(distance) > furthest:
                        break
                    other, kind = events[y, ITEM], events[y, PLACE] & 31
                    y += side
                    if other == anchor:
                        continue
                    at = slot[other] - 1
                    if at < 0:
                        at, size = size, size + 1
                        slot[other], found[at], counted_in[at] = size, other, -1
                        for lane in range(lanes):
                            sums[at, lane] = 0
                    for lane in range(lanes):
                        weight = weights[lane] * types[place & 31, kind, lane] * distances[reach + distance, lane]
                        weight *= np.float32(gap < windows[lane])
                        if once:
                            before = counted[at, lane] if counted_in[at] == visit else np.float32(0)
                            counted[at, lane] = max(before, weight)
                            weight = max(weight - before, np.float32(0))
                        sums[at, lane] += weight
                    if once:
                        counted_in[at] = visit
        for lane in range(lanes):
            count, total = np.int64(0), 0.0
            for at in range(size):
                if sums[at, lane] > 0:
                    total += sums[at, lane]
                    if norms[lane] == _COSINE:
                        sums[at, lane] *= damping[lane, anchor] * damping[lane, found[at]]
                    keys[count] = sort_key(sums[at, lane], found[at])
                    count += 1
            kept, start = select_top(keys, count, tops[lane]), offsets[lane, anchor - first]  # type: ignore[arg-type]
            scale = total if norms[lane] == _SUM else 1.0
            if kept and norms[lane] == _MAX:
                scale = sums[slot[key_code(keys[0])] - 1, lane]
            for rank in range(kept):
                other = key_code(keys[rank])
                items[lane, start + rank], scores[lane, start + rank] = other, sums[slot[other] - 1, lane] / scale
            offsets[lane, anchor - first + 1], totals[lane, anchor - first] = start + kept, total
        for at in range(size):
            slot[found[at]] = 0
    return offsets, items, scores, totals
