"""A two-tower network, with a cross-attention ranker on top if asked, from the extra `neural`."""

from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import similarities
from nextpick.neural.histories import Histories
from nextpick.neural.serving import has_ranker, query_vectors, ranker_scores
from nextpick.neural.settings import REFRESHED, TowerSettings
from nextpick.neural.startup import TORCH_BYTES, load_torch
from nextpick.signals.base import CHECKPOINT, Cost, DeclaredSource, FeatureGroup, Source, State
from nextpick.signals.common.nearest import nearest, with_gap_and_rank
from nextpick.signals.common.neural import NeuralSignal
from nextpick.signals.factors import Factors
from nextpick.signals.item_content import category_vectors, content_columns

_MOST_GROUPS = 1000  # of days and segments whose pairs do not fill a batch, in a usual log


class Towers(NeuralSignal, TowerSettings):
    """Proposes the items nearest to a history's vector, and scores candidates by their cosine and by the ranker."""

    kind: str = "towers"
    reason = "goes with {item}"
    reason_code = "goes_with"
    neighbour_weight = 0.5  # with its sources and its vectors, it votes twice

    take: NonNegativeInt = Field(
        128, description="Candidates from the pool. 0 saves the search, and leaves the features."
    )
    take_past: NonNegativeInt = Field(0, description="Candidates from the history's items that still sell.")
    take_unsold: NonNegativeInt = Field(0, description="Candidates from the catalogue's items that have no events yet.")
    pool: PositiveInt = Field(20_000, description="How many of the best sellers that still sell are searched.")
    pool_within: Span | None = Field(
        None, description="The pool's best sellers are those of this time. Without it, all sales count and fade."
    )
    sold_within: Span | None = Field(
        None, description="An item still sells if it sold within this time. Without it, any sale counts."
    )

    @property
    def resumes(self) -> bool:
        """Only pairs by day can be told apart from those that it has learnt."""
        return self.pairs == "day"

    def check(self) -> None:
        """Its categories start from gensim's vectors."""
        super().check()
        if self.content and self.content.category_width:
            require("gensim", "neural")

    def memory(self, size: Size) -> float:
        """PyTorch, the pairs, and each item's vectors with their optimiser's state."""
        return TORCH_BYTES + max(
            Factors(width=self.width).memory(size), 90 * size.events + 32 * self.width * size.items
        )

    def time_cost(self, shape: Shape) -> Cost:
        """Starting PyTorch, the item tower and the softmax in each step, and the ranker's lists."""
        pairs = min(self.examples, shape.events / shape.items_per_step)
        steps = pairs / self.batch + min(pairs / self.least_batch, _MOST_GROUPS) * (self.pairs == "day")
        scored = min(shape.items, self.negatives + pairs / steps * shape.items_per_step)
        embedded = min(shape.items, scored + REFRESHED)
        per_step = 4e-3 + embedded * self.width * (2e-7 if self.content else 1e-8)
        history = min(shape.visible_history, self.history)
        per_pair = self.width * (1e-10 * scored + 4e-9 * history)
        seconds = 5 + self.epochs * (steps * per_step + pairs * per_pair)
        if self.ranking:
            lists = min(self.ranking.examples, self.ranking.share * pairs) * self.ranking.epochs
            seconds += lists * (self.ranking.negatives + shape.items_per_step) * self.ranking.width * 7e-8
        return Cost(seconds, 1e-3 if self.ranking else 1e-4)

    def fit(self, snapshot: Snapshot) -> State:
        """Train the networks on `snapshot`. The state is empty if that has nothing to learn from."""
        return self._trained(snapshot, None)

    def resumed(self, checkpoint: State, snapshot: Snapshot) -> State:
        """Learn only from the `snapshot`'s days since the `checkpoint`, if the items and their content are the same."""
        return self._trained(snapshot, checkpoint["trainer"])

    def _trained(self, snapshot: Snapshot, checkpoint: Array | None) -> State:
        load_torch()  # a cluster's worker has run no `check`
        from nextpick.neural.retrieval import ItemInputs
        from nextpick.neural.training import train

        if not len(snapshot.log):
            return {}
        items = np.sort(snapshot.best_sellers)
        ids = None
        if self.factor_passes:
            factors = Factors(width=self.width, passes=self.factor_passes)
            ids = factors.fit(snapshot)["vectors"][items]
        inputs = ItemInputs(ids, np.zeros((len(items), 0), np.float32), [])
        if self.content:
            columns, modalities = content_columns(snapshot, items, self.content)
            inputs = ItemInputs(ids, columns, category_vectors(snapshot, items, self.content), modalities)
        state, checkpoint = train(snapshot, items, inputs, self, checkpoint)
        if not state:
            return {}
        if checkpoint is not None:
            state[CHECKPOINT + "trainer"] = checkpoint
        return state | self._pools(snapshot, state["targets"])

    def sources(self, state: State) -> list[DeclaredSource]:
        """The nearest items from each pool that takes any."""
        takes = {"pool": self.take, "unsold": self.take_unsold, "past": self.take_past}
        return [
            DeclaredSource(name, partial(self._nearest, state, name, take), retrieves=True)
            for name, take in takes.items()
            if take
        ]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The cosine and the ranker's score, each with its gap to the best and its rank."""
        scores = {"cosine": self._cosines}
        if self.ranking:
            scores["ranker"] = self._ranker_scores
        return [with_gap_and_rank(name, partial(score, state)) for name, score in scores.items()]

    def item_vectors(self, state: State) -> Array | None:
        """The target tower's."""
        return state.get("targets")

    def _nearest(self, state: State, pool: str, take: int, queries: Queries) -> Source:
        """Scores are 1 + the cosine, since an item that a source lacks scores 0."""
        if not state or not len(queries):
            return Source(Scored(*Ragged.empty(len(queries)), np.zeros(0, np.float32)), take)
        histories, vectors = self._embed(state, queries)
        if pool == "past":
            past = histories.lists.where(state["selling"].take(histories.items, mode="clip"))
            found = Scored(*past, similarities(vectors, past, state["targets"]))
        else:
            found = nearest(queries, vectors, state[pool], state[f"{pool}.targets"], take)
        return Source(found._replace(scores=1 + found.scores), take)

    def _cosines(self, state: State, queries: Queries, candidates: Candidates) -> Array:
        if not state:
            return np.zeros(len(candidates), np.float32)
        _, vectors = self._embed(state, queries)
        return similarities(vectors, candidates.lists, state["targets"])

    def _ranker_scores(self, state: State, queries: Queries, candidates: Candidates) -> Array:
        cosines = self._cosines(state, queries, candidates)
        if not self.ranking or not has_ranker(state):
            return cosines
        histories, _ = self._embed(state, queries)
        return ranker_scores(state, histories, candidates.lists, cosines, self.ranking, queries.n_items)

    def _embed(self, state: State, queries: Queries) -> tuple[Histories, Array]:
        """The queries' histories and vectors, computed once for all sources and features."""

        def compute() -> tuple[Histories, Array]:
            log = queries.history
            histories = Histories.of(
                queries.schema, log, log.offsets[:-1], log.offsets[1:], queries.now, self.history, queries.n_items
            )
            return histories, query_vectors(state, histories)

        return queries.shared_for(self.kind, state, compute)

    def _pools(self, snapshot: Snapshot, targets: Array) -> State:
        """Which items still sell, and the items of each searched source with their vectors in columns."""
        selling = _sales_within(snapshot, self.sold_within) > 0
        items = snapshot.best_sellers
        if self.pool_within:
            items = items[np.argsort(-_sales_within(snapshot, self.pool_within)[items], kind="stable")]
        pools = {
            "pool": items[selling[items]][: self.pool],
            "unsold": items[snapshot.item_totals()[items] == 0],
        }
        state = {"selling": selling}
        for name, pool in pools.items():
            state[name] = pool
            state[f"{name}.targets"] = np.ascontiguousarray(targets[pool].T)
        return state


def _sales_within(snapshot: Snapshot, span: Span | None) -> Array:
    is_sale = snapshot.schema.owns(snapshot.log.event)
    if span:
        is_sale = is_sale & (snapshot.age <= in_units(span, snapshot.schema.unit))
    return snapshot.item_totals(is_sale)
