"""Shopping habits: how well the last basket predicts the next, and whether this basket is a usual one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nextpick.data.durations import DAY, HOUR
from nextpick.data.log import Log
from nextpick.data.queries import Candidates, Queries
from nextpick.data.schema import Schema
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.rows import row_sums
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.history_reasons import OwnHistorySignal
from nextpick.signals.common.slots import first_values, history_slots, slot_statistics
from nextpick.signals.common.state import ratio

_FEW_VALUES = 8  # up to which each is its own group; more are split into quartiles
_GAP_HALF_LIFE = 30  # in the gap column's own units, which are usually days
_THURSDAY = 3  # 1970-01-01, with Monday as 0
_MEASURES = ("precision", "recall", "f1", "reordered", "nothing")
_STATISTICS = ("mean", "deviation", "last")
_PREDICTABILITY = tuple(f"{measure}.{statistic}" for measure in _MEASURES for statistic in _STATISTICS)


class Habits(OwnHistorySignal):
    """How predictable a user's baskets are, and how the next one's context compares with those that had the item."""

    kind: str = "habits"
    reads_attributes = False

    def memory(self, size: Size) -> float:
        """Two copies of the log."""
        return 80 * size.events

    def fit(self, snapshot: Snapshot) -> State:
        """For each context, the edges of the groups that its values fall into."""
        log = self._basket_events(snapshot.log, snapshot.schema)
        contexts = _past_contexts(log.where(log.opens_step), snapshot.schema)
        return {name: _group_edges(values, name in snapshot.schema.labels) for name, values in contexts.items()}

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """For each context, those of the pair. Then the user's predictability, and theirs for each context."""
        schema = blank.schema
        of_pairs = []
        of_users = [self._group(_PREDICTABILITY, _Baskets.predictability, per_query=True)]
        for name in _next_contexts(blank):
            item_share = partial(_Baskets.item_share, name=name, edges=state[name])
            share = partial(_Baskets.share, name=name, edges=state[name])
            of_pairs.append(self._group((f"{name}.item_share",), item_share))
            if name == "gap" or name in schema.gaps:
                names = tuple(f"{name}.{feature}" for feature in ("since", "cycle", "overdue", "faded"))
                of_pairs.append(self._group(names, partial(_Baskets.elapsed, name=name)))
            of_users.append(self._group((f"{name}.share",), share, per_query=True))
            if name not in schema.context:
                of_users.append(self._group((f"next.{name}",), partial(_Baskets.coming, name=name), per_query=True))
        return of_pairs + of_users

    def _group(
        self, names: tuple[str, ...], method: Callable[..., list[Array]], per_query: bool = False
    ) -> FeatureGroup:
        def compute(queries: Queries, candidates: Candidates) -> list[Array]:
            def baskets() -> _Baskets:
                history = self._basket_events(queries.history, queries.schema)
                of_baskets = queries if history is queries.history else replace(queries, history=history)
                return _Baskets(of_baskets, candidates)

            return method(queries.shared_for("habits", candidates, baskets))

        return FeatureGroup(names, compute, per_query)

    def _basket_events(self, log: Log, schema: Schema) -> Log:
        if schema.owning == schema.events:
            return log
        return log.where(schema.owns(log.event))


class _Baskets:
    """Some queries' histories read as baskets, each with its context."""

    def __init__(self, queries: Queries, candidates: Candidates) -> None:
        # No reference to `queries` itself: it remembers this object, and the cycle would outlive the request.
        self._history = queries.history
        self._schema = queries.schema
        self._n_items = queries.n_items
        self._size = len(candidates)
        self._slots = history_slots(queries, candidates)
        self._next = _next_contexts(queries)

    def predictability(self) -> list[Array]:
        history = self._history
        statistics = _predictability(history.offsets, history.item, history.step, self._n_items)
        return list(statistics.reshape(len(_PREDICTABILITY), history.rows))

    def coming(self, name: str) -> list[Array]:
        return [self._next[name]]

    def share(self, name: str, edges: Array) -> list[Array]:
        baskets = self._first_events
        return [ratio(row_sums(baskets.offsets, self._like_the_next(name, edges)), baskets.lengths)]

    def item_share(self, name: str, edges: Array) -> list[Array]:
        by_event = self._like_the_next(name, edges)[self._basket_of_event]
        return [slot_statistics(self._slots, by_event, self._size).mean]

    def elapsed(self, name: str) -> list[Array]:
        """For a column of gaps, such as days since the prior order: the time since the item, and its cycle."""
        by_basket = _totals_ahead(self._first_events.offsets, self._past[name], self._next[name])
        elapsed = by_basket[self._basket_of_event]
        count, _, since = slot_statistics(self._slots, elapsed, self._size)
        cycle = ratio(first_values(self._slots, elapsed, self._size) - since, np.maximum(count - 1, 0))
        weights = np.exp2(-np.clip(elapsed / _GAP_HALF_LIFE, 0, 60))
        faded = count * np.nan_to_num(slot_statistics(self._slots, weights, self._size).mean)
        return [since, cycle, ratio(since, cycle), faded]

    def _like_the_next(self, name: str, edges: Array) -> Array:
        """For each basket: 1 if its context is in the next one's group, 0 if not, and NaN if that is not known."""
        row = self._first_events.row
        coming = self._next[name]
        alike = np.searchsorted(edges, self._past[name]) == np.searchsorted(edges, coming)[row]
        return np.where(np.isnan(coming[row]), np.nan, alike).astype(np.float32)

    @cached_property
    def _first_events(self) -> Log:
        return self._history.where(self._history.opens_step)

    @cached_property
    def _basket_of_event(self) -> Array:
        return np.cumsum(self._history.opens_step) - 1

    @cached_property
    def _past(self) -> dict[str, Array]:
        return _past_contexts(self._first_events, self._schema)


def _past_contexts(baskets: Log, schema: Schema) -> dict[str, Array]:
    """float32 context of each basket: the given columns, and what its timestamp says."""
    given = {name: baskets.values[name] for name in schema.context}
    if not schema.calendar:
        return given
    previous = np.roll(baskets.time, 1).astype(np.float64)
    previous[baskets.offsets[:-1][baskets.lengths > 0]] = np.nan
    return _clock_contexts(baskets.time, previous) | given


def _next_contexts(queries: Queries) -> dict[str, Array]:
    given = {name: values.astype(np.float32) for name, values in queries.context.items() if name != "time"}
    if "time" not in queries.context:
        return given
    previous = queries.history.last(queries.history.time, np.nan)
    return _clock_contexts(queries.context["time"], previous) | given


def _clock_contexts(time: Array, previous: Array) -> dict[str, Array]:
    contexts = {"weekday": (time // DAY + _THURSDAY) % 7, "hour": time % DAY // HOUR, "gap": (time - previous) / DAY}
    return {name: values.astype(np.float32) for name, values in contexts.items()}


def _group_edges(values: Array, are_labels: bool) -> Array:
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if are_labels or len(distinct) <= _FEW_VALUES:
        return distinct
    return np.quantile(known, [0.25, 0.5, 0.75], method="lower")


@kernel
def _totals_ahead(offsets: Array, values: Array, coming: Array) -> Array:
    """For each basket, the sum over its row's later ones and the coming one, which counts as usual if not known."""
    totals = np.empty(len(values), np.float32)
    for row in range(len(coming)):
        total = 0.0
        known = 0
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            totals[at] = total
            if not np.isnan(values[at]):
                total += values[at]
                known += 1
        for at in range(offsets[row], offsets[row + 1]):
            totals[at] += total / max(known, 1) if np.isnan(coming[row]) else coming[row]
    return totals


@kernel
def _predictability(offsets: Array, item: Array, step: Array, n_items: int) -> Array:
    """[_MEASURES, _STATISTICS, rows] of predicting each basket by the one before it."""
    rows = len(offsets) - 1
    statistics = np.full((len(_MEASURES), len(_STATISTICS), rows), np.nan, np.float32)
    last_basket_with = np.zeros(n_items, np.int32)
    basket = 0  # counted through all rows, from 1
    for row in range(rows):
        first_basket = basket + 1
        previous_size = 0
        size = 0
        in_previous = 0
        in_any_earlier = 0
        sums = np.zeros(len(_MEASURES))
        squares = np.zeros(len(_MEASURES))
        for at in range(offsets[row], offsets[row + 1]):
            basket += at == offsets[row] or step[at] != step[at - 1]
            if last_basket_with[item[at]] != basket:
                size += 1
                in_previous += basket > first_basket and last_basket_with[item[at]] == basket - 1
                in_any_earlier += last_basket_with[item[at]] >= first_basket
                last_basket_with[item[at]] = basket
            if at + 1 < offsets[row + 1] and step[at + 1] == step[at]:
                continue
            if previous_size:
                precision = in_previous / previous_size
                recall = in_previous / size
                f1 = 2 * in_previous / (previous_size + size)
                measures = (precision, recall, f1, in_any_earlier / size, 1.0 * (in_any_earlier == 0))
                predicted = basket - first_basket
                for measure in range(len(_MEASURES)):
                    sums[measure] += measures[measure]
                    squares[measure] += measures[measure] ** 2
                    mean = sums[measure] / predicted
                    statistics[measure, 0, row] = mean
                    statistics[measure, 1, row] = max(squares[measure] / predicted - mean * mean, 0.0) ** 0.5
                    statistics[measure, 2, row] = measures[measure]
            previous_size = size
            size = 0
            in_previous = 0
            in_any_earlier = 0
    return statistics
