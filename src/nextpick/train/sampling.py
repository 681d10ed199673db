"""Training examples: every candidate is described, and then negatives are sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextpick.data.views import Candidates
from nextpick.decide.fusion import RANK_OFFSET
from nextpick.kernels.arrays import Array, fingerprints, uniform
from nextpick.kernels.sparse import row_shares
from nextpick.metrics import Metric
from nextpick.model.head import whole_queries
from nextpick.model.pipeline import FUSED
from nextpick.rankers import Examples, Ranker
from nextpick.tasks.base import Cuts
from nextpick.train.fitted_fold import FittedFold

CONTEXT_SHARE = 0.7  # the other queries learn to do without, since callers may not know their context
_PROBE = 64
ITEMS, QUERIES = "items", "queries"
Key = tuple[str, str]  # a target, and whether rows are its items or, for the chance of nothing, whole queries


@dataclass(frozen=True)
class Sampler:
    rankers: dict[str, list[Ranker]]  # by target
    metric: Metric
    fold: int
    replicate: int
    seed: int

    def draw(self, fitted_fold: FittedFold, cuts: Cuts) -> Iterator[dict[Key, Examples]]:
        """For each shard, the rows that any of a target's rankers will train on."""
        return fitted_fold.map(partial(self._draw, fitted_fold), cuts, "Describing candidates")

    def fitting(self, fitted_fold: FittedFold, cuts: Cuts, budget: float) -> Cuts:
        """As many of the queries as give `budget` bytes of examples, going by a sample of them."""
        if len(cuts) <= _PROBE:
            return cuts
        size = sum(part.features.nbytes for part in self._draw(fitted_fold, cuts.sample(_PROBE, self.seed)).values())
        return cuts.sample(max(_PROBE, int(budget * _PROBE / max(size, 1))), self.seed)

    def _draw(self, fitted_fold: FittedFold, cuts: Cuts) -> dict[Key, Examples]:
        queries, truth = fitted_fold.queries(cuts, CONTEXT_SHARE)
        recipe = fitted_fold.pipeline.recipe
        found = fitted_fold.pipeline.candidates(queries, fitted_fold.pipeline.task.k)
        hardness = (found.column(f"{FUSED}.rank") + np.float32(RANK_OFFSET)) ** np.float32(
            -recipe.training.hard_negatives
        )
        negative_share = row_shares(found.offsets, hardness)
        draw = uniform(fingerprints(self.seed, cuts.user, queries.history.lengths)[found.query], found.items)
        drawn = {}
        for target, rankers in self.rankers.items():
            label, query_weight = (
                truth[target].contains(found.query, found.items),
                self.metric.query_weights(truth[target].lengths),
            )
            examples = self._examples(found, cuts, label, negative_share, draw, query_weight)
            keep = examples.label | (
                examples.sample_key < np.max([r.chance_needed(negative_share) for r in rankers], axis=0)
            )
            everyone = self.metric.picks_sets or any(ranker.all_queries for ranker in rankers)
            drawn[target, ITEMS] = examples.subset(keep if everyone else examples.answered(keep))
            if self.metric.picks_sets and recipe.nothing:
                empty, ones = truth[target].lengths == 0, np.ones(len(cuts), np.float32)
                drawn[target, QUERIES] = self._examples(
                    whole_queries(found, found.names), cuts, empty, ones, uniform(self.seed, cuts.user), query_weight
                )
        return drawn

    def _examples(
        self, rows: Candidates, cuts: Cuts, label: Array, negative_share: Array, draw: Array, query_weight: Array
    ) -> Examples:
        by_row = {"label": label, "negative_share": negative_share, "sample_key": draw.astype(np.float32)}
        by_query = {
            "user": cuts.user,
            "fold": np.full(len(cuts), self.fold),
            "replicate": np.full(len(cuts), self.replicate),
        }
        return Examples(
            rows.offsets, rows.items, rows.names, rows.features, query_weight=query_weight, **by_row, **by_query
        )
