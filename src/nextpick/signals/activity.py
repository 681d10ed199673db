"""The user: how much, how often, how loyally, and who they are."""

import numpy as np

from nextpick.arrays import Array
from nextpick.data.views import Candidates, Queries
from nextpick.signals.base import Features, Signal, State, for_candidates, ratio
from nextpick.sparse import row_sums


class Activity(Signal):
    kind: str = "activity"

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        history, schema = queries.history, queries.schema

        def total(values: Array) -> Array:
            return row_sums(history.offsets, values.astype(np.float32, copy=False))

        events, steps = history.lengths, total(history.opens_step)
        columns = {
            "events": events,
            "steps": steps,
            "items": queries.owned.lengths,
            "novelty": ratio(queries.owned.lengths, events),
            "basket_size": ratio(events, steps),
            "last_basket_size": total(queries.steps_ago == 1),
        }
        if schema.calendar:
            since, since_first = history.last(queries.age, np.nan), history.first(queries.age, np.nan)
            earlier = history.where(history.step < history.last(history.step)[history.row])
            columns |= {
                "time_since": since,
                "time_since_first": since_first,
                "cycle": ratio(since_first - since, np.maximum(steps - 1, 0)),
                "last_gap": (history.last(history.time) - earlier.last(earlier.time, np.nan)) / schema.unit,
                "recent_events": total(np.exp2(-np.minimum(queries.age / 3, 60))),
            }
        if len(schema.events) > 1:
            columns["last_event"] = history.last(history.event, np.nan)
            for code, name in enumerate(schema.events):
                columns[f"{name}.share"] = ratio(total(history.event == code), events)
        for name in schema.numbers:
            known = ~np.isnan(history.values[name])
            columns[f"{name}.mean"] = ratio(total(np.where(known, history.values[name], 0)), total(known))
        for name in (*schema.labels, *schema.context):
            columns[f"{name}.last"] = history.last(history.values[name], np.nan)
        columns |= {f"next.{name}": values for name, values in queries.context.items() if name != "time"}
        columns |= {f"is.{name}": values for name, values in queries.traits.items()}
        return for_candidates(columns, candidates)
