"""The signals that recipes can name. Importing one registers its kind."""

from nextpick.signals import (  # noqa: F401
    activity,
    cart,
    catalogue_changes,
    categories,
    ease,
    embeddings,
    factors,
    habits,
    history,
    holdings,
    peers,
    popularity,
    running,
    similar_users,
    slist,
    text,
    towers,
    traffic_since_seen,
    transformer,
    visits,
    window_counts,
    word2vec,
)
from nextpick.signals.base import DeclaredSource, FeatureGroup, Features, Signal, Source, State
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.covisit import signal as covisit  # noqa: F401

__all__ = ["DeclaredSource", "Evidence", "FeatureGroup", "Features", "Signal", "Source", "State"]
