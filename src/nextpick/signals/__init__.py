"""The signals that recipes can name. Importing one registers its kind."""

from nextpick.signals import activity, categories, covisit, history, popularity, similar_users  # noqa: F401
from nextpick.signals.base import Features, Signal, Source, State

__all__ = ["Features", "Signal", "Source", "State"]
