"""The pattern language: which events, which pairs, which weight, which normalisation."""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from nextpick.data.durations import Duration, Span
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array
from nextpick.settings import Settings


class Selection(Settings):
    """Which events. Patterns that agree on all of this share one index."""

    events: tuple[str, ...] | None = None  # names or roles
    recent: Span | None = None
    visit_gap: Duration | None = None  # a longer pause starts a new visit, and pairs stay within one
    distinct: bool = False  # only the last event of each item
    last: int = Field(100, ge=2, le=5000)  # events per user or visit, after the filters above
    once: bool = False  # a pair counts once per user or visit, at its highest weight


class Pattern(Selection):
    anchors: tuple[str, ...] | None = None  # the event types of the item that is looked up
    neighbours: tuple[str, ...] | None = None  # and of the item that is found
    window: Duration | None = None  # pairs are strictly closer in time than this
    distance: int | None = Field(None, ge=0)  # and at most this many steps apart; 0 is the same basket
    direction: Literal["both", "forward", "backward"] = "both"

    type_weights: dict[str, NonNegativeFloat] = {}
    weigh_type_of: Literal["neighbour", "anchor", "weaker"] = "neighbour"
    recency: NonNegativeFloat = 0  # the anchor's weight rises from 1 at the log's start to 1 + recency at its end
    half_life: Span | None = None
    inverse_distance: bool = False
    inverse_root_length: bool = False

    normalize: Literal["none", "max", "sum", "cosine", "pair-cosine"] = "none"
    top: PositiveInt = Field(20, le=2000)

    @property
    def selection(self) -> Selection:
        return Selection(**{name: getattr(self, name) for name in Selection.model_fields})

    def type_table(self, schema: Schema) -> Array:
        """[anchor's event, neighbour's event]"""
        own, other = np.meshgrid(*[schema.weights(self.type_weights)] * 2, indexing="ij")
        weights = {"neighbour": other, "anchor": own, "weaker": np.minimum(own, other)}[self.weigh_type_of]
        kept = schema.mask(self.events)
        return weights * np.outer(schema.mask(self.anchors) & kept, schema.mask(self.neighbours) & kept)

    @property
    def steps_apart(self) -> tuple[int, int]:
        """The least and the most that a neighbour's step may lie after its anchor's."""
        reach = self.last if self.distance is None else min(self.distance, self.last)
        return 1 if self.direction == "forward" else -reach, -1 if self.direction == "backward" else reach

    def distance_table(self) -> Array:
        """A pair's factor by the neighbour's distance in steps, from -last to last."""
        distance = np.abs(np.arange(-self.last, self.last + 1))
        return 1 / np.maximum(distance, 1) if self.inverse_distance else np.ones(len(distance))

    def unweighted(self, schema: Schema) -> "Pattern":
        """The same pairs, each counting 1."""
        flat = dict(zip(schema.events, np.sign(schema.weights(self.type_weights)).tolist(), strict=True))
        plain = {"recency": 0, "half_life": None, "inverse_distance": False, "inverse_root_length": False}
        return self.model_copy(update={**plain, "type_weights": flat, "normalize": "none", "top": 1})
