"""How much each event of a history counts when its items' scores are added up."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.durations import Duration, Span, in_units, milliseconds
from nextpick.data.schema import Schema
from nextpick.data.views import Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored
from nextpick.settings import Settings

_NO_LIMIT = 2**62


class Aggregation(Settings):
    name: str
    events: tuple[str, ...] | None = None  # names or roles
    type_weights: dict[str, NonNegativeFloat] = {}
    last: PositiveInt | None = None  # the newest n steps among the chosen events
    limit: PositiveInt = 500  # the newest n events, which bounds the cost of a bot
    visit_gap: Duration | None = None  # only the current visit, which a longer pause began
    inverse_position: bool = False  # 1 for the last step, 1/2 for the one before, ...
    half_life_steps: PositiveFloat | None = None
    half_life: Span | None = None  # counted back from the history's newest event
    distinct: bool = False  # each item once, at its highest weight
    per_frequency: bool = False  # divide by how often the item is in the history
    mean: bool = False  # scale the weights to sum to 1
    count: bool = False  # count the neighbour lists that hold a candidate, whatever their scores

    def over(self, queries: Queries) -> Scored:
        """The histories' items with their weights."""
        return queries.shared(id(self), lambda: (self, self._weigh(queries)))[1]  # holding self keeps its id its own

    def _weigh(self, queries: Queries) -> Scored:
        history, schema = queries.history, queries.schema
        weights = _weights(
            history.offsets,
            history.item,
            history.time,
            history.step,
            history.event,
            _by_event(schema.events, schema.roles, self.events, tuple(self.type_weights.items())),
            scratch(queries.n_items),
            self.last or _NO_LIMIT,
            self.limit,
            milliseconds(self.visit_gap) if self.visit_gap else _NO_LIMIT,
            1 / self.half_life_steps if self.half_life_steps else 0.0,
            1 / (in_units(self.half_life, schema.unit) * schema.unit) if self.half_life else 0.0,
            self.inverse_position,
            self.distinct,
            self.per_frequency,
            self.mean,
        )
        return Scored(history.offsets, history.item, weights)


@lru_cache(256)
def _by_event(
    known: tuple[str, ...],
    roles: tuple[str, ...],
    chosen: tuple[str, ...] | None,
    weights: tuple[tuple[str, float], ...],
) -> Array:
    schema = Schema(events=known, event_roles=roles)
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
Over = Annotated[Aggregation, BeforeValidator(_by_name), AfterValidator(_interned)]


@kernel
def _weights(
    offsets: Array,
    item: Array,
    time: Array,
    step: Array,
    event: Array,
    type_weight: Array,
    tally: Array,
    last: int,
    limit: int,
    visit_gap: int,
    step_rate: float,
    time_rate: float,
    inverse_position: bool,
    distinct: bool,
    per_frequency: bool,
    mean: bool,
) -> Array:
    weights = np.zeros(len(item), np.float32)
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        first, steps, taken, current, power, faded = end, 0, 0, -1, 0.0, 1.0
        for at in range(end - 1, offsets[row] - 1, -1):
            if taken == limit or (at + 1 < end and time[at + 1] - time[at] > visit_gap):
                break
            if type_weight[event[at]] == 0:
                continue
            if not steps or step[at] != current:
                steps, current = steps + 1, step[at]
            if steps > last:
                break
            before, power = power, min(60.0, (steps - 1) * step_rate + (time[end - 1] - time[at]) * time_rate)
            if power != before:
                faded = 2.0**-power
            weights[at] = faded * type_weight[event[at]] / (steps if inverse_position else 1)
            first, taken = at, taken + 1
        if per_frequency:
            for at in range(first, end):
                tally[item[at]] += weights[at] > 0
            for at in range(first, end):
                weights[at] /= max(tally[item[at]], 1)
            for at in range(first, end):
                tally[item[at]] = 0
        if distinct:
            for at in range(first, end):
                if tally[item[at]]:
                    weights[at] = max(weights[at], weights[tally[item[at]] - 1])
                    weights[tally[item[at]] - 1] = 0
                tally[item[at]] = at + 1
            for at in range(first, end):
                tally[item[at]] = 0
        total = 0.0
        for at in range(first, end):
            total += weights[at]
        if mean and total > 0:
            for at in range(first, end):
                weights[at] /= total
    return weights
