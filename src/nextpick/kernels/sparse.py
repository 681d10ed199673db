"""Kernels over scored lists: the top k, sums of table rows, and look-ups.

A request calls them many times, so they take plain arrays, which Numba dispatches on fastest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import (
    Array,
    Ragged,
    helper,
    inlined,
    kernel,
    offsets_of,
    positions_in_rows,
    row_ids,
    row_ranges,
    scratch,
    spans,
)
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.topk import WORKSPACE, buffer_size, key_code, key_score, select_top, sort_key

_EVERYTHING = np.zeros(0, np.bool_)  # the mask of a kernel that allows all items
_ONE_FOR_ALL = np.zeros(0, np.int64)
_UNBLOCKED = Ragged.empty(0)
_AHEAD = 6  # table rows between asking for memory and using it


class RowMasks(NamedTuple):
    """Masks by item code, of which each row of some lists has one."""

    masks: Array  # bool [masks, item codes]
    of_row: Array  # which one each row has

    def at(self, row: Array, items: Array) -> Array:
        """Whether each of the `items` is allowed in its `row`."""
        return self.masks[self.of_row[row], items]


Allowed = Array | RowMasks | None  # a mask by item code for all rows, one for each row, or everything


def flat_masks(allowed: Allowed) -> tuple[Array, Array]:
    """What is `allowed` for a kernel: the masks end to end, and where each row's starts. Either may be empty."""
    if isinstance(allowed, RowMasks):
        return allowed.masks.ravel(), allowed.of_row.astype(np.int64) * allowed.masks.shape[1]
    return _EVERYTHING if allowed is None else allowed, _ONE_FOR_ALL


class Scored(NamedTuple):
    """One list of distinct items per row, each with a score: a table of neighbours, or proposals for queries."""

    offsets: Array  # int64, rows + 1
    items: Array  # int32
    scores: Array  # float32

    @classmethod
    def concat(cls, parts: Sequence["Scored"]) -> "Scored":
        """The rows of all `parts`, in order."""
        lists = Ragged.concat([part.lists for part in parts])
        return cls(lists.offsets, lists.values, np.concatenate([part.scores for part in parts]))

    @classmethod
    def empty(cls, rows: int) -> "Scored":
        """So many `rows`, with no items."""
        return cls.unscored(Ragged.empty(rows))

    @classmethod
    def side_by_side(cls, parts: Sequence["Scored"]) -> "Scored":
        """Rows that each have the same row of all `parts`, in order."""
        row = np.concatenate([row_ids(part.offsets) for part in parts])
        items = np.concatenate([part.items for part in parts])
        return grouped(row, items, np.concatenate([part.scores for part in parts]), len(parts[0].offsets) - 1)

    @classmethod
    def unscored(cls, lists: Ragged) -> "Scored":
        """The `lists`, with scores of 0."""
        return cls(*lists, np.zeros(len(lists.values), np.float32))

    @property
    def lists(self) -> Ragged:
        """The items without their scores."""
        return Ragged(self.offsets, self.items)

    def part(self, rows: slice) -> "Scored":
        """A run of `rows`, which shares the items and the scores."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        entries = slice(self.offsets[rows.start], self.offsets[rows.stop])
        return Scored(offsets - entries.start, self.items[entries], self.scores[entries])

    def take(self, rows: Array) -> "Scored":
        """The given `rows`, with an empty one for -1."""
        offsets, entries = spans(*row_ranges(self.offsets, rows))
        return Scored(offsets, self.items[entries], self.scores[entries])

    def where(self, keep: Array) -> "Scored":
        """The same rows, with only the entries in the mask `keep`."""
        return Scored(*self.lists.where(keep), self.scores[keep])

    def without(self, unwanted: Ragged, width: int) -> "Scored":
        """Each row, less the items in the same row of `unwanted`. All codes are below `width`."""
        return self.where(Scored.unscored(unwanted).lookup(self.lists, width, missing=1) > 0)

    def followed_by(self, other: "Scored") -> "Scored":
        """Each row, and then the same row of the `other`."""
        return Scored.side_by_side([self, other])

    def top(self, k: int | Array, allowed: Allowed = None, blocked: Ragged | None = None) -> "Scored":
        """Each row's best items, best first; ties go to the lower code.

        Args:
            k: How many to keep: one number, or one for each row.
            allowed: The items that may be kept. By default, all.
            blocked: For each row, the items to leave out, ascending.
        """
        limits = np.array(k, np.int64, ndmin=1)
        return Scored(*_top(*self, limits, *flat_masks(allowed), *(blocked or _UNBLOCKED)))

    def summed(self, width: int) -> "Scored":
        """From lists with repeated items, each item once with its total. Zero scores and negative codes drop out.

        All codes are below `width`.
        """
        return Scored(*_item_sums(*self, scratch(width)))

    def lookup(self, wanted: Ragged, width: int, missing: float = 0.0) -> Array:
        """The score of each wanted item in its row.

        Args:
            wanted: Distinct items for each row.
            width: Above all item codes, here and there.
            missing: The score of an item that its row lacks.
        """
        return _lookup(*self, *wanted, scratch(width), missing)


def sparse_matmul(rows: Scored, table: Scored, width: int) -> Scored:
    """The sparse product: for each row, the sum of its items' table rows, weighted by its scores. Zeros drop out.

    Args:
        rows: Weighted items. One that the table has no row for adds nothing.
        table: A row for each item.
        width: Above all item codes in the table.
    """
    return Scored(*_sparse_matmul(*rows, *table, width, scratch(width).view(np.float32)))


def grouped(row: Array, items: Array, scores: Array, rows: int) -> Scored:
    """Entries gathered by row, keeping their order.

    Args:
        row: The int32 row of each entry.
        items: The item of each entry.
        scores: The score of each entry.
        rows: How many rows there are.
    """
    offsets = offsets_of(totals(row, None, rows))
    order = counting_order(row, offsets)
    return Scored(offsets, items[order].astype(np.int32, copy=False), scores[order].astype(np.float32, copy=False))


def totals(keys: Array, weights: Array | None, size: int) -> Array:
    """The sum of the `weights`, or with None the count, for each of the int32 `keys` below `size`.

    This is np.bincount, which would first copy both arrays at twice their size.
    """
    sums = np.zeros(size)
    add_totals(sums, keys, weights)
    return sums.astype(np.int64) if weights is None else sums


def add_totals(sums: Array, keys: Array, weights: Array | None = None) -> None:
    """Add the `totals` of the `keys` and `weights` to the float64 `sums`."""
    _add_totals(sums, keys, np.zeros(0, np.float32) if weights is None else weights.astype(np.float32, copy=False))


@kernel
def _add_totals(sums: Array, keys: Array, weights: Array) -> None:
    for at in range(len(keys)):
        sums[keys[at]] += weights[at] if len(weights) else 1.0


@kernel
def counting_order(keys: Array, offsets: Array) -> Array:
    """A stable argsort of int32 `keys` in linear time, given the `offsets` at which each key's run starts."""
    next_free = offsets.copy()
    order = np.empty(len(keys), np.int32)
    for at in range(len(keys)):
        order[next_free[keys[at]]] = at
        next_free[keys[at]] += 1
    return order


@kernel
def _top(
    offsets: Array,
    items: Array,
    scores: Array,
    limits: Array,
    allowed: Array,
    starts: Array,
    block_offsets: Array,
    blocked: Array,
) -> tuple[Array, Array, Array]:
    """Entries gather in a buffer. Each time it fills, its kth best becomes the floor that later ones must reach."""
    rows = len(offsets) - 1
    largest_k = 0
    capacity = 0
    for row in range(rows):
        k = min(limits[min(row, len(limits) - 1)], offsets[row + 1] - offsets[row])
        largest_k = max(largest_k, k)
        capacity += k
    keys = np.empty(buffer_size(largest_k), np.int64)
    workspace = np.empty(WORKSPACE, np.int64)
    best_offsets = np.zeros(rows + 1, np.int64)
    best_items = np.empty(capacity, np.int32)
    best_scores = np.empty(capacity, np.float32)

    for row in range(rows):
        k = min(limits[min(row, len(limits) - 1)], offsets[row + 1] - offsets[row])
        mask_start = starts[row] if len(starts) else 0
        block_start = block_offsets[row] if len(blocked) else 0
        block_end = block_offsets[row + 1] if len(blocked) else 0
        at = offsets[row]
        end = offsets[row + 1]
        count = np.int64(0)
        floor = np.float32(-np.inf)
        while k and at < end:
            for entry in range(np.uint64(at), np.uint64(end)):
                if scores[entry] < floor:
                    continue
                item = items[entry]
                if len(allowed) and not allowed[mask_start + item]:
                    continue
                if block_start < block_end and _among(blocked, block_start, block_end, item):
                    continue
                keys[count] = sort_key(np.float32(scores[entry]), item)  # type: ignore[arg-type]
                count += 1
                if count == buffer_size(k):
                    break
            at = np.int64(entry) + 1
            count = select_top(keys, count, k, at == end, workspace)  # type: ignore[arg-type, assignment]
            floor = key_score(keys[k - 1])  # type: ignore[assignment]
        start = best_offsets[row]
        for rank in range(count):
            best_items[start + rank] = key_code(keys[rank])
            best_scores[start + rank] = key_score(keys[rank])
        best_offsets[row + 1] = start + count
    size = best_offsets[rows]
    return best_offsets, best_items[:size], best_scores[:size]


@inlined
def _among(ascending: Array, first: int, end: int, value: int) -> bool:
    """A binary search of ascending[first:end] with no branch to miss."""
    size = end - first
    while size > 1:
        first += (ascending[np.uint64(first + size // 2)] <= value) * (size // 2)
        size -= size // 2
    return ascending[first] == value


@inlined
def fetch_row(offsets: Array, items: Array, scores: Array, row: int) -> None:
    """Start loading a `row` of the table with these `offsets`, `items` and `scores`, if there is such a row.

    The processor follows a longer one by itself.
    """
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
    table_scores: Array,
    width: int,
    dense: Array,
) -> tuple[Array, Array, Array]:
    rows = len(offsets) - 1
    table_rows = len(table_offsets) - 1
    capacity = 0
    most_terms = 0
    for row in range(rows):
        terms = 0
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and 0 <= keys[at] < table_rows:
                terms += table_offsets[keys[at] + 1] - table_offsets[keys[at]]
        capacity += min(terms, width)
        most_terms = max(most_terms, terms)
    sum_offsets = np.zeros(rows + 1, np.int64)
    items = np.empty(capacity + 1, np.int32)
    sums = np.empty(capacity + 1, np.float32)
    touched = np.empty(most_terms + 1, np.uint32)

    size = np.uint64(0)
    for row in range(rows):
        count = np.uint64(0)
        for at in range(offsets[row], offsets[row + 1]):
            if at + _AHEAD < len(keys) and weights[at + _AHEAD] != 0:
                fetch_row(table_offsets, table_items, table_scores, keys[at + _AHEAD])
            weight = weights[at]
            if weight == 0 or not 0 <= keys[at] < table_rows:
                continue
            # Unsigned indices skip Numba's test for negative ones. Counting by arithmetic leaves no branch to miss.
            for entry in range(np.uint64(table_offsets[keys[at]]), np.uint64(table_offsets[keys[at] + 1])):
                item = np.uint32(table_items[entry])
                before = dense[item]
                after = before + weight * table_scores[entry]
                touched[count] = item
                dense[item] = after
                count += np.uint64(before == 0)
        for at in range(count):  # an item whose sum passed through zero is listed twice, and is zero the second time
            item = touched[at]
            total = dense[item]
            dense[item] = 0
            items[size] = item
            sums[size] = total
            size += np.uint64(total != 0)
        sum_offsets[row + 1] = size
    return sum_offsets, items[:size], sums[:size]


@kernel
def _item_sums(offsets: Array, item: Array, weights: Array, slot: Array) -> tuple[Array, Array, Array]:
    sum_offsets = np.zeros(len(offsets), np.int64)
    items = np.empty(len(item), np.int32)
    sums = np.empty(len(item), np.float32)
    size = 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and item[at] >= 0:
                if not slot[item[at]]:
                    items[size] = item[at]
                    sums[size] = 0
                    size += 1
                    slot[item[at]] = size
                sums[slot[item[at]] - 1] += weights[at]
        sum_offsets[row + 1] = size
        unmark(slot, sum_offsets, items, row)
    return sum_offsets, items[:size], sums[:size]


@helper
def mark(slot: Array, offsets: Array, items: Array, row: int) -> None:
    """Set `slot[item]` to the position in `items`, from 1, of each item of a `row`, whose bounds are in `offsets`."""
    for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot[np.uint32(items[at])] = np.int64(at) + 1


@helper
def unmark(slot: Array, offsets: Array, items: Array, row: int) -> None:
    """Undo `mark` with the same arguments, so that `slot` is all zeros again."""
    for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot[np.uint32(items[at])] = 0


@kernel
def _lookup(
    offsets: Array, items: Array, scores: Array, wanted_offsets: Array, wanted: Array, slot: Array, missing: float
) -> Array:
    result = np.full(len(wanted) + 1, missing, np.float32)  # the first entry takes what is not wanted
    for row in range(len(offsets) - 1):
        mark(slot, wanted_offsets, wanted, row)
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            result[np.uint32(slot[np.uint32(items[at])])] = scores[at]
        unmark(slot, wanted_offsets, wanted, row)
    return result[1:]


def places(lists: Ragged, scores: Array) -> Array:
    """Each item's position in its row of `lists` from 0, highest of the `scores` first. Unlike `ranks`, none tie."""
    ordered = Scored(*lists, scores.astype(np.float32)).top(len(scores))
    positions = positions_in_rows(lists.offsets).astype(np.float32)
    # Codes are raised by one, since NOTHING is among them.
    numbered = Scored(lists.offsets, ordered.items + 1, positions)
    width = lists.values.max(initial=0) + 2
    return numbered.lookup(Ragged(lists.offsets, lists.values + 1), width).astype(np.int64)
