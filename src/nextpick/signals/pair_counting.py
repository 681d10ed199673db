"""Item-item tables from patterns, without ever writing pairs out.

Events are indexed by item. For one anchor item at a time, the events around each of its occurrences are added into a
small accumulator with one lane per pattern, and only the top k leave it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nextpick.arrays import Array, inlined, kernel, slices
from nextpick.data.views import Snapshot
from nextpick.executor import distribute, thread_count
from nextpick.prefetch import prefetch
from nextpick.selection import WORKSPACE, key_code, key_score, select_top, sort_key
from nextpick.settings import in_units, milliseconds
from nextpick.signals.pair_index import AGE, FOREVER, ITEM, PLACE, VISIT, Index, build_index
from nextpick.signals.patterns import Pattern, Selection
from nextpick.sparse import Scored

_SHARD_ENTRIES = 4_000_000
_AHEAD = 6  # occurrences between asking for memory and using it
_NONE, _MAX, _SUM, _COSINE = range(4)
_NORMS = {"none": _NONE, "max": _MAX, "sum": _SUM, "cosine": _COSINE, "pair-cosine": _COSINE}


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
        index, group = build_index(snapshot, selection), [patterns[at] for at in members]
        found = _walk_all(index, _lanes(snapshot, group), _damping(snapshot, index, group), selection.once)[0]
        tables.update(zip(members, found, strict=True))
        del index  # before the next is built
    return [tables[at] for at in range(len(patterns))]


def _lanes(snapshot: Snapshot, patterns: Sequence[Pattern]) -> Lanes:
    schema = snapshot.schema
    span = 1.0
    if any(pattern.recency for pattern in patterns):
        span = max(1.0, float(snapshot.age.max(initial=0)) * schema.unit / 1000)
    rates = [1000 / (in_units(p.half_life, schema.unit) * schema.unit) if p.half_life else 0.0 for p in patterns]
    return Lanes(
        np.stack([pattern.type_table(schema) for pattern in patterns], axis=-1, dtype=np.float32),
        np.stack([pattern.distance_table() for pattern in patterns], axis=-1, dtype=np.float32),
        np.array([min(milliseconds(p.window) // 1000, FOREVER) if p.window else FOREVER for p in patterns], np.int32),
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
    mass = _masses(index.events, index.runs, index.visit_scale, lanes.anchor, lanes.by_length, snapshot.n_items).T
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
        offsets, items, scores, totals = _walk(
            index.events, index.offsets, index.occurrences, index.visit_scale, *lanes, damping, once, *limits
        )
        rows = zip(offsets, items, scores, strict=True)
        return [
            Scored(ends, found[: ends[-1]].copy(), values[: ends[-1]].copy()) for ends, found, values in rows
        ], totals

    size = min(_SHARD_ENTRIES // (int(lanes.tops.max()) * len(lanes.tops)), n_items // (8 * thread_count()))
    tables, totals = zip(*distribute(walk, slices(n_items, max(size, 64))), strict=True)
    return [Scored.concat(parts) for parts in zip(*tables, strict=True)], np.concatenate(totals, axis=1)


@inlined
def _anchor_weight(lane: int, age: int, visit: int, visit_scale: Array, anchor: Array, by_length: Array) -> Any:
    weight = anchor[0, lane] - anchor[1, lane] * age
    if anchor[2, lane]:
        weight *= np.exp2(np.float32(-min(40.0, anchor[2, lane] * age)))
    if by_length[lane]:
        weight *= visit_scale[visit]
    return np.float32(weight)


@kernel
def _masses(events: Array, runs: Array, visit_scale: Array, anchor: Array, by_length: Array, n_items: int) -> Array:
    mass = np.zeros((n_items, len(by_length)), np.float64)
    for run in range(len(runs)):
        for at in range(runs[run, 0], runs[run, 1]):
            item, age, visit = events[at, ITEM], events[at, AGE], events[at, VISIT]
            for lane in range(len(by_length)):
                mass[item, lane] += _anchor_weight(lane, age, visit, visit_scale, anchor, by_length)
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
    """Offsets, items, scores and row totals for the anchors first:end, each with the pattern as its first axis.

    Indices in the inner loops are unsigned, which skips Numba's test for negative ones.
    """
    n_items, lanes, reach, top = len(item_offsets) - 1, len(tops), len(distances) // 2, 0
    for lane in range(lanes):
        top = max(top, tops[lane])
    offsets, totals = np.zeros((lanes, end - first + 1), np.int64), np.zeros((lanes, end - first), np.float32)
    items, scores = np.empty((lanes, (end - first) * top), np.int32), np.empty((lanes, (end - first) * top), np.float32)
    found, keys = np.empty(n_items + 1, np.uint32), np.empty(n_items, np.int64)
    sums, weights = np.empty((n_items, lanes), np.float32), np.empty(lanes, np.float32)
    counted, counted_in = np.empty((n_items, lanes), np.float32), np.empty(n_items, np.int32)
    # A lone pattern adds straight into an array by item. Several go through a slot, so that their rows stay in cache.
    lone = lanes == 1 and not once
    dense, slot = np.zeros(n_items if lone else 0, np.float32), np.zeros(0 if lone else n_items, np.uint32)
    one: Any = np.uint64(1)
    workspace = np.empty(WORKSPACE, np.int64)
    for anchor in range(first, end):
        size = np.uint64(0)
        for occurrence in range(item_offsets[anchor], item_offsets[anchor + 1]):
            coming = 4 * np.int64(occurrences[min(occurrence + _AHEAD, len(occurrences) - 1)])
            for shift in range(-32, 48, 16):
                prefetch(events, coming + shift)
            x = np.uint64(occurrences[occurrence])
            age, step, visit = events[x, AGE], events[x, PLACE] >> 5, events[x, VISIT]
            own_kind = np.uint64(events[x, PLACE] & 31)
            for lane in range(lanes):
                weights[lane] = _anchor_weight(lane, age, visit, visit_scale, anchor_terms, by_length)
            lone_weight = weights[0]
            for side in range(-1, 2, 2):
                y, furthest = np.uint64(np.int64(x) + side), behind if side < 0 else ahead
                while events[y, VISIT] == visit:
                    gap, distance = abs(events[y, AGE] - age), (events[y, PLACE] >> 5) - step
                    if gap >= window or abs(distance) > furthest:
                        break
                    other, kind = np.uint32(events[y, ITEM]), np.uint64(events[y, PLACE] & 31)
                    y, apart = np.uint64(np.int64(y) + side), np.uint64(reach + distance)
                    if lone:
                        weight, before = lone_weight * types[own_kind, kind, 0] * distances[apart, 0], dense[other]
                        found[size], dense[other] = other, before + weight
                        size += np.uint64((before == 0) & (weight > 0))
                        continue
                    if slot[other] == 0:
                        found[size], counted_in[size] = other, -1
                        for lane in range(np.uint64(lanes)):
                            sums[size, lane] = 0
                        size += one
                        slot[other] = size
                    at = slot[other] - one
                    for lane in range(np.uint64(lanes)):
                        weight = weights[lane] * types[own_kind, kind, lane] * distances[apart, lane]
                        weight *= np.float32(gap < windows[lane])
                        if once:
                            before = counted[at, lane] if counted_in[at] == visit else np.float32(0)
                            counted[at, lane] = max(before, weight)
                            weight = max(weight - before, np.float32(0))
                        sums[at, lane] += weight
                    if once:
                        counted_in[at] = visit
        for at in range(size):
            if lone:
                sums[at, 0], dense[found[at]] = dense[found[at]], 0
            else:
                slot[found[at]] = 0
        for lane in range(lanes):
            count, total = np.int64(0), 0.0
            for at in range(size):
                score = sums[at, lane]
                if score > 0 and found[at] != anchor:
                    total += score
                    if norms[lane] == _COSINE:
                        score *= damping[lane, anchor] * damping[lane, found[at]]
                    keys[count] = sort_key(score, np.int32(found[at]))  # type: ignore[arg-type]
                    count += 1
            kept = select_top(keys, count, tops[lane], True, workspace)  # type: ignore[arg-type]
            start = offsets[lane, anchor - first]
            scale = total if norms[lane] == _SUM else 1.0
            if kept and norms[lane] == _MAX:
                scale = key_score(keys[0])
            for rank in range(kept):
                items[lane, start + rank], scores[lane, start + rank] = (
                    key_code(keys[rank]),
                    key_score(keys[rank]) / scale,
                )
            offsets[lane, anchor - first + 1], totals[lane, anchor - first] = start + kept, total
    return offsets, items, scores, totals
