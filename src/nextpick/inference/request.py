"""From users' own ids and events to queries, and from codes back to their ids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.encoding import continued, encode_events, encode_returns, encode_values
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.log import Events, Log
from nextpick.data.views import Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.inference.explain import explain
from nextpick.io.logs.readings import Reading
from nextpick.kernels.arrays import Array, Ragged, positions_in_rows, row_ids, row_ranges
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import track

_UNNAMED = pl.Series(dtype=pl.String)


@dataclass(frozen=True)
class Request:
    """Distinct users to recommend for."""

    codes: Array
    context: dict[str, Array]
    history: Log | None  # the stored histories with the caller's events, if there are any
    items: Ids  # the model's, and then those that only these histories have
    users: pl.Series = field(default_factory=lambda: _UNNAMED)  # as the caller spelt them; only tables need them

    @classmethod
    def build(cls, model: Model, users: pl.DataFrame | None = None, history: Reading | None = None) -> "Request":
        """With neither `users` nor `history`, every known user; with both, the listed users."""
        data = model.data
        if users is None:
            asked = (
                data.users
                if history is None
                else Ids().extended(history.events["user"] if history.asked is None else history.asked)
            )
            users = asked.values.to_frame("user")
        else:
            users = users.filter(id_keys(users["user"]).is_first_distinct())
            asked = Ids(users["user"])
        codes = np.arange(len(asked), dtype=np.int32) if asked is data.users else data.users.encode(asked.values)
        context = next_context(users, model)
        if history is None:
            return cls(codes, context, None, data.items, users["user"])
        row = asked.encode(history.events["user"])
        frame = history.events.filter(row != UNKNOWN)
        items, item = data.items.extended_with_codes(frame["item"])
        events = encode_events(frame, data.schema, row[row != UNKNOWN], item)
        returns = None
        if (undone := history.returns) is not None:
            returns = encode_returns(undone, data.schema, asked.encode(undone["user"]), items.encode(undone["item"]))
        return cls(codes, context, with_stored(model, codes, events, returns), items, users["user"])

    def queries(self, model: Model, rows: slice) -> Queries:
        data, user = model.data, self.codes[rows]
        history = data.log.take(user) if self.history is None else self.history.take(np.arange(rows.start, rows.stop))
        context = {name: values[rows] for name, values in self.context.items()}
        return model.pipeline.task.ask(data, history, user, model.now, context, len(self.items) - len(data.items))

    def pairs(self, table: pl.DataFrame) -> Ragged:
        """A table's items for each of the request's users."""
        row, item = Ids(self.users).encode(table["user"]), self.items.encode(table["item"])
        known = (row != UNKNOWN) & (item != UNKNOWN)
        return Ragged.distinct(row[known], item[known], len(self.users))

    def shards(self, model: Model) -> list[slice]:
        if len(self.codes) == 1:
            return [slice(0, 1)]
        if self.history is not None:
            return model.pipeline.shards(self.history.lengths)
        starts, ends = row_ranges(model.data.log.offsets, self.codes)
        return model.pipeline.shards(ends - starts)


def with_stored(model: Model, codes: Array, events: Events, returns: Events | None) -> Log:
    """The users' stored histories, with those of the events that they do not have yet, less what is returned."""
    data = model.data
    settled = None if data.settled is None else data.settled.take(codes)
    return continued(data.log.take(codes), settled, events, returns, data.schema).log


def next_context(users: pl.DataFrame, model: Model) -> dict[str, Array]:
    return {name: _context(users, model, name) for name in model.pipeline.task.known_context(model.data.schema)}


def _context(users: pl.DataFrame, model: Model, name: str) -> Array:
    if name == "time" and name in users.columns:
        return users[name].to_physical().cast(pl.Float64).to_numpy()
    return encode_values(users, model.data.schema, name).astype(np.float64)


class Recommendations(NamedTuple):
    scored: Scored
    reasons: list[str] | None


@dataclass(frozen=True)
class Inference:
    """A request with how it is to be answered. Batch and HTTP both come through `lists`."""

    model: Model
    request: Request
    k: int
    item_filter: ItemFilter
    excluded: Ragged | None = None  # by the request's rows
    explained: bool = False

    def lists(self, rows: slice, targets: Iterable[str] | None = None) -> dict[str, Recommendations]:
        model, queries = self.model, self.request.queries(self.model, rows)
        excluded = self.excluded and self.excluded.take(np.arange(rows.start, rows.stop))
        found, proposed = model.pipeline.trace(queries, self.k, self.item_filter, excluded)
        lists = {}
        for target in targets or model.heads:
            head = model.heads[target]
            scored, reasons = head.recommend(found, self.k, self.item_filter), None
            if self.explained:
                reasons = explain(model, head, queries, found, scored, list(proposed), self.request.items)
            lists[target] = Recommendations(scored, reasons)
        return lists

    def frames(self) -> Iterator[pl.DataFrame]:
        """The lists, a shard at a time, so that they can stream to disk."""
        shards = self.request.shards(self.model)
        return track(distribute(self._frame, shards), "Recommending", len(shards))

    def _frame(self, rows: slice) -> pl.DataFrame:
        lists = self.lists(rows)
        every = Scored.concat([own.scored for own in lists.values()])
        target, query = np.divmod(row_ids(every.offsets), max(rows.stop - rows.start, 1))
        rank = positions_in_rows(every.offsets) + 1
        columns = {
            "user": self.request.users.gather(query + rows.start),
            "item": self.request.items.decode(every.items),
            "rank": rank.astype(np.int32),
            "score": every.scores,
        }
        if len(lists) > 1:
            columns["event"] = pl.Series(list(lists)).gather(target)
        if self.explained:
            columns["reason"] = pl.Series(
                [reason for own in lists.values() for reason in own.reasons or ()], dtype=pl.String
            )
        frame = pl.DataFrame(columns)
        return frame if len(lists) == 1 else frame[np.argsort(query, kind="stable")]
