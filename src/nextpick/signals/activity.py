"""The user: how much, how often, how loyally, and who they are."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.rows import row_means
from nextpick.kernels.sparse import unmark
from nextpick.signals.base import FeatureGroup, Signal, State
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.slots import NO_SLOT, slot_statistics

_RECENT_HALF_LIFE = 3  # in the schema's units


class _Volume(NamedTuple):
    """A history's size and rhythm. The fields' names are the features'; those from `time_since` on take a calendar."""

    events: float
    steps: float
    items: float
    novelty: float
    basket_size: float
    last_basket_size: float
    time_since: float
    time_since_first: float
    cycle: float
    last_gap: float
    recent_events: float


_FIELDS = len(_Volume._fields)
_WITHOUT_CALENDAR = _Volume._fields[: _Volume._fields.index("time_since")]


class UserSignal(Signal):
    """A base for signals that read the user alone."""

    family = "the user"

    def reasons(self, evidence: Evidence) -> list[str]:
        """None: it moves all of a user's items alike."""
        return [""] * len(evidence.listed)


class Activity(UserSignal):
    """Volume, rhythm, novelty, the mix of events, the next step's context, and the user's attributes."""

    kind: str = "activity"

    event_times: bool = Field(default=False, description="Also give the time since the last event of each type.")

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """All have one value for each query."""
        schema = blank.schema
        volume = _Volume._fields if schema.calendar else _WITHOUT_CALENDAR
        columns: dict[str, Callable[[Queries], Array]] = {}
        if len(schema.events) > 1:
            columns["last_event"] = _last_event
            for code, event in enumerate(schema.events):
                columns[f"{event}.share"] = partial(_event_share, code)
                if self.event_times and schema.calendar:
                    columns[f"{event}.time_since"] = partial(_time_since, code)
        for name in schema.numbers:
            columns[f"{name}.mean"] = partial(_mean_value, name)
        for name in (*schema.labels, *schema.context):
            columns[f"{name}.last"] = partial(_last_value, name)
        context = [name for name in blank.context if name != "time"]
        traits = list(blank.traits)
        return [
            FeatureGroup(volume, partial(_volume, len(volume)), per_query=True),
            *(FeatureGroup((name,), partial(_one_row, column), per_query=True) for name, column in columns.items()),
            FeatureGroup(tuple(f"next.{name}" for name in context), partial(_context, context), per_query=True),
            FeatureGroup(tuple(f"is.{name}" for name in traits), partial(_traits, traits), per_query=True),
        ]


def _one_row(column: Callable[[Queries], Array], queries: Queries, candidates: Candidates) -> list[Array]:
    return [column(queries)]


def _last_event(queries: Queries) -> Array:
    return queries.history.last(queries.history.event, np.nan)


def _event_share(code: int, queries: Queries) -> Array:
    return row_means(queries.history.offsets, (queries.history.event == code).astype(np.float32))


def _time_since(code: int, queries: Queries) -> Array:
    rows = np.where(queries.history.event == code, queries.history.row, NO_SLOT)
    return slot_statistics(rows, queries.age, len(queries)).last


def _mean_value(name: str, queries: Queries) -> Array:
    return row_means(queries.history.offsets, queries.history.values[name])


def _last_value(name: str, queries: Queries) -> Array:
    return queries.history.last(queries.history.values[name], np.nan)


def _context(names: list[str], queries: Queries, candidates: Candidates) -> list[Array]:
    return [queries.context[name] for name in names]


def _traits(names: list[str], queries: Queries, candidates: Candidates) -> list[Array]:
    return [queries.traits[name] for name in names]


def _volume(fields: int, queries: Queries, candidates: Candidates) -> Array:
    history = queries.history
    events = (history.item, history.time, queries.owning, queries.steps_ago, queries.age)
    return _volumes(history.offsets, *events, queries.schema.unit, scratch(queries.n_items))[:fields]


@kernel
def _volumes(
    offsets: Array, item: Array, time: Array, owning: Array, steps_ago: Array, age: Array, unit: int, seen: Array
) -> Array:
    """[_Volume's fields, rows]"""
    block = np.empty((_FIELDS, len(offsets) - 1), np.float32)
    for row in range(len(offsets) - 1):
        first = offsets[row]
        end = offsets[row + 1]
        steps = 0.0
        items = 0.0
        in_last_step = 0.0
        last_gap = np.nan
        recent_events = 0.0
        weight = 0.0
        for at in range(first, end):
            if at == first or steps_ago[at] != steps_ago[at - 1]:
                steps += 1
                weight = np.exp2(-min(age[at] / _RECENT_HALF_LIFE, 60.0))
                if at > first:
                    last_gap = (time[end - 1] - time[at - 1]) / unit
            items += owning[at] & (seen[item[at]] == 0)
            seen[item[at]] |= owning[at]
            in_last_step += steps_ago[at] == 1
            recent_events += weight
        unmark(seen, offsets, item, row)
        events = 1.0 * (end - first)
        since = 1.0 * age[end - 1] if events else np.nan
        since_first = 1.0 * age[first] if events else np.nan
        volume = _Volume(
            events=events,
            steps=steps,
            items=items,
            novelty=items / events,
            basket_size=events / steps,
            last_basket_size=in_last_step,
            time_since=since,
            time_since_first=since_first,
            cycle=(since_first - since) / (steps - 1) if steps > 1 else np.nan,
            last_gap=last_gap,
            recent_events=recent_events,
        )
        for field in range(_FIELDS):
            block[field, row] = volume[field]
    return block
