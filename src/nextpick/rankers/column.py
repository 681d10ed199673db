"""Order by one feature, for signals that are rankers themselves."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from pydantic import Field

from nextpick.data.queries import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.rankers.base import Job, Json, Ranker, Scorer


@dataclass
class ColumnScorer(Scorer):
    """Scores each candidate by its value of the feature `column`.

    A feature's scale says nothing of chances, so the values are standardised within each query's pool.
    """

    kind = "column"

    column: str

    @property
    def probabilities(self) -> bool:
        """Never: a feature's values only order the candidates."""
        return False

    @property
    def features(self) -> frozenset[str]:
        """The one feature."""
        return frozenset([self.column])

    def score(self, candidates: Candidates) -> Array:
        """Missing values come just after their query's lowest."""
        values = _standardised(candidates, candidates.column(self.column).astype(np.float64))
        lowest = np.nan_to_num(candidates.pool.minima(values))
        return np.where(np.isnan(values), lowest[candidates.query] - 1, values)

    def importance(self) -> dict[str, float]:
        """All of it goes to the one feature."""
        return {self.column: 1.0}

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The one feature gives the whole score."""
        return {self.column: self.score(candidates)}

    def write(self, stem: Path) -> Json:
        """Writes no file: the feature's name is in the details."""
        return {"column": self.column}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "ColumnScorer":
        """From the feature's name in the details."""
        return cls(details["column"])


def _standardised(candidates: Candidates, values: Array) -> Array:
    """Missing values stay missing, and count in neither the mean nor the spread."""
    pool = candidates.pool
    is_known = ~np.isnan(values)
    sizes = np.maximum(pool.sums(is_known.astype(np.float64)), 1)
    deviations = values - (pool.sums(np.where(is_known, values, 0)) / sizes)[candidates.query]
    spread = np.sqrt(pool.sums(np.where(is_known, deviations**2, 0)) / sizes)
    return deviations / np.where(spread > 0, spread, 1)[candidates.query]


class Column(Ranker):
    """Orders the candidates by one feature, and learns nothing."""

    learns = False

    kind: str = "column"
    column: str = Field(description="The feature to order by, highest first.")

    def fit(self, job: Job) -> Scorer:
        """Only checks that the examples have the feature."""
        if self.column not in job.examples.names:
            nearest = ", ".join(get_close_matches(self.column, job.examples.names, n=5, cutoff=0))
            raise InputError(f"The recipe orders by the feature {self.column!r}, but has none such. It has {nearest}.")
        return ColumnScorer(self.column)
