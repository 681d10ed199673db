"""The one number behind lists, `rank` and audiences: each candidate's chance."""

from typing import NamedTuple

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored
from nextpick.model.head import CandidateScores, Head
from nextpick.model.pipeline import Pipeline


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
        return cls(head, candidates, scores, ordering, head.chances(scores, ordering), propensity)

    @property
    def chances(self) -> Scored:
        """The chance that the user takes each candidate: the `score` that users see."""
        if self.head.propensity is None and self.head.newcomers == 1:
            return self.if_any
        return self.if_any._replace(scores=self.if_any.scores * self.propensity[self.candidates.query])
