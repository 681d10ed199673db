"""The shop's rules as a server holds them: read once, and then met by each request's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from nextpick.data.ids import Ids
from nextpick.inference.filters import Restrictions
from nextpick.inference.request import Request
from nextpick.inference.shaping import check_shaping, list_length
from nextpick.io.keyed import read_pairs
from nextpick.io.twins import check_users, count_unmatched
from nextpick.kernels.arrays import Ragged, row_ids
from nextpick.model.model import Model
from nextpick.options.lists import ListOptions
from nextpick.serve.messages import Ordering


@dataclass(frozen=True)
class ExcludedPairs:
    """The items that single users must not get. They keep ids of their own, since a model need not know either.

    Attributes:
        table: The users and items, as they were read.
        users: The ids behind the rows of the `lists`.
        items: The ids behind their values.
        lists: Each user's items.
    """

    table: pl.DataFrame
    users: Ids
    items: Ids
    lists: Ragged

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """From a `table` of users and items."""
        users = Ids().extended(table["user"])
        items = Ids().extended(table["item"])
        return cls(
            table, users, items, Ragged.distinct(users.encode(table["user"]), items.encode(table["item"]), len(users))
        )

    def in_request(self, request: Request, users: Sequence[str | int | None]) -> Ragged:
        """Those of each row of a `request`, which is for these `users`."""
        own = self.lists.take(self.users.encode_few(users))
        return request.items_by_query(row_ids(own.offsets), request.items.encode_few(self.items.to_list(own.values)))


@dataclass(frozen=True)
class ServerRules:
    """What holds for every list of a server.

    Attributes:
        options: As the server was given them.
        restrictions: Those on items, with their files read.
        excluded: The pairs in the file of `exclude`, if there is one.
    """

    options: ListOptions
    restrictions: Restrictions
    excluded: ExcludedPairs | None

    @classmethod
    def read(cls, options: ListOptions, model: Model) -> Self:
        """The `options` as their files stand now, checked against the `model`."""
        spec = model.data.schema.spec
        excluded = None if options.exclude is None else ExcludedPairs.of(read_pairs(options.exclude, spec))
        rules = cls(options, Restrictions.read(options, spec), excluded)
        rules.check(model)
        return rules

    def check(self, model: Model) -> dict[str, int]:
        """Refuse rules that cannot be meant for the `model`. Returns what `Restrictions.check` does."""
        data = model.data
        own = self.options
        list_length(model, own.k)
        check_shaping(
            model.pipeline.task, data, own.k, only=own.only, mix=own.mix, boost=own.boost, not_within=own.not_within
        )
        self.restrictions.eligibility(data)
        if self.excluded is not None:
            check_users(self.excluded.users.values, data.users, "--exclude")
            count_unmatched(self.excluded.items.values, data.items, "--exclude", "item")
        return self.restrictions.check(data.items, data.item_attributes)

    def mix_for(self, message: Ordering) -> dict[str, int]:
        """The `message`'s own mix, or else the shop's, whose shares hold for whatever k the message asks."""
        mix = self.options.mix
        if message.mix or message.only or not mix:
            return message.mix
        if message.k is None:
            return mix
        repeats = round(message.k * mix.get("repeats", 0) / sum(mix.values()))
        return {"repeats": repeats, "new": message.k - repeats}
