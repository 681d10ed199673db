"""A snapshot as a sparse matrix of users by items, for the linear models."""

from typing import Any

import numpy as np

from nextpick.data.durations import in_units
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.sparse import Scored

_AHEAD = 6  # entries between asking for their vectors and using them
_LINE = 16  # floats in a line of the cache


def profiles(snapshot: Snapshot, half_life: str | float | None, kept: Array) -> Scored:
    """Each user's distinct items, with weights that grow with the root of repeats.

    Args:
        snapshot: The log.
        half_life: The age at which an event counts half. With None, nothing fades.
        kept: A mask of the events that count.
    """
    log = snapshot.log
    decay = snapshot.decay(in_units(half_life, snapshot.schema.unit) if half_life else None)
    summed = Scored(log.offsets, log.item, decay * kept).summed(snapshot.n_items)
    return summed._replace(scores=np.where(summed.scores > 1, np.sqrt(summed.scores), summed.scores))


def as_matrix(table: Scored, width: int) -> Any:
    """The `table` as a SciPy CSR array with `width` columns."""
    from scipy.sparse import csr_array

    return csr_array((table.scores, table.items, table.offsets), shape=(len(table.offsets) - 1, width))


def truncated_svd(matrix: Any, columns: int, rank: int, passes: int = 3) -> tuple[Array, Array]:
    """The leading right singular vectors as [columns, rank], and their values, by seeded subspace iteration.

    Args:
        matrix: A `Scored` table, which is the quickest, or a sparse or dense array.
        columns: How many it has.
        rank: How many to find. Those that the matrix lacks are zeros.
        passes: How often the first estimate is refined.
    """
    from scipy.linalg import eigh

    basis = np.random.default_rng(0).standard_normal((columns, min(columns, rank + 8)), np.float32)
    values = np.zeros(0)
    for _ in range(passes + 1):
        basis = _gram_product(*matrix, basis) if isinstance(matrix, Scored) else matrix.T @ (matrix @ basis)
        squares, rotation = eigh((basis.T @ basis).astype(np.float64))
        values = np.sqrt(np.maximum(squares[::-1], 0))
        significant = values > 1e-3 * values.max(initial=0)  # the rest is rounding error
        basis = basis @ (rotation[:, ::-1] * significant / np.where(significant, values, 1)).astype(np.float32)
    vectors = np.zeros((columns, rank), np.float32)
    vectors[:, : basis.shape[1]] = basis[:, :rank]
    singular_values = np.zeros(rank, np.float32)
    singular_values[: len(values)] = np.sqrt(values[:rank])
    return vectors, singular_values


@kernel
def _gram_product(offsets: Array, items: Array, scores: Array, basis: Array) -> Array:
    """The matrix's transpose, times the matrix, times the `basis`. No vector is kept for a row."""
    width = basis.shape[1]
    product = np.zeros_like(basis)
    of_row = np.empty(width, np.float32)
    for row in range(len(offsets) - 1):
        of_row[:] = 0
        for at in range(offsets[row], offsets[row + 1]):
            coming = np.int64(items[min(at + _AHEAD, len(items) - 1)]) * width
            for axis in range(0, width + _LINE - 1, _LINE):
                prefetch(basis, coming + axis)
                prefetch(product, coming + axis)
            item = np.uint32(items[at])
            score = scores[at]
            for axis in range(width):
                of_row[axis] += score * basis[item, axis]
        for at in range(offsets[row], offsets[row + 1]):
            item = np.uint32(items[at])
            score = scores[at]
            for axis in range(width):
                product[item, axis] += score * of_row[axis]
    return product


def unit_rows(vectors: Array) -> Array:
    """The `vectors` scaled to length 1, as float32. Zeros stay zeros."""
    norms = np.sqrt(np.add.reduce(vectors * vectors, axis=1, keepdims=True))
    return np.ascontiguousarray(vectors / np.where(norms, norms, 1), np.float32)
