"""Item vectors from a truncated SVD of the users' histories. They link items that never met in one history."""

import numpy as np
from pydantic import Field, PositiveInt

from nextpick.data.durations import Span
from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.rows import row_sums
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import Cost, State
from nextpick.signals.common.matrix import profiles, truncated_svd, unit_rows
from nextpick.signals.common.related import VectorSignal

_LAST_EVENTS = 1000  # of each user


class Factors(VectorSignal):
    """Cosines in the leading singular directions of the degree-normalised matrix of users by items."""

    kind: str = "factors"
    reads_attributes = False

    width: int = Field(default=64, ge=1, le=1024, description="The length of a vector.")
    passes: PositiveInt = Field(default=3, description="Rounds of subspace iteration.")
    half_life: Span | None = Field(default=None, description="An event's weight halves with each such span of age.")

    def memory(self, size: Size) -> float:
        """The matrix, and a few blocks of vectors for its items."""
        vectors = 4 * min(size.items, size.events)
        return 40 * size.events + 4 * (self.width + 8) * vectors + 30 * size.items

    def time_cost(self, shape: Shape) -> Cost:
        """Each pass multiplies by the log, and orthogonalises the items' vectors."""
        per_pass = self.width * (2e-10 * shape.events + 2.5e-11 * self.width * min(shape.items, shape.events))
        return Cost((self.passes + 1) * per_pass, self.width * (8e-9 + 1.5e-10 * shape.visible_history))

    def fit(self, snapshot: Snapshot) -> State:
        """A unit vector for each item that has events, and zeros for the others."""
        table = profiles(snapshot, self.half_life, snapshot.log.from_end < _LAST_EVENTS)
        item_degree = np.bincount(table.items, table.scores, snapshot.n_items)
        user_degree = np.repeat(row_sums(table.offsets, table.scores), table.lists.lengths)
        present = item_degree > 0
        vectors = np.zeros((snapshot.n_items, self.width), np.float32)
        if not present.any():
            return {"vectors": vectors}
        usual_degree = item_degree.sum() / present.sum()
        scores = table.scores / np.sqrt((user_degree + 1) * (item_degree[table.items] + usual_degree))
        column = (np.cumsum(present) - 1).astype(np.int32)  # so that the draw owes nothing to items yet to come
        matrix = Scored(table.offsets, column[table.items], scores.astype(np.float32))
        basis, singular_values = truncated_svd(matrix, int(present.sum()), self.width, self.passes)
        vectors[present] = unit_rows(basis * singular_values)
        return {"vectors": vectors}
