"""Kernels for items as vectors. Sums run in a fixed order, so that a batch scores exactly as single queries do."""

import numpy as np

from nextpick.kernels.arrays import Array, Ragged, kernel, vector_kernel
from nextpick.kernels.sparse import Scored


def pooled(history: Scored, vectors: Array) -> Array:
    """[queries, width]: the weighted sum of each history's rows. Codes without a row add nothing."""
    return _pool(*history, vectors)


def similarities(queries: Array, lists: Ragged, vectors: Array) -> Array:
    """Each query's dot product with its items' vectors, whose last row stands for new items."""
    return _dots(queries, *lists, vectors)


def same_for_all(items: Array, rows: int) -> Ragged:
    return Ragged(np.arange(rows + 1) * len(items), items[None].repeat(rows, axis=0).ravel())


@kernel
def _pool(offsets: Array, items: Array, weights: Array, vectors: Array) -> Array:
    sums = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    used = np.empty(len(items) + 1, np.int64)
    for row in range(len(sums)):
        count = 0
        for at in range(offsets[row], offsets[row + 1]):
            used[count] = at
            count += weights[at] != 0 and 0 <= items[at] < len(vectors)
        for first in range(0, count, 4):  # four at a time, so that their memory is waited for once
            a, b, c, d = first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
            u, v, w, x = weights[used[a]], weights[used[b]], weights[used[c]], weights[used[d]]
            v, w, x = v * np.float32(b > a), w * np.float32(c > b), x * np.float32(d > c)
            i, j, k, m = items[used[a]], items[used[b]], items[used[c]], items[used[d]]
            for axis in range(vectors.shape[1]):
                pair = u * vectors[i, axis] + v * vectors[j, axis]
                sums[row, axis] += pair + w * vectors[k, axis] + x * vectors[m, axis]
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
