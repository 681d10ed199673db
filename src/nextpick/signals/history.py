"""The pair: what this user has done with this item."""

import numpy as np

from nextpick.data.views import Candidates, Queries
from nextpick.kernels.arrays import Array, inlined, kernel, scratch
from nextpick.kernels.sparse import mark, unmark
from nextpick.signals.base import Features, Signal, State, named

_STEP_HALF_LIVES = (1.0, 4.0, 32.0)
_TIME_HALF_LIVES = (0.5, 3.0, 16.0)  # in the schema's units
_PATTERN_STEPS = 5
_COUNTED = (
    *("count", "share", "steps_since", "steps_since_first", "rate_since_first", "steps_overdue"),
    *("pattern", "streak", "items_since", *(f"share_{half_life:g}_steps" for half_life in _STEP_HALF_LIVES)),
)
_TIMED = (
    *("time_since", "time_since_first", "rate_in_time", "cycle", "cycle_spread", "last_gap", "overdue"),
    *("past_longest_gap", "dwell", *(f"count_{half_life:g}_units" for half_life in _TIME_HALF_LIVES)),
)
_SHARES, _TIMES, _COUNTS, _FEATURES = 9, 12, 21, 24  # where those runs of features start, and their number
# What is tallied for each candidate. Faded counts follow, by steps and then by time.
COUNT, LAST_STEP, FIRST_STEP, LAST_AGE, FIRST_AGE, GAP_SQUARES, LAST_GAP, MAX_GAP, PATTERN, STREAK, DWELL, PLACE = (
    range(12)
)
_FADED, _SCALES = 12, 3


class History(Signal):
    kind: str = "history"

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        history, schema, size = queries.history, queries.schema, len(candidates)
        slot = history_slots(queries, candidates)
        events = history.offsets, history.item, slot, queries.owning, queries.steps_ago, queries.age
        tallies = _tallies(*events, size, scratch(queries.n_items))
        names = _COUNTED + _TIMED if schema.calendar and not schema.period else _COUNTED
        features = named(names, _features(tallies, candidates.offsets, history.offsets, queries.steps_ago))
        return features | _by_event(queries, slot, size) | _values(queries, slot, size)


def history_slots(queries: Queries, candidates: Candidates) -> Array:
    """For each event of the histories, the position of its item among the candidates, or -1."""
    history = queries.history
    return _slots(history.offsets, history.item, *candidates.lists, scratch(queries.n_items))


def _by_event(queries: Queries, slot: Array, size: int) -> Features:
    features: Features = {}
    for code, name in enumerate(queries.schema.events if len(queries.schema.events) > 1 else ()):
        own = np.where(queries.history.event == code, slot, np.int32(-1))
        count, _, steps = slot_statistics(own, queries.steps_ago.astype(np.float32), size)
        features |= {f"{name}.count": count, f"{name}.steps_since": steps}
        features[f"{name}.time_since"] = slot_statistics(own, queries.age, size)[2]
    return features


def _values(queries: Queries, slot: Array, size: int) -> Features:
    features: Features = {}
    for name in queries.schema.numbers:
        _, mean, last = slot_statistics(slot, queries.history.values[name], size)
        features |= {f"{name}.mean": mean, f"{name}.last": last}
    return features


@kernel
def _slots(history_offsets: Array, history: Array, offsets: Array, items: Array, slot: Array) -> Array:
    slots = np.empty(len(history), np.int32)
    for row in range(len(offsets) - 1):
        mark(slot, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            slots[at] = slot[history[at]] - 1
        unmark(slot, offsets, items, row)
    return slots


@kernel
def slot_statistics(slot: Array, values: Array, size: int) -> Array:
    """[3, candidates]: the count, the mean and the last of the values that are not NaN."""
    block = np.zeros((3, size), np.float32)
    for place in range(size):
        block[2, place] = np.nan
    for at in range(len(slot)):
        if slot[at] >= 0 and not np.isnan(values[at]):
            block[0, slot[at]] += 1
            block[1, slot[at]] += values[at]
            block[2, slot[at]] = values[at]
    for place in range(size):
        block[1, place] /= block[0, place]
    return block


@kernel
def _tallies(
    offsets: Array, item: Array, slot: Array, owning: Array, steps_ago: Array, age: Array, size: int, seen: Array
) -> Array:
    """[candidates, tallies]. Walks each history from its newest event. An item counts once per step."""
    tally, faded = np.zeros((size, _FADED + 2 * _SCALES), np.float32), np.empty(2 * _SCALES, np.float32)
    for row in range(len(offsets) - 1):
        met, met_later, dwell, faded_at = 0, 0, np.nan, -1
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            ago = steps_ago[at]
            if at + 1 < offsets[row + 1] and ago != steps_ago[at + 1]:
                met_later, dwell = met, age[at] - age[at + 1]
            met += seen[item[at]] == 0
            seen[item[at]], place = 1, np.uint32(slot[at])
            if slot[at] < 0 or not owning[at] or (tally[place, COUNT] and tally[place, FIRST_STEP] == ago):
                continue
            if tally[place, COUNT] == 0:
                tally[place, LAST_STEP], tally[place, LAST_AGE] = ago, age[at]
                tally[place, DWELL], tally[place, PLACE] = dwell, met_later
            else:
                gap = age[at] - tally[place, FIRST_AGE]
                if tally[place, COUNT] == 1:
                    tally[place, LAST_GAP] = gap
                tally[place, MAX_GAP] = max(tally[place, MAX_GAP], gap)
                tally[place, GAP_SQUARES] += gap * gap
            tally[place, COUNT] += 1
            tally[place, FIRST_STEP], tally[place, FIRST_AGE] = ago, age[at]
            tally[place, STREAK] += tally[place, COUNT] == ago
            if ago <= _PATTERN_STEPS:
                tally[place, PATTERN] += 1 << (_PATTERN_STEPS - ago)
            if faded_at < 0 or steps_ago[faded_at] != ago:
                faded_at = at
                for scale in range(_SCALES):
                    faded[scale] = _faded((ago - 1) / _STEP_HALF_LIVES[scale])
                    faded[_SCALES + scale] = _faded(age[at] / _TIME_HALF_LIVES[scale])
            for scale in range(2 * _SCALES):
                tally[place, _FADED + scale] += faded[scale]
        unmark(seen, offsets, item, row)
    return tally


@inlined
def _faded(half_lives: float) -> float:
    return np.exp2(np.float32(-min(half_lives, 60.0)))


@kernel
def _features(tally: Array, offsets: Array, history_offsets: Array, steps_ago: Array) -> Array:
    """[_COUNTED and _TIMED, candidates]"""
    block, nan = np.empty((_FEATURES, len(tally)), np.float32), np.float32(np.nan)
    for row in range(len(offsets) - 1):
        first, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        steps = np.float32(steps_ago[history_offsets[row]]) if history_offsets[row + 1] > history_offsets[row] else nan
        for scale in range(_SCALES):
            half_life = _STEP_HALF_LIVES[scale]
            whole = np.float32((1 - 0.5 ** (steps / half_life)) / (1 - 0.5 ** (1 / half_life)))
            for at in range(first, end):
                block[_SHARES + scale, at] = tally[at, _FADED + scale] / whole
                block[_COUNTS + scale, at] = tally[at, _FADED + _SCALES + scale]
        for at in range(first, end):
            count = tally[at, COUNT]
            # Adding these leaves NaN where the item was never had, or had only once.
            once, twice = np.float32(0) if count else nan, np.float32(0) if count > 1 else nan
            last, oldest = tally[at, LAST_STEP] + once, tally[at, FIRST_STEP] + once
            age, first_age = tally[at, LAST_AGE] + once, tally[at, FIRST_AGE] + once
            gaps = count - np.float32(1) + twice
            cycle = (first_age - age) / gaps
            deviation = np.sqrt(max(tally[at, GAP_SQUARES] / gaps - cycle * cycle, np.float32(0)))
            period = cycle if cycle else nan
            counted = (
                *(count, count / steps, last, oldest, count / oldest, last * gaps / (oldest - last)),
                *(tally[at, PATTERN], tally[at, STREAK], tally[at, PLACE] + once),
            )
            timed = (
                *(age, first_age, count / (first_age + np.float32(1)), cycle, deviation / period),
                *(tally[at, LAST_GAP] + twice, age / period, age - tally[at, MAX_GAP] + twice, tally[at, DWELL] + once),
            )
            for field in range(_SHARES):
                block[field, at], block[_TIMES + field, at] = counted[field], timed[field]
    return block
