"""The kernels that count pairs.

For one anchor item and one pattern at a time, the events around each of its occurrences are added into an array by
item, and only the top k leave it. Indices in the inner loops are unsigned, which skips Numba's test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, helper, inlined, kernel
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.topk import WORKSPACE, key_code, key_score, select_top
from nextpick.signals.covisit.pair_index import COUNT_MASK, FOREVER, ITEM, KIND_BITS, KIND_MASK, PLACE, Index, unpack

NONE, MAX, SUM, COSINE = range(4)
VARIES = -1.0
# The columns of Lanes.limits. A neighbour's step, less its anchor's, lies from EARLIEST to LATEST.
EARLIEST, LATEST, WINDOW, NORM, TOP = range(5)
_AHEAD = 6  # occurrences between asking for memory and using it


class Lanes(NamedTuple):
    """The patterns of one walk as tables, with the pattern as the first axis."""

    types: Array  # by the anchor's event and the neighbour's
    flat: Array  # by the anchor's event: the weight that all its neighbours get, or VARIES
    distances: Array
    limits: Array
    anchor: Array  # the recency ramp, its slope and the decay rate, by age in seconds; whether length counts


@kernel
def masses(index: Index, anchor: Array, lane: int) -> Array:
    """Each item's total weight as an anchor."""
    mass = np.zeros(len(index.offsets) - 1)
    for item in range(len(mass)):
        for occurrence in range(index.offsets[item], index.offsets[item + 1]):
            first, at, last = unpack(index.occurrences[occurrence])
            mass[item] += _anchor_weight(index.ages, at, last - first + 1, _terms(anchor, lane))
    return mass


@kernel
def walk(
    index: Index, lanes: Lanes, damping: Array, once: bool, first: int, end: int, dense: Array, starts: Array
) -> tuple[Array, Array, Array, Array]:
    """The rows first:end of each pattern's table, as offsets, items, scores and the rows' totals before the cut.

    A pattern's items and scores lie from its entry of `starts`.
    """
    n_items, count, most = len(index.offsets) - 1, len(lanes.limits), 0
    for lane in range(count):
        most = max(most, lanes.limits[lane, TOP])
    offsets, totals = np.zeros((count, end - first + 1), np.int64), np.zeros((count, end - first), np.float32)
    items, scores = np.empty(starts[count], np.int32), np.empty(starts[count], np.float32)
    found = np.empty(n_items + lanes.distances.shape[1], np.uint32)
    keys, workspace = np.empty(2 * most + 64, np.int64), np.empty(WORKSPACE, np.int64)
    for anchor in range(first, end):
        for lane in range(count):  # the later patterns find this anchor's events in cache
            size = _add_up(index, lanes, lane, anchor, once, dense, found)
            dense[anchor], row, norm = 0, anchor - first, lanes.limits[lane, NORM]
            damped = lane if norm == COSINE else -1
            kept, total = _best(dense, found, size, damping, damped, lanes.limits[lane, TOP], keys, workspace)
            scale = total if norm == SUM else 1.0
            if norm == COSINE:
                scale = 1 / damping[lane, anchor]
            elif kept and norm == MAX:
                scale = key_score(keys[0])
            start = starts[lane] + offsets[lane, row]
            for rank in range(kept):
                items[start + rank], scores[start + rank] = key_code(keys[rank]), key_score(keys[rank]) / scale
            offsets[lane, row + 1], totals[lane, row] = offsets[lane, row] + kept, total
    return offsets, items, scores, totals


@helper
def _add_up(index: Index, lanes: Lanes, lane: int, anchor: int, once: bool, dense: Array, found: Array) -> int:
    """Add one anchor's pairs into `dense`, list their items in `found`, and return the length of that list.

    It has repeats, since looking for them would make each pair wait for the last one's memory. If a pair counts `once`,
    the second half of `dense` has its weight so far in this visit.
    """
    events, ages, offsets, occurrences = index
    types, flat, distances, limits, _ = lanes
    earliest, latest, window = limits[lane, EARLIEST], limits[lane, LATEST], limits[lane, WINDOW]
    terms, n_items, reach, size = _terms(lanes.anchor, lane), len(offsets) - 1, distances.shape[1] // 2, 0
    near, own_lane = 12 if window < FOREVER else reach, np.uint64(lane)
    behind, ahead, timed = min(near, -earliest), min(near, latest), window < FOREVER or terms[1] + terms[2] > 0
    for occurrence in range(offsets[anchor], offsets[anchor + 1]):
        first, at, last = unpack(occurrences[np.uint64(min(occurrence + _AHEAD, len(occurrences) - 1))])
        first, last = max(first, at - behind), min(last, at + ahead)
        for coming in (first, (first + at) >> 1, at, (at + last) >> 1, last):
            prefetch(events, 2 * coming)
        if timed:
            prefetch(ages, max(first, at - 6))
            prefetch(ages, min(last, at + 6))
        first, at, last = unpack(occurrences[np.uint64(occurrence)])
        kind = np.uint64(events[np.uint64(at), PLACE] & KIND_MASK)
        if flat[own_lane, kind]:
            own = _anchor_weight(ages, at, last - first + 1, terms)
            low, high = _within_steps(events, first, at, last, earliest, latest)
            if window < FOREVER:
                low, high = _within_time(ages, low, at, high, window)
            shift, size = np.uint64((size if size < n_items else 0) - low), size + max(high + 1 - low, 0)
            if flat[own_lane, kind] != VARIES and not once:
                weight = own * flat[own_lane, kind]
                for other in range(np.uint64(low), np.uint64(high + 1)):
                    found[shift + other] = item = np.uint32(events[other, ITEM])
                    dense[item] += weight
            else:
                centre = reach - _step(events, at)
                for other in range(np.uint64(low), np.uint64(high + 1)):
                    item, place = np.uint32(events[other, ITEM]), events[other, PLACE]
                    apart = np.uint64(centre + (place >> KIND_BITS & COUNT_MASK))
                    weight = own * types[own_lane, kind, np.uint64(place & KIND_MASK)] * distances[own_lane, apart]
                    if once:
                        so_far = dense[n_items + item]
                        dense[n_items + item], weight = max(so_far, weight), max(weight - so_far, np.float32(0))
                    found[shift + other] = item
                    dense[item] += weight
        if once and (occurrence + 1 == offsets[anchor + 1] or unpack(occurrences[occurrence + 1])[0] != first):
            for other in range(first, last + 1):
                dense[n_items + events[other, ITEM]] = 0
    if size < n_items:
        return size
    for every in range(n_items):  # with more pairs than items, it is shorter to list all items
        found[every] = every
    return n_items


@inlined
def _within_steps(events: Array, first: int, at: int, last: int, earliest: int, latest: int) -> tuple[int, int]:
    """A step has at least one event, so the bounds start as if each had one, and move past those that have more."""
    step, low, high = _step(events, at), max(first, at + min(earliest, 0)), min(last, at + max(latest, 0))
    while low > first and _step(events, low - 1) - step >= earliest:
        low -= 1
    while high < last and _step(events, high + 1) - step <= latest:
        high += 1
    while earliest > 0 and low <= high and _step(events, low) == step:
        low += 1
    while latest < 0 and low <= high and _step(events, high) == step:
        high -= 1
    return low, high


@inlined
def _within_time(ages: Array, low: int, at: int, high: int, window: int) -> tuple[int, int]:
    age, oldest, newest = ages[np.uint64(at)], at, at
    while oldest > low and ages[np.uint64(oldest - 1)] - age < window:
        oldest -= 1
    while newest < high and age - ages[np.uint64(newest + 1)] < window:
        newest += 1
    return max(low, oldest), min(high, newest)


@inlined
def _step(events: Array, at: int) -> int:
    return events[np.uint64(at), PLACE] >> KIND_BITS & COUNT_MASK


@inlined
def _terms(anchor: Array, lane: int) -> tuple[float, ...]:
    return anchor[lane, 0], anchor[lane, 1], anchor[lane, 2], anchor[lane, 3]


@inlined
def _anchor_weight(ages: Array, at: int, length: int, terms: tuple[float, ...]) -> Any:
    ramp, slope, decay, by_length = terms
    weight = np.float32(ramp)
    if slope or decay:
        age = ages[np.uint64(at)]
        weight = np.float32(ramp - slope * age) * np.exp2(np.float32(-min(40.0, decay * age)))
    return weight / np.sqrt(np.float32(length)) if by_length else weight


@helper
def _best(
    dense: Array, found: Array, size: int, damping: Array, lane: int, k: int, keys: Array, workspace: Array
) -> tuple[int, float]:
    """Empty `dense` into the best k keys, damped unless the lane is -1. Returns their number, and the sum of all."""
    count: Any = np.int64(0)
    total, floor = 0.0, np.int64(0x7FFFFFFF)  # the highest key with a score of 0
    for at in range(np.uint64(size)):
        item = found[at]
        score, dense[item] = dense[item], 0
        total += score
        if lane >= 0:
            score *= damping[np.uint64(lane), item]
        key = np.int64(np.float32(score).view(np.int32)) << 32 | (0x7FFFFFFF - np.int64(item))  # sort_key, shortened
        keys[np.uint64(count)] = key
        count += key > floor
        if count == 2 * k + 64:
            count = select_top(keys, count, k, False, workspace)
            floor = keys[k - 1]
    return select_top(keys, count, k, True, workspace), total
