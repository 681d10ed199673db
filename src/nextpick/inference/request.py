"""From users' own ids and events to queries. Files and HTTP messages both become a `Request` here."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.encoding import continued, encode_events, encode_returns, encode_values
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.impressions import encode_impressions, latest_impressions, with_impressions
from nextpick.data.log import Events, Log
from nextpick.data.queries import Queries
from nextpick.data.stream import Stream
from nextpick.data.visitors import as_events, is_customer
from nextpick.errors import InputError
from nextpick.io.logs.applying import Application
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.reading import for_task
from nextpick.kernels.arrays import Array, Ragged, row_ranges
from nextpick.model.model import Model

_UNNAMED = pl.Series(dtype=pl.String)


class CodedRows(NamedTuple):
    """Rows of a caller's history.

    Attributes:
        table: Their times, events and values.
        query: Each one's position in the request.
        item: Each one's item code.
    """

    table: pl.DataFrame
    query: Array
    item: Array


@dataclass(frozen=True)
class Request:
    """Users to recommend for.

    Attributes:
        codes: Each query's user, or UNKNOWN.
        context: What is known of each query's next step, by name.
        history: The stored histories with the caller's events, if there are any.
        items: The model's ids, and then those that only these histories have.
        users: The ids as the caller spelt them. Only tables need them.
        cart: The items in each query's cart, if the caller gave any.
        undated: The items that each query's history has with no time, which was filled in.
        shown: The stored impressions with the caller's, if there are any.
        moments: When each query is asked, if not at the model's cutoff.
        stream: Everyone's latest events, if a server has more of them than the model.
        attributes: One row for each query, if the caller gave any of its users' attributes.
        draw_keys: What each query's draws follow from, where lists explore.
    """

    codes: Array
    context: dict[str, Array]
    history: Log | None
    items: Ids
    users: pl.Series = field(default_factory=lambda: _UNNAMED)
    cart: Ragged | None = None
    undated: Ragged | None = None
    shown: Log | None = None
    moments: Array | None = None
    stream: Stream | None = None
    attributes: Attributes | None = None
    draw_keys: Array | None = None

    @classmethod
    def of(cls, model: Model, codes: Array, context: pl.DataFrame | None) -> "Request":
        """For the users with these `codes` in the `model`. `context` has a row for each, where the task takes any."""
        names = model.pipeline.task.known_context(model.data.schema)
        values = {} if context is None else {name: _context_values(context, model, name) for name in names}
        return cls(codes, values, None, model.data.items)

    @classmethod
    def build(cls, model: Model, users: pl.DataFrame | None = None, history: Reading | None = None) -> "Request":
        """For the table of `users`, or else those in the `history`, or else all that the `model` knows."""
        known = model.data.users
        if users is not None:
            users = users.filter(id_keys(users["user"]).is_first_distinct())
            asked = Ids(users["user"])
        else:
            asked = _customers(known) if history is None else _users_in(history)
            users = asked.values.to_frame("user")
        codes = np.arange(len(known), dtype=np.int32) if asked is known else known.encode(asked.values)
        request = replace(cls.of(model, codes, users), users=users["user"])
        if history is None:
            return request
        query = asked.encode(history.events["user"])
        events = history.events.filter(query != UNKNOWN)
        items, item = model.data.items.extended_with_codes(events["item"], loosely=True)
        returns = None
        if (undone := history.returns) is not None:
            returned = items.extended_with_codes(undone["item"], loosely=True)[1]
            returned[returned >= len(items)] = UNKNOWN
            returns = CodedRows(undone, asked.encode(undone["user"]), returned)
        if history.shown is not None:
            shown = history.shown.filter(asked.encode(history.shown["user"]) != UNKNOWN)
            items, shown_item = items.extended_with_codes(shown["item"], loosely=True)
            request = request.with_shown(model, encode_impressions(shown, asked.encode(shown["user"]), shown_item))
        return request.with_history(model, items, CodedRows(events, query[query != UNKNOWN], item), returns)

    def where(self, keep: Array) -> "Request":
        """The rows that the mask `keep` marks, of a request that is asked at the model's cutoff."""
        rows = np.flatnonzero(keep)
        given = self.attributes
        return replace(
            self,
            codes=self.codes[rows],
            context={name: values[rows] for name, values in self.context.items()},
            history=None if self.history is None else self.history.take(rows),
            users=self.users.gather(rows),
            cart=self.cart and self.cart.take(rows),
            shown=None if self.shown is None else self.shown.take(rows),
            attributes=given and replace(given, table=given.table.filter(keep), listed=given.listed[keep]),
        )

    def with_shown(self, model: Model, impressions: Events) -> "Request":
        """With further `impressions` beside those that it or the `model` has."""
        stored = model.data.shown
        known = self.shown if self.shown is not None or stored is None else stored.take(self.codes)
        return replace(self, shown=with_impressions(known, len(self.codes), impressions))

    def with_history(self, model: Model, items: Ids, events: CodedRows, returns: CodedRows | None) -> "Request":
        """Continue the `model`'s histories by those `events` that they do not have yet, less the `returns`.

        `items` are the ids behind the codes in both.
        """
        data = model.data
        added = encode_events(events.table, data.schema, events.query, events.item)
        undone = None if returns is None else encode_returns(returns.table, data.schema, returns.query, returns.item)
        return replace(self._continued(data, added, undone), items=items)

    def with_visits(self, model: Model, rows: Array, visitors: Array) -> "Request":
        """With the events that the `model` has of some `visitors` in the histories of their customers' `rows`."""
        visits = model.data.log.take(visitors)
        return self._continued(model.data, as_events(visits, rows[visits.row]), None) if len(visits) else self

    def _continued(self, data: Dataset, added: Events, undone: Events | None) -> "Request":
        stored = data.log.take(self.codes) if self.history is None else self.history
        settled = None if data.settled is None else data.settled.take(self.codes)
        return replace(self, history=continued(stored, settled, added, undone, data.schema).log)

    def items_by_query(self, query: Array, item: Array) -> Ragged:
        """The codes in `item`, grouped by their positions in `query`. A pair with an UNKNOWN is left out."""
        known = (query != UNKNOWN) & (item != UNKNOWN)
        return Ragged.distinct(query[known], item[known], len(self.codes))

    def pairs(self, table: pl.DataFrame) -> Ragged:
        """The items that a `table` of users and items has for each query."""
        return self.items_by_query(Ids(self.users).encode(table["user"]), self.items.encode(table["item"]))

    def queries(self, model: Model, rows: slice) -> Queries:
        """What the `model`'s signals see of some `rows` of the request."""
        data = model.data
        user = self.codes[rows]
        history = data.log.take(user) if self.history is None else self.history.take(np.arange(rows.start, rows.stop))
        context = {name: values[rows] for name, values in self.context.items()}
        new_items = len(self.items) - len(data.items)
        cart = self.cart and self.cart.take(np.arange(rows.start, rows.stop))
        now = model.now if self.moments is None else self.moments[rows]
        queries = model.pipeline.task.ask(data, history, user, now, context, new_items, cart)
        if (shown := data.shown if self.shown is None else self.shown) is not None:
            own_rows = user if self.shown is None else np.arange(rows.start, rows.stop)
            queries = replace(queries, shown=latest_impressions(shown, *row_ranges(shown.offsets, own_rows)))
        if self.attributes is not None:
            positions = np.arange(rows.start, rows.stop)
            queries = replace(queries, traits=self.attributes.traits(positions, now), attribute_rows=positions)
        if self.stream is None and not model.pipeline.runs(data.schema):
            return queries
        stream = self.stream or model.stream
        return replace(queries, stream=stream, as_of=np.full(len(user), stream.size))

    def shards(self, model: Model, outsiders: Array | int = 0) -> list[slice]:
        """Runs of rows that the `model` answers in bounded memory, with so many `outsiders` beside each pool."""
        if len(self.codes) == 1:
            return [slice(0, 1)]
        if self.history is not None:
            return model.pipeline.shards(self.history.lengths, outsiders)
        starts, ends = row_ranges(model.data.log.offsets, self.codes)
        return model.pipeline.shards(ends - starts, outsiders)


def check_takes_cart(model: Model, option: str) -> None:
    """Refuse a cart, given as `option`, if the `model` was fitted for another task."""
    task = model.pipeline.task
    if not task.takes_cart:
        raise InputError(f"{option} needs a model of --task cart, and this one was fitted with --task {task.name}.")


def history_application(model: Model, keeps_shown: bool = False) -> Application:
    """What sorts out the events that are sent to the `model`, as it does those in a file of `--history`.

    With `keeps_shown`, impressions are set apart even if the model has not learnt from any.
    """
    purpose = for_task(Purpose("history", model.data, keeps_shown=keeps_shown), model.pipeline.task)
    return Application(model.data.schema.spec, purpose)


def _customers(users: Ids) -> Ids:
    customers = is_customer(users.values)
    return users if customers.all() else Ids(users.values.filter(customers))


def _users_in(history: Reading) -> Ids:
    return Ids().extended(history.events["user"] if history.asked is None else history.asked)


def _context_values(context: pl.DataFrame, model: Model, name: str) -> Array:
    if name == "time" and name in context.columns:
        return context[name].to_physical().cast(pl.Float64).to_numpy()
    return encode_values(context, model.data.schema, name).astype(np.float64)
