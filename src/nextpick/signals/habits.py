"""Shopping habits: how well the last basket predicts the next, and whether this basket is a usual one."""

from dataclasses import replace

import numpy as np

from nextpick.data.durations import DAY, HOUR
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.sparse import row_sums
from nextpick.signals.base import Features, Signal, State, for_candidates, ratio
from nextpick.signals.history import history_slots, slot_statistics

_FEW = 8  # values up to which each is its own group; more are split into quartiles
_MEASURES = ("precision", "recall", "f1", "reordered", "nothing")


class Habits(Signal):
    kind: str = "habits"
    all_events: bool = False  # also take events that are not predicted, such as views, for baskets

    def fit(self, snapshot: Snapshot) -> State:
        log = self._baskets_of(snapshot.log, snapshot.schema)
        baskets = log.where(log.opens_step)
        return {
            name: _edges(values, name in snapshot.schema.labels)
            for name, values in _moments(baskets, snapshot.schema).items()
        }

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        history = self._baskets_of(queries.history, queries.schema)
        if history is not queries.history:
            queries = replace(queries, history=history, _memo={})
        statistics = _dumb_degree(history.offsets, history.item, history.step, queries.n_items)
        by_query = {
            f"{measure}.{statistic}": statistics[at, kind]
            for at, measure in enumerate(_MEASURES)
            for kind, statistic in enumerate(("mean", "deviation", "last"))
        }
        features: Features = {}
        if queries.context:
            baskets, basket = history.where(history.opens_step), np.cumsum(history.opens_step) - 1
            past, slot = _moments(baskets, queries.schema), history_slots(queries, candidates)
            for name, coming in _next_moments(queries).items():
                group, wanted = np.searchsorted(state[name], past[name]), np.searchsorted(state[name], coming)
                same = np.where(np.isnan(coming[baskets.row]), np.nan, group == wanted[baskets.row]).astype(np.float32)
                by_query[f"{name}.share"] = ratio(row_sums(baskets.offsets, same), baskets.lengths)
                features[f"{name}.item_share"] = slot_statistics(slot, same[basket], len(candidates))[1]
                if name not in queries.schema.context:
                    by_query[f"next.{name}"] = coming
                if name == "gap" or name in queries.schema.numbers:
                    elapsed = _totals_ahead(baskets.offsets, past[name], coming)[basket]
                    features |= _elapsed(name, slot, elapsed, len(candidates))
        return features | for_candidates(by_query, candidates)

    def _baskets_of(self, log: Log, schema: Schema) -> Log:
        return log if self.all_events or schema.owning == schema.events else log.where(schema.owns(log.event))


def _moments(baskets: Log, schema: Schema) -> dict[str, Array]:
    """float32 context of each basket: the given columns, and what its timestamp says."""
    given = {name: baskets.values[name] for name in schema.context}
    if not schema.calendar:
        return given
    previous = np.roll(baskets.time, 1).astype(np.float64)
    previous[baskets.offsets[:-1][baskets.lengths > 0]] = np.nan
    return _of_clock(baskets.time, previous) | given


def _next_moments(queries: Queries) -> dict[str, Array]:
    given = {name: values.astype(np.float32) for name, values in queries.context.items() if name != "time"}
    if "time" not in queries.context:
        return given
    return _of_clock(queries.context["time"], queries.history.last(queries.history.time, np.nan)) | given


def _of_clock(time: Array, previous: Array) -> dict[str, Array]:
    parts = {"weekday": (time // DAY + 3) % 7, "hour": time % DAY // HOUR, "gap": (time - previous) / DAY}
    return {name: values.astype(np.float32) for name, values in parts.items()}


def _edges(values: Array, labels: bool) -> Array:
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    return distinct if labels or len(distinct) <= _FEW else np.quantile(known, [0.25, 0.5, 0.75], method="lower")


def _elapsed(name: str, slot: Array, elapsed: Array, size: int) -> Features:
    """For a column of gaps, such as days since the prior order: the time since the item, and its cycle."""
    count, _, since = slot_statistics(slot, elapsed, size)
    since_first = slot_statistics(slot[::-1].copy(), elapsed[::-1].copy(), size)[2]
    cycle = ratio(since_first - since, np.maximum(count - 1, 0))
    faded = count * np.nan_to_num(slot_statistics(slot, np.exp2(-np.clip(elapsed / 30, 0, 60)), size)[1])
    return {
        f"{name}.since": since,
        f"{name}.cycle": cycle,
        f"{name}.overdue": ratio(since, cycle),
        f"{name}.faded": faded,
    }


@kernel
def _totals_ahead(offsets: Array, values: Array, coming: Array) -> Array:
    """For each basket, the sum over its row's later ones and the coming one, which counts as usual if not known."""
    totals = np.empty(len(values), np.float32)
    for row in range(len(coming)):
        total, known = 0.0, 0
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            totals[at] = total
            if not np.isnan(values[at]):
                total, known = total + values[at], known + 1
        for at in range(offsets[row], offsets[row + 1]):
            totals[at] += total / max(known, 1) if np.isnan(coming[row]) else coming[row]
    return totals


@kernel
def _dumb_degree(offsets: Array, item: Array, step: Array, n_items: int) -> Array:
    """[measures, mean | deviation | last, rows] of predicting each basket by the one before it."""
    rows, kinds = len(offsets) - 1, len(_MEASURES)
    statistics = np.full((kinds, 3, rows), np.nan, np.float32)
    met_in, basket = np.zeros(n_items, np.int32), 0
    for row in range(rows):
        first, before, size, again, ever = basket + 1, 0, 0, 0, 0
        sums, squares = np.zeros(kinds), np.zeros(kinds)
        for at in range(offsets[row], offsets[row + 1]):
            basket += at == offsets[row] or step[at] != step[at - 1]
            if met_in[item[at]] != basket:
                size += 1
                again += basket > first and met_in[item[at]] == basket - 1
                ever += met_in[item[at]] >= first
                met_in[item[at]] = basket
            if at + 1 < offsets[row + 1] and step[at + 1] == step[at]:
                continue
            if before:
                measures = (again / before, again / size, 2 * again / (before + size), ever / size, 1.0 * (ever == 0))
                for kind in range(kinds):
                    sums[kind] += measures[kind]
                    squares[kind] += measures[kind] ** 2
                    mean = sums[kind] / (basket - first)
                    statistics[kind, 0, row], statistics[kind, 2, row] = mean, measures[kind]
                    statistics[kind, 1, row] = max(squares[kind] / (basket - first) - mean * mean, 0.0) ** 0.5
            before, size, again, ever = size, 0, 0, 0
    return statistics
