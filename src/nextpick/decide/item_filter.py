"""Which items may be in a list. The filter applies before every cut, so lists stay full."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextpick.decide.fusion import BEST_SELLERS_WEIGHT, RANK_OFFSET, reciprocal_rank_in_kernel
from nextpick.kernels.arrays import Array, Ragged, inlined, kernel, scratch
from nextpick.kernels.sparse import EVERYTHING, Scored, unmark

_UNGROUPED = np.zeros((0, 1), np.int32)
_BLOCKED = -1  # in place of an item's slot


class _Sources(NamedTuple):
    """The ranked lists to merge."""

    offsets: Array  # [sources, queries + 1], each counted from its source's first item
    items: Array  # one source after the other
    best_sellers: Array
    popular: int  # how many best sellers join in any case


class _Caps(NamedTuple):
    """The limit on the items of one group, and how much of it a list has used."""

    groups: Array
    cap: int
    used: Array  # by group; zeros between lists


@dataclass(frozen=True)
class ItemFilter:
    """The shop's rules as arrays.

    Attributes:
        allowed: A mask by item code, for every code in the queries. By default, all items are.
        groups: int32 [item codes, most groups of an item]: each item's groups, padded with -1.
        cap: The most items of one group that a list may have.
    """

    allowed: Array | None = None
    groups: Array | None = None
    cap: int = 0

    def within(self, other: "ItemFilter") -> "ItemFilter":
        """This filter, for only those items that the `other` allows too."""
        masks = [mask for mask in (self.allowed, other.allowed) if mask is not None]
        if not masks:
            return self
        return replace(self, allowed=np.logical_and.reduce(masks))

    def cut(self, scored: Scored, k: int) -> Scored:
        """The best `k` of each row of `scored` that the caps let through."""
        if self.groups is None:
            return scored.top(k)
        ranked = scored.top(len(scored.items))
        groups = self.groups.take(ranked.items, axis=0, mode="clip")
        kept = _within_caps(ranked.offsets, _Caps(groups, self.cap, scratch(self._group_count)), k)
        return Scored(*ranked.lists.where(kept), ranked.scores[kept])

    def merge(self, sources: list[Scored], blocked: Ragged, fill: Array, popular: int, k: int, width: int) -> Scored:
        """Each query's candidates: the allowed items of several lists, scored by the sum of their reciprocal ranks.

        Args:
            sources: Lists for each query, best first.
            blocked: The items that each query must not get.
            fill: The best sellers, in order.
            popular: How many of those join in any case.
            k: More of them join until a list this long can be cut within the caps.
            width: Above every item code.
        """
        lists = _Sources(
            offsets=np.array([source.offsets for source in sources]),
            items=np.concatenate([source.items for source in sources]),
            best_sellers=fill,
            popular=popular,
        )
        groups = _UNGROUPED if self.groups is None else self.groups
        allowed = EVERYTHING if self.allowed is None else self.allowed
        slot = scratch(width + self._group_count)
        caps = _Caps(groups, self.cap, used=slot[len(slot) - self._group_count :])
        # The cut takes items in another order, in which one with n groups can shut out n of those counted here.
        needed = k * groups.shape[1]
        return Scored(*_merge(lists, blocked, allowed, caps, needed, slot))

    @cached_property
    def _group_count(self) -> int:
        if self.groups is None:
            return 0
        return int(self.groups.max()) + 1


@kernel
def _within_caps(offsets: Array, caps: _Caps, k: int) -> Array:
    """A mask of the entries to list. Here `caps.groups` has a row for each entry."""
    groups, cap, used = caps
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
    sources: _Sources, blocked: Ragged, allowed: Array, caps: _Caps, needed: int, slot: Array
) -> tuple[Array, Array, Array]:
    """`slot` holds the position from 1 of each item that the query has so far."""
    source_offsets, source_items, best_sellers, popular = sources
    block_offsets, blocked_items = blocked
    groups, cap, used = caps
    rows = source_offsets.shape[1] - 1
    capacity = len(source_items) + rows * min(popular + needed, len(best_sellers))
    offsets = np.zeros(rows + 1, np.int64)
    items = np.empty(capacity, np.int32)
    fused = np.zeros(capacity, np.float32)

    size = 0
    for row in range(rows):
        listable = 0
        source_start = 0
        for at in range(block_offsets[row], block_offsets[row + 1]):
            slot[blocked_items[at]] = _BLOCKED
        for source in range(len(source_offsets) + 1):  # the best sellers come last
            filling = source == len(source_offsets)
            ranked = best_sellers
            weight = BEST_SELLERS_WEIGHT
            if not filling:
                start = source_start + source_offsets[source, row]
                end = source_start + source_offsets[source, row + 1]
                ranked = source_items[start:end]
                weight = 1.0
                source_start += source_offsets[source, rows]
            rank = 0
            for item in ranked:
                only_if_needed = filling and rank >= popular
                if only_if_needed and listable >= needed:
                    break
                fits = _has_room(groups, item, used, cap)
                if slot[item] == _BLOCKED or (only_if_needed and not fits) or (len(allowed) and not allowed[item]):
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
        for at in range(offsets[row], size):
            _count(groups, items[at], used, 0)
        offsets[row + 1] = size
        unmark(slot, offsets, items, row)
        unmark(slot, block_offsets, blocked_items, row)
    return offsets, items[:size], fused[:size]
