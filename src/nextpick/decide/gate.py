"""Which items may be in a list. The gate applies before every cut, so lists stay full."""

from dataclasses import dataclass, replace

import numpy as np

from nextpick.arrays import Array, Ragged, kernel, scratch
from nextpick.sparse import EVERYTHING, Scored, unmark

_UNGROUPED = np.zeros(0, np.int32)
_SHUT = -1


@dataclass(frozen=True)
class Gate:
    allowed: Array | None = None  # bool by item code, for every code in the queries
    groups: Array | None = None  # int32 by item code, -1 for none: a list has at most `cap` items of a group
    cap: int = 0

    def within(self, other: "Gate") -> "Gate":
        """This gate, for only those items that the other allows too."""
        masks = [mask for mask in (self.allowed, other.allowed) if mask is not None]
        return replace(self, allowed=np.logical_and.reduce(masks) if masks else None)

    def cut(self, scored: Scored, k: int) -> Scored:
        if self.groups is None:
            return scored.top(k)
        ranked = scored.top(len(scored.items))
        kept = _within_caps(ranked.offsets, self.groups.take(ranked.items, mode="clip"), self.cap, k)
        return Scored(*ranked.lists.where(kept), ranked.scores[kept])

    def merge(self, sources: list[Scored], blocked: Ragged, fill: Array, popular: int, k: int, width: int) -> Scored:
        """The union of ranked lists and the first `popular` allowed of `fill`, then more until k can be listed.

        An item's score is the sum of its reciprocal ranks.
        """
        offsets, items = np.array([own.offsets for own in sources]), np.concatenate([own.items for own in sources])
        groups = _UNGROUPED if self.groups is None else self.groups
        allowed = EVERYTHING if self.allowed is None else self.allowed
        slot = scratch(width + len(groups))
        return Scored(*_merge(offsets, items, *blocked, fill, allowed, popular, k, groups, self.cap, slot))


@kernel
def _within_caps(offsets: Array, groups: Array, cap: int, k: int) -> Array:
    kept, chosen = np.zeros(len(groups), np.bool_), np.empty(k, np.int32)
    for row in range(len(offsets) - 1):
        size = 0
        for at in range(offsets[row], offsets[row + 1]):
            same = 0
            for earlier in range(size):
                same += chosen[earlier] == groups[at]
            if size < k and (groups[at] < 0 or same < cap):
                kept[at], chosen[size] = True, groups[at]
                size += 1
    return kept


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
    slot: Array,
) -> tuple[Array, Array, Array]:
    rows = source_offsets.shape[1] - 1
    room = len(source_items) + rows * min(popular + k, len(fill))
    offsets, items, fused = np.zeros(rows + 1, np.int64), np.empty(room, np.int32), np.zeros(room, np.float32)
    used, size = slot[len(slot) - len(groups) :], 0

    def group_of(item: int) -> int:
        return groups[item] if item < len(groups) else -1

    for row in range(rows):
        first, listable, start = size, 0, 0
        for at in range(block_offsets[row], block_offsets[row + 1]):
            slot[blocked[at]] = _SHUT
        for source in range(len(source_offsets) + 1):
            filling, rank = source == len(source_offsets), 0
            ranked = fill
            if not filling:
                ranked = source_items[start + source_offsets[source, row] : start + source_offsets[source, row + 1]]
                start += source_offsets[source, rows]
            for item in ranked:
                group, beyond = group_of(item), filling and rank >= popular
                if beyond and listable >= k:
                    break
                fits = group < 0 or used[group] < cap
                if slot[item] == _SHUT or (beyond and not fits) or (len(allowed) and not allowed[item]):
                    continue
                if not slot[item]:
                    items[size] = item
                    size += 1
                    slot[item] = size
                    listable += fits
                    if group >= 0:
                        used[group] += 1
                fused[slot[item] - 1] += (0.3 if filling else 1.0) / (rank + 10)
                rank += 1
        for at in range(first, size):
            if group_of(items[at]) >= 0:
                used[group_of(items[at])] = 0
        offsets[row + 1] = size
        unmark(slot, offsets, items, row)
        unmark(slot, block_offsets, blocked, row)
    return offsets, items[:size], fused[:size]
