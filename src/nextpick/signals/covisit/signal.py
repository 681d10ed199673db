"""Items that occur near each other in the same histories."""

from typing import Any, Literal, cast

from pydantic import Field, model_validator

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, slices
from nextpick.kernels.sparse import Scored, sparse_matmul
from nextpick.runtime.executor import distribute
from nextpick.signals.base import Cost, DeclaredSource, FeatureGroup, State
from nextpick.signals.common.item_item_scoring import TableUse
from nextpick.signals.common.large_tables import Table, TableFiller
from nextpick.signals.common.related import RelatedItemsSignal
from nextpick.signals.common.state import store_table, stored_in_either_form
from nextpick.signals.covisit.pair_counting import fill_tables
from nextpick.signals.covisit.patterns import Pattern

_FIRST_HOP = 20  # neighbours that a second hop starts from
_SHARD_ITEMS = 2048
_ITEMS_IN_CACHE = 64  # all that they reach stays in the processor's cache until it is cut


class UsedPattern(Pattern, TableUse):
    """A pattern, with what its table is used for."""

    hops: Literal[1, 2, 3] = Field(default=1, description="2 gives the neighbours' neighbours, and 3 theirs.")

    def time_cost(self, shape: Shape) -> Cost:
        """Counting its pairs in a log of this `shape`, and reading its table for a history."""
        events = min(shape.events, shape.users * self.last)
        least, most = self.steps_apart
        pairs = events * min(shape.history, self.last, (most - least + 1) * shape.basket)
        hopped = (self.hops - 1) * min(shape.items, events / 5) * self.top
        looked_up = max((way.usual_events(shape) for way in self.features), default=0)
        retrieved = sum(way.usual_events(shape) for way in self.retrieve if self.take)
        return Cost(
            fit=5e-9 * shape.events + 1e-8 * events + 1e-9 * pairs + 2.2e-8 * hopped,
            query=self.top * (5e-10 * looked_up + 1.3e-9 * retrieved) + 2e-8 * self.take,
        )


class Covisit(RelatedItemsSignal):
    """One item-item table for each pattern of nearby events."""

    kind: str = "covisit"
    reads_attributes = False
    shards_itself = True

    patterns: dict[str, UsedPattern] = Field(description="By name. Keys under `defaults` hold for all of them.")
    compact: bool = Field(
        default=False, description="Round the scores to about three digits, which halves the room that the tables take."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not all(isinstance(table.get(key), dict) for key in ("defaults", "patterns")):
            return table
        table = dict(table)
        defaults = table.pop("defaults")
        table["patterns"] = {
            name: defaults | pattern if isinstance(pattern, dict) else pattern
            for name, pattern in table["patterns"].items()
        }
        return table

    def memory(self, size: Size) -> float:
        """A few numbers for each item and pattern. The index and the tables can lie on disk."""
        return (40 + 20 * len(self.patterns)) * size.items

    def time_cost(self, shape: Shape) -> Cost:
        """That of its patterns together."""
        costs = [pattern.time_cost(shape) for pattern in self.patterns.values()]
        return Cost(sum(cost.fit for cost in costs), sum(cost.query for cost in costs))

    @property
    def many_features(self) -> int:
        """Each pattern's, with a score and a rank for each of its sources."""
        patterns = self.patterns.values()
        return sum(len(pattern.features) + 2 * len(pattern.retrieve) * bool(pattern.take) for pattern in patterns)

    def fit(self, snapshot: Snapshot) -> State:
        """The tables. A pattern that asks for events which the log does not have is left out."""
        usable = {name: pattern for name, pattern in self.patterns.items() if pattern.type_table(snapshot.schema).any()}
        tables = [
            TableFiller(snapshot.n_items, pattern.top, self.compact and pattern.hops == 1)
            for pattern in usable.values()
        ]
        fill_tables(snapshot, list(usable.values()), tables)
        state: State = {}
        for name, pattern in usable.items():
            state |= store_table(name, _hopped(tables.pop(0).filled, pattern.hops, pattern.top, self.compact))
        return state

    def sources(self, state: State) -> list[DeclaredSource]:
        """Those of each pattern that has a `take`."""
        tables = self.tables(state).items()
        return [source for name, table in tables for source in self.patterns[name].table_sources(name, table)]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One group for each pattern."""
        return [self.patterns[name].table_features(name, table) for name, table in self.tables(state).items()]

    def related_items(self, state: State, queries: Queries, depth: int) -> list[Scored]:
        """Read straight from the tables, since most of them make no source."""
        return [_first_of_rows(table, queries.history.item, depth) for table in self.tables(state).values()]

    def tables(self, state: State) -> dict[str, Table]:
        """Each item's neighbours, best first, by pattern."""
        return {name: stored_in_either_form(state, name) for name in self.patterns if f"{name}.offsets" in state}


def _first_of_rows(table: Table, rows: Array, depth: int) -> Scored:
    taken = table.take(rows)
    return taken.where(positions_in_rows(taken.offsets) < depth)


def _hopped(table: Table, hops: int, top: int, compact: bool) -> Table:
    if hops == 1:
        return table
    n_items = len(table.offsets) - 1
    first = cast(Scored, table)
    further = cast(Scored, _hopped(table, hops - 1, top, compact=False))

    def hop(shard: slice) -> Scored:
        pieces = []
        for start in range(shard.start, shard.stop, _ITEMS_IN_CACHE):
            anchors = slice(start, min(start + _ITEMS_IN_CACHE, shard.stop))
            reached = sparse_matmul(first.part(anchors).top(_FIRST_HOP), further, n_items)
            pieces.append(reached.top(top, blocked=Ragged.own_rows(anchors)))
        return Scored.concat(pieces)

    hopped = TableFiller(n_items, top, compact)
    for rows in distribute(hop, slices(n_items, _SHARD_ITEMS)):
        hopped.add(rows)
    return hopped.filled
