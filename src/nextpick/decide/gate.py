"""Which items may be in a list. The gate applies before every cut, so lists stay full."""

from dataclasses import dataclass, replace

import numpy as np

from nextpick.arrays import Array, Ragged, kernel
from nextpick.sparse import Scored

_UNGROUPED = np.zeros(0, np.int32)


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
        """The union of ranked lists and the first `popular` of `fill`, then more of it until k items can be listed.

        An item's score is the sum of its reciprocal ranks.
        """
        starts = np.cumsum([0, *(len(source.items) for source in sources[:-1])])
        offsets = np.stack([source.offsets for source in sources]) + starts[:, None]
        items = np.concatenate([source.items for source in sources])
        groups = _UNGROUPED if self.groups is None else self.groups
        return Scored(*_merge(offsets, items, *blocked, fill, popular, k, groups, self.cap, width))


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
    popular: int,
    k: int,
    groups: Array,
    cap: int,
    width: int,
) -> tuple[Array, Array, Array]:
    rows = source_offsets.shape[1] - 1
    room = len(source_items) + rows * min(popular + k, len(fill))
    offsets, items, fused = np.zeros(rows + 1, np.int64), np.empty(room, np.int32), np.zeros(room, np.float32)
    slot, shut, used = np.zeros(width, np.int32), np.zeros(width, np.int32), np.zeros(len(groups), np.int32)
    size = 0

    def group_of(item: int) -> int:
        return groups[item] if item < len(groups) else -1

    for row in range(rows):
        first, listable = size, 0
        for at in range(block_offsets[row], block_offsets[row + 1]):
            shut[blocked[at]] = row + 1
        for source in range(len(source_offsets) + 1):
            filling, rank = source == len(source_offsets), 0
            ranked = fill if filling else source_items[source_offsets[source, row] : source_offsets[source, row + 1]]
            for item in ranked:
                group, beyond = group_of(item), filling and rank >= popular
                if beyond and listable >= k:
                    break
                fits = group < 0 or used[group] < cap
                if shut[item] == row + 1 or (beyond and not fits):
                    continue
                if slot[item] <= first:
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
    return offsets, items[:size], fused[:size]
