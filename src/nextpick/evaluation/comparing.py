"""The model against the baselines, with paired intervals and a verdict."""

from collections.abc import Callable, Mapping

import numpy as np

from nextpick.evaluation.findings import Comparison, Gain
from nextpick.evaluation.tallies import CEILING, COUNTED, METHODS, Tally, concat_parts
from nextpick.kernels.arrays import Array
from nextpick.model.summary import BASELINES, LABELS, SERVED

_MIN_QUERIES = 30  # with fewer, an interval is not to be trusted


def compare(
    name: str, tallies: list[Tally], weights: Mapping[str, float], keep: Callable[[Array], Array] | None = None
) -> Comparison | None:
    """Every method's score, and the model's gains. None if the metric counts no query.

    A score is a weighted sum of ratios, so its error comes from each user's influence on it (the delta method).
    A user who is in several windows counts as one draw.

    Args:
        name: What the report calls this comparison.
        tallies: The windows to pool.
        weights: By target.
        keep: From the queries' history lengths to a mask of those to compare. By default, all.
    """
    history = np.concatenate([tally.history for tally in tallies])
    rows = np.ones(len(history), bool) if keep is None else keep(history)
    user = np.concatenate([tally.user for tally in tallies])[rows]
    parts = {
        target: {method: by_query[rows] for method, by_query in by_method.items()}
        for target, by_method in concat_parts([tally.parts for tally in tallies]).items()
        if by_method[COUNTED][rows].any()
    }
    if not parts:
        return None
    total_weight = sum(weights[target] for target in parts)
    shares = {target: weights[target] / total_weight for target in parts}
    counted = np.any([by_method[COUNTED] > 0 for by_method in parts.values()], axis=0)
    by_target = {target: _ratios(by_method) for target, by_method in parts.items()}
    scores = {
        method: sum(shares[target] * by_target[target][method] for target in parts) for method in (*METHODS, CEILING)
    }

    def gain_over(baseline: str) -> Gain:
        influence = np.zeros(len(user))
        for target, by_method in parts.items():
            mean_gain = by_target[target][SERVED] - by_target[target][baseline]
            residual = by_method[SERVED] - by_method[baseline] - mean_gain * by_method[COUNTED]
            influence += shares[target] * residual / by_method[COUNTED].sum()
        gain = scores[SERVED] - scores[baseline]
        margin = _margin(user[counted], influence[counted])
        return Gain(gain, low=max(gain - margin, -1.0), high=min(gain + margin, 1.0))

    return Comparison(
        name=name,
        queries=int(counted.sum()),
        scores={method: scores[method] for method in METHODS},
        gains={baseline: gain_over(baseline) for baseline in BASELINES},
        ceiling=scores[CEILING],
        targets={target: {method: by_target[target][method] for method in METHODS} for target in parts},
    )


def _ratios(by_method: dict[str, Array]) -> dict[str, float]:
    denominator = by_method[COUNTED].sum()
    return {method: float(numerators.sum() / denominator) for method, numerators in by_method.items()}


def _margin(user: Array, influence: Array) -> float:
    """Half the width of a 95% interval."""
    from scipy.special import stdtrit

    _, user_number = np.unique(user, return_inverse=True)
    by_user = np.bincount(user_number, influence)
    count = len(by_user)
    if count < 2:
        return 2.0  # anything is possible
    standard_error = np.sqrt(np.square(by_user).sum() * count / (count - 1))
    return float(stdtrit(count - 1, 0.975) * standard_error)


def segments(tallies: list[Tally], weights: Mapping[str, float]) -> list[Comparison]:
    """`compare` the `tallies` with these `weights` for new, light and heavy users, parted at the median history."""
    history = np.concatenate([tally.history for tally in tallies])
    median = int(np.median(history[history > 0])) if history.any() else 0
    comparisons = [
        compare("New: no history", tallies, weights, lambda events: events == 0),
        compare(f"Light: up to {median:,} events", tallies, weights, lambda events: (events > 0) & (events <= median)),
        compare(f"Heavy: over {median:,} events", tallies, weights, lambda events: events > median),
    ]
    return [comparison for comparison in comparisons if comparison]


def verdict(overall: Comparison, folds: list[Comparison], baseline: str, metric: str) -> tuple[str, str]:
    """The outcome in one word, and in sentences.

    Args:
        overall: All windows together.
        folds: Each window alone.
        baseline: The one to hold the model against.
        metric: Its name in the sentences.
    """
    gain = overall.gains[baseline]
    ours = overall.scores[SERVED]
    theirs = overall.scores[baseline]
    rival = f"the best simple rule ({LABELS[baseline]})"
    scores = f"{metric} is {ours:.4f} against {theirs:.4f}"
    if overall.queries < _MIN_QUERIES:
        return "unclear", f"With {overall.queries} lists to judge, it is too early to compare with {rival}: {scores}."
    if gain.low == gain.high == 0:
        return "same", f"The model scores the same as {rival}: {metric} is {ours:.4f}. The rule would serve as well."
    if gain.low <= 0 <= gain.high:
        return "unclear", f"The model is not clearly different from {rival}: {scores}, a gap that chance could explain."

    details = f"{rival}{_size_of_gap(ours, theirs)}: {scores}, a gap too large to be chance."
    if len(folds) > 1:
        ahead = sum(fold.gains[baseline].value > 0 for fold in folds)
        details += f" It is ahead in {ahead} of {len(folds)} windows."
    if gain.low > 0:
        return "better", f"The model beats {details}"
    return "worse", f"The model falls behind {details}"


def _size_of_gap(ours: float, theirs: float) -> str:
    if not theirs:
        return ""
    if ours >= 3 * theirs:
        return " several times over"
    return f" by {abs(ours - theirs) / theirs:.0%}"
