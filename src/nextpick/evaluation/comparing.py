"""The model against the baselines, with paired intervals and a verdict."""

from collections.abc import Callable, Mapping

import numpy as np

from nextpick.evaluation.findings import Comparison, Gain
from nextpick.evaluation.tallies import BASELINES, CEILING, COUNTED, METHODS, Tally
from nextpick.kernels.arrays import Array
from nextpick.model.summary import LABELS, SERVED

_MIN_QUERIES = 30  # with fewer, an interval is not to be trusted


def compare(
    name: str, tallies: list[Tally], weights: Mapping[str, float], keep: Callable[[Array], Array] | None = None
) -> Comparison | None:
    """Over the queries of all the tallies whose history's length passes `keep`; None if the metric counts none.

    A score is a weighted sum of ratios, so its error comes from each user's pull on it (the delta method).
    A user who is in several windows counts as one draw.
    """
    history = np.concatenate([tally.history for tally in tallies])
    rows = np.ones(len(history), bool) if keep is None else keep(history)
    user = np.concatenate([tally.user for tally in tallies])[rows]
    parts = {
        target: {key: np.concatenate([tally.parts[target][key] for tally in tallies])[rows] for key in own}
        for target, own in tallies[0].parts.items()
    }
    if not (parts := {target: own for target, own in parts.items() if own[COUNTED].any()}):
        return None
    shares = {target: weights[target] / sum(weights[each] for each in parts) for target in parts}
    counted = np.any([own[COUNTED] > 0 for own in parts.values()], axis=0)
    values = {t: {key: float(own[key].sum() / own[COUNTED].sum()) for key in own} for t, own in parts.items()}
    scores = {key: sum(shares[t] * values[t][key] for t in parts) for key in (*METHODS, CEILING)}

    def gain(baseline: str) -> Gain:
        pull = np.zeros(len(user))
        for target, own in parts.items():
            mean = values[target][SERVED] - values[target][baseline]
            pull += shares[target] * (own[SERVED] - own[baseline] - mean * own[COUNTED]) / own[COUNTED].sum()
        value, margin = scores[SERVED] - scores[baseline], _margin(user[counted], pull[counted])
        return Gain(value, max(value - margin, -1.0), min(value + margin, 1.0))

    return Comparison(
        name,
        int(counted.sum()),
        {method: scores[method] for method in METHODS},
        {baseline: gain(baseline) for baseline in BASELINES},
        scores[CEILING],
        {target: {method: own[method] for method in METHODS} for target, own in values.items()},
    )


def _margin(user: Array, pull: Array) -> float:
    from scipy.special import stdtrit

    by_user = np.bincount(np.unique(user, return_inverse=True)[1], pull)
    if (count := len(by_user)) < 2:
        return 2.0  # anything is possible
    return float(stdtrit(count - 1, 0.975) * np.sqrt(np.square(by_user).sum() * count / (count - 1)))


def segments(tallies: list[Tally], weights: Mapping[str, float]) -> list[Comparison]:
    """Light and heavy users are parted at the median history."""
    history = np.concatenate([tally.history for tally in tallies])
    middle = int(np.median(history[history > 0])) if history.any() else 0
    found = [
        compare("New: no history", tallies, weights, lambda events: events == 0),
        compare(f"Light: up to {middle:,} events", tallies, weights, lambda events: (events > 0) & (events <= middle)),
        compare(f"Heavy: over {middle:,} events", tallies, weights, lambda events: events > middle),
    ]
    return [each for each in found if each]


def verdict(overall: Comparison, folds: list[Comparison], baseline: str, metric: str) -> tuple[str, str]:
    """The outcome in one word, and in sentences."""
    gain, ours, theirs = overall.gains[baseline], overall.scores[SERVED], overall.scores[baseline]
    rival = f"the best simple rule ({LABELS[baseline]})"
    scores = f"{metric} is {ours:.4f} against {theirs:.4f}"
    if overall.queries < _MIN_QUERIES:
        return "unclear", f"With {overall.queries} lists to judge, it is too early to compare with {rival}: {scores}."
    if gain.low == gain.high == 0:
        return "same", f"The model scores the same as {rival}: {metric} is {ours:.4f}. The rule would serve as well."
    if gain.low <= 0 <= gain.high:
        return "unclear", f"The model is not clearly different from {rival}: {scores}, a gap that chance could explain."
    size = "" if not theirs else f" by {abs(gain.value) / theirs:.0%}" if ours < 3 * theirs else " several times over"
    ahead = sum(fold.gains[baseline].value > 0 for fold in folds)
    record = f" It is ahead in {ahead} of {len(folds)} windows." if len(folds) > 1 else ""
    outcome, verb = ("better", "beats") if gain.low > 0 else ("worse", "falls behind")
    return outcome, f"The model {verb} {rival}{size}: {scores}, a gap too large to be chance.{record}"
