"""What is kept of any lists beside their truth: some sums, and a few numbers a query."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nextpick.evaluation.money import Money, PriceCounts
from nextpick.kernels.arrays import NOTHING, Array, Ragged, positions_in_rows, row_ids
from nextpick.metrics import Metric

CEILING = "ceiling"  # the candidates in the best possible order
CANDIDATES = "candidates"
TRUTH = "truth"
COUNTED = "counted"  # the metric's denominator
LISTED = "listed"
HITS = "hits"

Sums = dict[tuple[str, str], Array]
# By target: each query's numerator by method, and its COUNTED. A method with several seeds has a row for each.
MetricParts = dict[str, dict[str, Array]]


@dataclass(frozen=True)
class Accumulator:
    """One window. The keys of `sums` are a topic and a name:

    kinds           by method: [listed, hits] x [new, repeat]
    items           by method: how often each item was listed
    source          by source: candidates, hits, and hits that it alone found
    calibration     of the model: [count, predicted, hits] x bins

    Each `Grouping` adds topics of its own.
    """

    name: str
    user: Array  # by query; for audiences, whose queries are items, the item
    history: Array | None  # events by query, without its cart, if the log is known
    parts: MetricParts
    best_sellers: Array  # all items that were known just before the window
    sums: Sums = field(default_factory=dict)
    takings: MetricParts = field(default_factory=dict)  # of the heaviest target, as the function of that name has them
    price_counts: PriceCounts = field(default_factory=Counter)
    is_guest: Array | np.bool_ = np.False_  # by query: whether its user is a receipt

    @property
    def methods(self) -> list[str]:
        """The one that is judged comes first."""
        return [method for method in next(iter(self.parts.values())) if method not in (CEILING, COUNTED)]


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


def hits_of(listed: Ragged, truth: Ragged) -> Ragged:
    """The `listed` items that are in their row of the `truth`."""
    return listed.where(truth.contains(row_ids(listed.offsets), listed.values))


def takings(lists: Mapping[str, Ragged], truth: Ragged, money: Money) -> MetricParts:
    """By topic and then by method, what each query's `real_items` `lists` got of the `truth` and of its `money`."""
    everyone = {**lists, TRUTH: truth}
    hits = {method: hits_of(listed, truth) for method, listed in everyone.items()}
    return {
        LISTED: {method: listed.lengths for method, listed in everyone.items()},
        HITS: {method: found.lengths for method, found in hits.items()},
        **{name: {method: money.on(found, name) for method, found in hits.items()} for name in money.amounts},
    }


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
