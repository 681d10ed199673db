"""Learn who has a true item at all, from everyone who could have had one."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.model.pipeline import shards_of
from nextpick.model.propensity import propensity_layout, propensity_rows
from nextpick.rankers import Examples, Job, Ranker, Scorer
from nextpick.rankers.composite import Constant
from nextpick.runtime.executor import map_shards
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts, Fold
from nextpick.train.fit_setup import FitSetup
from nextpick.train.fitted_fold import cut_queries
from nextpick.train.sampling import CONTEXT_SHARE

_QUERIES = 60_000  # at most, over all folds
_FEWEST = 30  # of the rarer outcome; with fewer, trees would learn noise
_HALF_LIFE = 2.0  # folds; the level follows the season, and the latest folds know it best
_LAPSED_SHARE = 0.2  # of the users
_TREES = {"rounds": 150, "learning_rate": 0.08, "depth": 4, "column_share": 0.5, "all_queries": True}


class Propensities(NamedTuple):
    """One target's models. None stands for a chance of 1."""

    validated: Scorer | None  # has not seen the latest fold, unless that is the only one
    final: Scorer | None


def fit_propensities(setup: FitSetup) -> dict[str, Propensities]:
    """By target, from the `setup`'s recent folds."""
    shards = []
    for number, fold in enumerate(setup.recent_folds):
        cuts = setup.task.everyone(setup.data, fold, setup.seed)
        cuts = cuts.sample(_QUERIES // len(setup.recent_folds), setup.derived_seed(number))
        shards += [(number, cuts[rows]) for rows in shards_of(1, cuts.history_lengths(setup.data.log))]
    parts = list(map_shards(partial(_examples, setup), shards))
    return {
        target: _fit(Examples.concat([part[target] for part in parts]), setup.seed) for target in setup.task.targets
    }


def newcomers_chance(data: Dataset, task: Task, fold: Fold) -> float:
    """That a user with no history comes, by the latest `fold` of the `data` for a `task`.

    A table of users with people who never bought shows it. Without one, they count as those who were away longest.
    """
    if not task.may_stay_away:
        return 1.0
    came = fold.end > fold.known
    has_history = fold.known > data.log.offsets[:-1]
    alike = came[~has_history & data.user_attributes.listed[: len(came)]]
    if 2 * alike.sum() >= len(alike):  # a table of buyers, who joined it by coming
        by_absence = np.argsort(data.log.time[fold.known[has_history] - 1], kind="stable")
        alike = came[has_history][by_absence[: math.ceil(_LAPSED_SHARE * len(by_absence))]]
    return float((alike.sum() + 0.5) / (len(alike) + 1))


def _examples(setup: FitSetup, shard: tuple[int, Cuts]) -> dict[str, Examples]:
    number, cuts = shard
    queries, truths = cut_queries(setup.data, setup.task, setup.recent_folds[number], cuts, CONTEXT_SHARE)
    rows = propensity_rows(propensity_layout(queries.blank()), queries)
    size = len(cuts)
    examples = Examples(
        offsets=rows.offsets,
        items=rows.items,
        names=rows.names,
        features=rows.features,
        label=(cuts.end > cuts.seen) | (not setup.task.may_stay_away),
        negative_share=np.ones(size, np.float32),
        sample_key=np.zeros(size, np.float32),
        user=cuts.user,
        fold=np.full(size, number),
        replicate=np.zeros(size, np.int64),
        query_weight=np.full(size, 0.5 ** (number / _HALF_LIFE)),
    )
    if setup.metric.picks_sets:  # its rankers learn from every query that there is, also one with no true item
        return dict.fromkeys(truths, examples)
    return {target: replace(examples, label=truth.lengths > 0) for target, truth in truths.items()}


def _fit(examples: Examples, seed: int) -> Propensities:
    if examples.label.all():
        return Propensities(None, None)
    latest = examples.fold == 0
    everything = np.ones(len(examples), bool)
    if min(np.count_nonzero(examples.label[~latest] == outcome) for outcome in (False, True)) < _FEWEST:
        rate = Constant.prior(examples.label, np.ones(len(examples)))
        return Propensities(rate, rate)
    ranker = Ranker.from_table({"kind": "catboost", **_TREES})
    assert isinstance(ranker, Ranker)
    validated = ranker.fit(Job(examples, ~latest, latest, seed))
    return Propensities(validated, ranker.fit(Job(examples, everything, None, seed, previous=validated)))
