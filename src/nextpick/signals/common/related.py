"""Bases for the signals that relate one item to another."""

from functools import partial

from pydantic import Field

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array
from nextpick.kernels.vectors import pooled, similarities
from nextpick.signals.base import FeatureGroup, Signal, State
from nextpick.signals.common.aggregation import AGGREGATIONS, Aggregation, AnyAggregation
from nextpick.signals.common.matrix import unit_rows


class RelatedItemsSignal(Signal):
    """Learns from users' histories which items go together."""

    family = "related items"
    reason = "often {verb} with {item}"
    reason_with_views = "often goes with {item}"
    reason_code = "goes_with"
    neighbour_weight = 1.0


class VectorSignal(RelatedItemsSignal):
    """Gives cosines between the candidate and the history, from the unit vectors in `state["vectors"]`."""

    features: tuple[AnyAggregation, ...] = Field(
        default=(AGGREGATIONS["last"], AGGREGATIONS["fading"]),
        description="The aggregations of the history that each give a cosine.",
    )

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One cosine for each aggregation."""
        by_name = {aggregation.name: aggregation for aggregation in self.features}
        return [
            FeatureGroup((f"{name}.cosine",), partial(_cosines, state["vectors"], aggregation))
            for name, aggregation in by_name.items()
        ]

    def item_vectors(self, state: State) -> Array | None:
        """The vectors behind the cosines."""
        return state["vectors"]


def _cosines(vectors: Array, aggregation: Aggregation, queries: Queries, candidates: Candidates) -> list[Array]:
    histories = unit_rows(pooled(aggregation.over(queries), vectors))
    return [similarities(histories, candidates.lists, vectors)]
