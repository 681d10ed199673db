"""Which items may be in a list. The gate applies before every cut, so lists stay full."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextpick.decide.fusion import BEST_SELLERS_WEIGHT, RANK_OFFSET, reciprocal_rank_in_kernel
from nextpick.kernels.arrays import Array, Ragged, inlined, kernel, scratch
from nextpick.kernels.sparse import EVERYTHING, Scored, unmark

_UNGROUPED = np.zeros((0, 1), np.int32)
_SHUT = -1


@dataclass(frozen=True)
class ItemFilter:
    """The shop's rules as arrays."""

    allowed: Array | None = None  # bool by item code, for every code in the queries
    groups: Array | None = None  # int32 [item codes, an item's groups and then -1]: a list has `cap` of each at most
    cap: int = 0

    def within(self, other: "ItemFilter") -> "ItemFilter":
        """This gate, for only those items that the other allows too."""
        masks = [mask for mask in (self.allowed, other.allowed) if mask is not None]
        return replace(self, allowed=np.logical_and.reduce(masks) if masks else None)

    def cut(self, scored: Scored, k: int) -> Scored:
        """The best k of each row that the caps let through."""
        if self.groups is None:
            return scored.top(k)
        ranked = scored.top(len(scored.items))
        groups = self.groups.take(ranked.items, axis=0, mode="clip")
        kept = _within_caps(ranked.offsets, groups, self.cap, k, scratch(self._group_count))
        return Scored(*ranked.lists.where(kept), ranked.scores[kept])

    def merge(self, sources: list[Scored], blocked: Ragged, fill: Array, popular: int, k: int, width: int) -> Scored:
        """The union of ranked lists and the first `popular` allowed of `fill`, then more until k can be listed.

        An item's score is the sum of its reciprocal ranks.
        """
        offsets, items = np.array([own.offsets for own in sources]), np.concatenate([own.items for own in sources])
        groups = _UNGROUPED if self.groups is None else self.groups
        allowed = EVERYTHING if self.allowed is None else self.allowed
        slot = scratch(width + self._group_count)
        # The cut takes items in another order, in which one with n groups can shut out n of those counted here.
        needed = k * groups.shape[1]
        used = slot[len(slot) - self._group_count :]
        return Scored(*_merge(offsets, items, *blocked, fill, allowed, popular, needed, groups, self.cap, used, slot))

    @cached_property
    def _group_count(self) -> int:
        return 0 if self.groups is None else int(self.groups.max()) + 1


@kernel
def _within_caps(offsets: Array, groups: Array, cap: int, k: int, used: Array) -> Array:
    """`groups` has a row for each entry, and `used` a zero for each group."""
    kept = np.zeros(len(groups), np.bool_)
    for row in range(len(offsets) - 1):
        size = 0
        for at in range(offsets[row], offsets[row + 1]):
            if size < k and _has_room(groups, at, used, cap):
                kept[at] = True
                size += 1
                _count(groups, at, used, 1)
        for at in range(offsets[row], offsets[row + 1]):
            _count(groups, at, used, 0)
    return kept


@inlined
def _has_room(groups: Array, item: int, used: Array, cap: int) -> bool:
    room = True
    for place in range(groups.shape[1] if item < len(groups) else 0):
        room &= groups[item, place] < 0 or used[groups[item, place]] < cap
    return room


@inlined
def _count(groups: Array, item: int, used: Array, step: int) -> None:
    """Count the item in each of its groups or, with a step of 0, clear their counts."""
    for place in range(groups.shape[1] if item < len(groups) else 0):
        if groups[item, place] >= 0:
            used[groups[item, place]] = (used[groups[item, place]] + 1) * step


@kernel
def _merge(
    source_offsets: Array,
    source_items: Array,
    block_offsets: Array,
    blocked: Array,
    fill: Array,
    allowed: Array,
    popular: int,
    k: int,
    groups: Array,
    cap: int,
    used: Array,
    slot: Array,
) -> tuple[Array, Array, Array]:
    rows = source_offsets.shape[1] - 1
    room = len(source_items) + rows * min(popular + k, len(fill))
    offsets, items, fused = np.zeros(rows + 1, np.int64), np.empty(room, np.int32), np.zeros(room, np.float32)
    size = 0
    for row in range(rows):
        first, listable, start = size, 0, 0
        for at in range(block_offsets[row], block_offsets[row + 1]):
            slot[blocked[at]] = _SHUT
        for source in range(len(source_offsets) + 1):
            filling, rank = source == len(source_offsets), 0
            ranked = fill
            weight = BEST_SELLERS_WEIGHT
            if not filling:
                weight = 1.0
                ranked = source_items[start + source_offsets[source, row] : start + source_offsets[source, row + 1]]
                start += source_offsets[source, rows]
            for item in ranked:
                beyond = filling and rank >= popular
                if beyond and listable >= k:
                    break
                fits = _has_room(groups, item, used, cap)
                if slot[item] == _SHUT or (beyond and not fits) or (len(allowed) and not allowed[item]):
                    continue
                if not slot[item]:
                    items[size] = item
                    size += 1
                    slot[item] = size
                    listable += fits
                    if fits:
                        _count(groups, item, used, 1)
                fused[slot[item] - 1] += reciprocal_rank_in_kernel(rank, weight, RANK_OFFSET)
                rank += 1
        for at in range(first, size):
            _count(groups, items[at], used, 0)
        offsets[row + 1] = size
        unmark(slot, offsets, items, row)
        unmark(slot, block_offsets, blocked, row)
    return offsets, items[:size], fused[:size]
