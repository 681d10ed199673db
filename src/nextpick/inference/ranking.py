"""The one number behind lists, `rank` and audiences: each candidate's chance."""

from typing import NamedTuple

import numpy as np

from nextpick.data.impressions import times_ignored
from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array
from nextpick.kernels.rows import row_maxima
from nextpick.kernels.sparse import Scored
from nextpick.model.head import CandidateScores, Head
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
        if_any: Each candidate's chance, given that its query has any true item.
        propensity: Each query's chance of that.
    """

    head: Head
    candidates: Candidates
    scores: CandidateScores
    ordering: Scored
    if_any: Scored
    propensity: Array

    @classmethod
    def of(cls, pipeline: Pipeline, head: Head, queries: Queries, candidates: Candidates) -> "Ranking":
        """The `head`'s ranking of `candidates` that the `pipeline` described for the `queries`."""
        scores = head.score(candidates)
        ordering = head.ordering(scores)
        propensity = pipeline.propensity(head.propensity, head.newcomers, queries)
        if not queries.shown:
            return cls(head, candidates, scores, ordering, head.chances(scores, ordering), propensity)
        discounts = _discounts(queries, candidates)
        rough = (head.rough_chances(scores, ordering) * discounts).astype(np.float32)
        has_sunk = row_maxima(candidates.offsets, 1 - discounts)[candidates.query] > 0
        ordering = ordering._replace(scores=np.where(has_sunk, rough, ordering.scores))
        if_any = ordering._replace(scores=head.calibration.apply(rough))
        return cls(head, candidates, scores, ordering, if_any, propensity)

    @property
    def chances(self) -> Scored:
        """The chance that the user takes each candidate: the `score` that users see."""
        if self.head.propensity is None and self.head.newcomers == 1:
            return self.if_any
        return self.if_any._replace(scores=self.if_any.scores * self.propensity[self.candidates.query])


def _discounts(queries: Queries, candidates: Candidates) -> Array:
    """An item that its user keeps ignoring sinks, whether or not the rankers have seen impressions."""
    assert queries.shown is not None
    ignored = times_ignored(queries.shown, queries.history, queries.now, queries.n_items)
    excess = ignored.lookup(candidates.lists, queries.n_items) - _FREE_IMPRESSIONS
    return np.float32(_DISCOUNT) ** excess.clip(0, 50)
