"""The pattern language: which events, which pairs, which weight, which normalisation."""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from nextpick.data.durations import Duration, Span
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array
from nextpick.settings import Settings


class EventSelection(Settings):
    """Which events. Patterns that agree on all of this share one index."""

    events: tuple[str, ...] | None = Field(default=None, description="Only these event types, by name or role.")
    recent: Span | None = Field(default=None, description="Only the events of this last span.")
    visit_gap: Duration | None = Field(
        default=None, description="A longer pause starts a new visit, and pairs stay within one."
    )
    distinct: bool = Field(default=False, description="Only the last event of each item.")
    last: int = Field(
        default=100, ge=2, le=5000, description="The newest events kept for a user or visit, after the other filters."
    )
    once: bool = Field(default=False, description="A pair counts once per user or visit, at its highest weight.")


class Pattern(EventSelection):
    """One item-item table. A pair is an anchor, the item that is looked up, and a neighbour, the item that is found."""

    anchors: tuple[str, ...] | None = Field(default=None, description="The event types that an anchor may have.")
    neighbours: tuple[str, ...] | None = Field(default=None, description="The event types that a neighbour may have.")
    window: Duration | None = Field(default=None, description="Pairs are strictly closer in time than this.")
    distance: int | None = Field(
        default=None, ge=0, description="Pairs are at most this many steps apart; 0 is the same basket."
    )
    direction: Literal["both", "forward", "backward"] = Field(
        default="both", description="Forward: the neighbour is in a later step. Backward: in an earlier one."
    )

    type_weights: dict[str, NonNegativeFloat] = Field(default={}, description="A factor by event type; others get 1.")
    weigh_type_of: Literal["neighbour", "anchor", "weaker"] = Field(
        default="neighbour", description="Whose event type gives that factor. The weaker is the one with the lower."
    )
    recency: NonNegativeFloat = Field(
        default=0, description="An anchor's weight rises from 1 at the log's start to 1 + recency at its end."
    )
    half_life: Span | None = Field(default=None, description="An anchor's weight halves with each such span of age.")
    inverse_distance: bool = Field(default=False, description="Divide by the pair's distance in steps.")
    inverse_root_length: bool = Field(
        default=False, description="Divide by the root of the number of selected events of the user or visit."
    )

    normalize: Literal["none", "max", "sum", "cosine", "pair-cosine"] = Field(
        default="none",
        description="Divide a pair's sum by the anchor's highest sum, by the total of its sums, or by the root of the "
        "product of both items' weights (cosine) or numbers of pairs (pair-cosine).",
    )
    top: PositiveInt = Field(default=20, le=2000, description="The neighbours kept for each item.")

    @property
    def selection(self) -> EventSelection:
        """The keys that decide which index the pattern reads."""
        return EventSelection(**{name: getattr(self, name) for name in EventSelection.model_fields})

    def type_table(self, schema: Schema) -> Array:
        """A pair's factor by [anchor's event, neighbour's event] of the `schema`; 0 for pairs that do not count."""
        by_event = schema.weights(self.type_weights)
        of_anchor, of_neighbour = np.meshgrid(by_event, by_event, indexing="ij")
        choices = {"neighbour": of_neighbour, "anchor": of_anchor, "weaker": np.minimum(of_anchor, of_neighbour)}
        selected = schema.mask(self.events)
        counted = np.outer(schema.mask(self.anchors) & selected, schema.mask(self.neighbours) & selected)
        return choices[self.weigh_type_of] * counted

    @property
    def steps_apart(self) -> tuple[int, int]:
        """The least and the most that a neighbour's step may lie after its anchor's."""
        reach = self.last if self.distance is None else min(self.distance, self.last)
        least = 1 if self.direction == "forward" else -reach
        most = -1 if self.direction == "backward" else reach
        return least, most

    def distance_table(self) -> Array:
        """A pair's factor by the neighbour's distance in steps, from -last to last."""
        distance = np.abs(np.arange(-self.last, self.last + 1))
        if self.inverse_distance:
            return 1 / np.maximum(distance, 1)
        return np.ones(len(distance))

    def unweighted(self, schema: Schema) -> "Pattern":
        """The same pairs of a log with this `schema`, each counting 1."""
        zero_or_one = np.sign(schema.weights(self.type_weights)).tolist()
        plain = {
            "type_weights": dict(zip(schema.events, zero_or_one, strict=True)),
            "recency": 0,
            "half_life": None,
            "inverse_distance": False,
            "inverse_root_length": False,
            "normalize": "none",
            "top": 1,
        }
        return self.model_copy(update=plain)
