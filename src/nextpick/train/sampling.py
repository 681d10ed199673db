"""Training examples: every candidate is described, and then negatives are sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates
from nextpick.decide.fusion import RANK_OFFSET
from nextpick.kernels.arrays import Array, Ragged, fingerprints, uniform
from nextpick.kernels.rows import row_shares
from nextpick.metrics import Metric
from nextpick.model.head import whole_queries
from nextpick.model.retrieval import FUSED
from nextpick.rankers import Examples, Ranker
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

CONTEXT_SHARE = 0.7  # the other queries learn to do without, since callers may not know their context
_PROBE_QUERIES = 64
ITEMS = "items"  # rows are candidates
QUERIES = "queries"  # rows are whole queries, for the chance of nothing
ExamplesKey = tuple[str, str]  # a target, and ITEMS or QUERIES


class Budget(NamedTuple):
    """The most bytes of features in the examples of one fold and replicate."""

    for_each_target: float  # which a ranker reads into memory
    for_all_targets: float  # which wait on disk


class _Rows(NamedTuple):
    """What the examples of all targets share."""

    candidates: Candidates
    negative_share: Array
    sample_key: Array


@dataclass(frozen=True)
class Sampler:
    """Makes the examples of one fold and replicate.

    Attributes:
        rankers: By target. A row is kept if any of its target's rankers will train on it.
        metric: Weighs the queries.
        fold: The fold's number, which the examples carry.
        replicate: Which sample of the cuts and negatives this is.
        seed: Draws the negatives.
    """

    rankers: dict[str, list[Ranker]]
    metric: Metric
    fold: int
    replicate: int
    seed: int

    def sample(self, fitted_fold: FittedFold, cuts: Cuts) -> Iterator[dict[ExamplesKey, Examples]]:
        """The examples of the `fitted_fold`'s queries at `cuts`, a shard at a time."""
        return fitted_fold.map(partial(self._sample_shard, fitted_fold), cuts, "Describing candidates")

    def within_budget(self, fitted_fold: FittedFold, cuts: Cuts, budget: Budget) -> tuple[Cuts, bool]:
        """As many of the `fitted_fold`'s `cuts` as have their examples within the `budget`, going by a few of them.

        With them comes whether the disk, and not the memory, is the nearer limit.
        """
        if len(cuts) <= _PROBE_QUERIES:
            return cuts, False
        probe = self._sample_shard(fitted_fold, cuts.sample(_PROBE_QUERIES, self.seed))
        sizes = [max(examples.features.nbytes, 1) for examples in probe.values()]
        in_memory = budget.for_each_target / max(sizes)
        on_disk = budget.for_all_targets / sum(sizes)
        probes = max(1, min(in_memory, on_disk))
        return cuts.sample(int(_PROBE_QUERIES * probes), self.seed), on_disk < in_memory

    def _sample_shard(self, fitted_fold: FittedFold, cuts: Cuts) -> dict[ExamplesKey, Examples]:
        pipeline = fitted_fold.pipeline
        queries, truths = fitted_fold.queries(cuts, CONTEXT_SHARE)
        with_misses = any(map(self._learn_from_misses, self.rankers.values()))
        candidates = fitted_fold.candidates(queries, truths, with_misses)
        query_key = fingerprints(self.seed, cuts.user, queries.history.lengths)
        rows = _Rows(
            candidates,
            negative_share=_negative_shares(candidates, pipeline.recipe.training.hard_negatives),
            sample_key=uniform(query_key[candidates.query], candidates.items),
        )
        examples = {}
        for target, rankers in self.rankers.items():
            examples[target, ITEMS] = self._item_examples(rows, cuts, truths[target], rankers)
            if self.metric.picks_sets and pipeline.recipe.nothing:
                examples[target, QUERIES] = self._query_examples(candidates, cuts, truths[target])
        return examples

    def _learn_from_misses(self, rankers: list[Ranker]) -> bool:
        return self.metric.picks_sets or any(ranker.all_queries for ranker in rankers)

    def _item_examples(self, rows: _Rows, cuts: Cuts, truth: Ragged, rankers: list[Ranker]) -> Examples:
        label = truth.contains(rows.candidates.query, rows.candidates.items)
        examples = self._labelled(rows, cuts, truth, label)
        rate = np.max([ranker.collection_rate(rows.negative_share) for ranker in rankers], axis=0)
        keep = label | (examples.sample_key < rate)
        if not self._learn_from_misses(rankers):
            keep = examples.in_positive_queries(keep)
        return examples.subset(keep)

    def _query_examples(self, candidates: Candidates, cuts: Cuts, truth: Ragged) -> Examples:
        rows = _Rows(
            whole_queries(candidates, candidates.names),
            negative_share=np.ones(len(cuts), np.float32),
            sample_key=uniform(self.seed, cuts.user),
        )
        return self._labelled(rows, cuts, truth, label=truth.lengths == 0)

    def _labelled(self, rows: _Rows, cuts: Cuts, truth: Ragged, label: Array) -> Examples:
        return Examples(
            offsets=rows.candidates.offsets,
            items=rows.candidates.items,
            names=rows.candidates.names,
            features=rows.candidates.features,
            label=label,
            negative_share=rows.negative_share,
            sample_key=rows.sample_key.astype(np.float32),
            user=cuts.user,
            fold=np.full(len(cuts), self.fold),
            replicate=np.full(len(cuts), self.replicate),
            query_weight=self.metric.query_weights(truth.lengths),
        )


def _negative_shares(candidates: Candidates, hard_negatives: float) -> Array:
    """Even shares for a power of 0. A higher one favours what the sources rank high."""
    rank = candidates.column(f"{FUSED}.rank")
    hardness = (rank + np.float32(RANK_OFFSET)) ** np.float32(-hard_negatives)
    return row_shares(candidates.offsets, hardness)
