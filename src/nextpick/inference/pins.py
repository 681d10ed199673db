"""Items that the shop puts at given places, and how they and explored items take their places in a list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, as_ids
from nextpick.data.queries import Queries
from nextpick.inference.shaping import Shaping
from nextpick.kernels.arrays import Array, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored, grouped


@dataclass(frozen=True)
class Pins:
    """They keep ids of their own, since a model need not know either.

    Attributes:
        users: Those who have pins of their own.
        items: The ids behind the `lists`.
        lists: Each user's items with their ranks, and in a last row everyone's.
    """

    users: Ids
    items: Ids
    lists: Scored

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """From a `table` of `item` and `rank`, whose `user` is null for everyone."""
        users = Ids().extended(table["user"].drop_nulls())
        items = Ids().extended(table["item"])
        rows = users.encode(table["user"]) % np.int32(len(users) + 1)
        return cls(users, items, grouped(rows, items.encode(table["item"]), table["rank"].to_numpy(), len(users) + 1))

    @classmethod
    def for_everyone(cls, ranks: Mapping[str, int]) -> Self:
        """From the `ranks` by item id."""
        items = Ids().extended(as_ids(ranks))
        codes = items.encode_few(list(ranks))
        return cls(Ids(), items, grouped(np.zeros_like(codes), codes, np.array(list(ranks.values())), 1))

    def in_request(self, users: Array, items: Ids) -> Scored:
        """Those of the `users`, by their codes here, with the codes of a request's `items`. A user's own come first."""
        everyone = np.full(len(users), len(self.users), np.int32)
        pins = self.lists.take(users).followed_by(self.lists.take(everyone))
        distinct, position = np.unique(pins.items, return_inverse=True)
        codes = items.encode_few(self.items.to_list(distinct))[position]
        return pins._replace(items=codes).where(codes != UNKNOWN)


def without_repeats(lists: Scored) -> Scored:
    """The `lists` with each item only where it first stands."""
    is_first = np.zeros(len(lists.items), bool)
    is_first[np.unique(row_ids(lists.offsets).astype(np.int64) << 32 | lists.items, return_index=True)[1]] = True
    return lists.where(is_first)


def with_places(
    listed: Scored, pinned: Scored | None, explorable: Scored | None, shaping: Shaping, queries: Queries
) -> tuple[Scored, dict[str, Array]]:
    """The `listed` items with the `pinned` at their ranks, and the first `explorable` at the end, within the `shaping`.

    With them come the marks of both. There is a list for each of the `queries`.
    """
    n_items = queries.n_items
    nothing = Scored.empty(listed.lists.rows)
    item_filter = shaping.item_filter
    pins = item_filter.first(pinned or nothing, shaping.k)
    placed = pins
    if explorable is not None:
        anyway = item_filter.variants.with_siblings(pins.lists.union(listed.lists))
        fitting = item_filter.first(pins.followed_by(explorable.without(anyway, n_items)), shaping.k)
        fitting = fitting.without(pins.lists, n_items)
        placed = pins.followed_by(fitting.where(positions_in_rows(fitting.offsets) < shaping.explore))
    by_priority = placed.followed_by(listed.without(placed.lists, n_items))
    if shaping.repeats is not None:  # a placed item takes the place of one of its own kind
        in_order = by_priority._replace(scores=-positions_in_rows(by_priority.offsets).astype(np.float32))
        in_mix = shaping.cut(queries, in_order)
        by_priority = without_repeats(placed.followed_by(in_mix).followed_by(by_priority))
    chosen = item_filter.first(by_priority, shaping.k)
    ranks = pins.lookup(chosen.lists, n_items)
    row = row_ids(chosen.offsets)
    is_explored = (positions_in_rows(chosen.offsets) < placed.lists.lengths[row]) & (ranks == 0)
    last = np.lexsort((is_explored, row))
    order = last[_in_places(chosen, ranks[last])]
    marks = {"explored": (explorable, is_explored), "pinned": (pinned, ranks > 0)}
    ordered = Scored(chosen.offsets, chosen.items[order], chosen.scores[order])
    return ordered, {name: mask[order] for name, (asked, mask) in marks.items() if asked is not None}


def _in_places(listed: Scored, ranks: Array) -> Array:
    """The order that moves each entry of `listed` to its place in `ranks`. Those with a rank of 0 fill the others."""
    row = row_ids(listed.offsets)
    is_free = ranks == 0
    free_before = np.zeros(len(ranks))
    free_before[is_free] = positions_in_rows(listed.lists.where(is_free).offsets)
    by_rank = np.flatnonzero(~is_free)[np.lexsort((ranks[~is_free], row[~is_free]))]
    free_before[by_rank] = ranks[by_rank] - 1.5 - positions_in_rows(listed.lists.where(~is_free).offsets)
    in_all_rows = row * (2.0 * ranks.max(initial=0) + len(ranks)) + free_before
    in_all_rows[by_rank] = np.maximum.accumulate(in_all_rows[by_rank])  # where two want one place, the later follows
    order = np.argsort(in_all_rows, kind="stable")
    order[~is_free[order]] = by_rank
    return order
