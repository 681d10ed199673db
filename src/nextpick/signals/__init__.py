"""The signals that recipes can name. Importing one registers its kind."""

from nextpick.signals import (  # noqa: F401
    activity,
    aftermath,
    cart,
    categories,
    changes,
    ease,
    embeddings,
    factors,
    habits,
    history,
    holdings,
    popularity,
    similar_users,
    slist,
    tallies,
    text,
    towers,
    transformer,
    visits,
    word2vec,
)
from nextpick.signals.base import DeclaredSource, FeatureGroup, Features, Signal, Source, State
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.covisit import signal as covisit  # noqa: F401

__all__ = ["DeclaredSource", "Evidence", "FeatureGroup", "Features", "Signal", "Source", "State"]
