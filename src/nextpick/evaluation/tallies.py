"""Ask a model about a window. Of each shard, only sums and a few numbers a query are kept."""

from dataclasses import dataclass, field, replace

import numpy as np

from nextpick.data.views import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import NOTHING, Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.model.head import CandidateScores, Head
from nextpick.model.model import Model
from nextpick.model.pipeline import RULES, SELLERS, rule_scores
from nextpick.model.summary import SERVED
from nextpick.tasks.folds import Cuts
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
    pipeline = model.pipeline
    k = pipeline.task.k
    queries, truths = fitted_fold.queries(cuts)
    candidates, proposals = pipeline.trace(queries, k)
    if pipeline.task.only != "repeats":
        by_sales = Scored(*candidates.lists, candidates.column(SELLERS))
        proposals[SELLERS] = by_sales.top(max(k, pipeline.recipe.candidates.popular))
    proposed_by = {name: _among(proposal.lists, candidates) for name, proposal in proposals.items()}
    rules = rule_scores(candidates)

    parts: dict[str, dict[str, Array]] = {}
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
        if head.scorers and not head.fuses_ranks:
            rows = _among(lists[SERVED], candidates) & (counted > 0)[candidates.query]
            add(sums, {("calibration", SERVED): _calibration(head.model_scores(scores)[rows], label[rows])})
    return parts, sums


def _lists_by_method(head: Head, scores: CandidateScores, k: int) -> dict[str, Ragged]:
    lists = {SERVED: head.decide(scores, k, ItemFilter()).lists}
    untrained = replace(scores, log_odds=[], nothing=None)
    for name in BASELINES:
        baseline = Head(mix={name: 1.0}, sets=head.sets)
        lists[name] = baseline.decide(untrained, k, ItemFilter()).lists
    return lists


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
