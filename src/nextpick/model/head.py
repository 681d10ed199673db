"""One target's way from described candidates to lists."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from nextpick.data.pool import Pool
from nextpick.data.queries import Candidates
from nextpick.data.variants import Variants
from nextpick.decide.calibration import Calibration, log_shares, sigmoid
from nextpick.decide.expected_f1 import best_sets, none_of
from nextpick.decide.fusion import fuse_orderings
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import NOTHING, Array, Ragged, weighted_sum
from nextpick.kernels.rows import row_maxima, row_sums
from nextpick.kernels.sparse import Scored
from nextpick.model.launches import LaunchRanker
from nextpick.model.pipeline import rule_scores
from nextpick.model.retrieval import FUSED, REPEATS, RULES, SELLERS
from nextpick.rankers import Scorer
from nextpick.rankers.base import (
    Json,
    features_of,
    load_scorer,
    load_scorers,
    save_scorer,
    save_scorers,
    weighted_total,
)

MODEL = "model"  # the name of the rankers' ordering, beside those of `rule_scores`
MAX_SET = 200  # the expected F1 looks at this many of the likeliest items
_VARIANTS_LEAD = 1e-4  # enough to order variants in a float32, and too little to order products
_RULE_FEATURES = frozenset([REPEATS, SELLERS, FUSED])


@dataclass(frozen=True)
class CandidateScores:
    """All that a head needs of some candidates to make their lists. It holds no features, so it is small to keep."""

    lists: Ragged  # each query's candidates
    log_odds: list[Array]  # by scorer
    rules: dict[str, Array]  # the orderings that need no training, by name
    nothing: Array | None  # each query's chance of having no true item, if a model gives one
    outside: Array | None = None  # a mask of the candidates that are not of the pool

    @property
    def pool(self) -> Pool:
        """What the candidates are ranked against."""
        return Pool(self.lists, self.outside)

    @classmethod
    def concat(cls, parts: Sequence["CandidateScores"]) -> "CandidateScores":
        """The queries of all `parts`, which one head scored with no outsiders."""
        first = parts[0]
        by_scorer = zip(*(part.log_odds for part in parts), strict=True)
        nothing = None
        if first.nothing is not None:
            nothing = np.concatenate([part.nothing for part in parts])
        return cls(
            lists=Ragged.concat([part.lists for part in parts]),
            log_odds=[np.concatenate(pieces) for pieces in by_scorer],
            rules={name: np.concatenate([part.rules[name] for part in parts]) for name in first.rules},
            nothing=nothing,
        )


@dataclass(frozen=True)
class Head:
    """One target's fitted rankers, and how their scores become lists: first `score`, then `decide`.

    Attributes:
        scorers: The fitted rankers. There are none where the rules are served.
        weights: The weight of each scorer's log-odds.
        bias: Added to the weighted log-odds.
        by_rank: Whether to combine the scorers' ranks, not their scores.
        mix: The weight of each ordering that is served: `MODEL`, or those of `rule_scores`.
        sets: Whether to choose the set with the best expected F1, not the top k.
        nothing_scale: Corrects the product of the items' (1 - p), since items are not independent.
        nothing: A second opinion on the chance of no true item, from the whole query.
        calibration: Turns the ordering into chances.
        propensity: The chance that a query has a true item at all, which the items' chances take as given.
        newcomers: That chance for a user with no history, in a task whose users may stay away.
        launch: Gives a chance to an item that has no sales. Models of format 2 have none.
    """

    scorers: list[Scorer] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    bias: float = 0.0
    by_rank: bool = False
    mix: dict[str, float] = field(default_factory=lambda: {RULES: 1.0})
    sets: bool = False
    nothing_scale: float = 1.0
    nothing: Scorer | None = None
    calibration: Calibration = Calibration()  # noqa: RUF009 (frozen)
    propensity: Scorer | None = None
    newcomers: float = 1.0
    launch: LaunchRanker | None = None

    @cached_property
    def features(self) -> frozenset[str]:
        """The columns that `score` reads. Candidates need no others, and may have any order."""
        features = features_of(self.scorers).union(self._nothing_features)
        if self._mixes_rules:
            features |= _RULE_FEATURES
        return features

    @property
    def fuses_ranks(self) -> bool:
        """Whether `model_scores` gives fused ranks. If not, it gives probabilities."""
        return self.by_rank and len(self.scorers) > 1 and not self.sets

    def score(self, candidates: Candidates, rules: dict[str, Array] | None = None) -> CandidateScores:
        """Run the scorers.

        Args:
            candidates: They have at least the columns in `features`.
            rules: Their `rule_scores`, for a caller who will try other mixes. By default, only what `mix` needs.
        """
        if rules is None:
            rules = rule_scores(candidates) if self._mixes_rules else {}
        log_odds = [_log_odds(scorer, candidates) for scorer in self.scorers]
        return CandidateScores(candidates.lists, log_odds, rules, self._nothing_chance(candidates), candidates.outside)

    def model_scores(self, scores: CandidateScores) -> Array:
        """The scorers' joint score for each candidate, from the `scores` that `score` gave."""
        if self.fuses_ranks:
            return fuse_orderings(scores.pool, scores.log_odds, self.weights)
        return self._probabilities(scores)

    def ordering(self, scores: CandidateScores) -> Scored:
        """The mix of the orderings in `scores`: what lists are sorted by."""
        orderings = [self.model_scores(scores) if name == MODEL else scores.rules[name] for name in self.mix]
        weights = list(self.mix.values())
        if len(orderings) == 1 or self.sets:  # sets are chosen from probabilities, which ranks are not
            mixed = weighted_sum(orderings, weights)
        else:
            mixed = fuse_orderings(scores.pool, orderings, weights)
        return Scored(*scores.lists, np.asarray(mixed, np.float32))

    def rough_chances(self, scores: CandidateScores, ordering: Scored) -> Array:
        """For the candidates in `scores`, what `calibration` maps. They never contradict their `ordering`.

        Fused ranks are alike for all queries, so there the rankers' probabilities are dealt out in their order.
        """
        by_ranks = MODEL in self.mix and not self.sets and (self.fuses_ranks or len(self.mix) > 1)
        if not by_ranks:
            return ordering.scores
        return scores.pool.in_order_of(ordering.scores, self._probabilities(scores))

    def chances(self, scores: CandidateScores, ordering: Scored) -> Scored:
        """The chance of each candidate in `scores`, with its `ordering`, given what `propensity` is the chance of."""
        return ordering._replace(scores=self.calibration.apply(self.rough_chances(scores, ordering)))

    def decide(self, scores: CandidateScores, k: int, item_filter: ItemFilter) -> Scored:
        """Mix the orderings and cut the lists.

        Args:
            scores: What `score` gave.
            k: The length of a list, unless the head chooses sets.
            item_filter: Its caps and variants apply to the cut.
        """
        ordering = self.ordering(scores)
        if item_filter.variants:
            _, ordering = by_product(scores.pool, self.rough_chances(scores, ordering), item_filter.variants)
        if not self.sets:
            return item_filter.cut(ordering, k)
        return self.best_sets(scores, ordering, item_filter)

    def best_sets(self, scores: CandidateScores, eligible: Scored, item_filter: ItemFilter) -> Scored:
        """The sets with the best expected F1, from the `eligible` part of the ordering of `scores`.

        The caps of the `item_filter` apply.
        """
        if item_filter.variants:  # each has its product's chance, which must count once
            eligible = item_filter.cut(eligible, MAX_SET)
        nothing = np.minimum(1, self.nothing_scale * none_of(eligible))
        if scores.nothing is not None:
            has_candidates = eligible.lists.lengths > 0
            nothing = np.where(has_candidates, (nothing + scores.nothing) / 2, 1.0)
        return best_sets(item_filter.cut(eligible, MAX_SET), nothing)

    def importance(self) -> dict[str, float]:
        """Each feature's share of the scorers."""
        shares = [weight / sum(self.weights) for weight in self.weights]
        return weighted_total([scorer.importance() for scorer in self.scorers], shares)

    def write(self, stem: Path) -> Json:
        """Write files whose names start with `stem`, and return what `read` needs beside them."""
        details = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        details["scorers"] = save_scorers(self.scorers, stem)
        if self.nothing is not None:
            details["nothing"] = save_scorer(self.nothing, stem)
        details["calibration"] = asdict(self.calibration)
        details["launch"] = self.launch and asdict(self.launch)
        if self.propensity is not None:
            details["propensity"] = save_scorer(self.propensity, _propensity_stem(stem))
        return details

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Head":
        """The head whose `write` was given `stem` and returned `details`."""
        values = {**details, "scorers": load_scorers(stem, details["scorers"])}
        if details["nothing"] is not None:
            values["nothing"] = load_scorer(stem, details["nothing"])
        values["calibration"] = Calibration(**details["calibration"])
        if details.get("launch") is not None:
            values["launch"] = LaunchRanker(**details["launch"])
        if details["propensity"] is not None:
            values["propensity"] = load_scorer(_propensity_stem(stem), details["propensity"])
        return cls(**values)

    @property
    def _mixes_rules(self) -> bool:
        return set(self.mix) != {MODEL}

    @cached_property
    def _nothing_features(self) -> tuple[str, ...]:
        """The candidates' columns whose statistics the `nothing` model reads."""
        if self.nothing is None:
            return ()
        return tuple(sorted({name.rpartition(".")[0] for name in self.nothing.features}))

    def _nothing_chance(self, candidates: Candidates) -> Array | None:
        if self.nothing is None:
            return None
        if candidates.outside is not None:
            candidates = candidates.where(~candidates.outside)
        return sigmoid(self.nothing.score(whole_queries(candidates, self._nothing_features)))

    def _probabilities(self, scores: CandidateScores) -> Array:
        return sigmoid(weighted_sum(scores.log_odds, self.weights) + self.bias)


def features_read(heads: Mapping[str, Head]) -> frozenset[str]:
    """The columns that any of the `heads` reads."""
    return frozenset().union(*(head.features for head in heads.values()))


def by_product(pool: Pool, chances: Array, variants: Variants) -> tuple[Array, Scored]:
    """For each candidate of a `pool`, its product's chance from the `chances` of its `variants` in that pool.

    With them comes an ordering in which a product's likeliest variant leads the others.
    """
    of_members = chances if pool.outside is None else chances * ~pool.outside
    of_product = np.maximum(variants.any_of(pool.lists, of_members), chances)
    ordering = (1 - _VARIANTS_LEAD) * of_product + _VARIANTS_LEAD * chances
    return of_product, Scored(*pool.lists, ordering.astype(np.float32))


def whole_queries(candidates: Candidates, names: tuple[str, ...]) -> Candidates:
    """One row for each query, with the highest value and the sum over its `candidates` of each column in `names`."""
    columns = candidates.columns(names).T
    maxima = row_maxima(candidates.offsets, columns)
    sums = row_sums(candidates.offsets, np.nan_to_num(columns))
    queries = candidates.lists.rows
    return Candidates(
        offsets=np.arange(queries + 1),
        items=np.full(queries, NOTHING, np.int32),
        names=tuple(f"{name}.{statistic}" for statistic in ("max", "sum") for name in names),
        features=np.concatenate([maxima, sums]),
    )


def _propensity_stem(stem: Path) -> Path:
    return stem.with_name(f"{stem.name}-turnout")  # as released formats name it


def _log_odds(scorer: Scorer, candidates: Candidates) -> Array:
    scores = scorer.score(candidates)
    if scorer.probabilities:
        return scores
    return log_shares(candidates.pool, scores)
