"""Kernels for items as vectors. Sums run in a fixed order, so that a batch scores exactly as single queries do."""

import numpy as np

from nextpick.arrays import Array, Ragged, kernel, vector_kernel
from nextpick.sparse import Scored


def pooled(history: Scored, vectors: Array) -> Array:
    """[queries, width]: the weighted sum of each history's rows. Codes without a row add nothing."""
    return _pool(*history, vectors)


def similarities(queries: Array, lists: Ragged, vectors: Array) -> Array:
    """Each query's dot product with its items' vectors, whose last row stands for new items."""
    return _dots(queries, *lists, vectors)


def same_for_all(items: Array, rows: int) -> Ragged:
    return Ragged(np.arange(rows + 1) * len(items), np.tile(items, rows))


@kernel
def _pool(offsets: Array, items: Array, weights: Array, vectors: Array) -> Array:
    sums = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    for row in range(len(sums)):
        total = sums[row]
        for at in range(offsets[row], offsets[row + 1]):
            if weights[at] != 0 and 0 <= items[at] < len(vectors):
                weight, vector = weights[at], vectors[items[at]]
                for axis in range(len(total)):
                    total[axis] += weight * vector[axis]
    return sums


@vector_kernel
def _dots(queries: Array, offsets: Array, items: Array, vectors: Array) -> Array:
    dots = np.empty(len(items), np.float32)
    for row in range(len(queries)):
        query = queries[row]
        for at in range(offsets[row], offsets[row + 1]):
            vector, dot = vectors[min(items[at], len(vectors) - 1)], np.float32(0)
            for axis in range(len(query)):
                dot += query[axis] * vector[axis]
            dots[at] = dot
    return dots
