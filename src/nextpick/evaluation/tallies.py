"""Ask a model about a window. Of each shard, only sums and a few numbers a query are kept."""

from dataclasses import dataclass, field

import numpy as np

from nextpick.data.views import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import NOTHING, Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.model.head import MODEL, Head
from nextpick.model.model import Model
from nextpick.model.pipeline import RULES, SELLERS, rule_scores
from nextpick.model.summary import SERVED
from nextpick.tasks.base import Cuts
from nextpick.train.fitted_fold import FittedFold

BASELINES = (RULES, "repeats", "sellers")
METHODS = (SERVED, *BASELINES)
CEILING, CANDIDATES, TRUTH, COUNTED = "ceiling", "candidates", "truth", "counted"
_CHANCE_EDGES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])

Sums = dict[tuple[str, str], Array]


@dataclass(frozen=True)
class Tally:
    """One window. The keys of `sums` are a topic and a name:

    kinds        by method: [listed, hits] x [new, repeat]
    items        by method: how often each item was listed
    source       by source: candidates, hits, and hits that it alone found
    calibration  of the model: [count, predicted, hits] x bins
    """

    name: str
    user: Array
    history: Array  # events by query
    parts: dict[str, dict[str, Array]]  # by target: each query's numerator by method, and the denominator as COUNTED
    best_sellers: Array
    sums: Sums = field(default_factory=dict)


def tally(name: str, model: Model, fitted_fold: FittedFold, cuts: Cuts, metric: Metric) -> Tally:
    parts: list[dict[str, dict[str, Array]]] = []
    sums: Sums = {}
    for shard, own in fitted_fold.map(
        lambda shard: _shard(model, fitted_fold, shard, metric), cuts, "Scoring the window"
    ):
        parts.append(shard)
        add(sums, own)
    joined = {t: {key: np.concatenate([part[t][key] for part in parts]) for key in own} for t, own in parts[0].items()}
    history = cuts.seen - fitted_fold.data.log.offsets[cuts.user]
    return Tally(name, cuts.user, history, joined, model.pipeline.states[RULES]["best_sellers"], sums)


def add(total: Sums, more: Sums) -> None:
    for key, values in more.items():
        total[key] = total[key] + values if key in total else values


def _shard(
    model: Model, fitted_fold: FittedFold, cuts: Cuts, metric: Metric
) -> tuple[dict[str, dict[str, Array]], Sums]:
    pipeline, k = model.pipeline, model.pipeline.task.k
    queries, truths = fitted_fold.queries(cuts)
    found, proposed = pipeline.trace(queries, k)
    if pipeline.task.only != "repeats":
        proposed[SELLERS] = Scored(*found.lists, found.column(SELLERS)).top(max(k, pipeline.recipe.candidates.popular))
    offered = {name: _among(own.lists, found) for name, own in proposed.items()}
    parts: dict[str, dict[str, Array]] = {}
    sums: Sums = {}
    for target, head in model.heads.items():
        truth, orderings = truths[target], rule_scores(found)
        label = truth.contains(found.query, found.items)
        if head.scorers:
            orderings[MODEL] = head.combine(found.lists, head.log_odds(found))
        heads = {SERVED: head, **{name: Head(mix={name: 1.0}, sets=head.sets) for name in BASELINES}}
        lists = {
            name: own.decide(found.lists, orderings, own.nothing_chance(found), k, ItemFilter()).lists
            for name, own in heads.items()
        }
        perfect, counted = metric.per_query(found.lists.where(label), truth)
        parts[target] = {name: metric.per_query(own, truth)[0] for name, own in lists.items()}
        parts[target] |= {CEILING: perfect, COUNTED: counted}
        add(sums, _contents(queries, {**lists, CANDIDATES: found.lists, TRUTH: truth}, truth))
        add(sums, _sources(offered, label))
        if head.scorers and (head.sets or not head.by_rank or len(head.scorers) == 1):  # else these are no chances
            rows = _among(lists[SERVED], found) & (counted > 0)[found.query]
            add(sums, {("calibration", SERVED): _calibration(orderings[MODEL][rows], label[rows])})
    return parts, sums


def _among(lists: Ragged, found: Candidates) -> Array:
    """Which candidates are in their query's list."""
    real = lists.where(lists.values != NOTHING)
    return Ragged.distinct(row_ids(real.offsets), real.values, real.rows).contains(found.query, found.items)


def _contents(queries: Queries, lists: dict[str, Ragged], truth: Ragged) -> Sums:
    sums: Sums = {}
    for name, own in lists.items():
        real = own.where(own.values != NOTHING)
        row = row_ids(real.offsets)
        repeat, hit = queries.owned.contains(row, real.values), truth.contains(row, real.values)
        sums["kinds", name] = np.stack([np.bincount(repeat, minlength=2), np.bincount(repeat[hit], minlength=2)])
        if name != CANDIDATES:
            sums["items", name] = np.bincount(real.values, minlength=queries.n_items).astype(np.int32)
    return sums


def _sources(offered: dict[str, Array], label: Array) -> Sums:
    once = np.sum(list(offered.values()), axis=0) == 1
    return {
        ("source", name): np.array([own.sum(), (own & label).sum(), (own & label & once).sum()])
        for name, own in offered.items()
    }


def _calibration(chance: Array, label: Array) -> Array:
    bins, size = np.searchsorted(_CHANCE_EDGES, chance), len(_CHANCE_EDGES) + 1
    return np.stack([np.bincount(bins, weights, size) for weights in (np.ones(len(bins)), chance, label)])
