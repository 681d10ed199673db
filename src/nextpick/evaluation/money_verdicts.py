"""Where money tells against the metric's verdict."""

import numpy as np

from nextpick.evaluation.accumulators import Accumulator, concat_parts
from nextpick.evaluation.paired_comparison import MIN_QUERIES, margin_of
from nextpick.model.summary import LABELS, SERVED


def against_the_verdict(windows: list[Accumulator], amounts: list[str], rivals: list[str], outcome: str) -> list[str]:
    """A sentence for each amount in which the method that is behind on the metric earned more.

    Args:
        windows: The accumulator of each.
        amounts: Of the revenue and the margin, those that are known.
        rivals: The methods that the report shows beside the judged one, with the best by the metric first.
        outcome: By the metric.
    """
    judged = windows[0].methods[0]
    earned = concat_parts([window.takings for window in windows])
    draw = np.unique(np.concatenate([window.user for window in windows]), return_inverse=True)[1]
    sentences = []
    for name in amounts:
        by_user = {method: np.bincount(draw, earned[name][method]) for method in (judged, *rivals)}
        totals = {method: round(float(sums.sum()), 2) for method, sums in by_user.items()}
        if outcome == "worse":
            ahead, behind = rivals[0], judged
        else:
            ahead, behind = judged, max(rivals, key=totals.__getitem__)
        if totals[behind] <= totals[ahead]:
            continue
        gaps = by_user[behind] - by_user[ahead]
        is_clear = len(gaps) >= MIN_QUERIES and gaps.mean() > margin_of(gaps, np.zeros(1))
        sentences.append(
            f"More {name} was on the lists of {_named(behind)} than on those of {_named(ahead)}: "
            f"{totals[behind]:,.0f} against {totals[ahead]:,.0f}, "
            f"a gap {'too large to be chance' if is_clear else 'that chance could explain'}."
        )
    return sentences


def _named(method: str) -> str:
    if method == SERVED:
        return "the model"
    return f"the rule ({LABELS[method]})" if method in LABELS else method
