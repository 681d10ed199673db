"""What is kept of any lists beside their truth: some sums, and a few numbers a query."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nextpick.kernels.arrays import NOTHING, Array, Ragged, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored, grouped
from nextpick.metrics import Metric

CEILING = "ceiling"  # the candidates in the best possible order
CANDIDATES = "candidates"
TRUTH = "truth"
COUNTED = "counted"  # the metric's denominator

Sums = dict[tuple[str, str], Array]
# By target: each query's numerator by method, and its COUNTED. A method with several seeds has a row for each.
MetricParts = dict[str, dict[str, Array]]


@dataclass(frozen=True)
class Tally:
    """One window. The keys of `sums` are a topic and a name:

    kinds           by method: [listed, hits] x [new, repeat]
    items           by method: how often each item was listed
    takings         by method: customers, their listed items, their hits, and those with a hit
    revenue, margin by method: that of the hits
    source          by source: candidates, hits, and hits that it alone found
    calibration     of the model: [count, predicted, hits] x bins
    """

    name: str
    user: Array  # by query; for audiences, whose queries are items, the item
    history: Array | None  # events by query, if the log is known
    parts: MetricParts
    best_sellers: Array  # all items that were known just before the window
    sums: Sums = field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        """The one that is judged comes first."""
        return [method for method in next(iter(self.parts.values())) if method not in (CEILING, COUNTED)]


@dataclass(frozen=True, kw_only=True)
class Sales:
    """Rows of what was bought. An amount is NaN where it is not known, and None if none is."""

    query: Array
    item: Array
    quantity: Array | None
    price: Array | None  # of a unit

    def money(self, queries: int, n_items: int, prices: Array | None, margins: Array | None) -> dict[str, Scored]:
        """The revenue and the margin, if any is known, on each true item of so many `queries`, below `n_items`.

        The catalogue's `prices` and `margins` are by item code. A row with no price of its own has the catalogue's.
        """
        unknown = np.full(len(self.item), np.nan, np.float32)
        units = 1 if self.quantity is None else np.nan_to_num(self.quantity, nan=1)
        price = unknown if self.price is None else self.price
        if prices is not None:
            price = np.where(np.isnan(price), prices[self.item], price)
        margin = unknown if margins is None else margins[self.item]
        return {
            name: grouped(self.query, self.item, np.nan_to_num(amounts * units), queries).summed(n_items)
            for name, amounts in (("revenue", price), ("margin", margin))
            if not np.isnan(amounts).all()
        }


def metric_parts(lists: Mapping[str, Ragged], truth: Ragged, metric: Metric) -> dict[str, Array]:
    """One target's entry in `MetricParts`, for `lists` by method, their `truth` and a `metric`."""
    fractions = {method: metric.per_query(listed, truth) for method, listed in lists.items()}
    counted = next(iter(fractions.values()))[1]
    return {method: numerators for method, (numerators, _) in fractions.items()} | {COUNTED: counted}


def real_items(lists: Ragged, k: int = 0) -> Ragged:
    """The distinct items of the `lists`, ascending. With a `k`, those of their first places alone."""
    kept = lists.values != NOTHING
    if k:
        kept &= positions_in_rows(lists.offsets) < k
    return Ragged.distinct(row_ids(lists.offsets)[kept], lists.values[kept], lists.rows)


def contents(lists: Mapping[str, Ragged], truth: Ragged, owned: Ragged, n_items: int) -> Sums:
    """The kinds and the items of some `real_items` `lists` by method, given the `truth` and each query's `owned`."""
    sums: Sums = {}
    for method, listed in {**lists, TRUTH: truth}.items():
        query = row_ids(listed.offsets)
        repeat = owned.contains(query, listed.values)
        hit = truth.contains(query, listed.values)
        sums["kinds", method] = np.stack([np.bincount(repeat, minlength=2), np.bincount(repeat[hit], minlength=2)])
        if method != CANDIDATES:
            sums["items", method] = np.bincount(listed.values, minlength=n_items).astype(np.int32)
    return sums


def takings(lists: Mapping[str, Ragged], truth: Ragged, money: Mapping[str, Scored], n_items: int) -> Sums:
    """What some `real_items` `lists` by method got of the `truth`, and of its `money`. Codes are below `n_items`."""
    came = truth.lengths > 0
    sums: Sums = {}
    for method, listed in {**lists, TRUTH: truth}.items():
        hits = listed.where(truth.contains(row_ids(listed.offsets), listed.values))
        counts = [came.sum(), listed.lengths[came].sum(), len(hits.values), np.count_nonzero(hits.lengths)]
        sums["takings", method] = np.array(counts)
        for name, amounts in money.items():
            sums[name, method] = np.array(amounts.lookup(hits, n_items).sum(dtype=np.float64))
    return sums


def concat_parts(pieces: list[MetricParts]) -> MetricParts:
    """The queries of all `pieces`, in order."""
    return {
        target: {method: np.concatenate([piece[target][method] for piece in pieces], axis=-1) for method in by_method}
        for target, by_method in pieces[0].items()
    }


def add(total: Sums, more: Sums) -> None:
    """Add `more` into `total`, key by key."""
    for key, values in more.items():
        total[key] = total[key] + values if key in total else values
