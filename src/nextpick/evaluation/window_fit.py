"""Ask a model, the baselines and the incumbents about one window, as `recommend` would with the shop's rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.queries import Queries
from nextpick.data.receipts import is_receipt
from nextpick.errors import InputError
from nextpick.evaluation import accumulators
from nextpick.evaluation.accumulators import CANDIDATES, CEILING, Accumulator, MetricParts, Sums, add, real_items
from nextpick.evaluation.incumbents import Incumbent
from nextpick.evaluation.money import Money, PriceCounts, Sales
from nextpick.evaluation.splits import Grouping
from nextpick.inference.answering import Inference, Recommendations, Shard
from nextpick.inference.conditions import attribute_named
from nextpick.inference.options import read_excluded, read_pinned, shaping_for
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping
from nextpick.kernels.arrays import NOTHING, Array, Ragged, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.model.head import MAX_SET, Head
from nextpick.model.model import Model
from nextpick.model.retrieval import RULES, SELLERS
from nextpick.model.summary import BASELINES, SERVED
from nextpick.options.lists import ListOptions
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

_CHANCE_EDGES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


class _ShardSums(NamedTuple):
    """The fields of a `Accumulator` that each shard adds to."""

    parts: MetricParts
    sums: Sums
    takings: MetricParts
    price_counts: PriceCounts


@dataclass(frozen=True)
class WindowFit:
    """One model, and the window that follows its log.

    Attributes:
        model: Fitted on the log before the window.
        fitted_fold: The window, with the model's pipeline.
        shaping: The shop's rules.
        excluded: By user code, the items that they must not get.
        pins: By user code, the items that have given places.
        incumbents: Other systems' lists, by name.
        margin: The item attribute with the profit on a unit.
    """

    model: Model
    fitted_fold: FittedFold
    shaping: Shaping
    excluded: Ragged | None
    pins: Scored | None
    incumbents: Mapping[str, Incumbent]
    margin: str | None

    @classmethod
    def of(
        cls,
        model: Model,
        fitted_fold: FittedFold,
        rules: ListOptions,
        incumbents: Mapping[str, Incumbent],
        margin: str | None,
    ) -> "WindowFit":
        """With the shop's `rules` checked against the `model`. See the class for the rest."""
        data = model.data
        everyone = replace(Request.of(model, np.arange(len(data.users)), None), users=data.users.values)
        shaping = shaping_for(model, rules, data.items)
        excluded = read_excluded(model, rules, everyone)
        return cls(model, fitted_fold, shaping, excluded, read_pinned(model, rules, everyone), incumbents, margin)

    def accumulated(self, name: str, cuts: Cuts, groupings: Sequence[Grouping] = ()) -> Accumulator:
        """Score every method on the queries in `cuts`, also by the `groupings`. The window has this `name`."""
        data = self.fitted_fold.data
        parts = []
        takings = []
        sums: Sums = {}
        price_counts: PriceCounts = Counter()
        for shard in self.fitted_fold.map(partial(self._shard_sums, groupings), cuts, "Scoring the window"):
            parts.append(shard.parts)
            takings.append(shard.takings)
            add(sums, shard.sums)
            price_counts += shard.price_counts
        return Accumulator(
            name=name,
            user=cuts.user,
            history=cuts.seen - data.log.offsets[cuts.user],
            parts=accumulators.concat_parts(parts),
            best_sellers=self.model.pipeline.states[RULES]["best_sellers"],
            sums=sums,
            takings=accumulators.concat_parts(takings),
            price_counts=price_counts,
            is_guest=is_receipt(data.users.decode(cuts.user)).to_numpy(),
        )

    def explained(self, queries: Queries, target: str) -> Recommendations:
        """The model's lists for some `queries` and a `target`, with their reasons."""
        inference = replace(self._inference(queries), explained=True)
        return inference.lists_by(inference.shard(queries, slice(0, len(queries))), self.model.heads[target])

    @cached_property
    def _with_baselines(self) -> Model:
        """So that the candidates get the features of the rules too."""
        return replace(self.model, heads={**self.model.heads, "": Head()})

    def _inference(self, queries: Queries) -> Inference:
        request = Request.of(self.model, queries.user, None)
        excluded = None if self.excluded is None else self.excluded.take(queries.user)
        given = queries.given and queries.given.lists
        pins = None if self.pins is None else self.pins.take(queries.user)
        return Inference(self._with_baselines, request, self.shaping, excluded, given=given, pins=pins)

    def _shard_sums(self, groupings: Sequence[Grouping], cuts: Cuts) -> _ShardSums:
        task = self.model.pipeline.task
        metric = task.measure
        queries, taken = self.fitted_fold.queries(cuts)
        variants = queries.variants
        truths = {target: variants.one_each(items) for target, items in taken.items()}
        inference = self._inference(queries)
        shard = inference.shard(queries, slice(0, len(queries)))
        candidates = shard.candidates.lists if shard.eligible is None else shard.candidates.lists.where(shard.eligible)
        baselines = {name: _baseline(name, inference, shard, metric.picks_sets) for name in BASELINES}
        proposed_by = self._proposed_by(shard)

        parts: MetricParts = {}
        sums: Sums = {}
        lists_by_target = {}
        for target, head in self.model.heads.items():
            truth = truths[target]
            served = inference.lists_by(shard, head)
            lists = {SERVED: served.scored.lists}
            for name, incumbent in self.incumbents.items():
                lists[name] = incumbent.lists(queries, target, otherwise=baselines["sellers"])
            lists = {name: variants.as_taken(ranked, truth) for name, ranked in (lists | baselines).items()}
            lists_by_target[target] = lists
            reached = variants.as_taken(candidates, truth)
            true_candidates = accumulators.hits_of(reached, truth)
            parts[target] = accumulators.metric_parts({**lists, CEILING: true_candidates}, truth, metric)

            listed = {name: real_items(ranked, metric.k and self.shaping.k) for name, ranked in lists.items()}
            add(sums, accumulators.contents({**listed, CANDIDATES: reached}, truth, queries.owned, queries.n_items))
            add(sums, _sources(proposed_by, taken[target].contains(shard.candidates.query, shard.candidates.items)))
            add(sums, {("calibration", SERVED): _calibration(served, variants.with_siblings(truth), head.sets)})
            if target == self.model.target_named(None):
                money = self._money(queries, cuts, target)
                takings = accumulators.takings(listed, truth, money)
        for grouping in groupings:
            add(sums, grouping.sums(queries, lists_by_target, truths, metric))
        return _ShardSums(parts, sums, takings, money.counts)

    def _proposed_by(self, shard: Shard) -> dict[str, Array]:
        """By source, a mask of the candidates that it put forward."""
        pipeline = self.model.pipeline
        candidates = shard.candidates
        proposals = dict(shard.retrieval.pool.by_source)
        if pipeline.task.only != "repeats":
            by_sales = Scored(*candidates.lists, candidates.column(SELLERS))
            proposals[SELLERS] = by_sales.top(max(pipeline.task.k, pipeline.recipe.candidates.popular))
        eligible = True if shard.eligible is None else shard.eligible
        return {
            name: real_items(proposed.lists).contains(candidates.query, candidates.items) & eligible
            for name, proposed in proposals.items()
        }

    def _money(self, queries: Queries, cuts: Cuts, target: str) -> Money:
        """Nothing is spent on a view or a cart."""
        task = self.model.pipeline.task
        schema = queries.schema
        future = self.fitted_fold.data.log.between(cuts.seen, cuts.end)
        is_paid = np.isin(schema.events, schema.events_meaning("buy")) | (task.only_buying and not schema.has_events)
        bought = future.where(task.true_events(queries, future, target) & is_paid[future.event])
        sales = Sales(
            query=bought.row, item=bought.item, quantity=bought.values.get("quantity"), price=bought.values.get("price")
        )
        catalogue = self.model.data.item_attributes
        has_prices = "price" in catalogue.table.columns and catalogue.table["price"].dtype.is_numeric()
        prices = unit_amounts(catalogue, "price") if has_prices else None
        margins = None if self.margin is None else unit_amounts(catalogue, self.margin)
        return sales.money(len(queries), queries.n_items, prices, margins)


def unit_amounts(catalogue: Attributes, name: str) -> Array:
    """By item code, the numbers in the `catalogue`'s column with this `name`, which is a price or a margin."""
    column = catalogue.table[attribute_named(catalogue, name, "margin")]
    if not column.dtype.is_numeric():
        raise InputError(f"margin needs a numeric attribute, and {name!r} holds {column.drop_nulls().first()!r}.")
    return column.to_numpy().astype(np.float32)


def _baseline(name: str, inference: Inference, shard: Shard, picks_sets: bool) -> Ragged:
    if not (picks_sets and name == "sellers"):
        return inference.lists_by(shard, Head(mix={name: 1.0}, sets=picks_sets)).scored.lists
    # A share of sales is no chance, and would always choose the empty set. So the set has the user's usual size.
    history = shard.retrieval.queries.history
    sizes = np.maximum(np.rint(history.lengths / (history.last(history.step) + 1)), 1)
    longest = replace(inference, shaping=replace(inference.shaping, k=int(min(sizes.max(), MAX_SET))))
    ranked = longest.lists_by(shard, Head(mix={name: 1.0})).scored.lists
    return ranked.where(positions_in_rows(ranked.offsets) < sizes[row_ids(ranked.offsets)])


def _sources(proposed_by: dict[str, Array], label: Array) -> Sums:
    by_one_source = np.sum(list(proposed_by.values()), axis=0) == 1
    sums: Sums = {}
    for source, proposed in proposed_by.items():
        hits = proposed & label
        sums["source", source] = np.array([proposed.sum(), hits.sum(), (hits & by_one_source).sum()])
    return sums


def _calibration(served: Recommendations, truth: Ragged, counts_everyone: bool) -> Array:
    """Of the chances given that the user takes any item."""
    query = row_ids(served.scored.offsets)
    kept = (served.scored.items != NOTHING) & ((truth.lengths > 0) | counts_everyone)[query]
    query = query[kept]
    chances = served.scored.scores[kept] / served.comes[query]
    label = truth.contains(query, served.scored.items[kept])
    bins = np.searchsorted(_CHANCE_EDGES, chances)
    size = len(_CHANCE_EDGES) + 1
    return np.stack([np.bincount(bins, weights, size) for weights in (np.ones(len(bins)), chances, label)])
