"""What the windows' sums say about sources, repeats, the catalogue and calibration."""

import numpy as np

from nextpick.evaluation.findings import Bin, Kind, Reach, SourceRecall
from nextpick.evaluation.tallies import CANDIDATES, METHODS, TRUTH, Sums, Tally
from nextpick.inference.explain import feature_family
from nextpick.model.summary import SERVED
from nextpick.recipes import Recipe

_BANDS = ("top 1%", "next 9%", "the rest")
_MIN_BIN = 20


def recall(sums: Sums, name: str) -> float:
    return _share(sums["kinds", name][1].sum(), sums["kinds", TRUTH][0].sum())


def sources(sums: Sums, recipe: Recipe, queries: int) -> list[SourceRecall]:
    true = sums["kinds", TRUTH][0].sum()
    found = [
        SourceRecall(
            name, feature_family(recipe, name), _share(own[0], queries), _share(own[1], true), _share(own[2], true)
        )
        for (topic, name), own in sums.items()
        if topic == "source"
    ]
    return sorted(found, key=lambda source: -source.recall)


def kinds(sums: Sums) -> list[Kind]:
    true, listed = sums["kinds", TRUTH][0], sums["kinds", SERVED][0]
    return [
        Kind(
            name,
            _share(true[at], true.sum()),
            _share(listed[at], listed.sum()),
            {method: _share(sums["kinds", method][1, at], true[at]) for method in (*METHODS, CANDIDATES)},
        )
        for at, name in ((1, "Repeats"), (0, "New to the user"))
    ]


def reach(tallies: list[Tally], name: str) -> Reach:
    """Items are banded by their sales just before each window."""
    items, coverage, bands = [], [], np.zeros(len(_BANDS))
    for tally in tallies:
        counts, sellers = tally.sums["items", name], tally.best_sellers
        top, upper = (counts[sellers[: int(np.ceil(share * len(sellers)))]].sum() for share in (0.01, 0.1))
        bands += top, upper - top, counts.sum() - upper
        items.append(np.count_nonzero(counts))
        coverage.append(_share(int(np.count_nonzero(counts[sellers])), len(sellers)))
    shares = {band: _share(count, bands.sum()) for band, count in zip(_BANDS, bands, strict=True)}
    return Reach(round(np.mean(items)), float(np.mean(coverage)), shares)


def calibration(sums: Sums) -> list[Bin]:
    bins = sums["calibration", SERVED].T.tolist() if ("calibration", SERVED) in sums else []
    return [Bin(predicted / count, hits / count, int(count)) for count, predicted, hits in bins if count >= _MIN_BIN]


def shares(weights: dict[str, float]) -> dict[str, float]:
    """Largest first."""
    total = sum(weights.values())
    return {name: _share(weights[name], total) for name in sorted(weights, key=lambda n: -weights[n]) if weights[name]}


def families(features: dict[str, float], recipe: Recipe) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, share in features.items():
        family = feature_family(recipe, name)
        totals[family] = totals.get(family, 0.0) + share
    return shares(totals)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
