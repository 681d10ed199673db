"""A snapshot as a sparse matrix of users by items, for the linear models."""

from typing import Any

import numpy as np

from nextpick.data.durations import in_units
from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored


def profiles(snapshot: Snapshot, half_life: str | float | None, kept: Array) -> Scored:
    """Each user's distinct items among the kept events. Weights fade with age, and grow with the root of repeats."""
    log = snapshot.log
    decay = snapshot.decay(in_units(half_life, snapshot.schema.unit) if half_life else None)
    summed = Scored(log.offsets, log.item, decay * kept).summed(snapshot.n_items)
    return summed._replace(scores=np.where(summed.scores > 1, np.sqrt(summed.scores), summed.scores))


def as_matrix(table: Scored, width: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array((table.scores, table.items, table.offsets), shape=(len(table.offsets) - 1, width))


def truncated_svd(matrix: Any, rank: int, passes: int = 3) -> tuple[Array, Array]:
    """The leading right singular vectors as [columns, rank], and their values, by seeded subspace iteration."""
    from scipy.linalg import eigh

    columns = matrix.shape[1]
    basis = np.random.default_rng(0).standard_normal((columns, min(columns, rank + 8)), np.float32)
    values = np.zeros(0)
    for _ in range(passes + 1):
        basis = matrix.T @ (matrix @ basis)
        squares, rotation = eigh((basis.T @ basis).astype(np.float64))
        values = np.sqrt(np.maximum(squares[::-1], 0))
        solid = values > 1e-3 * values.max(initial=0)  # the rest is rounding error
        basis = basis @ (rotation[:, ::-1] * solid / np.where(solid, values, 1)).astype(np.float32)
    vectors, singular = np.zeros((columns, rank), np.float32), np.zeros(rank, np.float32)
    vectors[:, : basis.shape[1]], singular[: len(values)] = basis[:, :rank], np.sqrt(values[:rank])
    return vectors, singular


def unit_rows(vectors: Array) -> Array:
    norms = np.sqrt(np.add.reduce(vectors * vectors, axis=1, keepdims=True))
    return np.ascontiguousarray(vectors / np.where(norms, norms, 1), np.float32)
