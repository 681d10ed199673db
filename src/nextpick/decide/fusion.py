"""Reciprocal-rank fusion (Cormack, Clarke and Büttcher, SIGIR 2009): an item scores the sum of its votes from lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextpick.data.pool import Pool
from nextpick.kernels.arrays import Array, Ragged, inlined, kernel, scratch, weighted_sum
from nextpick.kernels.sparse import Allowed, Scored, flat_masks, unmark

RANK_OFFSET = 10  # without it, one list's first place would outweigh all agreement further down
BEST_SELLERS_WEIGHT = 0.3  # against 1 for a list that was made for the user
_BLOCKED = -1  # in place of an item's slot


def reciprocal_rank(rank: Any, weight: Any = 1.0, offset: int = RANK_OFFSET) -> Any:
    """One list's vote for an item.

    Args:
        rank: The item's place in the list: a number, an array or a Polars expression.
        weight: The list's weight, in any of the same forms.
        offset: The larger it is, the less the first places stand out.
    """
    return weight / (rank + offset)


_reciprocal_rank_in_kernel = inlined(reciprocal_rank)


def scaled_reciprocal_rank(rank: Array, weight: float = 1.0, offset: int = RANK_OFFSET) -> Array:
    """`reciprocal_rank`, scaled so that rank 0 gets the whole `weight`."""
    return reciprocal_rank(rank, weight * offset, offset)


def fuse_orderings(pool: Pool, orderings: Sequence[Array], weights: Sequence[float]) -> Array:
    """One score for each item, which is 1 if all orderings put it first.

    Args:
        pool: Each query's items.
        orderings: Several scores for those items, of which only the order within a query counts.
        weights: One for each ordering.
    """
    votes = [scaled_reciprocal_rank(pool.places(scores)) for scores in orderings]
    return weighted_sum(votes, weights) / sum(weights)


def fuse_sources(
    sources: list[Scored], blocked: Ragged, best_sellers: Array, popular: int, allowed: Allowed, width: int
) -> Scored:
    """Each query's candidates: the items of several lists, scored by the sum of their reciprocal ranks.

    Args:
        sources: Lists for each query, best first, with no blocked item.
        blocked: The items that each query must not get.
        best_sellers: Item codes, in order.
        popular: How many of those join.
        allowed: Those that may.
        width: Above every item code.
    """
    offsets = np.array([source.offsets for source in sources])
    items = np.concatenate([source.items for source in sources])
    return Scored(*_fuse(offsets, items, blocked, best_sellers, popular, *flat_masks(allowed), scratch(width)))


@kernel
def _fuse(
    source_offsets: Array,
    source_items: Array,
    blocked: Ragged,
    best_sellers: Array,
    popular: int,
    allowed: Array,
    starts: Array,
    slot: Array,
) -> tuple[Array, Array, Array]:
    """`source_offsets` is [sources, queries + 1]. `slot` holds the position from 1 of each item that a query has."""
    block_offsets, blocked_items = blocked
    rows = source_offsets.shape[1] - 1
    capacity = len(source_items) + rows * min(popular, len(best_sellers))
    offsets = np.zeros(rows + 1, np.int64)
    items = np.empty(capacity, np.int32)
    fused = np.zeros(capacity, np.float32)

    size = 0
    for row in range(rows):
        source_start = 0
        mask_start = starts[row] if len(starts) else 0
        for at in range(block_offsets[row], block_offsets[row + 1]):
            slot[blocked_items[at]] = _BLOCKED
        for source in range(len(source_offsets) + 1):  # the best sellers come last
            ranked = best_sellers
            weight = BEST_SELLERS_WEIGHT
            depth = popular
            if source < len(source_offsets):
                start = source_start + source_offsets[source, row]
                ranked = source_items[start : source_start + source_offsets[source, row + 1]]
                weight = 1.0
                depth = len(ranked)
                source_start += source_offsets[source, rows]
            rank = 0
            for item in ranked:
                if rank >= depth:
                    break
                if slot[item] == _BLOCKED or (len(allowed) and not allowed[mask_start + item]):
                    continue
                if not slot[item]:
                    items[size] = item
                    size += 1
                    slot[item] = size
                fused[slot[item] - 1] += _reciprocal_rank_in_kernel(rank, weight, RANK_OFFSET)
                rank += 1
        offsets[row + 1] = size
        unmark(slot, offsets, items, row)
        unmark(slot, block_offsets, blocked_items, row)
    return offsets, items[:size], fused[:size]
