"""What sending lists caused: customers who got theirs, beside a random share who were held out."""

from dataclasses import dataclass

import numpy as np

from nextpick.errors import InputError
from nextpick.evaluation.money import Money, known_amounts
from nextpick.evaluation.paired_comparison import ALPHA, MIN_QUERIES, margin_of
from nextpick.evaluation.results import Effect, Experiment, Gain
from nextpick.kernels.arrays import Array, Ragged

LISTED = "listed items taken"
ALL_ITEMS = "all items taken"
_VERBS = {"better": "raised", "worse": "lowered", "same": "did not change", "unclear": "did not clearly change"}


@dataclass(frozen=True)
class Groups:
    """Masks of the users who were `sent` their lists, and of those who were `held_out`."""

    sent: Array
    held_out: Array

    def __post_init__(self) -> None:
        if both := np.count_nonzero(self.sent & self.held_out):
            raise InputError(f"{both:,} users have both a list that was sent and one that was held out.")
        if min(self.sizes) < 2:
            raise InputError("An experiment needs lists for at least two users in each group.")

    @property
    def sizes(self) -> tuple[int, int]:
        """How many were sent their lists, and how many were held out."""
        return int(self.sent.sum()), int(self.held_out.sum())

    def effect(self, values: Array) -> Effect:
        """The difference between the groups in one of the `values` for each user."""
        sent = values[self.sent]
        held_out = values[self.held_out]
        gain = float(sent.mean() - held_out.mean())
        margin = max(margin_of(sent, held_out), _pooled_margin(sent, held_out))
        return Effect(float(sent.mean()), float(held_out.mean()), Gain(gain, gain - margin, gain + margin))


def experiment(groups: Groups, hits: Ragged | None, truth: Ragged, money: Money, doubt: str | None) -> Experiment:
    """Every customer of the groups counts, whether or not they came.

    Args:
        groups: Who got their list, and who did not.
        hits: The true items of each customer's list, sent or not. None if the lists name no items.
        truth: All that each customer took.
        money: What that brought.
        doubt: Why the groups cannot be taken for a random split, if they cannot.
    """
    amounts = known_amounts(money.counts)
    measures = {}
    if hits is not None:
        measures = {LISTED: hits.lengths, "took a listed item": hits.lengths > 0}
        measures |= {f"{name} on listed items": money.on(hits, name) for name in amounts}
    measures |= {ALL_ITEMS: truth.lengths, "took any item": truth.lengths > 0}
    measures |= {name: money.on(truth, name) for name in amounts}
    effects = {name: groups.effect(values) for name, values in measures.items()}
    if doubt is not None:
        sentences = "These groups are not known to be a random split, so no difference can be put down to the lists."
        return Experiment(sentences, "unclear", False, *groups.sizes, effects, [doubt])
    outcome, sentences = _verdict(effects, amounts or [ALL_ITEMS], min(groups.sizes))
    return Experiment(sentences, outcome, True, *groups.sizes, effects, [])


def _pooled_margin(sent: Array, held_out: Array) -> float:
    """Where hits are rare, a small group that had few by chance also seems to vary little, which misleads Welch's."""
    from scipy.special import stdtrit

    groups = (sent, held_out)
    degrees = len(sent) + len(held_out) - 2
    variance = sum(len(group) * group.var() for group in groups) / degrees
    return float(stdtrit(degrees, 1 - ALPHA / 2) * np.sqrt(variance * sum(1 / len(group) for group in groups)))


def _verdict(effects: dict[str, Effect], totals: list[str], smaller_group: int) -> tuple[str, str]:
    """The listed items decide, or without them the first of the `totals`. A clear loss in any of those shows too."""
    if smaller_group < MIN_QUERIES:
        return "unclear", f"With {smaller_group} customers in the smaller group, it is too early to tell."
    judged = [name for name in (LISTED, *totals) if name in effects]
    outcomes = [effects[name].gain.outcome for name in judged]
    sentences = " ".join(_sentence(name, effects[name], opens=name == judged[0]) for name in judged)
    if "worse" not in outcomes:
        return outcomes[0], sentences
    return "mixed" if "better" in outcomes else "worse", sentences


def _sentence(name: str, effect: Effect, opens: bool) -> str:
    outcome = effect.gain.outcome
    change = f"{_VERBS[outcome]} the {name.removeprefix('all ')}"
    if outcome in ("better", "worse") and effect.held_out > 0:
        change += f" by {abs(effect.gain.value) / effect.held_out:.0%}"
    means = f"{effect.sent:,.3f} a customer, against {effect.held_out:,.3f}"
    subject = "sending the lists" if opens else "it"
    if name == LISTED:
        return f"{subject.capitalize()} {change}: {means}."
    return f"Over all items, {subject} {change}: {means}."
