"""The user: how much, how often, how loyally, and who they are."""

import numpy as np

from nextpick.data.views import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import row_means, unmark
from nextpick.signals.base import Features, Signal, State, for_candidates, named

_COUNTED = ("events", "steps", "items", "novelty", "basket_size", "last_basket_size")
_TIMED = ("time_since", "time_since_first", "cycle", "last_gap", "recent_events")


class Activity(Signal):
    kind: str = "activity"

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        history, schema = queries.history, queries.schema
        events = history.offsets, history.item, history.time, queries.owning, queries.steps_ago, queries.age
        names = _COUNTED + _TIMED if schema.calendar else _COUNTED
        columns = named(names, _activity(*events, schema.unit, scratch(queries.n_items)))
        if len(schema.events) > 1:
            columns["last_event"] = history.last(history.event, np.nan)
            for code, name in enumerate(schema.events):
                columns[f"{name}.share"] = row_means(history.offsets, (history.event == code).astype(np.float32))
        for name in schema.numbers:
            columns[f"{name}.mean"] = row_means(history.offsets, history.values[name])
        for name in (*schema.labels, *schema.context):
            columns[f"{name}.last"] = history.last(history.values[name], np.nan)
        columns |= {f"next.{name}": values for name, values in queries.context.items() if name != "time"}
        columns |= {f"is.{name}": values for name, values in queries.traits.items()}
        return for_candidates(columns, candidates)


@kernel
def _activity(
    offsets: Array, item: Array, time: Array, owning: Array, steps_ago: Array, age: Array, unit: int, met: Array
) -> Array:
    """[_COUNTED and _TIMED, rows]"""
    block = np.empty((len(_COUNTED) + len(_TIMED), len(offsets) - 1), np.float32)
    for row in range(len(offsets) - 1):
        first, end = offsets[row], offsets[row + 1]
        steps, items, in_last, last_gap, recent, faded = 0.0, 0.0, 0.0, np.nan, 0.0, 0.0
        for at in range(first, end):
            if at == first or steps_ago[at] != steps_ago[at - 1]:
                steps, faded = steps + 1, np.exp2(-min(age[at] / 3, 60.0))
                if at > first:
                    last_gap = (time[end - 1] - time[at - 1]) / unit
            items += owning[at] & (met[item[at]] == 0)
            met[item[at]] |= owning[at]
            in_last, recent = in_last + (steps_ago[at] == 1), recent + faded
        unmark(met, offsets, item, row)
        events = 1.0 * (end - first)
        since, since_first = (1.0 * age[end - 1], 1.0 * age[first]) if events else (np.nan, np.nan)
        cycle = (since_first - since) / (steps - 1) if steps > 1 else np.nan
        counted = events, steps, items, items / events, events / steps, in_last
        values = (*counted, since, since_first, cycle, last_gap, recent)
        for field in range(len(values)):
            block[field, row] = values[field]
    return block
