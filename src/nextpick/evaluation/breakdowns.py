"""What the windows' sums say about money, sources, repeats, the catalogue and calibration."""

import math

import numpy as np

from nextpick.evaluation.accumulators import CANDIDATES, HITS, LISTED, TRUTH, Accumulator, Sums, concat_parts
from nextpick.evaluation.money import MARGIN, REVENUE
from nextpick.evaluation.results import Bin, Kind, Reach, SourceRecall, Takings
from nextpick.inference.explain import feature_family
from nextpick.model.summary import SERVED
from nextpick.recipes import Recipe

_BANDS = ("top 1%", "next 9%", "the rest")
_MIN_BIN = 20
# The axes of the sums for "kinds".
_LISTED, _HITS = range(2)
_NEW, _REPEAT = range(2)


def recall(sums: Sums, method: str) -> float:
    """The share of all true items in the `sums` that a `method` listed."""
    return _share(sums["kinds", method][_HITS].sum(), sums["kinds", TRUTH][_LISTED].sum())


def sources(sums: Sums, recipe: Recipe, queries: int) -> list[SourceRecall]:
    """What each source of the `recipe` found, best first, from `sums` over so many `queries`."""
    true_items = sums["kinds", TRUTH][_LISTED].sum()
    recalls = []
    for (topic, name), counts in sums.items():
        if topic != "source":
            continue
        candidates, hits, hits_alone = counts
        recalls.append(
            SourceRecall(
                name=name,
                family=feature_family(recipe, name),
                candidates=_share(candidates, queries),
                recall=_share(hits, true_items),
                alone=_share(hits_alone, true_items),
            )
        )
    return sorted(recalls, key=lambda source: -source.recall)


def takings(windows: list[Accumulator], amounts: list[str]) -> dict[str, Takings]:
    """What each method's lists got in the `windows`, and the truth. Of money, only these `amounts` are known."""
    by_query = concat_parts([window.takings for window in windows])
    came = by_query[HITS][TRUTH] > 0
    users = np.concatenate([window.user[(window.takings[HITS][TRUTH] > 0) & ~window.is_guest] for window in windows])
    customers = len(np.unique(users))

    def total(name: str, method: str) -> float | None:
        return round(float(by_query[name][method].sum()), 2) if name in amounts else None

    return {
        method: Takings(
            customers=customers,
            listed=_share(by_query[LISTED][method][came].sum(), came.sum()),
            hits=_share(by_query[HITS][method].sum(), came.sum()),
            with_a_hit=_share((by_query[HITS][method] > 0).sum(), came.sum()),
            revenue=total(REVENUE, method),
            margin=total(MARGIN, method),
        )
        for method in (*windows[0].methods, TRUTH)
    }


def kinds(sums: Sums, methods: list[str]) -> list[Kind]:
    """Repeats beside new items, from the windows' `sums`. The first of the `methods` is the one that is judged."""
    true = sums["kinds", TRUTH][_LISTED]
    listed = sums["kinds", methods[0]][_LISTED]
    shown = [method for method in (*methods, CANDIDATES) if ("kinds", method) in sums]
    return [
        Kind(
            name=name,
            share_of_truth=_share(true[kind], true.sum()),
            share_of_lists=_share(listed[kind], listed.sum()),
            recall={method: _share(sums["kinds", method][_HITS, kind], true[kind]) for method in shown},
        )
        for kind, name in ((_REPEAT, "Repeats"), (_NEW, "New to the user"))
    ]


def reach(windows: list[Accumulator], method: str) -> Reach:
    """How much of the catalogue a `method` listed in the `windows`. Items are banded by sales before each window."""
    distinct_items = []
    by_band = np.zeros(len(_BANDS))
    for window in windows:
        times_listed = window.sums["items", method]
        by_sales = times_listed[window.best_sellers]
        top_hundredth = by_sales[: math.ceil(0.01 * len(by_sales))].sum()
        top_tenth = by_sales[: math.ceil(0.1 * len(by_sales))].sum()
        by_band += [top_hundredth, top_tenth - top_hundredth, times_listed.sum() - top_tenth]
        distinct_items.append(np.count_nonzero(by_sales))
    by_popularity = {band: _share(count, by_band.sum()) for band, count in zip(_BANDS, by_band, strict=True)}
    items = round(np.mean(distinct_items))
    catalogue = round(np.mean([len(window.best_sellers) for window in windows]))
    return Reach(items, catalogue, _share(items, catalogue), by_popularity)


def calibration(sums: Sums) -> list[Bin]:
    """Predicted against observed rates in the `sums`, for bins with enough items. Empty if scores are no chances."""
    if ("calibration", SERVED) not in sums:
        return []
    bins = sums["calibration", SERVED].T.tolist()
    return [Bin(predicted / count, hits / count, int(count)) for count, predicted, hits in bins if count >= _MIN_BIN]


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
