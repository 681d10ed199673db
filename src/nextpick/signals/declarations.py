"""All that a fitted signal gives, whether it declared it or took the short way of `propose` and `describe`."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.signals.base import DeclaredSource, FeatureGroup, Signal, Source, State


def all_sources(signal: Signal, state: State, blank: Queries) -> list[DeclaredSource]:
    """The `signal`'s sources with this `state`. Those of `propose` are found by asking it about the `blank` query."""
    proposed = signal.propose(state, blank)
    names = tuple(proposed)
    undeclared = [
        DeclaredSource(name, partial(_proposed, signal, state, names, name), retrieves=_takes_any(source))
        for name, source in proposed.items()
    ]
    return signal.sources(state) + undeclared


def all_feature_groups(signal: Signal, state: State, blank: Queries) -> list[FeatureGroup]:
    """Like `all_sources`, for the `signal`'s features. Those of `describe` are one group.

    Args:
        signal: Declares the features.
        state: What it has fitted.
        blank: A query with no history, as for `Signal.feature_groups`.
    """
    first_item = Candidates(offsets=np.array([0, 1]), items=np.zeros(1, np.int32))
    names = tuple(signal.describe(state, blank, first_item))
    undeclared = FeatureGroup(names, partial(_described, signal, state, names))
    return [group for group in (*signal.feature_groups(state, blank), undeclared) if group.names]


def named_feature_groups(name: str, signal: Signal, state: State, blank: Queries) -> list[FeatureGroup]:
    """`all_feature_groups`, with the signal's `name` in its recipe before each feature's."""
    groups = all_feature_groups(signal, state, blank)
    return [group._replace(names=tuple(f"{name}.{feature}" for feature in group.names)) for group in groups]


def _takes_any(source: Source) -> bool:
    return isinstance(source.take, np.ndarray) or source.take > 0


def _proposed(signal: Signal, state: State, names: tuple[str, ...], name: str, queries: Queries) -> Source:
    sources = queries.shared_for("proposed", state, lambda: signal.propose(state, queries))
    _check_names(signal, names, sources)
    return sources[name]


def _described(
    signal: Signal, state: State, names: tuple[str, ...], queries: Queries, candidates: Candidates
) -> list[Array]:
    features = signal.describe(state, queries, candidates)
    _check_names(signal, names, features)
    return [features[name] for name in names]


def _check_names(signal: Signal, expected: Iterable[str], given: Iterable[str]) -> None:
    if differing := set(expected).symmetric_difference(given):
        raise InputError(
            f"{type(signal).__name__} gives {min(differing)!r} for some queries and not for others. "
            "Its names must be the same for all, also for a user with no history."
        )
