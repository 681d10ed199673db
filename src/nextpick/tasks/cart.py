"""The rest of a basket in progress."""

from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.log import Log, partitions_of
from nextpick.data.queries import Queries
from nextpick.data.schema import Schema
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged, fingerprints, offsets_of, positions_in_rows, row_ids, uniform
from nextpick.tasks.base import in_first_step
from nextpick.tasks.basket import MEASURED_EVENTS, Basket, in_whole_days
from nextpick.tasks.folds import Cuts, Fold

_BASKETS_PER_FOLD = 1000
_FOLD_SHARE = (0.03, 0.125)  # of the baskets: the least and the most
_EMPTY_SHARE = 0.04  # of the carts that are drawn
_ONE_ITEM_SHARE = 0.12
_KIND = 0  # the keys of a cart's three draws
_SIZE = 1
_ORDER = 2


class Cart(Basket):
    """Predict what else goes into a basket, from what is in it and from the user's earlier baskets."""

    name = "cart"
    default_metric = "pooled-recall"
    takes_cart = True

    @property
    def horizon_in_words(self) -> str:
        """What is in it already does not count."""
        return "in the rest of their cart"

    def check(self, data: Dataset) -> None:
        """Refuse `data` in which no two items were bought together."""
        bought = (part.where(data.schema.owns(part.event)) for part in data.log.parts())
        if not any((~log.opens_step[1:] & (log.item[1:] != log.item[:-1])).any() for log in bought):
            raise InputError(
                "--task cart learns from baskets of two or more items, and the log has none. "
                "Name the column of the orders or receipts with --basket-col."
            )

    def cuts(self, data: Dataset, fold: Fold, per_user: int, seed: int) -> Cuts:
        """The basket after each cut, if it has two items or more, with `per_user` carts drawn from it."""
        cuts = self._before_baskets(data, fold, seed)
        runs = partitions_of(offsets_of(cuts.end - cuts.seen))
        return Cuts.concat([_with_carts(data, cuts[run], per_user, seed) for run in runs])

    def known_context(self, schema: Schema) -> tuple[str, ...]:
        """The context columns. The basket's time is the time of asking."""
        return schema.context

    def blocked(self, queries: Queries) -> Ragged:
        """What is in the cart too, in any variant."""
        assert queries.cart is not None
        return super().blocked(queries).union(queries.variants.with_siblings(queries.cart))

    def _unit(self, data: Dataset) -> int:
        """Short, since no user has to return within it, but with enough baskets to judge by."""
        if not data.schema.calendar:
            return DAY
        return in_whole_days(max(1000, self.now(data) - _start_of_latest_baskets(data.log)))


def _with_carts(data: Dataset, cuts: Cuts, per_user: int, seed: int) -> Cuts:
    future = data.log.between(cuts.seen, cuts.end)
    in_basket = in_first_step(future, data.schema.owns(future.event))
    baskets = future.items(in_basket)
    step = future.where(in_basket).first(future.step[in_basket])
    up_to_basket = future.where(future.step <= step[future.row]).lengths

    rows = np.flatnonzero(baskets.lengths > 1).repeat(per_user)
    draw = np.arange(len(rows)) % per_user
    cuts = cuts[rows]
    carts = _drawn_carts(baskets.take(rows), fingerprints(seed, cuts.user, step[rows], draw))
    return replace(cuts, end=cuts.seen + up_to_basket[rows], cart=carts)


def _start_of_latest_baskets(log: Log) -> int:
    sample = log.sample(MEASURED_EVENTS)
    times = sample.time[sample.opens_step]
    share = np.clip(_BASKETS_PER_FOLD / len(times) * (len(sample) / len(log)), *_FOLD_SHARE)
    return int(np.quantile(times, 1 - share, method="lower"))


def _drawn_carts(baskets: Ragged, keys: Array) -> Ragged:
    """A part of each basket, never all of it. The items are drawn by hash, as their order would give the rest away."""
    kind = uniform(keys, _KIND)
    sizes = 1 + (uniform(keys, _SIZE) * (baskets.lengths - 1)).astype(np.int64)
    sizes[kind < _EMPTY_SHARE + _ONE_ITEM_SHARE] = 1
    sizes[kind < _EMPTY_SHARE] = 0

    row = row_ids(baskets.offsets)
    shuffled = np.lexsort((uniform(keys[row], _ORDER, baskets.values), row))
    in_cart = np.zeros(len(row), bool)
    in_cart[shuffled] = positions_in_rows(baskets.offsets) < sizes[row]
    return baskets.where(in_cart)
