"""A small neural network over the same features as the trees. It errs in other places, so the two stack well."""

from nextpick.rankers.network.ranker import NetworkRanker

__all__ = ["NetworkRanker"]
