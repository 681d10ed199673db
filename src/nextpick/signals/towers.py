"""A two-tower network, with a cross-attention ranker on top if asked, from the extra `neural`."""

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from nextpick.data.durations import Span, in_units
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, slices
from nextpick.kernels.sparse import Scored, ranks, row_maxima
from nextpick.kernels.vectors import pooled, same_for_all, similarities
from nextpick.neural.frozen import product
from nextpick.neural.histories import Histories
from nextpick.neural.serving import history_shares, rank
from nextpick.neural.settings import Network
from nextpick.signals.base import Features, Signal, Source, State
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.factors import Factors
from nextpick.signals.item_content import category_vectors, content_columns

_SEARCH_ROWS = 64
_SPARE = 2  # times `take` are kept, so that filters still leave enough


class Towers(Signal, Network):
    kind: str = "towers"
    take: NonNegativeInt = 128  # candidates from the pool; 0 saves the search, and leaves the features
    take_past: NonNegativeInt = 0  # from the history's items that still sell
    take_unsold: NonNegativeInt = 0  # from the catalogue's items that have no events yet
    pool: PositiveInt = 20_000  # best sellers
    sold_within: Span | None = None  # what it takes to be still selling

    @property
    def cacheable(self) -> bool:
        """An encoder or a photo can change under its name."""
        return not self.content or not (self.content.text_encoders or self.content.image_encoders)

    def check(self) -> None:
        require("torch", "neural")
        if self.content and self.content.category_width:
            require("gensim", "neural")
        if self.content and (self.content.text_encoders or self.content.image_encoders):
            require("transformers", "neural")

    def fit(self, snapshot: Snapshot) -> State:
        from nextpick.neural.retrieval import Catalogue
        from nextpick.neural.training import train

        if not len(snapshot.log):
            return {}
        items = np.sort(snapshot.best_sellers)
        ids, content, categories = None, np.zeros((len(items), 0), np.float32), []
        if self.factor_passes:
            ids = Factors(width=self.width, passes=self.factor_passes).fit(snapshot)["vectors"][items]
        if self.content:
            content = content_columns(snapshot, items, self.content)
            categories = category_vectors(snapshot, items, self.content.category_width)
        state = train(snapshot, items, Catalogue(ids, content, categories), self)
        return state and state | self._pools(snapshot, state["targets"])

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        """Scores are 1 + the cosine, since an item that a source lacks scores 0."""
        takes = {"pool": self.take, "unsold": self.take_unsold, "past": self.take_past}
        takes = {name: take for name, take in takes.items() if take}
        if not state or not len(queries):
            nothing = Scored(*Ragged.empty(len(queries)), np.zeros(0, np.float32))
            return {name: Source(nothing, take) for name, take in takes.items()}
        histories, asked = self._asked(state, queries)
        sources = {}
        for name, take in takes.items():
            if name == "past":
                past = histories.lists.where(state["selling"].take(histories.items, mode="clip"))
                found = Scored(*past, similarities(asked, past, state["targets"]))
            else:  # the user's own items come on top, since a task may block them all
                found = _search(asked, state[name], state[f"{name}.targets"], _SPARE * take + queries.owned.lengths)
            sources[name] = Source(found._replace(scores=1 + found.scores), take)
        return sources

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        cosines = ranked = np.zeros(len(candidates), np.float32)
        if state:
            histories, asked = self._asked(state, queries)
            cosines = ranked = similarities(asked, candidates.lists, state["targets"])
            if self.ranking and "ranker.out.weight" in state:
                ranked = rank(state, self.ranking, histories, candidates.lists, cosines, queries.n_items)
        features: Features = {}
        for name, scores in ({"cosine": cosines} | ({"ranker": ranked} if self.ranking else {})).items():
            gap = scores - row_maxima(candidates.offsets, scores)[candidates.query]
            features |= {name: scores, f"{name}.gap": gap, f"{name}.rank": ranks(candidates.offsets, scores)}
        return features

    def _asked(self, state: State, queries: Queries) -> tuple[Histories, Array]:
        def compute() -> tuple[Histories, Array]:
            log = queries.history
            histories = Histories.of(
                queries.schema, log, log.offsets[:-1], log.offsets[1:], queries.now, self.history, queries.n_items
            )
            return histories, unit_rows(pooled(history_shares(state, histories), state["vectors"]) + state["prior"])

        return queries.shared((self.kind, id(state)), compute)

    def _pools(self, snapshot: Snapshot, targets: Array) -> State:
        within = in_units(self.sold_within, snapshot.schema.unit) if self.sold_within else np.inf
        selling = snapshot.item_totals((snapshot.age <= within) & snapshot.schema.owns(snapshot.log.event)) > 0
        items = snapshot.best_sellers
        pools = {"pool": items[selling[items]][: self.pool], "unsold": items[snapshot.item_totals()[items] == 0]}
        state = {"selling": selling}
        for name, pool in pools.items():
            state |= {name: pool, f"{name}.targets": np.ascontiguousarray(targets[pool].T)}
        return state


def _search(asked: Array, pool: Array, targets: Array, depth: Array) -> Scored:
    parts = []
    for rows in slices(len(asked), _SEARCH_ROWS):
        cosines = product(asked[rows], targets)
        parts.append(Scored(*same_for_all(pool, len(cosines)), cosines.ravel()).top(depth[rows]))
    return Scored.concat(parts)
