"""Kernels over scored lists: the top k, sums of table rows, and look-ups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, Ragged, helper, inlined, kernel, offsets_of, positions_in_rows, scratch
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.topk import WORKSPACE, key_code, key_score, select_top, sort_key

EVERYTHING = np.zeros(0, np.bool_)  # the mask of a kernel that allows all items
_UNBLOCKED = Ragged.empty(0)
_AHEAD = 6  # table rows between asking for memory and using it


class Scored(NamedTuple):
    """One list of distinct items per row, each with a score: a table of neighbours, or proposals for queries."""

    offsets: Array  # int64, rows + 1
    items: Array  # int32
    scores: Array  # float32

    @classmethod
    def concat(cls, parts: Sequence["Scored"]) -> "Scored":
        lists = Ragged.concat([part.lists for part in parts])
        return cls(lists.offsets, lists.values, np.concatenate([part.scores for part in parts]))

    @property
    def lists(self) -> Ragged:
        return Ragged(self.offsets, self.items)

    def part(self, rows: slice) -> "Scored":
        first, last = self.offsets[rows.start], self.offsets[rows.stop]
        return Scored(self.offsets[rows.start : rows.stop + 1] - first, self.items[first:last], self.scores[first:last])

    def top(self, k: int | Array, allowed: Array | None = None, blocked: Ragged | None = None) -> "Scored":
        """Each row's best k, best first; ties go to the lower code.

        `allowed` is a mask by item, and `blocked` has an ascending list for each row.
        """
        limits, mask = np.array(k, np.int64, ndmin=1), EVERYTHING if allowed is None else allowed
        return Scored(*_top(*self, limits, mask, *(blocked or _UNBLOCKED)))

    def summed(self, width: int) -> "Scored":
        """From lists with repeated items, each item once with its total. Zero scores and negative codes drop out."""
        return Scored(*_item_sums(*self, scratch(width)))

    def lookup(self, wanted: Ragged, width: int, missing: float = 0.0) -> Array:
        """The score of each wanted item in its row. All codes are below `width`."""
        return _lookup(*self, *wanted, scratch(width), missing)


def sparse_matmul(rows: Scored, table: Scored, width: int) -> Scored:
    """The sparse product: for each row, the sum of its items' table rows, weighted by its scores. Zeros drop out."""
    return Scored(*_sparse_matmul(*rows, *table, width, scratch(width).view(np.float32)))


def grouped(row: Array, items: Array, scores: Array, rows: int) -> Scored:
    """Entries gathered by row, keeping their order."""
    offsets = offsets_of(totals(row, None, rows))
    order = counting_order(row, offsets)
    return Scored(offsets, items[order].astype(np.int32, copy=False), scores[order].astype(np.float32, copy=False))


def totals(keys: Array, weights: Array | None, size: int) -> Array:
    """np.bincount for int32 keys, which would first copy both arrays at twice their size."""
    if weights is None:
        return _totals(keys, np.zeros(0, np.float32), size).astype(np.int64)
    return _totals(keys, weights.astype(np.float32, copy=False), size)


@kernel
def _totals(keys: Array, weights: Array, size: int) -> Array:
    sums = np.zeros(size)
    for at in range(len(keys)):
        sums[keys[at]] += weights[at] if len(weights) else 1.0
    return sums


@kernel
def counting_order(keys: Array, offsets: Array) -> Array:
    """A stable argsort of int32 keys in linear time, given where each key's run starts."""
    place = offsets.copy()
    order = np.empty(len(keys), np.int32)
    for at in range(len(keys)):
        order[place[keys[at]]] = at
        place[keys[at]] += 1
    return order


@kernel
def _top(
    offsets: Array, items: Array, scores: Array, limits: Array, allowed: Array, block_offsets: Array, blocked: Array
) -> tuple[Array, Array, Array]:
    """Entries gather in a buffer. Each time it fills, its kth best becomes the floor that later ones must reach."""
    rows, most, room = len(offsets) - 1, 0, 0
    for row in range(rows):
        k = min(limits[min(row, len(limits) - 1)], offsets[row + 1] - offsets[row])
        most, room = max(most, k), room + k
    keys, workspace = np.empty(2 * most + 64, np.int64), np.empty(WORKSPACE, np.int64)
    ends, best, best_scores = np.zeros(rows + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
    for row in range(rows):
        k = min(limits[min(row, len(limits) - 1)], offsets[row + 1] - offsets[row])
        first, last = (block_offsets[row], block_offsets[row + 1]) if len(blocked) else (0, 0)
        at, end, count, floor = offsets[row], offsets[row + 1], np.int64(0), np.float32(-np.inf)
        while k and at < end:
            for entry in range(np.uint64(at), np.uint64(end)):
                if scores[entry] < floor:
                    continue
                item = items[entry]
                if (len(allowed) and not allowed[item]) or (first < last and _among(blocked, first, last, item)):
                    continue
                keys[count] = sort_key(np.float32(scores[entry]), item)  # type: ignore[arg-type]
                count += 1
                if count == 2 * k + 64:
                    break
            at = np.int64(entry) + 1
            count = select_top(keys, count, k, at == end, workspace)  # type: ignore[arg-type, assignment]
            floor = key_score(keys[k - 1])  # type: ignore[assignment]
        for rank in range(count):
            best[ends[row] + rank], best_scores[ends[row] + rank] = key_code(keys[rank]), key_score(keys[rank])
        ends[row + 1] = ends[row] + count
    return ends, best[: ends[rows]], best_scores[: ends[rows]]


@inlined
def _among(ascending: Array, first: int, end: int, value: int) -> bool:
    size = end - first
    while size > 1:
        first += (ascending[np.uint64(first + size // 2)] <= value) * (size // 2)
        size -= size // 2
    return ascending[first] == value


@inlined
def fetch_row(offsets: Array, items: Array, scores: Array, row: int) -> None:
    """Start loading a table's row, if there is such a row. The processor follows a longer one by itself."""
    if 0 <= row < len(offsets) - 1:
        for entry in range(offsets[row], min(offsets[row + 1], offsets[row] + 96), 16):
            prefetch(items, entry)
            prefetch(scores, entry)


@kernel
def _sparse_matmul(
    offsets: Array,
    keys: Array,
    weights: Array,
    table_offsets: Array,
    table_items: Array,
    table: Array,
    width: int,
    dense: Array,
) -> tuple[Array, Array, Array]:
    rows, known, room, longest = len(offsets) - 1, len(table_offsets) - 1, 0, 0
    for row in range(rows):
        reach = 0
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and 0 <= keys[at] < known:
                reach += table_offsets[keys[at] + 1] - table_offsets[keys[at]]
        room, longest = room + min(reach, width), max(longest, reach)
    ends, items, sums = np.zeros(rows + 1, np.int64), np.empty(room + 1, np.int32), np.empty(room + 1, np.float32)
    met, size = np.empty(longest + 1, np.uint32), np.uint64(0)
    for row in range(rows):
        count = np.uint64(0)
        for at in range(offsets[row], offsets[row + 1]):
            if at + _AHEAD < len(keys) and weights[at + _AHEAD] != 0:
                fetch_row(table_offsets, table_items, table, keys[at + _AHEAD])
            weight = weights[at]
            if weight == 0 or not 0 <= keys[at] < known:
                continue
            # Unsigned indices skip Numba's test for negative ones. Counting by arithmetic leaves no branch to miss.
            for entry in range(np.uint64(table_offsets[keys[at]]), np.uint64(table_offsets[keys[at] + 1])):
                item = np.uint32(table_items[entry])
                before = dense[item]
                met[count], dense[item] = item, before + weight * table[entry]
                count += np.uint64(before == 0)
        for at in range(count):  # an item whose sum passed through zero is met twice, and is zero the second time
            item = met[at]
            total, dense[item] = dense[item], 0
            items[size], sums[size] = item, total
            size += np.uint64(total != 0)
        ends[row + 1] = size
    return ends, items[:size], sums[:size]


@kernel
def _item_sums(offsets: Array, item: Array, weights: Array, slot: Array) -> tuple[Array, Array, Array]:
    ends, items, sums = np.zeros(len(offsets), np.int64), np.empty(len(item), np.int32), np.empty(len(item), np.float32)
    size = 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and item[at] >= 0:
                if not slot[item[at]]:
                    items[size], sums[size] = item[at], 0
                    size += 1
                    slot[item[at]] = size
                sums[slot[item[at]] - 1] += weights[at]
        ends[row + 1] = size
        unmark(slot, ends, items, row)
    return ends, items[:size], sums[:size]


@helper
def mark(slot: Array, offsets: Array, items: Array, row: int) -> None:
    """Set `slot[item]` to the position from 1 of each item of a row."""
    for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot[np.uint32(items[at])] = np.int64(at) + 1


@helper
def unmark(slot: Array, offsets: Array, items: Array, row: int) -> None:
    for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot[np.uint32(items[at])] = 0


@kernel
def _lookup(
    offsets: Array, items: Array, scores: Array, wanted_offsets: Array, wanted: Array, slot: Array, missing: float
) -> Array:
    found = np.full(len(wanted) + 1, missing, np.float32)  # the first entry takes what is not wanted
    for row in range(len(offsets) - 1):
        mark(slot, wanted_offsets, wanted, row)
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            found[np.uint32(slot[np.uint32(items[at])])] = scores[at]
        unmark(slot, wanted_offsets, wanted, row)
    return found[1:]


@kernel
def ranks(offsets: Array, scores: Array) -> Array:
    """How many of its row score higher than each entry. Counting vectorises, and beats sorting at these lengths."""
    result = np.empty(len(scores), np.float32)
    for row in range(len(offsets) - 1):
        own = scores[offsets[row] : offsets[row + 1]]
        for at in range(len(own)):
            if at and own[at] == own[at - 1]:
                result[offsets[row] + at] = result[offsets[row] + at - 1]
                continue
            score, higher = own[at], np.int32(0)
            for other in range(len(own)):
                higher = np.int32(higher + np.int32(own[other] > score))
            result[offsets[row] + at] = higher
    return result


def row_sums(offsets: Array, values: Array) -> Array:
    return _reduce_rows(np.add, offsets, values)


def row_maxima(offsets: Array, values: Array) -> Array:
    return _reduce_rows(np.fmax, offsets, values)


def _reduce_rows(operation: np.ufunc, offsets: Array, values: Array) -> Array:
    """Along the last axis, with 0 for an empty row."""
    filled = offsets[1:] > offsets[:-1]
    if np.count_nonzero(filled) == len(filled) > 0:
        return operation.reduceat(values, offsets[:-1], axis=-1, dtype=values.dtype)
    result = np.zeros((*values.shape[:-1], len(filled)), values.dtype)
    result[..., filled] = operation.reduceat(values, offsets[:-1][filled], axis=-1)
    return result


@kernel
def row_shares(offsets: Array, values: Array) -> Array:
    """Each value over its row's sum, as float32."""
    shares = np.empty(len(values), np.float32)
    for row in range(len(offsets) - 1):
        total = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            total += values[at]
        for at in range(offsets[row], offsets[row + 1]):
            shares[at] = values[at] / (total if total > 0 else 1.0)
    return shares


@kernel
def row_means(offsets: Array, values: Array) -> Array:
    """Of the values that are not NaN, as float32. NaN for a row with none."""
    means = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(means)):
        total, count = 0.0, 0
        for at in range(offsets[row], offsets[row + 1]):
            if not np.isnan(values[at]):
                total, count = total + values[at], count + 1
        means[row] = total / count
    return means


def places(lists: Ragged, scores: Array) -> Array:
    """Each entry's position in its row from 0, best first. Unlike `ranks`, no two are equal."""
    ordered = Scored(*lists, scores.astype(np.float32)).top(len(scores))
    place = positions_in_rows(lists.offsets)
    numbered = Scored(lists.offsets, ordered.items + 1, place.astype(np.float32))  # NOTHING is a code too
    return numbered.lookup(Ragged(lists.offsets, lists.values + 1), lists.values.max(initial=0) + 2).astype(np.int64)
