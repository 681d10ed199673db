"""The one number behind lists, `rank` and audiences: each candidate's chance."""

from typing import NamedTuple

import numpy as np

from nextpick.data.impressions import times_ignored
from nextpick.data.queries import Candidates, Queries
from nextpick.data.variants import Variants
from nextpick.kernels.arrays import Array
from nextpick.kernels.rows import row_maxima
from nextpick.kernels.sparse import Scored
from nextpick.model.head import CandidateScores, Head, by_product
from nextpick.model.pipeline import Pipeline

_FREE_IMPRESSIONS = 3  # a user may well overlook an item so often
_DISCOUNT = 0.7  # for each further one


class Ranking(NamedTuple):
    """What a head makes of some candidates.

    Attributes:
        head: One target's.
        candidates: With their features.
        scores: Those of the head's rankers and rules.
        ordering: What a query's items are sorted by. It has fewer ties than their chances, and never contradicts them.
        rough: Each candidate's chance before calibration, given that its query has any true item.
        propensity: Each query's chance of that.
        borrows: A mask of the launches whose chances their relatives have raised.
    """

    head: Head
    candidates: Candidates
    scores: CandidateScores
    ordering: Scored
    rough: Array
    propensity: Array
    borrows: Array

    @classmethod
    def of(
        cls, pipeline: Pipeline, head: Head, queries: Queries, candidates: Candidates, named: bool = False
    ) -> "Ranking":
        """The `head`'s ranking of `candidates` that the `pipeline` described for the `queries`.

        Items that a caller has `named` are known to be on sale.
        """
        scores = head.score(candidates)
        ordering = head.ordering(scores)
        own = head.rough_chances(scores, ordering)
        rough = _with_launches(pipeline, head, queries, candidates, own, named)
        borrows = rough > own
        if queries.shown:
            rough = (rough * ignoring_discounts(queries, candidates)).astype(np.float32)
        if rough is not own:
            has_moved = row_maxima(candidates.offsets, (rough != own).astype(np.float32))[candidates.query] > 0
            ordering = ordering._replace(scores=np.where(has_moved, rough, ordering.scores))
        propensity = pipeline.propensity(head.propensity, head.newcomers, queries)
        return cls(head, candidates, scores, ordering, rough, propensity, borrows)

    def by_product(self, variants: Variants) -> "Ranking":
        """With each of the `variants` standing for its whole product."""
        if not variants:
            return self
        rough, ordering = by_product(self.candidates.pool, self.rough, variants)
        return self._replace(rough=rough, ordering=ordering)

    @property
    def if_any(self) -> Scored:
        """Each candidate's chance, given that its query has any true item."""
        return self.ordering._replace(scores=self.head.calibration.apply(self.rough))

    @property
    def chances(self) -> Scored:
        """The chance that the user takes each candidate: the `score` that users see."""
        if_any = self.if_any
        if self.head.propensity is None and self.head.newcomers == 1:
            return if_any
        return if_any._replace(scores=if_any.scores * self.propensity[self.candidates.query])


def ignoring_discounts(queries: Queries, candidates: Candidates) -> Array:
    """One of the `candidates` that its user keeps ignoring, by what the `queries` were shown, sinks by this factor."""
    assert queries.shown is not None
    ignored = times_ignored(queries.shown, queries.history, queries.now, queries.n_items)
    excess = ignored.lookup(candidates.lists, queries.n_items) - _FREE_IMPRESSIONS
    return np.float32(_DISCOUNT) ** excess.clip(0, 50)


def _with_launches(
    pipeline: Pipeline, head: Head, queries: Queries, candidates: Candidates, own: Array, named: bool
) -> Array:
    """A launch's chance is only ever raised, since the rankers may know more: that the user has had it, say."""
    launches = pipeline.launches
    if launches is None or head.launch is None or not (is_launch := launches.has(candidates.items)).any():
        return own
    borrowed, weight = launches.borrowed(head.launch, queries, candidates.lists.where(is_launch), named)
    calibration = head.calibration
    blend = weight * borrowed + (1 - weight) * calibration.apply(own[is_launch])
    rough = own.copy()
    rough[is_launch] = np.maximum(own[is_launch], calibration.undo(blend) * (weight > 0))
    return rough
