"""Which items may be in a list, and how many of one group."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nextpick.data.variants import Variants
from nextpick.kernels.arrays import Array, Ragged, inlined, kernel, scratch
from nextpick.kernels.sparse import Allowed, Scored, flat_masks, mark, unmark

_UNGROUPED = np.zeros((0, 1), np.int32)
_NO_CAPS = np.zeros(0, np.int32)


class _Caps(NamedTuple):
    """The limits on the items of each group, and how much of them a list has used."""

    groups: Array
    caps: Array
    used: Array  # by group; zeros between lists


@dataclass(frozen=True)
class ItemFilter:
    """The shop's rules as arrays.

    Attributes:
        allowed: A mask by item code, for every code in the queries. By default, all items are.
        groups: int32 [item codes, most groups of an item]: each item's groups, padded with -1.
        caps: int32 by group: the most of its items that a list may have.
        nameable: A mask by item code of those that a reason may name. By default, all may be.
        variants: Which items are one product. `with_variants` sets it.
    """

    allowed: Array | None = None
    groups: Array | None = None
    caps: Array = field(default_factory=lambda: _NO_CAPS)
    nameable: Array | None = None
    variants: Variants = field(default_factory=Variants)

    def with_variants(self, variants: Variants) -> "ItemFilter":
        """This filter, for lists that have one of each product's `variants`."""
        if not variants:
            return self
        groups = variants.product[:, None] + np.int32(len(self.caps))
        if self.groups is not None:
            groups = np.hstack([self.groups[: len(groups)], groups])
        caps = np.append(self.caps, np.ones(len(groups), np.int32))
        return replace(self, groups=groups, caps=caps, variants=variants)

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
        return self.first(scored.top(len(scored.items)), k)

    def first(self, ranked: Scored, k: int) -> Scored:
        """The first `k` of each row of `ranked`, as they stand, that the caps let through."""
        return ranked.where(_within_caps(ranked.lists, self._caps(scratch(len(self.caps))), k))

    def fill(
        self, listed: Ragged, shut_out: Ragged, best_sellers: Array, k: int, width: int, allowed: Allowed
    ) -> Ragged:
        """The items that make each list `k` long, as far as the rules let any.

        Args:
            listed: The lists so far.
            shut_out: For each, the items that must not be added.
            best_sellers: The items to add, in order.
            k: The length of a full list.
            width: Above every item code.
            allowed: Its own mask, or one for each list that is within it.
        """
        slot = scratch(width + len(self.caps))
        caps = self._caps(used=slot[len(slot) - len(self.caps) :])
        return Ragged(*_fill(listed, shut_out, best_sellers, *flat_masks(allowed), caps, k, slot))

    def _caps(self, used: Array) -> _Caps:
        return _Caps(_UNGROUPED if self.groups is None else self.groups, self.caps, used)


@kernel
def _within_caps(ranked: Ragged, caps: _Caps, k: int) -> Array:
    """A mask of the entries to list."""
    offsets, items = ranked
    groups, limits, used = caps
    kept = np.zeros(len(items), np.bool_)
    for row in range(len(offsets) - 1):
        size = 0
        for at in range(offsets[row], offsets[row + 1]):
            if size < k and _has_room(groups, items[at], used, limits):
                kept[at] = True
                size += 1
                _count(groups, items[at], used, 1)
        for at in range(offsets[row], offsets[row + 1]):
            _count(groups, items[at], used, 0)
    return kept


@kernel
def _fill(
    listed: Ragged,
    shut_out: Ragged,
    best_sellers: Array,
    allowed: Array,
    starts: Array,
    caps: _Caps,
    k: int,
    slot: Array,
) -> tuple[Array, Array]:
    list_offsets, listed_items = listed
    shut_offsets, shut_items = shut_out
    groups, limits, used = caps
    rows = len(list_offsets) - 1
    offsets = np.zeros(rows + 1, np.int64)
    items = np.empty(rows * min(k, len(best_sellers)), np.int32)
    size = 0
    for row in range(rows):
        missing = k - (list_offsets[row + 1] - list_offsets[row])
        start = starts[row] if len(starts) else 0
        mark(slot, shut_offsets, shut_items, row)
        for at in range(list_offsets[row], list_offsets[row + 1]):
            _count(groups, listed_items[at], used, 1)
        for item in best_sellers:
            if missing <= 0:
                break
            if not slot[item] and (not len(allowed) or allowed[start + item]) and _has_room(groups, item, used, limits):
                _count(groups, item, used, 1)
                items[size] = item
                size += 1
                missing -= 1
        offsets[row + 1] = size
        for at in range(list_offsets[row], list_offsets[row + 1]):
            _count(groups, listed_items[at], used, 0)
        for at in range(offsets[row], size):
            _count(groups, items[at], used, 0)
        unmark(slot, shut_offsets, shut_items, row)
    return offsets, items[:size]


@inlined
def _has_room(groups: Array, item: int, used: Array, limits: Array) -> bool:
    room = True
    for place in range(groups.shape[1] if item < len(groups) else 0):
        group = groups[item, place]
        room &= group < 0 or used[group] < limits[group]
    return room


@inlined
def _count(groups: Array, item: int, used: Array, step: int) -> None:
    """Count the item in each of its groups or, with a step of 0, clear their counts."""
    for place in range(groups.shape[1] if item < len(groups) else 0):
        if groups[item, place] >= 0:
            used[groups[item, place]] = (used[groups[item, place]] + 1) * step
