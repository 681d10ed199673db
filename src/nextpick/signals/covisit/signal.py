"""Items that occur near each other in the same histories."""

from typing import Any, Literal

from pydantic import model_validator

from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.arrays import Ragged, slices
from nextpick.kernels.sparse import Scored, sparse_matmul
from nextpick.runtime.executor import distribute
from nextpick.signals.base import Features, Signal, Source, State, store_table, stored_table
from nextpick.signals.common.table_use import TableUse
from nextpick.signals.covisit.pair_counting import count_pairs
from nextpick.signals.covisit.patterns import Pattern

_FIRST_HOP = 20  # neighbours that a second hop starts from


class UsedPattern(Pattern, TableUse):
    hops: Literal[1, 2, 3] = 1  # 2 gives the neighbours' neighbours


class Covisit(Signal):
    shards_itself = True

    kind: str = "covisit"
    patterns: dict[str, UsedPattern]

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, table: Any) -> Any:
        """Keys under `defaults` hold for every pattern that does not set them."""
        if not isinstance(table, dict) or not all(isinstance(table.get(key), dict) for key in ("defaults", "patterns")):
            return table
        patterns = {
            n: table["defaults"] | own if isinstance(own, dict) else own for n, own in table["patterns"].items()
        }
        return {**{key: value for key, value in table.items() if key != "defaults"}, "patterns": patterns}

    def fit(self, snapshot: Snapshot) -> State:
        """A pattern that asks for events which the log does not have is left out."""
        usable = {name: p for name, p in self.patterns.items() if p.type_table(snapshot.schema).any()}
        state: State = {}
        for (name, pattern), table in zip(usable.items(), count_pairs(snapshot, list(usable.values())), strict=True):
            state |= store_table(name, _hopped(table, pattern.hops, pattern.top))
        return state

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        for name, table in self.tables(state).items():
            sources |= self.patterns[name].sources(name, table, queries)
        return sources

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        features: Features = {}
        for name, table in self.tables(state).items():
            features |= self.patterns[name].sums(name, table, queries, candidates)
        return features

    def tables(self, state: State) -> dict[str, Scored]:
        return {name: stored_table(state, name) for name in self.patterns if f"{name}.offsets" in state}


def _hopped(table: Scored, hops: int, top: int) -> Scored:
    if hops == 1:
        return table
    n_items, rest = len(table.offsets) - 1, _hopped(table, hops - 1, top)

    def hop(anchors: slice) -> Scored:
        return sparse_matmul(table.part(anchors).top(_FIRST_HOP), rest, n_items).top(
            top, blocked=Ragged.own_rows(anchors)
        )

    return Scored.concat(list(distribute(hop, slices(n_items, 2048))))
