"""The pair: what this user has done with this item."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, inlined, kernel, scratch
from nextpick.kernels.sparse import unmark
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.history_reasons import OwnHistorySignal
from nextpick.signals.common.slots import NO_SLOT, history_slots, slot_statistics

_STEP_HALF_LIVES = (1.0, 4.0, 32.0)
_TIME_HALF_LIVES = (0.5, 3.0, 16.0)  # in the schema's units
_SCALES = len(_STEP_HALF_LIVES)
_PATTERN_STEPS = 5

# The columns of a candidate's tally. Steps and ages count back from the time of asking.
_COUNT = 0  # of the steps that had the item
_LAST_STEP = 1
_FIRST_STEP = 2
_LAST_AGE = 3
_FIRST_AGE = 4
_GAP_SQUARES = 5
_LAST_GAP = 6
_LONGEST_GAP = 7
_PATTERN = 8  # a bit for each of the last steps
_STREAK = 9
_DWELL = 10  # the time from its last event to the next step
_ITEMS_SINCE = 11
_FADED_BY_STEPS = 12  # one for each half-life
_FADED_BY_TIME = _FADED_BY_STEPS + _SCALES
_TALLY_WIDTH = _FADED_BY_TIME + _SCALES


class _StepFeatures(NamedTuple):
    """What can be said of a pair by counting steps. The fields' names are the features'."""

    count: float  # type: ignore[assignment]
    share: float
    steps_since: float
    steps_since_first: float
    rate_since_first: float
    steps_overdue: float
    pattern: float
    streak: float
    items_since: float


class _TimeFeatures(NamedTuple):
    """What takes a calendar."""

    time_since: float
    time_since_first: float
    rate_in_time: float
    cycle: float
    cycle_spread: float
    last_gap: float
    overdue: float
    past_longest_gap: float
    dwell: float


_BY_STEPS = (*_StepFeatures._fields, *(f"share_{half_life:g}_steps" for half_life in _STEP_HALF_LIVES))
_BY_TIME = (*_TimeFeatures._fields, *(f"count_{half_life:g}_units" for half_life in _TIME_HALF_LIVES))
_STEP_FIELDS = len(_StepFeatures._fields)
_TIME_FIELDS = len(_TimeFeatures._fields)


class History(OwnHistorySignal):
    """Counts at several time scales, recency, streaks and cycles; each event type; means of numeric columns."""

    kind: str = "history"

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """By steps, by time where the log has a calendar, by event type where it has several, and by value."""
        schema = blank.schema
        groups = [FeatureGroup(_BY_STEPS, _by_steps)]
        if schema.calendar and not schema.period:
            groups.append(FeatureGroup(_BY_TIME, _by_time))
        if len(schema.events) > 1:
            for code, event in enumerate(schema.events):
                names = (f"{event}.count", f"{event}.steps_since", f"{event}.time_since")
                groups.append(FeatureGroup(names, partial(_by_event, code)))
        for number in schema.numbers:
            groups.append(FeatureGroup((f"{number}.mean", f"{number}.last"), partial(_by_value, number)))
        return groups


def _by_steps(queries: Queries, candidates: Candidates) -> Array:
    return _step_features(
        _tally_of(queries, candidates), candidates.offsets, queries.history.offsets, queries.steps_ago
    )


def _by_time(queries: Queries, candidates: Candidates) -> Array:
    return _time_features(_tally_of(queries, candidates))


def _by_event(code: int, queries: Queries, candidates: Candidates) -> list[Array]:
    slots = np.where(queries.history.event == code, history_slots(queries, candidates), NO_SLOT)
    steps = slot_statistics(slots, queries.steps_ago.astype(np.float32), len(candidates))
    ages = slot_statistics(slots, queries.age, len(candidates))
    return [steps.number, steps.last, ages.last]


def _by_value(name: str, queries: Queries, candidates: Candidates) -> list[Array]:
    values = slot_statistics(history_slots(queries, candidates), queries.history.values[name], len(candidates))
    return [values.mean, values.last]


def _tally_of(queries: Queries, candidates: Candidates) -> Array:
    def compute() -> Array:
        history = queries.history
        slots = history_slots(queries, candidates)
        seen = scratch(queries.n_items)
        return _tally(
            history.offsets, history.item, slots, queries.owning, queries.steps_ago, queries.age, len(candidates), seen
        )

    return queries.shared_for("tally", candidates, compute)


@kernel
def _tally(
    offsets: Array, item: Array, slots: Array, owning: Array, steps_ago: Array, age: Array, size: int, seen: Array
) -> Array:
    """[candidates, _TALLY_WIDTH]. Walks each history from its newest event. An item counts once per step."""
    tally = np.zeros((size, _TALLY_WIDTH), np.float32)
    faded = np.empty(2 * _SCALES, np.float32)
    for row in range(len(offsets) - 1):
        items_so_far = 0
        items_in_later_steps = 0
        dwell = np.nan
        faded_at = -1
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            ago = steps_ago[at]
            if at + 1 < offsets[row + 1] and ago != steps_ago[at + 1]:
                items_in_later_steps = items_so_far
                dwell = age[at] - age[at + 1]
            items_so_far += seen[item[at]] == 0
            seen[item[at]] = 1
            slot = np.uint32(slots[at])
            if slots[at] < 0 or not owning[at] or (tally[slot, _COUNT] and tally[slot, _FIRST_STEP] == ago):
                continue
            if tally[slot, _COUNT] == 0:
                tally[slot, _LAST_STEP] = ago
                tally[slot, _LAST_AGE] = age[at]
                tally[slot, _DWELL] = dwell
                tally[slot, _ITEMS_SINCE] = items_in_later_steps
            else:
                gap = age[at] - tally[slot, _FIRST_AGE]
                if tally[slot, _COUNT] == 1:
                    tally[slot, _LAST_GAP] = gap
                tally[slot, _LONGEST_GAP] = max(tally[slot, _LONGEST_GAP], gap)
                tally[slot, _GAP_SQUARES] += gap * gap
            tally[slot, _COUNT] += 1
            tally[slot, _FIRST_STEP] = ago
            tally[slot, _FIRST_AGE] = age[at]
            tally[slot, _STREAK] += tally[slot, _COUNT] == ago
            if ago <= _PATTERN_STEPS:
                tally[slot, _PATTERN] += 1 << (_PATTERN_STEPS - ago)
            if faded_at < 0 or steps_ago[faded_at] != ago:  # a step's events share their weights
                faded_at = at
                for scale in range(_SCALES):
                    faded[scale] = _faded((ago - 1) / _STEP_HALF_LIVES[scale])
                    faded[_SCALES + scale] = _faded(age[at] / _TIME_HALF_LIVES[scale])
            for scale in range(2 * _SCALES):
                tally[slot, _FADED_BY_STEPS + scale] += faded[scale]
        unmark(seen, offsets, item, row)
    return tally


@inlined
def _faded(half_lives: float) -> float:
    return np.exp2(np.float32(-min(half_lives, 60.0)))


@inlined
def _nan_unless(condition: bool) -> np.float32:
    """Adding it to a value leaves NaN where the condition fails."""
    return np.float32(0) if condition else np.float32(np.nan)


@kernel
def _step_features(tally: Array, offsets: Array, history_offsets: Array, steps_ago: Array) -> Array:
    """[_BY_STEPS, candidates]"""
    block = np.empty((_STEP_FIELDS + _SCALES, len(tally)), np.float32)
    for row in range(len(offsets) - 1):
        first = np.uint64(offsets[row])
        end = np.uint64(offsets[row + 1])
        steps = np.float32(np.nan)
        if history_offsets[row + 1] > history_offsets[row]:
            steps = np.float32(steps_ago[history_offsets[row]])
        for scale in range(_SCALES):
            half_life = _STEP_HALF_LIVES[scale]
            faded_steps = np.float32((1 - 0.5 ** (steps / half_life)) / (1 - 0.5 ** (1 / half_life)))
            for at in range(first, end):
                block[_STEP_FIELDS + scale, at] = tally[at, _FADED_BY_STEPS + scale] / faded_steps
        for at in range(first, end):
            count = tally[at, _COUNT]
            if_ever = _nan_unless(count > 0)
            since = tally[at, _LAST_STEP] + if_ever
            since_first = tally[at, _FIRST_STEP] + if_ever
            gaps = count - np.float32(1) + _nan_unless(count > 1)
            features = _StepFeatures(
                count=count,
                share=count / steps,
                steps_since=since,
                steps_since_first=since_first,
                rate_since_first=count / since_first,
                steps_overdue=since * gaps / (since_first - since),
                pattern=tally[at, _PATTERN],
                streak=tally[at, _STREAK],
                items_since=tally[at, _ITEMS_SINCE] + if_ever,
            )
            for field in range(_STEP_FIELDS):
                block[field, at] = features[field]
    return block


@kernel
def _time_features(tally: Array) -> Array:
    """[_BY_TIME, candidates]"""
    block = np.empty((_TIME_FIELDS + _SCALES, len(tally)), np.float32)
    for at in range(np.uint64(len(tally))):
        count = tally[at, _COUNT]
        if_ever = _nan_unless(count > 0)
        if_twice = _nan_unless(count > 1)
        since = tally[at, _LAST_AGE] + if_ever
        since_first = tally[at, _FIRST_AGE] + if_ever
        gaps = count - np.float32(1) + if_twice
        cycle = (since_first - since) / gaps
        deviation = np.sqrt(max(tally[at, _GAP_SQUARES] / gaps - cycle * cycle, np.float32(0)))
        nonzero_cycle = cycle + _nan_unless(cycle != 0)
        features = _TimeFeatures(
            time_since=since,
            time_since_first=since_first,
            rate_in_time=count / (since_first + np.float32(1)),
            cycle=cycle,
            cycle_spread=deviation / nonzero_cycle,
            last_gap=tally[at, _LAST_GAP] + if_twice,
            overdue=since / nonzero_cycle,
            past_longest_gap=since - tally[at, _LONGEST_GAP] + if_twice,
            dwell=tally[at, _DWELL] + if_ever,
        )
        for field in range(_TIME_FIELDS):
            block[field, at] = features[field]
        for scale in range(_SCALES):
            block[_TIME_FIELDS + scale, at] = tally[at, _FADED_BY_TIME + scale]
    return block
