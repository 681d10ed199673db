"""The hits that a model's scores promise for a fold, beside those that its lists got."""

from functools import partial

import numpy as np

from nextpick.decide.item_filter import ItemFilter
from nextpick.inference.ranking import Ranking
from nextpick.kernels.arrays import NOTHING, Array, row_ids
from nextpick.model.head import Head, features_read
from nextpick.model.summary import Hits
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold


def count_hits(fitted_fold: FittedFold, heads: dict[str, Head], most: int, seed: int) -> Hits:
    """Over all targets and everyone who could have had a hit, also those who stayed away.

    Args:
        fitted_fold: The fold, with the model's pipeline.
        heads: The model's, by target.
        most: The most queries to score of those with later events, and of the others. The rest are estimated.
        seed: Draws those queries.
    """
    everyone = fitted_fold.pipeline.task.everyone(fitted_fold.data, fitted_fold.fold, seed)
    active = everyone.end > everyone.seen
    totals = np.zeros(2)
    for stratum in (everyone[active], everyone[~active]):
        if len(stratum):
            sample = stratum.sample(most, seed)
            shards = fitted_fold.map(partial(_shard_hits, fitted_fold, heads), sample, "Counting hits")
            totals += sum(shards) * len(stratum) / len(sample)
    return Hits(predicted=round(totals[0], 1), real=round(totals[1], 1))


def _shard_hits(fitted_fold: FittedFold, heads: dict[str, Head], cuts: Cuts) -> Array:
    pipeline = fitted_fold.pipeline
    queries, truths = fitted_fold.queries(cuts)
    candidates = pipeline.candidates(queries, features_read(heads))
    variants = queries.variants
    one_of_each = ItemFilter().with_variants(variants)
    totals = np.zeros(2)
    for target, head in heads.items():
        ranking = Ranking.of(pipeline, head, queries, candidates).by_product(variants)
        if head.sets:
            lists = head.best_sets(ranking.scores, ranking.ordering, one_of_each)
        else:
            lists = one_of_each.cut(ranking.ordering, pipeline.task.k)
        listed = lists.lists.where(lists.items != NOTHING)
        totals[0] += ranking.chances.lookup(listed, queries.n_items).sum(dtype=np.float64)
        totals[1] += variants.with_siblings(truths[target]).contains(row_ids(listed.offsets), listed.values).sum()
    return totals
