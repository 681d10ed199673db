"""The kernels that count pairs.

For one anchor item and one pattern at a time, the events around each of its occurrences are added into an array by
item, and only the top k leave it. Indices in the inner loops are unsigned, which skips Numba's test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, helper, inlined, kernel
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.topk import WORKSPACE, buffer_size, key_code, key_score, select_top
from nextpick.signals.covisit.pair_index import COUNT_MASK, FOREVER, ITEM, PLACE, TYPE_BITS, TYPE_MASK, Index, unpack

NONE, MAX, SUM, COSINE = range(4)
VARIES = -1.0
# The columns of PatternTables.limits. A neighbour's step, less its anchor's, lies from EARLIEST to LATEST.
EARLIEST, LATEST, WINDOW, NORM, TOP = range(5)
_AHEAD = 6  # occurrences between asking for memory and using it


class PatternTables(NamedTuple):
    """The patterns of one walk as arrays, with the pattern as the first axis."""

    type_weights: Array  # by the anchor's event and the neighbour's
    even_weights: Array  # by the anchor's event: the weight that all its neighbours get, or VARIES
    distance_weights: Array  # by the neighbour's distance in steps, with 0 in the middle
    limits: Array
    anchor_terms: Array  # the recency ramp, its slope and the decay rate, by age in seconds; whether length counts


@kernel
def masses(index: Index, tables: PatternTables, pattern: int) -> Array:
    """Each item's total weight as an anchor in the `index`, for the `pattern` with this number in the `tables`."""
    terms = _terms(tables.anchor_terms, pattern)
    mass = np.zeros(len(index.offsets) - 1)
    for item in range(len(mass)):
        for occurrence in range(index.offsets[item], index.offsets[item + 1]):
            first, at, last = unpack(index.occurrences[occurrence])
            mass[item] += _anchor_weight(index.ages, at, last - first + 1, terms)
    return mass


@kernel
def walk(
    index: Index, tables: PatternTables, damping: Array, once: bool, first: int, end: int, dense: Array, starts: Array
) -> tuple[Array, Array, Array, Array]:
    """Some rows of each pattern's table.

    Args:
        index: The selected events.
        tables: The patterns.
        damping: [patterns, items]: each item's factor, for the patterns that are cosines.
        once: Whether a pair counts once in a visit.
        first: The first anchor item.
        end: The anchor item after the last.
        dense: float32 zeros, one for each item or with `once` two. They are left zero.
        starts: Where each pattern's items and scores are to start, and last their whole length.

    Returns:
        The offsets by pattern, the items, the scores, and [patterns, rows] of totals before the cut.
    """
    n_items = len(index.offsets) - 1
    patterns = len(tables.limits)
    largest_top = 0
    for pattern in range(patterns):
        largest_top = max(largest_top, tables.limits[pattern, TOP])
    offsets = np.zeros((patterns, end - first + 1), np.int64)
    totals = np.zeros((patterns, end - first), np.float32)
    items = np.empty(starts[patterns], np.int32)
    scores = np.empty(starts[patterns], np.float32)
    touched = np.empty(n_items + tables.distance_weights.shape[1], np.uint32)
    keys = np.empty(buffer_size(largest_top), np.int64)
    workspace = np.empty(WORKSPACE, np.int64)

    for anchor in range(first, end):
        row = anchor - first
        for pattern in range(patterns):  # the later patterns find this anchor's events in cache
            size = _add_up(index, tables, pattern, anchor, once, dense, touched)
            dense[anchor] = 0  # no item is its own neighbour
            norm = tables.limits[pattern, NORM]
            damped = pattern if norm == COSINE else -1
            kept, total = _best(dense, touched, size, damping, damped, tables.limits[pattern, TOP], keys, workspace)
            scale = total if norm == SUM else 1.0
            if norm == COSINE:
                scale = 1 / damping[pattern, anchor]
            elif kept and norm == MAX:
                scale = key_score(keys[0])
            start = starts[pattern] + offsets[pattern, row]
            for rank in range(kept):
                items[start + rank] = key_code(keys[rank])
                scores[start + rank] = key_score(keys[rank]) / scale
            offsets[pattern, row + 1] = offsets[pattern, row] + kept
            totals[pattern, row] = total
    return offsets, items, scores, totals


@helper
def _add_up(
    index: Index, tables: PatternTables, pattern: int, anchor: int, once: bool, dense: Array, touched: Array
) -> int:
    """Add one anchor's pairs into `dense`, list their items in `touched`, and return the length of that list.

    It has repeats, since looking for them would make each pair wait for the last one's memory. If a pair counts `once`,
    the second half of `dense` has its weight so far in this visit.
    """
    events, ages, offsets, occurrences = index
    type_weights, even_weights, distance_weights, limits, anchor_terms = tables
    earliest = limits[pattern, EARLIEST]
    latest = limits[pattern, LATEST]
    window = limits[pattern, WINDOW]
    terms = _terms(anchor_terms, pattern)
    n_items = len(offsets) - 1
    reach = distance_weights.shape[1] // 2
    table_row = np.uint64(pattern)
    likely_reach = 12 if window < FOREVER else reach
    fetch_behind = min(likely_reach, -earliest)
    fetch_ahead = min(likely_reach, latest)
    reads_ages = window < FOREVER or terms[1] + terms[2] > 0

    size = 0
    for occurrence in range(offsets[anchor], offsets[anchor + 1]):
        coming = occurrences[np.uint64(min(occurrence + _AHEAD, len(occurrences) - 1))]
        _fetch_around(events, ages, coming, fetch_behind, fetch_ahead, reads_ages)
        first, at, last = unpack(occurrences[np.uint64(occurrence)])
        anchor_type = np.uint64(events[np.uint64(at), PLACE] & TYPE_MASK)
        even_weight = even_weights[table_row, anchor_type]
        if even_weight:
            anchor_weight = _anchor_weight(ages, at, last - first + 1, terms)
            low, high = _within_steps(events, first, at, last, earliest, latest)
            if window < FOREVER:
                low, high = _within_time(ages, low, at, high, window)
            shift = np.uint64((size if size < n_items else 0) - low)  # a full list is given up, and written over
            size += max(high + 1 - low, 0)
            if even_weight != VARIES and not once:
                weight = anchor_weight * even_weight
                for other in range(np.uint64(low), np.uint64(high + 1)):
                    item = np.uint32(events[other, ITEM])
                    touched[shift + other] = item
                    dense[item] += weight
            else:
                centre = reach - _step(events, at)
                for other in range(np.uint64(low), np.uint64(high + 1)):
                    item = np.uint32(events[other, ITEM])
                    place = events[other, PLACE]
                    apart = np.uint64(centre + (place >> TYPE_BITS & COUNT_MASK))
                    type_weight = type_weights[table_row, anchor_type, np.uint64(place & TYPE_MASK)]
                    weight = anchor_weight * type_weight * distance_weights[table_row, apart]
                    if once:
                        so_far = dense[n_items + item]
                        dense[n_items + item] = max(so_far, weight)
                        weight = max(weight - so_far, np.float32(0))
                    touched[shift + other] = item
                    dense[item] += weight
        if once and (occurrence + 1 == offsets[anchor + 1] or unpack(occurrences[occurrence + 1])[0] != first):
            for other in range(first, last + 1):  # the visit is done
                dense[n_items + events[other, ITEM]] = 0
    if size < n_items:
        return size
    for code in range(n_items):  # with more pairs than items, it is shorter to list all items
        touched[code] = code
    return n_items


@inlined
def _fetch_around(events: Array, ages: Array, occurrence: int, behind: int, ahead: int, with_ages: bool) -> None:
    """Start loading the events on either side of an occurrence."""
    first, at, last = unpack(occurrence)
    first = max(first, at - behind)
    last = min(last, at + ahead)
    for position in (first, (first + at) >> 1, at, (at + last) >> 1, last):
        prefetch(events, 2 * position)
    if with_ages:
        prefetch(ages, max(first, at - 6))
        prefetch(ages, min(last, at + 6))


@inlined
def _within_steps(events: Array, first: int, at: int, last: int, earliest: int, latest: int) -> tuple[int, int]:
    """A step has at least one event, so the bounds start as if each had one, and move past those that have more."""
    step = _step(events, at)
    low = max(first, at + min(earliest, 0))
    high = min(last, at + max(latest, 0))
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
    age = ages[np.uint64(at)]
    oldest = at
    newest = at
    while oldest > low and ages[np.uint64(oldest - 1)] - age < window:
        oldest -= 1
    while newest < high and age - ages[np.uint64(newest + 1)] < window:
        newest += 1
    return max(low, oldest), min(high, newest)


@inlined
def _step(events: Array, at: int) -> int:
    return events[np.uint64(at), PLACE] >> TYPE_BITS & COUNT_MASK


@inlined
def _terms(anchor_terms: Array, pattern: int) -> tuple[float, ...]:
    return anchor_terms[pattern, 0], anchor_terms[pattern, 1], anchor_terms[pattern, 2], anchor_terms[pattern, 3]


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
    dense: Array, touched: Array, size: int, damping: Array, pattern: int, k: int, keys: Array, workspace: Array
) -> tuple[int, float]:
    """Empty `dense` into the best k keys, damped unless the pattern is -1. Returns their number, and the sum of all."""
    count: Any = np.int64(0)
    total = 0.0
    floor = np.int64(0x7FFFFFFF)  # the highest key with a score of 0
    for at in range(np.uint64(size)):
        item = touched[at]
        score = dense[item]
        dense[item] = 0
        total += score
        if pattern >= 0:
            score *= damping[np.uint64(pattern), item]
        key = np.int64(np.float32(score).view(np.int32)) << 32 | (0x7FFFFFFF - np.int64(item))  # sort_key, shortened
        keys[np.uint64(count)] = key
        count += key > floor
        if count == buffer_size(k):
            count = select_top(keys, count, k, False, workspace)
            floor = keys[k - 1]
    return select_top(keys, count, k, True, workspace), total
