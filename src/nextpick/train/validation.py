"""Judge the rankers on unsampled, later queries: calibrate them, and fall back on the rules where those are better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nextpick.decide.calibration import fit_stack
from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.metrics import Metric
from nextpick.model.head import MODEL, Head, none_of
from nextpick.model.pipeline import RULES, rule_scores
from nextpick.model.summary import LABELS, SERVED
from nextpick.tasks.base import Cuts
from nextpick.train.fitted_fold import FittedFold

Mix = dict[str, float]
_CLEAR = 2.0  # standard errors by which a difference counts as real
_NOTHING_PRIOR = 3.0


@dataclass(frozen=True)
class ValidationScores:
    """All that is kept of one target's validation queries."""

    lists: Ragged
    truth: Ragged
    log_odds: list[Array]
    rules: dict[str, Array]
    nothing: Array | None

    @classmethod
    def concat(cls, parts: list["ValidationScores"]) -> "ValidationScores":
        return cls(
            Ragged.concat([part.lists for part in parts]),
            Ragged.concat([part.truth for part in parts]),
            [np.concatenate(pieces) for pieces in zip(*(part.log_odds for part in parts), strict=True)],
            {name: np.concatenate([part.rules[name] for part in parts]) for name in parts[0].rules},
            None if parts[0].nothing is None else np.concatenate([part.nothing for part in parts]),
        )

    @property
    def label(self) -> Array:
        return self.truth.contains(row_ids(self.lists.offsets), self.lists.values)


@dataclass(frozen=True)
class Verdict:
    head: Head
    scores: dict[str, float]
    recall: float
    note: str | None


def answer(
    fitted_fold: FittedFold, cuts: Cuts, heads: dict[str, Head], context_share: float
) -> dict[str, ValidationScores]:
    shards = list(fitted_fold.map(partial(_answer, fitted_fold, heads, context_share), cuts, "Validating"))
    return {target: ValidationScores.concat([shard[target] for shard in shards]) for target in heads}


def _answer(
    fitted_fold: FittedFold, heads: dict[str, Head], context_share: float, cuts: Cuts
) -> dict[str, ValidationScores]:
    queries, truth = fitted_fold.queries(cuts, context_share)
    found = fitted_fold.pipeline.candidates(queries, fitted_fold.pipeline.task.k)
    rules = {name: scores.copy() for name, scores in rule_scores(found).items()}  # a view would keep all features
    return {
        target: ValidationScores(found.lists, truth[target], head.log_odds(found), rules, head.nothing_chance(found))
        for target, head in heads.items()
    }


def judge(head: Head, answers: ValidationScores, plain: ValidationScores, metric: Metric) -> Verdict:
    """`answers` calibrate and choose. The scores come from `plain`: the same queries, none with its context."""
    if head.scorers:
        head = _calibrated(head, answers, answers.label, metric)
    mix, simple = _choose(head, answers, metric)
    methods = {SERVED: mix} | {name: {name: 1.0} for name in (*answers.rules, *([MODEL] if head.scorers else []))}
    gains = _gains(head, plain, metric)
    scores = {name: float(gains(own).sum()) for name, own in methods.items() if (name, own) != (MODEL, mix)}
    recall = plain.label.sum() / max(len(plain.truth.values), 1)
    chosen = replace(head, mix=mix) if MODEL in mix else replace(head, mix=mix, scorers=[], weights=[])
    return Verdict(chosen, scores, float(recall), _note(head, mix, simple))


def _gains(head: Head, answers: ValidationScores, metric: Metric) -> Callable[[Mix], Array]:
    """A function from a mix to each query's part of the metric."""
    orderings = answers.rules | ({MODEL: head.combine(answers.lists, answers.log_odds)} if head.scorers else {})
    counted = metric.per_query(Ragged.empty(answers.truth.rows), answers.truth)[1].sum()

    def gains(mix: Mix) -> Array:
        lists = replace(head, mix=mix).decide(answers.lists, orderings, answers.nothing, metric.k, ItemFilter())
        return metric.per_query(lists.lists, answers.truth)[0] / counted

    return gains


def _choose(head: Head, answers: ValidationScores, metric: Metric) -> tuple[Mix, str]:
    """What to serve, and the best baseline."""
    gains = _gains(head, answers, metric)
    alone = {name: gains({name: 1.0}) for name in answers.rules}
    simple = max(alone, key=lambda name: alone[name].sum())
    simple = simple if _clearly_above(alone[simple], alone[RULES]) else RULES
    if not head.scorers:
        return {simple: 1.0}, simple
    model, blends = gains({MODEL: 1.0}), [{MODEL: share, simple: 1 - share} for share in (0.5, 0.75, 0.25)]
    if _clearly_above(model, alone[simple]) and not _clearly_above(gains(blends[0]), model):
        return {MODEL: 1.0}, simple
    return max([*blends, {simple: 1.0}], key=lambda mix: round(gains(mix).sum(), 9)), simple


def _calibrated(head: Head, answers: ValidationScores, label: Array, metric: Metric) -> Head:
    """Scores become chances among the queries that the metric counts."""
    counted = ((answers.truth.lengths > 0) | metric.counts_everyone)[row_ids(answers.lists.offsets)]
    weights, bias = fit_stack([scores[counted] for scores in answers.log_odds], label[counted])
    head = replace(head, weights=weights, bias=bias)
    if not head.sets:
        return head
    expected = none_of(Scored(*answers.lists, head.combine(answers.lists, answers.log_odds))).sum()
    happened = np.count_nonzero(answers.truth.lengths == 0)
    return replace(head, nothing_scale=float((happened + _NOTHING_PRIOR) / (expected + _NOTHING_PRIOR)))


def _clearly_above(gains: Array, others: Array) -> bool:
    difference = gains - others
    return bool(difference.sum() > _CLEAR * difference.std() * np.sqrt(len(difference)) + 1e-12)


def _note(head: Head, mix: dict[str, float], simple: str) -> str | None:
    if not head.scorers:
        return f"no ranker was trained, so the lists are {LABELS[simple]}"
    if MODEL not in mix:
        return f"the ranker did not beat {LABELS[simple]}, so the lists use those"
    if simple in mix:
        return f"the ranker alone was not clearly best, so the lists blend it ({mix[MODEL]:.0%}) with {LABELS[simple]}"
    return None
