"""A query's pool: the candidates that it has whatever is asked of it.

A filter, a longer list or a caller may bring in outsiders. Every rank, share and maximum is taken against the pool
alone, so that no item's score depends on what stands beside it.
"""

from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.rows import over_row_maxima, ranks, row_maxima, row_sums
from nextpick.kernels.sparse import Scored, places


class Pool(NamedTuple):
    """Each query's candidates, and which of them are not of its pool. Its methods take one value for each candidate.

    Attributes:
        lists: The candidates.
        outside: A mask of the outsiders, or None if there are none.
    """

    lists: Ragged
    outside: Array | None = None

    def members(self, values: Array) -> Scored:
        """The pool's items with their `values`."""
        if self.outside is None:
            return Scored(*self.lists, values)
        return Scored(*self.lists.where(~self.outside), values[~self.outside])

    def ranks(self, scores: Array) -> Array:
        """For each candidate, how many of its pool have higher `scores`."""
        members = self.members(scores)
        return ranks(self.lists.offsets, scores, members.offsets, members.scores)

    def places(self, scores: Array) -> Array:
        """Each member's position by `scores`, from 0 and with no ties. An outsider gets a fraction between two."""
        if self.outside is None:
            return places(self.lists, scores)
        members = self.members(scores)
        scale = self.maxima(np.abs(scores))[row_ids(self.lists.offsets)]
        lean = scores / (np.abs(scores) + scale + 1e-30)  # orders outsiders that fall between the same members
        result = self.ranks(scores).astype(np.float64) - 0.5 - 0.49 * lean
        result[~self.outside] = places(members.lists, members.scores)
        return result

    def maxima(self, values: Array) -> Array:
        """The highest of the `values` in each pool, or 0 for an empty one."""
        members = self.members(values)
        return row_maxima(members.offsets, members.scores)

    def minima(self, values: Array) -> Array:
        """The lowest of the `values` in each pool, or 0 for an empty one."""
        return -self.maxima(-values)

    def shares_of_best(self, features: Array, rows: Array) -> Array:
        """These `rows` of the `features`, each over its largest size in the pool, or 0 where that is 0."""
        outside = np.zeros(0, bool) if self.outside is None else self.outside
        return over_row_maxima(self.lists.offsets, features, rows, outside)

    def gaps_to_best(self, features: Array) -> Array:
        """Each row of the `features`, less its highest value in the pool."""
        members = features if self.outside is None else np.where(self.outside, np.float32("nan"), features)
        return features - row_maxima(self.lists.offsets, members).repeat(self.lists.lengths, axis=1)

    def sums(self, values: Array) -> Array:
        """The sum of the `values` in each pool."""
        members = self.members(values)
        return row_sums(members.offsets, members.scores)

    def in_order_of(self, ordering: Array, values: Array) -> Array:
        """Deal each pool's `values` out again, the highest to the first by `ordering`, which is above 0.

        An outsider gets the value of the member that it comes before or, after the last, less than that one's.
        """
        query = row_ids(self.lists.offsets)
        falling = self.members(values.astype(np.float32)).top(len(values))
        sizes = falling.lists.lengths[query]
        position = falling.offsets[query] + np.minimum(self.ranks(ordering).astype(np.int64), sizes - 1)
        dealt = np.where(sizes > 0, np.append(falling.scores, 0)[position], 0)
        return dealt * np.minimum(1, ordering / np.maximum(self.minima(ordering)[query], 1e-30))
