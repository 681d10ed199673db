"""One method against the others, with paired intervals and a verdict."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nextpick.evaluation.accumulators import CEILING, COUNTED, Accumulator, concat_parts
from nextpick.evaluation.results import Comparison, Gain
from nextpick.kernels.arrays import Array
from nextpick.model.summary import BASELINES, LABELS, SERVED

MIN_QUERIES = 30  # with fewer, an interval is not to be trusted
ALPHA = 0.05


def compare(
    name: str, windows: list[Accumulator], weights: Mapping[str, float], keep: Callable[[Array], Array] | None = None
) -> Comparison | None:
    """Every method's score, and the first one's gains. None if the metric counts no query.

    A score is a weighted sum of ratios, so its error comes from each user's influence on it (the delta method).
    A user who is in several windows counts as one draw. Where there are several seeds, their spread is added.

    Args:
        name: What the report calls this comparison.
        windows: Those whose queries are pooled.
        weights: By target.
        keep: From the queries' history lengths to a mask of those to compare. By default, all.
    """
    user = np.concatenate([window.user for window in windows])
    rows = np.ones(len(user), bool) if keep is None else keep(_histories(windows))
    user = user[rows]
    parts = {
        target: {method: np.atleast_2d(by_query)[:, rows] for method, by_query in by_method.items()}
        for target, by_method in concat_parts([window.parts for window in windows]).items()
        if weights[target] and by_method[COUNTED][rows].any()
    }
    if not parts:
        return None
    methods = windows[0].methods
    total_weight = sum(weights[target] for target in parts)
    shares = {target: weights[target] / total_weight for target in parts}
    counted = np.any([by_method[COUNTED][0] > 0 for by_method in parts.values()], axis=0)
    by_target = {target: _ratios(by_method) for target, by_method in parts.items()}
    by_seed = {
        method: sum(shares[target] * by_target[target][method] for target in parts)
        for method in next(iter(by_target.values()))
    }
    scores = {method: float(np.mean(ratios)) for method, ratios in by_seed.items()}

    def gain_over(other: str) -> Gain:
        influence = np.zeros(len(user))
        for target, by_method in parts.items():
            difference = by_method[methods[0]].mean(axis=0) - by_method[other].mean(axis=0)
            denominators = by_method[COUNTED][0]
            residual = difference - difference.sum() / denominators.sum() * denominators
            influence += shares[target] * residual / denominators.sum()
        gain = scores[methods[0]] - scores[other]
        by_user = np.bincount(np.unique(user[counted], return_inverse=True)[1], influence[counted])
        margin = margin_of(len(by_user) * by_user, np.asarray(by_seed[methods[0]] - by_seed[other]))
        return Gain(gain, low=max(gain - margin, -1.0), high=min(gain + margin, 1.0))

    return Comparison(
        name=name,
        queries=int(counted.sum()),
        scores={method: scores[method] for method in methods},
        gains={other: gain_over(other) for other in methods[1:]},
        ceiling=scores.get(CEILING),
        targets={
            target: {method: float(ratios[method].mean()) for method in methods} for target, ratios in by_target.items()
        },
        seeds={method: np.ravel(by_seed[method]).tolist() for method in methods if np.size(by_seed[method]) > 1},
    )


def margin_of(first: Array, second: Array) -> float:
    """Half the width of Welch's 95% interval for the sum or the difference of the means of two samples.

    If the `first` has one value, anything is possible. If the `second` has, it is taken as exact.
    """
    from scipy.special import stdtrit

    if len(first) < 2:
        return np.inf
    samples = [sample for sample in (first, second) if len(sample) > 1]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return 0.0
    shares = variances / variances.sum()
    degrees = 1 / sum(share**2 / (len(sample) - 1) for share, sample in zip(shares, samples, strict=True))
    return float(stdtrit(degrees, 1 - ALPHA / 2) * np.sqrt(variances.sum()))


def segments(windows: list[Accumulator], weights: Mapping[str, float]) -> list[Comparison]:
    """`compare` the `windows` with these `weights` for new, light and heavy users, parted at the median history."""
    if windows[0].history is None:
        return []
    history = _histories(windows)
    median = int(np.median(history[history > 0])) if history.any() else 0
    comparisons = [
        compare("New: no history", windows, weights, lambda events: events == 0),
        compare(f"Light: up to {median:,} events", windows, weights, lambda events: (events > 0) & (events <= median)),
        compare(f"Heavy: over {median:,} events", windows, weights, lambda events: events > median),
    ]
    return [comparison for comparison in comparisons if comparison]


def verdict(overall: Comparison, folds: Sequence[Comparison], rival: str, metric: str) -> tuple[str, str]:
    """The outcome for the first method in one word, and in sentences.

    Args:
        overall: All windows together.
        folds: Each window alone.
        rival: One of the other methods.
        metric: Its name in the sentences.
    """
    judged, *others = overall.scores
    gain = overall.gains[rival]
    ours = overall.scores[judged]
    theirs = overall.scores[rival]
    subject = "The model" if judged == SERVED else judged
    against = _in_words(rival, {other: overall.scores[other] for other in others})
    scores = f"{metric} is {ours:.4f} against {theirs:.4f}"
    if overall.queries < MIN_QUERIES:
        return "unclear", f"With {overall.queries} lists to judge, it is too early to compare with {against}: {scores}."
    if gain.low == gain.high == 0:
        return "same", f"{subject} scores the same as {against}: {metric} is {ours:.4f}."
    if gain.low <= 0 <= _highest(gain, sum(other not in BASELINES for other in others)):
        return (
            "unclear",
            f"{subject} is not clearly different from {against}: {scores}, a gap that chance could explain.",
        )

    details = f"{against}{_size_of_gap(ours, theirs)}: {scores}, a gap too large to be chance."
    if len(folds) > 1:
        ahead = sum(fold.gains[rival].value > 0 for fold in folds)
        details += f" It is ahead in {ahead} of {len(folds)} windows."
    if gain.low > 0:
        return "better", f"{subject} beats {details}"
    return "worse", f"{subject} falls behind {details}"


def _highest(gain: Gain, rivals: int) -> float:
    """The best of many equals is ahead by luck, so the interval is widened for their number (Bonferroni)."""
    from scipy.special import ndtri

    widening = ndtri(1 - ALPHA / 2 / max(rivals, 1)) / ndtri(1 - ALPHA / 2)
    return float(gain.value + widening * (gain.high - gain.value))


def _in_words(rival: str, others: dict[str, float]) -> str:
    if rival in BASELINES:
        kind = "simple rule" if set(others) <= set(BASELINES) else "alternative"
        return f"the best {kind} ({LABELS[rival]})"
    is_best_of_several = len(others) > 1 and others[rival] == max(others.values())
    return f"the best alternative ({rival})" if is_best_of_several else rival


def _histories(windows: list[Accumulator]) -> Array:
    return np.concatenate([window.history for window in windows if window.history is not None])


def _ratios(by_method: dict[str, Array]) -> dict[str, Array]:
    """Each method's score for each seed."""
    denominator = by_method[COUNTED].sum()
    return {method: numerators.sum(axis=1) / denominator for method, numerators in by_method.items()}


def _size_of_gap(ours: float, theirs: float) -> str:
    if not theirs:
        return ""
    if ours >= 3 * theirs:
        return " several times over"
    return f" by {abs(ours - theirs) / theirs:.0%}"
