"""A two-tower network, with a cross-attention ranker on top if asked, from the extra `neural`."""

from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, slices
from nextpick.kernels.sparse import Scored, ranks, row_maxima
from nextpick.kernels.vectors import same_for_all, similarities
from nextpick.neural.histories import Histories
from nextpick.neural.serving import all_cosines, has_ranker, query_vectors, ranker_scores
from nextpick.neural.settings import Network
from nextpick.neural.startup import load_torch
from nextpick.signals.base import Features, Signal, Source, State
from nextpick.signals.factors import Factors
from nextpick.signals.item_content import category_vectors, content_columns

_SEARCH_ROWS = 64
_SPARE = 2  # times `take` are kept, so that filters still leave enough


class Towers(Signal, Network):
    """Proposes the items nearest to a history's vector, and scores candidates by their cosine and by the ranker."""

    # How far one state's scores may differ between a batch and a single query, or between thread counts,
    # as a share of the largest score, or of 1 if that is more.
    tolerance: ClassVar[float] = 1e-4

    kind: str = Field("towers", description="The signal's name in recipes and saved models.")
    take: NonNegativeInt = Field(
        128, description="Candidates from the pool. 0 saves the search, and leaves the features."
    )
    take_past: NonNegativeInt = Field(0, description="Candidates from the history's items that still sell.")
    take_unsold: NonNegativeInt = Field(0, description="Candidates from the catalogue's items that have no events yet.")
    pool: PositiveInt = Field(20_000, description="How many of the best sellers that still sell are searched.")
    sold_within: Span | None = Field(
        None, description="An item still sells if it sold within this time. Without it, any sale counts."
    )

    @property
    def cacheable(self) -> bool:
        """An encoder or a photo can change under its name."""
        return not self._uses_encoders()

    def check(self) -> None:
        """Fail now if a package that training needs is missing."""
        load_torch()
        if self.content and self.content.category_width:
            require("gensim", "neural")
        if self._uses_encoders():
            require("transformers", "neural")

    def fit(self, snapshot: Snapshot) -> State:
        """Train the networks on `snapshot`. The state is empty if that has nothing to learn from."""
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
        content = np.zeros((len(items), 0), np.float32)
        categories = []
        if self.content:
            content = content_columns(snapshot, items, self.content)
            categories = category_vectors(snapshot, items, self.content.category_width)
        state = train(snapshot, items, ItemInputs(ids, content, categories), self)
        if not state:
            return {}
        return state | self._pools(snapshot, state["targets"])

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        """The nearest items to `queries` under the fitted `state`, from each source that takes any.

        Scores are 1 + the cosine, since an item that a source lacks scores 0.
        """
        takes = {"pool": self.take, "unsold": self.take_unsold, "past": self.take_past}
        takes = {name: take for name, take in takes.items() if take}
        if not state or not len(queries):
            nothing = Scored(*Ragged.empty(len(queries)), np.zeros(0, np.float32))
            return {name: Source(nothing, take) for name, take in takes.items()}
        histories, vectors = self._embed(state, queries)
        sources = {}
        for name, take in takes.items():
            if name == "past":
                past = histories.lists.where(state["selling"].take(histories.items, mode="clip"))
                found = Scored(*past, similarities(vectors, past, state["targets"]))
            else:
                depth = _SPARE * take + queries.owned.lengths  # a task may block all of the user's past items
                found = _search(vectors, state[name], state[f"{name}.targets"], depth)
            sources[name] = Source(found._replace(scores=1 + found.scores), take)
        return sources

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        """Each score of the `candidates` of `queries` under the fitted `state`, its gap to the best, and its rank."""
        features: Features = {}
        for name, scores in self._scores(state, queries, candidates).items():
            best = row_maxima(candidates.offsets, scores)
            features[name] = scores
            features[f"{name}.gap"] = scores - best[candidates.query]
            features[f"{name}.rank"] = ranks(candidates.offsets, scores)
        return features

    def _uses_encoders(self) -> bool:
        if not self.content:
            return False
        return bool(self.content.text_encoders or self.content.image_encoders)

    def _scores(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        cosines = np.zeros(len(candidates), np.float32)
        if state:
            histories, vectors = self._embed(state, queries)
            cosines = similarities(vectors, candidates.lists, state["targets"])
        if not self.ranking:
            return {"cosine": cosines}
        if not has_ranker(state):
            return {"cosine": cosines, "ranker": cosines}
        scores = ranker_scores(state, histories, candidates.lists, cosines, self.ranking.attended, queries.n_items)
        return {"cosine": cosines, "ranker": scores}

    def _embed(self, state: State, queries: Queries) -> tuple[Histories, Array]:
        """The queries' histories and vectors, computed once for `propose` and `describe`."""

        def compute() -> tuple[Histories, Array]:
            log = queries.history
            histories = Histories.of(
                queries.schema, log, log.offsets[:-1], log.offsets[1:], queries.now, self.history, queries.n_items
            )
            return histories, query_vectors(state, histories)

        return queries.shared((self.kind, id(state)), compute)

    def _pools(self, snapshot: Snapshot, targets: Array) -> State:
        """Which items still sell, and the items of each searched source with their vectors in columns."""
        is_sale = snapshot.schema.owns(snapshot.log.event)
        if self.sold_within:
            is_sale = is_sale & (snapshot.age <= in_units(self.sold_within, snapshot.schema.unit))
        selling = snapshot.item_totals(is_sale) > 0
        items = snapshot.best_sellers
        pools = {
            "pool": items[selling[items]][: self.pool],
            "unsold": items[snapshot.item_totals()[items] == 0],
        }
        state = {"selling": selling}
        for name, pool in pools.items():
            state[name] = pool
            state[f"{name}.targets"] = np.ascontiguousarray(targets[pool].T)
        return state


def _search(vectors: Array, pool: Array, targets: Array, depth: Array) -> Scored:
    """Each query's `depth` nearest items of the pool."""
    if not len(pool):
        return Scored(*Ragged.empty(len(vectors)), np.zeros(0, np.float32))
    parts = []
    for rows in slices(len(vectors), _SEARCH_ROWS):
        cosines = all_cosines(vectors[rows], targets)
        scored = Scored(*same_for_all(pool, len(cosines)), cosines.ravel())
        parts.append(scored.top(depth[rows]))
    if len(parts) == 1:  # joining shows in a request's time
        return parts[0]
    return Scored.concat(parts)
