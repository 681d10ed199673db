"""The set with the highest expected F1, "nothing" included (Ye, Chai, Lee and Chieu, ICML 2012).

With independent items, the best set is a prefix of them sorted by probability. For a prefix of length k with A true
items inside it and B outside, E[F1] = E[2A / (k + A + B)], and both counts are Poisson-binomial.
"""

import numpy as np

from nextpick.kernels.arrays import NOTHING, Array, kernel, offsets_of, spans
from nextpick.kernels.rows import row_sums
from nextpick.kernels.sparse import Scored


def none_of(probabilities: Scored) -> Array:
    """The chance that none of a row's items is true, were their `probabilities` independent."""
    misses = np.log1p(-np.minimum(probabilities.scores.astype(np.float64), 1 - 1e-9))
    return np.exp(row_sums(probabilities.offsets, misses))


def best_sets(ranked: Scored, nothing: Array) -> Scored:
    """Cut each list to its best set. A chosen NOTHING comes last, with its probability.

    Args:
        ranked: Each query's items with their probabilities, highest first.
        nothing: Each query's chance of having no true item.
    """
    size, with_nothing, _ = choose(ranked.offsets, ranked.scores, nothing)
    lengths = size + with_nothing
    offsets = offsets_of(lengths)
    items = np.full(offsets[-1], NOTHING, np.int32)
    scores = np.repeat(nothing, lengths).astype(np.float32)
    _, source = spans(ranked.offsets[:-1], ranked.offsets[:-1] + size)
    _, target = spans(offsets[:-1], offsets[:-1] + size)
    items[target] = ranked.items[source]
    scores[target] = ranked.scores[source]
    return Scored(offsets, items, scores)


@kernel
def choose(offsets: Array, probabilities: Array, nothing: Array) -> tuple[Array, Array, Array]:
    """For each row: the best prefix's length, whether NOTHING joins it, and the expected F1. O(n²) a row.

    Args:
        offsets: The rows' bounds.
        probabilities: Falling within each row.
        nothing: Each row's chance of having no true item.
    """
    rows = len(offsets) - 1
    size = np.zeros(rows, np.int64)
    with_nothing = np.zeros(rows, np.bool_)
    expected_f1 = np.zeros(rows)
    for row in range(rows):
        p = probabilities[offsets[row] : offsets[row + 1]]
        n = len(p)
        inside = np.zeros((n + 1, n + 1))  # [k, a]: the chance of a true items among the first k
        inside[0, 0] = 1
        for k in range(1, n + 1):
            inside[k, 0] = (1 - p[k - 1]) * inside[k - 1, 0]
            for a in range(1, k + 1):
                inside[k, a] = p[k - 1] * inside[k - 1, a - 1] + (1 - p[k - 1]) * inside[k - 1, a]
        outside = np.zeros(2 * n + 2)  # [j]: E[1 / (j + B)] for the items after the first k
        for j in range(1, 2 * n + 2):
            outside[j] = 1 / j
        for k in range(n, -1, -1):
            alone = 0.0  # the expected F1 of the first k
            joined = 2 * nothing[row] / (k + 2)  # and of those with NOTHING
            for a in range(1, k + 1):
                alone += 2 * a * inside[k, a] * outside[k + a]
                joined += 2 * a * inside[k, a] * outside[k + a + 1]
            if max(alone, joined) >= expected_f1[row]:
                size[row] = k
                with_nothing[row] = joined >= alone
                expected_f1[row] = max(alone, joined)
            for j in range(1, 2 * k):
                outside[j] = (1 - p[k - 1]) * outside[j] + p[k - 1] * outside[j + 1]
    return size, with_nothing, expected_f1
