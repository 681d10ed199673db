"""How good lists are. Every metric is a ratio of two sums over queries, so shards and resamples add up."""

import math
import re
from dataclasses import dataclass

import numpy as np

from nextpick.errors import InputError
from nextpick.kernels.arrays import NOTHING, Array, Ragged, kernel, row_ids

NAMES = ("recall", "pooled-recall", "map", "map-all", "ndcg", "mrr", "f1")
_LARGEST_K = 2**31 - 1
_HITS, _PRECISION_SUM, _DISCOUNTED_GAIN, _RECIPROCAL_RANK = range(4)  # the rows of the tallies


@dataclass(frozen=True)
class Metric:
    """A measure of lists.

    Attributes:
        name: One of `NAMES`.
        k: How many places of a list count. Always 0 for f1, which judges the whole list.
    """

    name: str
    k: int

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"Unknown metric {self.name!r}. Choose from {', '.join(NAMES)}; for example map@12.")
        if self.name == "f1":
            object.__setattr__(self, "k", 0)
        elif not 1 <= self.k <= _LARGEST_K:
            raise InputError(f"The k of {self.name} must be between 1 and {_LARGEST_K:,}, not {self.k}.")

    @classmethod
    def parse(cls, text: str, default_k: int) -> "Metric":
        """Read a `text` like "map@12", or like "map", which takes the `default_k`."""
        text = text.strip().lower()
        with_k = re.fullmatch(r"(.*?)\s*@\s*(-?[0-9]{1,18})", text)
        if not with_k:
            return cls(text, default_k)
        if with_k[1] == "f1":
            raise InputError("The metric f1 judges whole lists and takes no @k.")
        return cls(with_k[1], int(with_k[2]))

    def __str__(self) -> str:
        return self.name if self.name == "f1" else f"{self.name}@{self.k}"

    @property
    def picks_sets(self) -> bool:
        """Whether lists are sets of any length, chosen from calibrated probabilities."""
        return self.name == "f1"

    @property
    def counts_everyone(self) -> bool:
        """Whether queries with no truth are part of the mean."""
        return self.name in ("map-all", "f1")

    def query_weights(self, true_count: Array) -> Array:
        """Roughly what one hit adds to each query's numerator: less, the higher its `true_count` of items."""
        if self.name in ("pooled-recall", "f1"):
            return np.ones(len(true_count))
        most = None if self.name == "recall" else self.k
        return 1 / np.clip(true_count, 1, most)

    def per_query(self, lists: Ragged, truth: Ragged) -> tuple[Array, Array]:
        """Each query's float64 numerator and denominator; both are 0 for a query that is left out.

        Args:
            lists: Best first. They may hold duplicates and NOTHING.
            truth: Each query's distinct true items, ascending.
        """
        if lists.rows != truth.rows:
            raise ValueError(f"{lists.rows} lists cannot be compared with {truth.rows} rows of truth")
        tallies = np.zeros((4, lists.rows))
        _tally_hits(*lists, *truth, self.k or _LARGEST_K, np.zeros(len(truth.values), bool), tallies)
        hits, precision_sum, discounted_gain, reciprocal_rank = tallies
        true_count = truth.lengths
        reachable = np.minimum(true_count, self.k)
        counted = ((true_count > 0) | self.counts_everyone).astype(np.float64)
        match self.name:
            case "pooled-recall":
                return hits, reachable.astype(np.float64)
            case "recall":
                return hits / np.maximum(true_count, 1), counted
            case "map" | "map-all":
                return precision_sum / np.maximum(reachable, 1), counted
            case "ndcg":
                ideal_gain = np.cumsum(1 / np.log2(np.arange(reachable.max(initial=1)) + 2))
                return discounted_gain / ideal_gain[np.maximum(reachable - 1, 0)], counted
            case "mrr":
                return reciprocal_rank, counted
            case _:
                return _f1(lists, hits, true_count), counted

    def value(self, lists: Ragged, truth: Ragged) -> float:
        """The metric over all queries, or NaN if none counts. `lists` and `truth` are as in `per_query`."""
        numerators, denominators = self.per_query(lists, truth)
        if not denominators.any():
            return math.nan
        return float(numerators.sum()) / float(denominators.sum())


def _f1(lists: Ragged, hits: Array, true_count: Array) -> Array:
    """NOTHING is a token like any item, and stands in for an empty list or an empty truth."""
    row = row_ids(lists.offsets)
    chosen_count = Ragged.distinct(row, lists.values - NOTHING, lists.rows).lengths
    chose_nothing = chosen_count == 0
    chose_nothing[row[lists.values == NOTHING]] = True
    shared = np.where(true_count == 0, chose_nothing, hits)
    return 2 * shared / (np.maximum(chosen_count, 1) + np.maximum(true_count, 1))


@kernel
def _tally_hits(
    offsets: Array, items: Array, true_offsets: Array, true_items: Array, k: int, already_hit: Array, tallies: Array
) -> None:
    """Fill tallies[:, query] with hits, summed precision, discounted gain and reciprocal rank.

    `already_hit` is a mask of the true items: a duplicate uses up a rank and scores nothing.
    """
    for query in range(len(offsets) - 1):
        start = offsets[query]
        true_end = true_offsets[query + 1]
        for rank in range(1, min(offsets[query + 1] - start, k) + 1):
            item = items[start + rank - 1]
            low = true_offsets[query]
            high = true_end
            while low < high:  # np.searchsorted takes far longer to compile
                middle = (low + high) // 2
                if true_items[middle] < item:
                    low = middle + 1
                else:
                    high = middle
            if low < true_end and true_items[low] == item and not already_hit[low]:
                already_hit[low] = True
                tallies[_HITS, query] += 1
                tallies[_PRECISION_SUM, query] += tallies[_HITS, query] / rank
                tallies[_DISCOUNTED_GAIN, query] += 1 / math.log2(rank + 1)
                if tallies[_HITS, query] == 1:
                    tallies[_RECIPROCAL_RANK, query] = 1 / rank
