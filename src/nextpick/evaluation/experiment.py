"""What sending lists caused: customers who got theirs, beside a random share who were held out."""

import numpy as np

from nextpick.errors import InputError
from nextpick.evaluation.comparing import ALPHA, MIN_QUERIES, margin_of
from nextpick.evaluation.findings import Effect, Experiment, Gain
from nextpick.evaluation.tallies import real_items
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored

LISTED = "listed items taken"
ALL_ITEMS = "all items taken"


def experiment(sent: Ragged, held_out: Ragged, truth: Ragged, money: dict[str, Scored], k: int) -> Experiment:
    """Every customer with a list counts, whether or not they came.

    Args:
        sent: Each customer's list, which is empty for those of the other group.
        held_out: Likewise, the lists that the others would have got.
        truth: What each customer took.
        money: The revenue and the margin on that, where they are known.
        k: How many places of a list count, or 0 for all.
    """
    is_sent = sent.lengths > 0
    is_held_out = held_out.lengths > 0
    if both := np.count_nonzero(is_sent & is_held_out):
        raise InputError(f"{both:,} users have both a list that was sent and one that was held out.")
    if min(is_sent.sum(), is_held_out.sum()) < 2:
        raise InputError("An experiment needs lists for at least two users in each group.")
    listed = real_items(sent, k).union(real_items(held_out, k))
    hits = listed.where(truth.contains(row_ids(listed.offsets), listed.values)).lengths
    measures = {
        LISTED: hits,
        "took a listed item": hits > 0,
        ALL_ITEMS: truth.lengths,
        "took any item": truth.lengths > 0,
        **{name: np.bincount(row_ids(own.offsets), own.scores, truth.rows) for name, own in money.items()},
    }
    effects = {name: _effect(values[is_sent], values[is_held_out]) for name, values in measures.items()}
    outcome, sentences = _verdict(effects, int(min(is_sent.sum(), is_held_out.sum())))
    return Experiment(sentences, outcome, int(is_sent.sum()), int(is_held_out.sum()), effects, caveats=[])


def _effect(sent: Array, held_out: Array) -> Effect:
    gain = float(sent.mean() - held_out.mean())
    margin = max(margin_of(sent, held_out), _pooled_margin(sent, held_out))
    return Effect(float(sent.mean()), float(held_out.mean()), Gain(gain, gain - margin, gain + margin))


def _pooled_margin(sent: Array, held_out: Array) -> float:
    """Where hits are rare, a small group that had few by chance also seems to vary little, which misleads Welch's."""
    from scipy.special import stdtrit

    groups = (sent, held_out)
    degrees = len(sent) + len(held_out) - 2
    variance = sum(len(group) * group.var() for group in groups) / degrees
    return float(stdtrit(degrees, 1 - ALPHA / 2) * np.sqrt(variance * sum(1 / len(group) for group in groups)))


def _outcome(gain: Gain) -> str:
    if gain.low == gain.high == 0:
        return "same"
    if gain.low <= 0 <= gain.high:
        return "unclear"
    return "better" if gain.low > 0 else "worse"


def _verdict(effects: dict[str, Effect], smaller_group: int) -> tuple[str, str]:
    if smaller_group < MIN_QUERIES:
        return "unclear", f"With {smaller_group} customers in the smaller group, it is too early to tell."
    words = {"better": "raised", "worse": "lowered", "same": "did not change", "unclear": "did not clearly change"}

    def clause(name: str, noun: str) -> str:
        effect = effects[name]
        return f"{words[_outcome(effect.gain)]} {noun}: {effect.sent:,.3f} a customer, against {effect.held_out:,.3f}."

    in_all = clause("revenue", "the revenue") if "revenue" in effects else clause(ALL_ITEMS, "the items taken")
    sentences = f"Sending the lists {clause(LISTED, 'the listed items taken')} Over all items, it {in_all}"
    return _outcome(effects[LISTED].gain), sentences
