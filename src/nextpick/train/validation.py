"""Judge the rankers on unsampled, later queries: calibrate them, and fall back on the rules where those are better."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nextpick.data.variants import Variants
from nextpick.decide.calibration import Calibration, fit_stack
from nextpick.decide.expected_f1 import none_of
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.model.head import MODEL, CandidateScores, Head
from nextpick.model.pipeline import rule_scores
from nextpick.model.retrieval import RULES
from nextpick.model.summary import LABELS, SERVED
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

Mix = dict[str, float]
_CLEAR = 2.0  # standard errors by which a difference counts as real
_NOTHING_PRIOR = 3.0  # queries, added to both the expected and the observed number of empty ones
_MODEL_SHARES = (0.5, 0.75, 0.25)  # of the blends that are tried; the first wins a tie


@dataclass(frozen=True)
class ValidationSet:
    """All that is kept of one target's validation queries: their candidates' scores, and their true items."""

    scores: CandidateScores
    truth: Ragged
    variants: Variants = field(default_factory=Variants)

    @classmethod
    def concat(cls, parts: list["ValidationSet"]) -> "ValidationSet":
        """The queries of all `parts`."""
        scores = CandidateScores.concat([part.scores for part in parts])
        return cls(scores, Ragged.concat([part.truth for part in parts]), parts[0].variants)

    @property
    def label(self) -> Array:
        """Which candidates are true."""
        lists = self.scores.lists
        return self.truth.contains(row_ids(lists.offsets), lists.values)

    def gains(self, head: Head, mix: Mix, metric: Metric) -> Array:
        """Each query's part of the `metric`, if the `head` served this `mix`."""
        variants = self.variants
        listed = replace(head, mix=mix).decide(self.scores, metric.k, ItemFilter().with_variants(variants))
        truth = variants.one_each(self.truth)
        numerators, denominators = metric.per_query(variants.as_taken(listed.lists, truth), truth)
        return numerators / denominators.sum()


@dataclass(frozen=True)
class Verdict:
    """What validation found for one target."""

    head: Head  # calibrated, with the mix to serve
    scores: dict[str, float]  # the metric, by method
    recall: float  # the share of true items that were candidates
    note: str | None  # why the rankers are not served alone


def score_validation(
    fitted_fold: FittedFold, cuts: Cuts, heads: dict[str, Head], context_share: float
) -> dict[str, ValidationSet]:
    """Score the validation queries for each target.

    Args:
        fitted_fold: The latest fold.
        cuts: Its queries to score.
        heads: By target.
        context_share: The share of the queries that are told their context.
    """
    score_shard = partial(_score_shard, fitted_fold, heads, context_share)
    shards = list(fitted_fold.map(score_shard, cuts, "Validating"))
    return {target: ValidationSet.concat([shard[target] for shard in shards]) for target in heads}


def _score_shard(
    fitted_fold: FittedFold, heads: dict[str, Head], context_share: float, cuts: Cuts
) -> dict[str, ValidationSet]:
    queries, truth = fitted_fold.queries(cuts, context_share)
    candidates = fitted_fold.candidates(queries, truth)
    rules = {name: scores.copy() for name, scores in rule_scores(candidates).items()}  # a view would keep all features
    return {
        target: ValidationSet(head.score(candidates, rules), truth[target], queries.variants)
        for target, head in heads.items()
    }


def judge(head: Head, validation: ValidationSet, without_context: ValidationSet, task: Task) -> Verdict:
    """Calibrate a head, and choose what it serves.

    Args:
        head: One target's rankers, as they were fitted.
        validation: The queries to calibrate and choose on.
        without_context: The same queries, none with its context. The reported scores come from these.
        task: Has the metric to choose by, and to report.
    """
    metric = task.measure
    if head.scorers:
        head = _calibrated(head, validation, metric)
    mix, baseline = _choose(head, validation, metric)

    scores = method_scores(replace(head, mix=mix), without_context, metric)
    if head.scorers and mix != {MODEL: 1.0}:
        scores[MODEL] = float(without_context.gains(head, {MODEL: 1.0}, metric).sum())
    recall = without_context.label.sum() / max(len(without_context.truth.values), 1)

    served = with_chances(replace(head, mix=mix), without_context if task.ranks_shown else validation)
    if MODEL not in mix:
        served = replace(served, scorers=[], weights=[])
    return Verdict(served, scores, float(recall), _note(head, mix, baseline))


def method_scores(head: Head, validation: ValidationSet, metric: Metric) -> dict[str, float]:
    """The `metric` on the `validation` queries, of what the `head` serves and of each baseline."""
    return {name: float(gains.sum()) for name, gains in method_gains(head, validation, metric).items()}


def method_gains(head: Head, validation: ValidationSet, metric: Metric) -> dict[str, Array]:
    """Each query's part of the `method_scores` for the same arguments."""
    mixes = {SERVED: head.mix} | {name: {name: 1.0} for name in validation.scores.rules}
    return {name: validation.gains(head, mix, metric) for name, mix in mixes.items()}


def _choose(head: Head, validation: ValidationSet, metric: Metric) -> tuple[Mix, str]:
    """What to serve, and the best baseline."""
    gains = partial(validation.gains, head, metric=metric)
    by_baseline = {name: gains({name: 1.0}) for name in validation.scores.rules}
    baseline = max(by_baseline, key=lambda name: (round(by_baseline[name].sum(), 9), name == RULES))
    if not head.scorers:
        return {baseline: 1.0}, baseline

    model_gains = gains({MODEL: 1.0})
    blends = [{MODEL: share, baseline: 1 - share} for share in _MODEL_SHARES]
    if _clearly_above(model_gains, by_baseline[baseline]) and not _clearly_above(gains(blends[0]), model_gains):
        return {MODEL: 1.0}, baseline
    best = max([*blends, {baseline: 1.0}], key=lambda mix: round(gains(mix).sum(), 9))
    return best, baseline


def _calibrated(head: Head, validation: ValidationSet, metric: Metric) -> Head:
    """Scores become probabilities among the queries that the metric counts."""
    scores = validation.scores
    counted_queries = (validation.truth.lengths > 0) | metric.counts_everyone
    counted = counted_queries[row_ids(scores.lists.offsets)]
    weights, bias = fit_stack([log_odds[counted] for log_odds in scores.log_odds], validation.label[counted])
    head = replace(head, weights=weights, bias=bias)
    if not head.sets:
        return head
    expected_empty = none_of(Scored(*scores.lists, head.model_scores(scores))).sum()
    observed_empty = np.count_nonzero(validation.truth.lengths == 0)
    return replace(head, nothing_scale=float((observed_empty + _NOTHING_PRIOR) / (expected_empty + _NOTHING_PRIOR)))


def with_chances(head: Head, validation: ValidationSet) -> Head:
    """The `head`, calibrated on those `validation` queries whose share its propensity gives."""
    scores = validation.scores
    counted_queries = (validation.truth.lengths > 0) | head.sets
    counted = counted_queries[row_ids(scores.lists.offsets)]
    rough = head.rough_chances(scores, head.ordering(scores))
    return replace(head, calibration=Calibration.fit(rough[counted], validation.label[counted]))


def _clearly_above(gains: Array, others: Array) -> bool:
    difference = gains - others
    return bool(difference.sum() > _CLEAR * difference.std() * np.sqrt(len(difference)) + 1e-12)


def _note(head: Head, mix: Mix, baseline: str) -> str | None:
    label = LABELS[baseline]
    if not head.scorers:
        return f"no ranker was trained, so the lists are {label}"
    if MODEL not in mix:
        return f"the ranker did not beat {label}, so the lists use those"
    if baseline in mix:
        return f"the ranker alone was not clearly best, so the lists blend it ({mix[MODEL]:.0%}) with {label}"
    return None
