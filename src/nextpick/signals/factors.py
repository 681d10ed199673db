"""Item vectors from a truncated SVD of the users' histories. They link items that never met in one history."""

import numpy as np
from pydantic import Field, PositiveInt

from nextpick.data.durations import Span
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.sparse import Scored, row_sums
from nextpick.kernels.vectors import pooled, similarities
from nextpick.signals.base import Features, Signal, State
from nextpick.signals.common.aggregation import AGGREGATIONS, Over
from nextpick.signals.common.matrix import as_matrix, profiles, truncated_svd, unit_rows


class VectorFeatures(Signal):
    """Cosines between the candidate and the history, from the unit vectors in `state["vectors"]`."""

    features: tuple[Over, ...] = (AGGREGATIONS["last"], AGGREGATIONS["fading"])

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        vectors = state["vectors"]
        histories = {way.name: unit_rows(pooled(way.over(queries), vectors)) for way in self.features}
        return {f"{name}.cosine": similarities(own, candidates.lists, vectors) for name, own in histories.items()}


class Factors(VectorFeatures):
    kind: str = "factors"
    width: int = Field(64, ge=1, le=1024)
    passes: PositiveInt = 3
    half_life: Span | None = None

    def fit(self, snapshot: Snapshot) -> State:
        table = profiles(snapshot, self.half_life, snapshot.log.from_end < 1000)
        degree = np.bincount(table.items, table.scores, snapshot.n_items)
        present = degree > 0
        position = (np.cumsum(present) - 1).astype(np.int32)  # so that the draw owes nothing to items yet to come
        user_degree = np.repeat(row_sums(table.offsets, table.scores), table.lists.lengths)
        usual = degree.sum() / max(present.sum(), 1)
        scores = table.scores / np.sqrt((user_degree + 1) * (degree[table.items] + usual))
        matrix = as_matrix(Scored(table.offsets, position[table.items], scores.astype(np.float32)), int(present.sum()))
        vectors = np.zeros((snapshot.n_items, self.width), np.float32)
        if present.any():
            basis, singular = truncated_svd(matrix, self.width, self.passes)
            vectors[present] = unit_rows(basis * singular)
        return {"vectors": vectors}
