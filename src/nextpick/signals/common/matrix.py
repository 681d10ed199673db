"""A snapshot as a sparse matrix of users by items, for the linear models."""

from typing import Any

import numpy as np

from nextpick.data.durations import in_units
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored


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


def truncated_svd(matrix: Any, rank: int, passes: int = 3) -> tuple[Array, Array]:
    """The leading right singular vectors as [columns, rank], and their values, by seeded subspace iteration.

    Args:
        matrix: Sparse or dense.
        rank: How many to find. Those that the matrix lacks are zeros.
        passes: How often the first estimate is refined.
    """
    from scipy.linalg import eigh

    columns = matrix.shape[1]
    basis = np.random.default_rng(0).standard_normal((columns, min(columns, rank + 8)), np.float32)
    values = np.zeros(0)
    for _ in range(passes + 1):
        basis = matrix.T @ (matrix @ basis)
        squares, rotation = eigh((basis.T @ basis).astype(np.float64))
        values = np.sqrt(np.maximum(squares[::-1], 0))
        significant = values > 1e-3 * values.max(initial=0)  # the rest is rounding error
        basis = basis @ (rotation[:, ::-1] * significant / np.where(significant, values, 1)).astype(np.float32)
    vectors = np.zeros((columns, rank), np.float32)
    vectors[:, : basis.shape[1]] = basis[:, :rank]
    singular_values = np.zeros(rank, np.float32)
    singular_values[: len(values)] = np.sqrt(values[:rank])
    return vectors, singular_values


def unit_rows(vectors: Array) -> Array:
    """The `vectors` scaled to length 1, as float32. Zeros stay zeros."""
    norms = np.sqrt(np.add.reduce(vectors * vectors, axis=1, keepdims=True))
    return np.ascontiguousarray(vectors / np.where(norms, norms, 1), np.float32)
