"""Reciprocal-rank fusion (Cormack, Clarke and Büttcher, SIGIR 2009): an item scores the sum of its votes from lists."""

from collections.abc import Sequence
from typing import Any

from nextpick.kernels.arrays import Array, Ragged, inlined, weighted_sum
from nextpick.kernels.sparse import places

RANK_OFFSET = 10  # without it, one list's first place would outweigh all agreement further down
BEST_SELLERS_WEIGHT = 0.3  # against 1 for a list that was made for the user


def reciprocal_rank(rank: Any, weight: Any = 1.0, offset: int = RANK_OFFSET) -> Any:
    """One list's vote for an item.

    Args:
        rank: The item's place in the list: a number, an array or a Polars expression.
        weight: The list's weight, in any of the same forms.
        offset: The larger it is, the less the first places stand out.
    """
    return weight / (rank + offset)


reciprocal_rank_in_kernel = inlined(reciprocal_rank)


def scaled_reciprocal_rank(rank: Array, weight: float = 1.0, offset: int = RANK_OFFSET) -> Array:
    """`reciprocal_rank`, scaled so that rank 0 gets the whole `weight`."""
    return reciprocal_rank(rank, weight * offset, offset)


def fuse_orderings(lists: Ragged, orderings: Sequence[Array], weights: Sequence[float]) -> Array:
    """One score for each item, which is 1 if all orderings put it first.

    Args:
        lists: Each query's items.
        orderings: Several scores for those items, of which only the order within a query counts.
        weights: One for each ordering.
    """
    votes = [scaled_reciprocal_rank(places(lists, scores)) for scores in orderings]
    return weighted_sum(votes, weights) / sum(weights)
