"""Kernels over scored lists: the top k, sums of table rows, and look-ups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.arrays import Array, Ragged, kernel, offsets_of

_EVERYTHING = np.zeros(0, np.bool_)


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
        """Each row's best k, best first; ties go to the lower code. `allowed` is a mask, `blocked` lists per row."""
        rows = len(self.offsets) - 1
        limits = np.minimum(self.offsets[1:] - self.offsets[:-1], k)
        blocked = Ragged.empty(rows) if blocked is None else blocked
        offsets, index = _top(*self, limits, _EVERYTHING if allowed is None else allowed, *blocked)
        return Scored(offsets, self.items[index], self.scores[index])

    def summed(self, width: int) -> "Scored":
        """From lists with repeated items, each item once with its total. Zero scores and negative codes drop out."""
        return Scored(*_item_sums(*self, width))

    def lookup(self, wanted: Ragged, width: int, missing: float = 0.0) -> Array:
        """The score of each wanted item in its row. All codes are below `width`."""
        return _lookup(*self, *wanted, width, missing)


def spread(rows: Scored, table: Scored, width: int) -> Scored:
    """The sparse product: for each row, the sum of its items' table rows, weighted by its scores."""
    return Scored(*_spread(*rows, *table, width))


def grouped(row: Array, items: Array, scores: Array, rows: int) -> Scored:
    """Entries gathered by row, keeping their order."""
    offsets = offsets_of(np.bincount(row, minlength=rows))
    order = counting_order(row, offsets)
    return Scored(offsets, items[order].astype(np.int32, copy=False), scores[order].astype(np.float32, copy=False))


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
def sort_key(score: float, code: int) -> int:
    """An integer that is larger for a higher score, then for a lower code."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (0x7FFFFFFF - code)  # type: ignore[return-value]


@kernel
def key_code(key: int) -> int:
    return 0x7FFFFFFF - (key & 0x7FFFFFFF)


@kernel
def key_score(key: int) -> float:
    """For scores that are not negative."""
    return np.int32(key >> 32).view(np.float32)  # type: ignore[return-value]


@kernel
def _sift(heap: Array, at: int, size: int) -> None:
    key = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = key


@kernel
def select_top(keys: Array, count: int, k: int) -> int:
    """Move the k largest of keys[:count] to the front, largest first. Returns how many there are."""
    k = min(k, count)
    if k == 0:
        return 0
    root = np.int64(0)  # not a literal, which would compile _sift twice
    for at in range(k // 2 - 1, -1, -1):
        _sift(keys, at, k)
    for at in range(k, count):
        if keys[at] > keys[0]:
            keys[0] = keys[at]
            _sift(keys, root, k)  # type: ignore[arg-type]
    for size in range(k - 1, 0, -1):
        keys[0], keys[size] = keys[size], keys[0]
        _sift(keys, root, size)  # type: ignore[arg-type]
    return k


@kernel
def _top(
    offsets: Array, items: Array, scores: Array, limits: Array, allowed: Array, block_offsets: Array, blocked: Array
) -> tuple[Array, Array]:
    rows, longest, room, width = len(limits), 0, 0, 0
    for row in range(rows):
        longest = max(longest, offsets[row + 1] - offsets[row])
        room += limits[row]
    for item in items:
        width = max(width, item + 1)
    for item in blocked:
        width = max(width, item + 1)
    keys, where, shut = np.empty(longest, np.int64), np.empty(width, np.int64), np.zeros(width, np.int32)
    kept_offsets, kept = np.zeros(rows + 1, np.int64), np.empty(room, np.int64)
    for row in range(rows):
        for at in range(block_offsets[row], block_offsets[row + 1]):
            shut[blocked[at]] = row + 1
        count = np.int64(0)
        for at in range(offsets[row], offsets[row + 1]):
            item = items[at]
            if shut[item] != row + 1 and (len(allowed) == 0 or allowed[item]):
                keys[count] = sort_key(scores[at], item)
                where[item] = at
                count += 1
        taken = select_top(keys, count, limits[row])  # type: ignore[arg-type]
        for rank in range(taken):
            kept[kept_offsets[row] + rank] = where[key_code(keys[rank])]
        kept_offsets[row + 1] = kept_offsets[row] + taken
    return kept_offsets, kept[: kept_offsets[rows]]


@kernel
def _spread(
    offsets: Array, keys: Array, weights: Array, table_offsets: Array, table_items: Array, table: Array, width: int
) -> tuple[Array, Array, Array]:
    rows, known, room = len(offsets) - 1, len(table_offsets) - 1, 0
    for row in range(rows):
        reach = 0
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and 0 <= keys[at] < known:
                reach += table_offsets[keys[at] + 1] - table_offsets[keys[at]]
        room += min(reach, width)
    sums_offsets, items, sums = np.zeros(rows + 1, np.int64), np.empty(room + 1, np.int32), np.empty(room, np.float32)
    dense, met, size = np.zeros(width, np.float32), np.zeros(width, np.uint8), np.uint64(0)
    for row in range(rows):
        for at in range(offsets[row], offsets[row + 1]):
            weight = weights[at]
            if weight == 0 or not 0 <= keys[at] < known:
                continue
            # Unsigned indices skip Numba's test for negative ones, and counting by arithmetic leaves no branch to miss.
            for entry in range(np.uint64(table_offsets[keys[at]]), np.uint64(table_offsets[keys[at] + 1])):
                item = np.uint32(table_items[entry])
                items[size] = item
                size += np.uint64(met[item] == 0)
                met[item] = 1
                dense[item] += weight * table[entry]
        sums_offsets[row + 1] = size
        for at in range(sums_offsets[row], sums_offsets[row + 1]):
            sums[at], dense[items[at]], met[items[at]] = dense[items[at]], 0, 0
    return sums_offsets, items[:size], sums[:size]


@kernel
def _item_sums(offsets: Array, item: Array, weights: Array, n_items: int) -> tuple[Array, Array, Array]:
    ends, items, sums = np.zeros(len(offsets), np.int64), np.empty(len(item), np.int32), np.zeros(len(item), np.float32)
    slot, size = np.zeros(n_items, np.int32), 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and item[at] >= 0:
                if slot[item[at]] <= ends[row]:
                    items[size] = item[at]
                    size += 1
                    slot[item[at]] = size
                sums[slot[item[at]] - 1] += weights[at]
        ends[row + 1] = size
    return ends, items[:size], sums[:size]


@kernel
def mark(slot: Array, offsets: Array, items: Array, row: int) -> int:
    """Note where a row's items lie. Returns its start: an item is in the row if `slot[item] - 1` is not below it.

    Rows must be marked in rising order, on an array that starts as zeros.
    """
    for at in range(offsets[row], offsets[row + 1]):
        slot[items[at]] = at + 1
    return offsets[row]


@kernel
def _lookup(
    offsets: Array, items: Array, scores: Array, wanted_offsets: Array, wanted: Array, width: int, missing: float
) -> Array:
    found, slot = np.full(len(wanted), missing, np.float32), np.zeros(width, np.int32)
    for row in range(len(offsets) - 1):
        first = mark(slot, wanted_offsets, wanted, row)
        for at in range(offsets[row], offsets[row + 1]):
            if slot[items[at]] > first:
                found[slot[items[at]] - 1] = scores[at]
    return found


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
    if len(filled) and filled.all():
        return operation.reduceat(values, offsets[:-1], axis=-1, dtype=values.dtype)
    result = np.zeros((*values.shape[:-1], len(filled)), values.dtype)
    result[..., filled] = operation.reduceat(values, offsets[:-1][filled], axis=-1)
    return result


def row_shares(offsets: Array, values: Array) -> Array:
    """Each value over its row's sum."""
    sums = row_sums(offsets, values)
    return values / np.repeat(np.where(sums > 0, sums, 1), offsets[1:] - offsets[:-1])


def places(lists: Ragged, scores: Array) -> Array:
    """Each entry's position in its row from 0, best first. Unlike `ranks`, no two are equal."""
    ordered = Scored(*lists, scores.astype(np.float32))
    _, index = _top(*ordered, lists.lengths, _EVERYTHING, *Ragged.empty(lists.rows))
    result = np.empty(len(index), np.int64)
    result[index] = np.arange(len(index)) - np.repeat(lists.offsets[:-1], lists.lengths)
    return result
