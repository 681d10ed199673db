"""One target's way from described candidates to lists."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nextpick.data.views import Candidates
from nextpick.decide.calibration import log_shares, sigmoid
from nextpick.decide.expected_f1 import best_sets
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import NOTHING, Array, Ragged, weighted_sum
from nextpick.kernels.sparse import Scored, places, row_maxima, row_sums
from nextpick.model.pipeline import RULES, rule_scores
from nextpick.rankers import Scorer
from nextpick.rankers.base import Json, load_scorer, load_scorers, save_scorer, save_scorers, weighted_total

MODEL = "model"
MAX_SET = 200  # the expected F1 looks at this many of the likeliest items
_RANK_SOFTENING = 10


@dataclass(frozen=True)
class Head:
    scorers: list[Scorer] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    bias: float = 0.0
    by_rank: bool = False  # combine the scorers' ranks, not their scores
    mix: dict[str, float] = field(default_factory=lambda: {RULES: 1.0})  # of the model, the rules and best sellers
    sets: bool = False  # choose the set with the best expected F1, not the top k
    nothing_scale: float = 1.0  # items are not independent, so the product of their (1 - p) needs correcting
    nothing: Scorer | None = None  # a second opinion on that chance, from the whole query

    def recommend(self, candidates: Candidates, k: int, item_filter: ItemFilter) -> Scored:
        orderings = {} if set(self.mix) == {MODEL} else rule_scores(candidates)
        if MODEL in self.mix:
            orderings[MODEL] = self.combine(candidates.lists, self.log_odds(candidates))
        return self.decide(candidates.lists, orderings, self.nothing_chance(candidates), k, item_filter)

    def nothing_chance(self, candidates: Candidates) -> Array | None:
        return None if self.nothing is None else sigmoid(self.nothing.score(whole_queries(candidates)))

    def log_odds(self, candidates: Candidates) -> list[Array]:
        scores = [(scorer.probabilities, scorer.score(candidates)) for scorer in self.scorers]
        return [own if calibrated else log_shares(candidates.offsets, own) for calibrated, own in scores]

    def combine(self, lists: Ragged, log_odds: list[Array]) -> Array:
        if self.by_rank and len(log_odds) > 1 and not self.sets:
            return _by_rank(lists, log_odds, self.weights)
        return sigmoid(weighted_sum(log_odds, self.weights) + self.bias)

    def decide(
        self, lists: Ragged, orderings: dict[str, Array], nothing: Array | None, k: int, item_filter: ItemFilter
    ) -> Scored:
        parts, weights = [orderings[name] for name in self.mix], list(self.mix.values())
        as_chances = len(parts) == 1 or self.sets
        scores = weighted_sum(parts, weights) if as_chances else _by_rank(lists, parts, weights)
        scored = Scored(*lists, np.asarray(scores, np.float32))
        if not self.sets:
            return item_filter.cut(scored, k)
        from_items = np.minimum(1, self.nothing_scale * none_of(scored))
        if nothing is not None:
            from_items = np.where(lists.lengths > 0, (from_items + nothing) / 2, 1.0)
        return best_sets(item_filter.cut(scored, MAX_SET), from_items)

    def importance(self) -> dict[str, float]:
        shares = [weight / sum(self.weights) for weight in self.weights]
        return weighted_total([scorer.importance() for scorer in self.scorers], shares)

    def write(self, stem: Path) -> Json:
        nothing = self.nothing and save_scorer(self.nothing, stem)
        return {**vars(self), "scorers": save_scorers(self.scorers, stem), "nothing": nothing}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Head":
        nothing = details["nothing"] and load_scorer(stem, details["nothing"])
        return cls(**{**details, "scorers": load_scorers(stem, details["scorers"]), "nothing": nothing})


def whole_queries(candidates: Candidates) -> Candidates:
    """One row for each query, with the highest value and the sum of each feature over its candidates."""
    offsets, rows = candidates.offsets, candidates.lists.rows
    block = np.concatenate(
        [row_maxima(offsets, candidates.features), row_sums(offsets, np.nan_to_num(candidates.features))]
    )
    names = tuple(f"{name}.{statistic}" for statistic in ("max", "sum") for name in candidates.names)
    return Candidates(np.arange(rows + 1), np.full(rows, NOTHING, np.int32), names, block)


def none_of(probabilities: Scored) -> Array:
    """The chance that none of a row's items is true, were they independent."""
    misses = np.log1p(-np.minimum(probabilities.scores.astype(np.float64), 1 - 1e-9))
    return np.exp(row_sums(probabilities.offsets, misses))


def _by_rank(lists: Ragged, orderings: list[Array], weights: list[float]) -> Array:
    """Weighted reciprocal ranks: 1 for an item that all put first."""
    votes = [_RANK_SOFTENING / (places(lists, scores) + _RANK_SOFTENING) for scores in orderings]
    return weighted_sum(votes, weights) / sum(weights)
