"""Kernels for items as vectors. Sums run in a fixed order, so that a batch scores exactly as single queries do."""

import numpy as np

from nextpick.kernels.arrays import Array, Ragged, inlined, kernel, vector_kernel
from nextpick.kernels.sparse import Scored


def pooled(history: Scored, vectors: Array) -> Array:
    """[queries, width]: the weighted sum of the `vectors` of each `history`'s items. Codes with none add nothing."""
    return _pool(*history, vectors)


def similarities(queries: Array, lists: Ragged, vectors: Array) -> Array:
    """The dot product of each query with each of its items.

    Args:
        queries: A vector for each query.
        lists: Each query's items.
        vectors: By item code. The last row stands for new items.
    """
    return _dots(queries, *lists, vectors)


def same_for_all(items: Array, rows: int) -> Ragged:
    """So many `rows`, each of which lists the same `items`."""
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
            item0, weight0 = _term(items, weights, used, first, count)
            item1, weight1 = _term(items, weights, used, first + 1, count)
            item2, weight2 = _term(items, weights, used, first + 2, count)
            item3, weight3 = _term(items, weights, used, first + 3, count)
            for axis in range(vectors.shape[1]):
                pair = weight0 * vectors[item0, axis] + weight1 * vectors[item1, axis]
                sums[row, axis] += pair + weight2 * vectors[item2, axis] + weight3 * vectors[item3, axis]
    return sums


@inlined
def _term(items: Array, weights: Array, used: Array, position: int, count: int) -> tuple[int, float]:
    """The item and the weight at a position of used[:count]. Past the end, the last item with no weight."""
    entry = used[min(position, count - 1)]
    return items[entry], weights[entry] * np.float32(position < count)


@vector_kernel
def _dots(queries: Array, offsets: Array, items: Array, vectors: Array) -> Array:
    dots = np.empty(len(items), np.float32)
    for row in range(len(queries)):
        query = queries[row]
        for at in range(offsets[row], offsets[row + 1]):
            vector = vectors[min(items[at], len(vectors) - 1)]
            dot = np.float32(0)
            for axis in range(len(query)):
                dot += query[axis] * vector[axis]
            dots[at] = dot
    return dots
