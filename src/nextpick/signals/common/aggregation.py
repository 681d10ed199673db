"""How much each event of a history counts when its items' scores are added up."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.durations import Duration, Span, in_units, milliseconds
from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Queries
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored
from nextpick.settings import Settings

_NO_LIMIT = 2**62


class Aggregation(Settings):
    """A way to weigh a history's events."""

    name: str = Field(description="Ends the name of its source or feature.")
    events: tuple[str, ...] | None = Field(default=None, description="Only these event names or roles.")
    type_weights: dict[str, NonNegativeFloat] = Field(
        default={}, description="A factor by event name or role; others get 1."
    )
    last: PositiveInt | None = Field(default=None, description="Only the newest n steps among the chosen events.")
    limit: PositiveInt = Field(default=500, description="Only the newest n events, which bounds the cost of a bot.")
    visit_gap: Duration | None = Field(default=None, description="Only the current visit, which a longer pause began.")
    inverse_position: bool = Field(default=False, description="1 for the last step, 1/2 for the one before, and so on.")
    half_life_steps: PositiveFloat | None = Field(default=None, description="Weights halve every so many steps.")
    half_life: Span | None = Field(
        default=None, description="Weights halve with each such span before the newest event."
    )
    distinct: bool = Field(default=False, description="Each item once, at its highest weight.")
    per_frequency: bool = Field(default=False, description="Divide by how many of the chosen events have the item.")
    mean: bool = Field(default=False, description="Scale the weights to sum to 1.")
    count: bool = Field(default=False, description="In covisit and word2vec tables, take each neighbour's score as 1.")

    def over(self, queries: Queries) -> Scored:
        """The items of the `queries`' histories, with their weights."""
        return queries.shared_for("weights", self, lambda: self._weigh(queries))

    def usual_events(self, shape: Shape) -> float:
        """How many events of a usual query it weighs, in a log of this `shape`."""
        return min(shape.visible_history, self.limit, (self.last or shape.history) * shape.items_per_step)

    def _weigh(self, queries: Queries) -> Scored:
        history = queries.history
        schema = queries.schema
        by_type = _type_weights(schema.events, schema.roles, self.events, tuple(self.type_weights.items()))
        reach = (self.last or _NO_LIMIT, self.limit, milliseconds(self.visit_gap) if self.visit_gap else _NO_LIMIT)
        per_step = 1 / self.half_life_steps if self.half_life_steps else 0.0
        per_millisecond = 1 / (in_units(self.half_life, schema.unit) * schema.unit) if self.half_life else 0.0
        fading = (per_step, per_millisecond, self.inverse_position)
        weights, starts = _faded_weights(
            history.offsets, history.time, history.step, history.event, by_type, reach, fading
        )
        if self.per_frequency:
            _divide_by_frequency(weights, starts, history.offsets, history.item, scratch(queries.n_items))
        if self.distinct:
            _keep_highest_of_item(weights, starts, history.offsets, history.item, scratch(queries.n_items))
        if self.mean:
            _scale_to_one(weights, starts, history.offsets)
        return Scored(history.offsets, history.item, weights)


@lru_cache(256)
def _type_weights(
    events: tuple[str, ...],
    roles: tuple[str, ...],
    chosen: tuple[str, ...] | None,
    weights: tuple[tuple[str, float], ...],
) -> Array:
    schema = Schema(events=events, event_roles=roles)
    return schema.weights(dict(weights)) * schema.mask(chosen)


_TYPE_WEIGHTS = {"click": 1.0, "cart": 3.0, "order": 6.0}
_BUILT_IN: dict[str, dict[str, object]] = {
    "sum": {},
    "mean": {"mean": True},
    "count": {"count": True},
    "distinct": {"distinct": True},
    "last": {"last": 1, "mean": True},
    "recent": {"half_life_steps": 2, "mean": True, "last": 14},
    "fading": {"half_life": 8, "mean": True},
    "latest": {"half_life": 8, "mean": True, "limit": 150},
    "visit": {"visit_gap": "2h"},
    "typed": {"type_weights": _TYPE_WEIGHTS},
    "timed": {"half_life": "1d"},
    "typed-timed": {"type_weights": _TYPE_WEIGHTS, "half_life": "1d"},
    "bought": {"events": ("cart", "order")},
    "position": {"inverse_position": True},
    "rare": {"per_frequency": True},
    "rare-position": {"per_frequency": True, "inverse_position": True},
}
AGGREGATIONS = {name: Aggregation.model_validate({"name": name, **options}) for name, options in _BUILT_IN.items()}


def _by_name(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value not in AGGREGATIONS:
        raise ValueError(f"there is no aggregation {value!r}; choose from {', '.join(AGGREGATIONS)}, or give a table")
    return AGGREGATIONS[value]


def _interned(aggregation: Aggregation) -> Aggregation:
    """Equal settings become one object, so that signals share its weights."""
    return _INTERNED.setdefault(aggregation.model_dump_json(), aggregation)


_INTERNED = {aggregation.model_dump_json(): aggregation for aggregation in AGGREGATIONS.values()}
AnyAggregation = Annotated[Aggregation, BeforeValidator(_by_name), AfterValidator(_interned)]


@kernel
def _faded_weights(
    offsets: Array,
    time: Array,
    step: Array,
    event: Array,
    by_type: Array,
    reach: tuple[int, int, int],
    fading: tuple[float, float, bool],
) -> tuple[Array, Array]:
    """Each event's weight, and each row's first event that may have one. Rows are walked from their newest event."""
    most_steps, most_events, visit_gap = reach
    half_lives_per_step, half_lives_per_millisecond, inverse_position = fading
    weights = np.zeros(len(time), np.float32)
    starts = offsets[1:].copy()
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        steps = 0
        events = 0
        current_step = -1
        half_lives = 0.0
        faded = 1.0
        for at in range(end - 1, offsets[row] - 1, -1):
            if events == most_events or (at + 1 < end and time[at + 1] - time[at] > visit_gap):
                break
            if by_type[event[at]] == 0:
                continue
            if not steps or step[at] != current_step:
                steps += 1
                current_step = step[at]
            if steps > most_steps:
                break
            elapsed = (steps - 1) * half_lives_per_step + (time[end - 1] - time[at]) * half_lives_per_millisecond
            if min(60.0, elapsed) != half_lives:  # a power for each event is slow
                half_lives = min(60.0, elapsed)
                faded = 2.0**-half_lives
            weights[at] = faded * by_type[event[at]] / (steps if inverse_position else 1)
            starts[row] = at
            events += 1
    return weights, starts


@kernel
def _divide_by_frequency(weights: Array, starts: Array, offsets: Array, item: Array, frequency: Array) -> None:
    for row in range(len(starts)):
        for at in range(starts[row], offsets[row + 1]):
            frequency[item[at]] += weights[at] > 0
        for at in range(starts[row], offsets[row + 1]):
            weights[at] /= max(frequency[item[at]], 1)
        for at in range(starts[row], offsets[row + 1]):
            frequency[item[at]] = 0


@kernel
def _keep_highest_of_item(weights: Array, starts: Array, offsets: Array, item: Array, after_latest: Array) -> None:
    for row in range(len(starts)):
        for at in range(starts[row], offsets[row + 1]):
            earlier = after_latest[item[at]] - 1
            if earlier >= 0:
                weights[at] = max(weights[at], weights[earlier])
                weights[earlier] = 0
            after_latest[item[at]] = at + 1
        for at in range(starts[row], offsets[row + 1]):
            after_latest[item[at]] = 0


@kernel
def _scale_to_one(weights: Array, starts: Array, offsets: Array) -> None:
    for row in range(len(starts)):
        total = 0.0
        for at in range(starts[row], offsets[row + 1]):
            total += weights[at]
        if total > 0:
            for at in range(starts[row], offsets[row + 1]):
                weights[at] /= total
