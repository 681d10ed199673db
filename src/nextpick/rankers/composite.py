"""Scorers made of other scorers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nextpick.data.queries import Candidates
from nextpick.kernels.arrays import Array, weighted_sum
from nextpick.rankers.base import Json, Scorer, features_of, load_scorers, save_scorers, weighted_total


@dataclass
class Average(Scorer):
    """The mean of its `members`' scores."""

    kind = "average"

    members: list[Scorer]

    @property
    def probabilities(self) -> bool:
        """Only if every member gives log-odds."""
        return all(member.probabilities for member in self.members)

    @property
    def features(self) -> frozenset[str]:
        """Those that any member reads."""
        return features_of(self.members)

    def score(self, candidates: Candidates) -> Array:
        """The mean of the members' scores."""
        return weighted_sum([member.score(candidates) for member in self.members], self._weights)

    def importance(self) -> dict[str, float]:
        """The mean of the members' shares."""
        return weighted_total([member.importance() for member in self.members], self._weights)

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The mean of the members' contributions."""
        return weighted_total([member.contributions(candidates) for member in self.members], self._weights)

    @property
    def _weights(self) -> list[float]:
        return [1 / len(self.members)] * len(self.members)

    def write(self, stem: Path) -> Json:
        """Each member is written under a numbered stem."""
        return {"members": save_scorers(self.members, stem)}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Average":
        """Reads the members in their order."""
        return cls(load_scorers(stem, details["members"]))


@dataclass
class Shortlist(Scorer):
    """Two stages.

    Attributes:
        first: Picks each query's best candidates.
        second: Orders those, without seeing the first's scores.
        keep: How many are picked. The others follow in the first's order.
    """

    kind = "shortlist"

    first: Scorer
    second: Scorer
    keep: int

    @property
    def probabilities(self) -> bool:
        """As the second stage."""
        return self.second.probabilities

    @property
    def features(self) -> frozenset[str]:
        """Those that either stage reads."""
        return self.first.features | self.second.features

    def score(self, candidates: Candidates) -> Array:
        """The second stage's scores on the shortlist. The other candidates score below its lowest."""
        first_scores = self.first.score(candidates)
        place = candidates.pool.places(first_scores)
        kept = place < self.keep
        shortlist = candidates.where(kept)
        second_scores = self.second.score(shortlist)
        lowest_kept = shortlist.pool.minima(second_scores)
        scores = lowest_kept[candidates.query] - 0.01 * place
        if self.probabilities:
            scores = np.minimum(scores, first_scores)
        scores[kept] = second_scores
        return scores

    def importance(self) -> dict[str, float]:
        """The second stage's alone."""
        return self.second.importance()

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The second stage's alone, also for candidates outside the shortlist."""
        return self.second.contributions(candidates)

    def write(self, stem: Path) -> Json:
        """Each stage is written under a numbered stem."""
        return {"stages": save_scorers([self.first, self.second], stem), "keep": self.keep}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Shortlist":
        """Reads both stages, and the shortlist's length."""
        first, second = load_scorers(stem, details["stages"])
        return cls(first, second, details["keep"])


@dataclass
class Constant(Scorer):
    """The same `log_odds` for every candidate: what is left when there is nothing to learn from."""

    kind = "constant"

    log_odds: float = 0.0

    @classmethod
    def prior(cls, label: Array, sampling_rate: Array) -> "Constant":
        """The smoothed base rate of rows with this `label`, whose negatives were each kept at their `sampling_rate`."""
        negatives = (1 / sampling_rate[~label]).sum(dtype=np.float64)
        return cls(float(np.log((label.sum() + 0.5) / (negatives + 1))))

    @property
    def probabilities(self) -> bool:
        """Always."""
        return True

    @property
    def features(self) -> frozenset[str]:
        """None are read."""
        return frozenset()

    def score(self, candidates: Candidates) -> Array:
        """The same for every candidate."""
        return np.full(len(candidates), self.log_odds)

    def importance(self) -> dict[str, float]:
        """Empty, since no feature is read."""
        return {}

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """Empty, since no feature is read."""
        return {}

    def write(self, stem: Path) -> Json:
        """Writes no file: the log-odds are in the details."""
        return {"log_odds": self.log_odds}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Constant":
        """From the log-odds in the details."""
        return cls(details["log_odds"])


@dataclass
class Shifted(Scorer):
    """Each item's log-odds from `levels`, plus an `inner` scorer that learnt what is left after those."""

    kind = "shifted"

    inner: Scorer
    levels: Array  # log-odds by item

    @property
    def probabilities(self) -> bool:
        """As the inner scorer."""
        return self.inner.probabilities

    @property
    def features(self) -> frozenset[str]:
        """The inner scorer's."""
        return self.inner.features

    def score(self, candidates: Candidates) -> Array:
        """The inner score plus the item's level."""
        return self.inner.score(candidates) + candidates.by_item(self.levels)

    def importance(self) -> dict[str, float]:
        """The inner scorer's. The levels have no share."""
        return self.inner.importance()

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """The inner scorer's, with the item's level over an unseen item's added to `rules.sellers`."""
        level = {"rules.sellers": candidates.by_item(self.levels) - self.levels[-1]}  # it is popularity too
        return weighted_total([self.inner.contributions(candidates), level], [1, 1])

    def write(self, stem: Path) -> Json:
        """The inner scorer's files, with the levels in the details."""
        return {"inner": save_scorers([self.inner], stem), "levels": self.levels.tolist()}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Shifted":
        """Reads the inner scorer, and the levels from the details."""
        return cls(load_scorers(stem, details["inner"])[0], np.array(details["levels"]))
