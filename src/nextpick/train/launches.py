"""Learn who takes an item that has no sales. A log has too few real launches, so some items' past is hidden."""

from typing import NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.data.queries import Queries
from nextpick.data.snapshot import Snapshot
from nextpick.decide.calibration import sigmoid
from nextpick.kernels.arrays import Array, Ragged, row_ids, uniform
from nextpick.kernels.vectors import same_for_all
from nextpick.model.launches import FEATURES, YOUNG, Launches, LaunchRanker, describe_launches
from nextpick.runtime.executor import map_shards, single_threaded_blas
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Fold
from nextpick.train.fitted_fold import cut_queries

_EVENTS = 500_000  # of whole histories
_FOLDS = 3
_QUERIES = 2000  # of a fold
_HIDDEN_SHARE = 0.1  # of the items that have sold lately
_MOST_HIDDEN = 1000
_NEGATIVES = 30  # of a query
_MOST_REAL = 50  # launches of a fold
_PRIOR_WEIGHTS = {"relatives' sales": 1.0, "relatives had": 0.6, "taste": 1.0}  # where a log says little
_PULL = 5.0  # towards those
_PRIOR_SALES = 5.0  # added to the real launches' sales, and to those that were expected of them


class _Lesson(NamedTuple):
    """One fold's rows for one target."""

    features: Array  # of the hidden items
    label: Array
    offset: Array  # the log-odds that sampling has added
    real_features: Array  # of the real launches
    real_sales: float


def fit_launch_rankers(data: Dataset, task: Task, seed: int) -> dict[str, LaunchRanker]:
    """One for each of the `task`'s targets, from the latest folds of the `data`, as a `seed` draws them."""
    sample = data.with_sample_of_users(_EVENTS) if len(data.log) > _EVENTS else data
    with single_threaded_blas():
        by_fold = list(map_shards(lambda fold: _lessons(sample, task, fold, seed), task.folds(sample, _FOLDS)))
        return {target: _fit([lessons[target] for lessons in by_fold if lessons]) for target in task.targets}


def _lessons(data: Dataset, task: Task, fold: Fold, seed: int) -> dict[str, _Lesson]:
    snapshot = Snapshot.of(data, fold.now, fold.known)
    lately = np.flatnonzero(snapshot.summed_by_item(lambda part: [part.age <= YOUNG])[0])
    products = snapshot.items.variants.products_of(lately)  # a real launch has no sizes that sell already
    drawn = _drawn(products, min(_MOST_HIDDEN, int(_HIDDEN_SHARE * len(lately))), seed + fold.now)
    hidden = lately[np.isin(products, drawn)].astype(np.int32)
    in_fold = np.unique(data.log.between(fold.known, fold.end).item)
    real = _drawn(in_fold[snapshot.item_totals()[in_fold] == 0], _MOST_REAL, seed)
    everyone = task.cuts(data, fold, 1, seed)
    if not len(hidden) or not len(everyone):
        return {}
    launches = Launches(describe_launches(snapshot, np.union1d(hidden, real)))
    queries, truths = cut_queries(data, task, fold, everyone.sample(_QUERIES, seed), context_share=0)
    first_sales = len(real) * len(queries) / len(everyone)  # by which alone they are known to have been launched
    lessons = {}
    for target, truth in truths.items():
        has_any = np.flatnonzero(truth.lengths)
        asked = queries.take(has_any)
        truth = truth.take(has_any)
        real_features = launches.features(asked, same_for_all(real, len(asked)))
        real_sales = max(0, np.isin(truth.values, real).sum() - first_sales)
        lessons[target] = _Lesson(*_rows(launches, asked, truth, hidden, seed), real_features, real_sales)
    return lessons


def _drawn(items: Array, most: int, seed: int) -> Array:
    return np.sort(items[np.argsort(uniform(seed, items), kind="stable")[:most]]).astype(np.int32)


def _rows(launches: Launches, queries: Queries, truth: Ragged, hidden: Array, seed: int) -> tuple[Array, Array, Array]:
    """All true hidden items, and a sample of the others."""
    query = np.arange(len(queries)).repeat(_NEGATIVES)
    draws = (uniform(seed, np.arange(len(query))) * len(hidden)).astype(np.int64)
    lists = Ragged.distinct(query, hidden[draws], len(queries)).union(truth.where(np.isin(truth.values, hidden)))
    rate = 1 - (1 - 1 / len(hidden)) ** _NEGATIVES
    label = truth.contains(row_ids(lists.offsets), lists.values)
    return launches.features(queries, lists), label, np.full(len(label), -np.log(rate))


def _fit(lessons: list[_Lesson]) -> LaunchRanker:
    from scipy.optimize import minimize

    prior = np.array([_PRIOR_WEIGHTS.get(name, 0.0) for name in FEATURES])
    if not lessons:
        return LaunchRanker(prior.tolist())
    features = np.concatenate([lesson.features for lesson in lessons], axis=1)
    label = np.concatenate([lesson.label for lesson in lessons])
    offset = np.concatenate([lesson.offset for lesson in lessons])

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        log_odds = weights @ features + offset
        loss = np.logaddexp(0, log_odds).sum() - log_odds[label].sum() + _PULL * (weights - prior) @ (weights - prior)
        return loss, features @ (sigmoid(log_odds) - label) + 2 * _PULL * (weights - prior)

    def curvature(weights: Array) -> Array:
        chances = sigmoid(weights @ features + offset)
        return (features * (chances * (1 - chances))) @ features.T + 2 * _PULL * np.eye(len(prior))

    best = minimize(loss_and_gradient, prior, jac=True, hess=curvature, method="trust-exact", options={"gtol": 0.01})
    ranker = LaunchRanker(best.x.round(5).tolist())
    expected = sum(ranker.chances(lesson.real_features).sum() for lesson in lessons) / 2  # they came halfway through
    real = sum(lesson.real_sales for lesson in lessons)
    return LaunchRanker(ranker.weights, round(float((real + _PRIOR_SALES) / (expected + _PRIOR_SALES)), 5))
