"""A causal transformer over items, their attributes and time gaps, from the extra `neural`."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import similarities
from nextpick.neural.sequence.serving import next_step_vectors
from nextpick.neural.sequence.settings import SequenceNetwork
from nextpick.neural.startup import TORCH_BYTES, load_torch
from nextpick.signals.base import Cost, DeclaredSource, FeatureGroup, Source, State
from nextpick.signals.common.nearest import nearest, with_gap_and_rank
from nextpick.signals.common.neural import NeuralSignal
from nextpick.signals.factors import Factors
from nextpick.signals.item_content import category_codes, content_columns

_FACTOR_PASSES = 4
_ID_NOISE = 0.1  # the length of what is added to an id's first vector


class Transformer(NeuralSignal, SequenceNetwork):
    """Predicts a vector for the next step. It proposes the items nearest to that, and scores all by their cosine."""

    kind: str = "transformer"
    reason = "often follows {item}"
    reason_code = "follows"

    take: NonNegativeInt = Field(
        40, description="Candidates from the pool. 0 saves the search, and leaves the features."
    )
    pool: PositiveInt = Field(50_000, description="How many of the best sellers are searched.")

    def memory(self, size: Size) -> float:
        """PyTorch, the windows, and each item's vector with its optimiser's state."""
        return TORCH_BYTES + max(
            Factors(width=self.width).memory(size), 70 * size.events + 24 * self.width * size.items
        )

    def time_cost(self, shape: Shape) -> Cost:
        """Starting PyTorch and the epochs, and for a query the blocks and the search."""
        examples = min(self.examples, shape.events - shape.users)
        per_example = 4e-6 + self.width * (6e-8 * self.layers + 4e-11 * self.negatives)
        search = min(self.pool, shape.items) * self.width * 2e-11 * bool(self.take)
        return Cost(2 + examples * self.epochs * per_example, 2e-5 * self.layers + search)

    def fit(self, snapshot: Snapshot) -> State:
        """Train on the `snapshot`. The state is empty if that has nothing to learn from."""
        load_torch()  # a cluster's worker has run no `check`
        from nextpick.neural.retrieval import ItemInputs
        from nextpick.neural.sequence.training import train

        state = train(snapshot, ItemInputs(self._first_ids(snapshot), *self._content(snapshot)), self)
        if not state:
            return {}
        pool = snapshot.best_sellers[: self.pool]
        return state | {"pool": pool, "pool.vectors": np.ascontiguousarray(state["vectors"][pool].T)}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The nearest items, if it takes any."""
        return [DeclaredSource("nearest", partial(self._nearest, state), retrieves=True)] if self.take else []

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The cosine, with its gap to the best and its rank."""
        return [with_gap_and_rank("cosine", partial(self._cosines, state))]

    def _first_ids(self, snapshot: Snapshot) -> Array:
        """An SVD of the histories gives in a second what would take epochs. An item with no events has no id."""
        ids = Factors(width=self.width, passes=_FACTOR_PASSES).fit(snapshot)["vectors"]
        seen = snapshot.item_totals() > 0
        noise = np.random.default_rng(self.seed).standard_normal((seen.sum(), self.width))
        ids[seen] += _ID_NOISE / self.width**0.5 * noise
        return ids

    def _content(self, snapshot: Snapshot) -> tuple[Array, list[tuple[Array, Array]]]:
        """By item code: its texts and numbers as columns, and its number in each category's table of zeros."""
        if not self.content:
            return np.zeros((snapshot.n_items, 0), np.float32), []
        items = np.sort(snapshot.best_sellers)
        known, _ = content_columns(snapshot, items, self.content)
        columns = np.zeros((snapshot.n_items, known.shape[1]), np.float32)
        columns[items] = known
        categories = []
        for codes in category_codes(snapshot, self.content) if self.content.category_width else ():
            values, numbers = np.unique(codes, return_inverse=True)
            categories.append((numbers, np.zeros((len(values), self.width), np.float32)))
        return columns, categories

    def _nearest(self, state: State, queries: Queries) -> Source:
        """Scores are 1 + the cosine, since an item that a source lacks scores 0."""
        if not state:
            return Source(Scored.unscored(Ragged.empty(len(queries))), self.take)
        found = nearest(queries, self._vectors(state, queries), state["pool"], state["pool.vectors"], self.take)
        return Source(found._replace(scores=1 + found.scores), self.take * (queries.history.lengths > 0))

    def _cosines(self, state: State, queries: Queries, candidates: Candidates) -> Array:
        if not state:
            return np.zeros(len(candidates), np.float32)
        return similarities(self._vectors(state, queries), candidates.lists, state["vectors"])

    def _vectors(self, state: State, queries: Queries) -> Array:
        return queries.shared_for(
            self.kind, state, lambda: next_step_vectors(state, self, queries.history, queries.schema)
        )
