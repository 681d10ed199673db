"""A ranker is never scored with features that have changed since it was trained."""

from collections.abc import Collection, Mapping

from nextpick.errors import OutdatedModel
from nextpick.model import propensity
from nextpick.model.head import Head
from nextpick.model.retrieval import RULES
from nextpick.rankers import Scorer
from nextpick.recipes import Recipe

Versions = dict[str, dict[str, int]]  # of "signals" and of "rankers", each by kind


def part_versions(recipe: Recipe, heads: Mapping[str, Head]) -> Versions:
    """The installed versions of the `recipe`'s signals, and of the rankers in the `heads`."""
    scorers = [scorer for head in heads.values() for scorer in _scorers_of(head)]
    return {"signals": _signal_versions(recipe), "rankers": {scorer.kind: scorer.version for scorer in scorers}}


def check_signal_versions(recipe: Recipe, stored: Versions) -> None:
    """Refuse a model whose `stored` versions are not those that its `recipe`'s signals have here."""
    for kind, installed in _signal_versions(recipe).items():
        fitted = stored["signals"].get(kind)
        if fitted != installed:
            raise OutdatedModel(f"its {kind!r} signal has version {fitted}, and the installed one has {installed}")


def check_features(read: Collection[str], given: Collection[str]) -> None:
    """Refuse a model whose rankers `read` a feature that is not among those `given` by its signals."""
    if missing := set(read).difference(given):
        raise OutdatedModel(f"its rankers read the feature {min(missing)!r}, which its signals no longer give")


def _scorers_of(head: Head) -> list[Scorer]:
    return [scorer for scorer in (*head.scorers, head.nothing, head.propensity) if scorer is not None]


def _signal_versions(recipe: Recipe) -> dict[str, int]:
    signals = (*recipe.signals.values(), *propensity.SIGNALS.values())
    return {RULES: recipe.candidates.version} | {signal.kind: signal.version for signal in signals}
