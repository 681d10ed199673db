"""What a model's rankers rely on, by feature and by kind of evidence."""

from collections.abc import Mapping, Sequence

from nextpick.inference.explain import feature_family
from nextpick.model.head import Head
from nextpick.rankers.base import weighted_total
from nextpick.recipes import Recipe

Shares = dict[str, float]  # they add up to 1, largest first and without zeros


def feature_shares(heads: Mapping[str, Head], targets: Mapping[str, float]) -> Shares:
    """Each feature's share of the `heads`, by the weights of their `targets`. Empty if only rules are served."""
    return _shares(weighted_total([heads[target].importance() for target in targets], list(targets.values())))


def mean_shares(tables: Sequence[Shares]) -> Shares:
    """The mean of those `tables` that are not empty."""
    return _shares(weighted_total(tables, [1] * len(tables)))


def family_shares(features: Shares, recipe: Recipe) -> Shares:
    """The shares of the `features`, added up by the families that the `recipe` puts them in."""
    totals: dict[str, float] = {}
    for name, share in features.items():
        family = feature_family(recipe, name)
        totals[family] = totals.get(family, 0.0) + share
    return _shares(totals)


def _shares(weights: dict[str, float]) -> Shares:
    total = sum(weights.values())
    largest_first = sorted(weights, key=lambda name: -weights[name])
    return {name: float(weights[name] / total) for name in largest_first if weights[name]}
