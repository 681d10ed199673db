"""Ask a model about a window. Of each shard, only sums and a few numbers a query are kept."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nextpick.data.views import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import NOTHING, Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.model.head import CandidateScores, Head
from nextpick.model.model import Model
from nextpick.model.pipeline import rule_scores
from nextpick.model.retrieval import RULES, SELLERS
from nextpick.model.summary import BASELINES, SERVED
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

METHODS = (SERVED, *BASELINES)
CEILING = "ceiling"  # the candidates in the best possible order
CANDIDATES = "candidates"
TRUTH = "truth"
COUNTED = "counted"  # the metric's denominator
_CHANCE_EDGES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])

Sums = dict[tuple[str, str], Array]
MetricParts = dict[str, dict[str, Array]]  # by target: each query's numerator by method, and its COUNTED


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
    parts: MetricParts
    best_sellers: Array  # just before the window
    sums: Sums = field(default_factory=dict)


def tally(name: str, model: Model, fitted_fold: FittedFold, cuts: Cuts, metric: Metric) -> Tally:
    """Score the model and the baselines on one window.

    Args:
        name: What the report calls the window.
        model: Fitted on the log before it.
        fitted_fold: The window, with the model's pipeline.
        cuts: Its queries to score.
        metric: What to score by.
    """
    shard_parts = []
    sums: Sums = {}
    for parts, shard_sums in fitted_fold.map(partial(_shard, model, fitted_fold, metric), cuts, "Scoring the window"):
        shard_parts.append(parts)
        add(sums, shard_sums)
    return Tally(
        name=name,
        user=cuts.user,
        history=cuts.history_lengths(fitted_fold.data.log),
        parts=concat_parts(shard_parts),
        best_sellers=model.pipeline.states[RULES]["best_sellers"],
        sums=sums,
    )


def concat_parts(pieces: list[MetricParts]) -> MetricParts:
    """The queries of all `pieces`, in order."""
    return {
        target: {method: np.concatenate([piece[target][method] for piece in pieces]) for method in by_method}
        for target, by_method in pieces[0].items()
    }


def add(total: Sums, more: Sums) -> None:
    """Add `more` into `total`, key by key."""
    for key, values in more.items():
        total[key] = total[key] + values if key in total else values


def _shard(model: Model, fitted_fold: FittedFold, metric: Metric, cuts: Cuts) -> tuple[MetricParts, Sums]:
    pipeline = model.pipeline
    k = pipeline.task.k
    queries, truths = fitted_fold.queries(cuts)
    retrieval = pipeline.retrieve(queries)
    candidates = retrieval.described()
    proposals = dict(retrieval.pool.by_source)
    if pipeline.task.only != "repeats":
        by_sales = Scored(*candidates.lists, candidates.column(SELLERS))
        proposals[SELLERS] = by_sales.top(max(k, pipeline.recipe.candidates.popular))
    proposed_by = {name: _among(proposal.lists, candidates) for name, proposal in proposals.items()}
    rules = rule_scores(candidates)

    parts: MetricParts = {}
    sums: Sums = {}
    for target, head in model.heads.items():
        truth = truths[target]
        label = truth.contains(candidates.query, candidates.items)
        scores = head.score(candidates, rules)
        lists = _lists_by_method(head, scores, k)
        ceiling, counted = metric.per_query(candidates.lists.where(label), truth)
        parts[target] = {method: metric.per_query(listed, truth)[0] for method, listed in lists.items()}
        parts[target] |= {CEILING: ceiling, COUNTED: counted}
        add(sums, _contents(queries, {**lists, CANDIDATES: candidates.lists, TRUTH: truth}, truth))
        add(sums, _sources(proposed_by, label))
        rows = _among(lists[SERVED], candidates) & ((truth.lengths > 0) | head.sets)[candidates.query]
        chances = head.chances(scores, head.ordering(scores)).scores
        add(sums, {("calibration", SERVED): _calibration(chances[rows], label[rows])})
    return parts, sums


def _lists_by_method(head: Head, scores: CandidateScores, k: int) -> dict[str, Ragged]:
    lists = {SERVED: head.decide(scores, k, ItemFilter()).lists}
    untrained = replace(scores, log_odds=[], nothing=None)
    for name in BASELINES:
        baseline = Head(mix={name: 1.0}, sets=head.sets)
        lists[name] = baseline.decide(untrained, k, ItemFilter()).lists
    return lists


def _among(lists: Ragged, candidates: Candidates) -> Array:
    """Which candidates are in their query's list."""
    listed = lists.where(lists.values != NOTHING)
    return Ragged.distinct(row_ids(listed.offsets), listed.values, listed.rows).contains(
        candidates.query, candidates.items
    )


def _contents(queries: Queries, lists: dict[str, Ragged], truth: Ragged) -> Sums:
    sums: Sums = {}
    for method, with_nothing in lists.items():
        listed = with_nothing.where(with_nothing.values != NOTHING)
        query = row_ids(listed.offsets)
        repeat = queries.owned.contains(query, listed.values)
        hit = truth.contains(query, listed.values)
        sums["kinds", method] = np.stack([np.bincount(repeat, minlength=2), np.bincount(repeat[hit], minlength=2)])
        if method != CANDIDATES:
            sums["items", method] = np.bincount(listed.values, minlength=queries.n_items).astype(np.int32)
    return sums


def _sources(proposed_by: dict[str, Array], label: Array) -> Sums:
    by_one_source = np.sum(list(proposed_by.values()), axis=0) == 1
    sums: Sums = {}
    for source, proposed in proposed_by.items():
        hits = proposed & label
        sums["source", source] = np.array([proposed.sum(), hits.sum(), (hits & by_one_source).sum()])
    return sums


def _calibration(probability: Array, label: Array) -> Array:
    bins = np.searchsorted(_CHANCE_EDGES, probability)
    size = len(_CHANCE_EDGES) + 1
    return np.stack([np.bincount(bins, weights, size) for weights in (np.ones(len(bins)), probability, label)])
