"""The pair: what this user has done with this item."""

import numpy as np

from nextpick.arrays import Array, kernel
from nextpick.data.views import Candidates, Queries
from nextpick.signals.base import Features, Signal, State, named, ratio
from nextpick.sparse import mark

_STEP_HALF_LIVES = (1.0, 4.0, 32.0)
_TIME_HALF_LIVES = (0.5, 3.0, 16.0)  # in the schema's units
_PATTERN_STEPS = 5
# The rows of the kernel's block. Faded counts follow them.
COUNT, LAST_STEP, FIRST_STEP, LAST_AGE, FIRST_AGE, GAP_SQUARES, LAST_GAP, MAX_GAP, PATTERN, STREAK, DWELL, PLACE = (
    range(12)
)
_FIXED = 12


class History(Signal):
    kind: str = "history"

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        history, schema = queries.history, queries.schema
        slot = history_slots(queries, candidates)
        owning = np.where(schema.owns(history.event), slot, np.int32(-1))
        fading = [np.exp2(-np.minimum((queries.steps_ago - 1) / np.float32(h), 60)) for h in _STEP_HALF_LIVES]
        fading += [np.exp2(-np.minimum(queries.age / np.float32(h), 60)) for h in _TIME_HALF_LIVES]
        faded = np.stack(fading, dtype=np.float32)
        events = history.offsets, history.item, owning, queries.steps_ago, queries.age, faded
        block = _pairs(*events, len(candidates), queries.n_items)
        count, last, first = block[COUNT], block[LAST_STEP], block[FIRST_STEP]
        steps = (queries.next_step - history.first(history.step))[candidates.query]
        features = {
            "count": count,
            "share": ratio(count, steps),
            "steps_since": last,
            "steps_since_first": first,
            "rate_since_first": count / first,
            "steps_overdue": ratio(last * np.maximum(count - 1, 0), first - last),
            "pattern": block[PATTERN],
            "streak": block[STREAK],
            "items_since": block[PLACE],
        }
        for half_life, row in zip(_STEP_HALF_LIVES, block[_FIXED:], strict=False):
            features[f"share_{half_life:g}_steps"] = ratio(row, _faded_steps(steps, half_life))
        if schema.calendar and not schema.period:
            features |= _cycles(block)
            features |= named((f"count_{h:g}_units" for h in _TIME_HALF_LIVES), block[-len(_TIME_HALF_LIVES) :])
        return features | _by_event(queries, slot, len(candidates)) | _values(queries, slot, len(candidates))


def history_slots(queries: Queries, candidates: Candidates) -> Array:
    """For each event of the histories, the position of its item among the candidates, or -1."""
    history = queries.history
    return _slots(history.offsets, history.item, *candidates.lists, queries.n_items)


def _faded_steps(steps: Array, half_life: float) -> Array:
    return (1 - np.exp2(steps.astype(np.float32) / np.float32(-half_life))) / np.float32(1 - 0.5 ** (1 / half_life))


def _cycles(block: Array) -> Features:
    gaps = np.maximum(block[COUNT] - 1, 0)
    age = block[LAST_AGE]
    cycle = ratio(block[FIRST_AGE] - age, gaps)
    return {
        "time_since": age,
        "time_since_first": block[FIRST_AGE],
        "rate_in_time": block[COUNT] / (block[FIRST_AGE] + 1),
        "cycle": cycle,
        "cycle_spread": ratio(np.sqrt(np.maximum(ratio(block[GAP_SQUARES], gaps) - cycle**2, 0)), cycle),
        "last_gap": block[LAST_GAP],
        "overdue": ratio(age, cycle),
        "past_longest_gap": age - block[MAX_GAP],
        "dwell": block[DWELL],
    }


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
        count, total, last = slot_statistics(slot, queries.history.values[name], size)
        features |= {f"{name}.mean": ratio(total, count), f"{name}.last": last}
    return features


@kernel
def _slots(history_offsets: Array, history: Array, offsets: Array, items: Array, n_items: int) -> Array:
    slots, slot = np.empty(len(history), np.int32), np.zeros(n_items, np.int32)
    for row in range(len(offsets) - 1):
        first = mark(slot, offsets, items, row)
        for at in range(history_offsets[row], history_offsets[row + 1]):
            slots[at] = slot[history[at]] - 1 if slot[history[at]] > first else -1
    return slots


@kernel
def slot_statistics(slot: Array, values: Array, size: int) -> Array:
    """[3, candidates]: the count, the sum and the last of the values that are not NaN."""
    block = np.zeros((3, size), np.float32)
    for place in range(size):
        block[2, place] = np.nan
    for at in range(len(slot)):
        if slot[at] >= 0 and not np.isnan(values[at]):
            block[0, slot[at]] += 1
            block[1, slot[at]] += values[at]
            block[2, slot[at]] = values[at]
    return block


@kernel
def _pairs(
    offsets: Array, item: Array, slot: Array, steps_ago: Array, age: Array, faded: Array, size: int, n_items: int
) -> Array:
    """Walks each history from its newest event. An item counts once per step."""
    block = np.zeros((_FIXED + len(faded), size), np.float32)
    for field in (LAST_STEP, FIRST_STEP, LAST_AGE, FIRST_AGE, LAST_GAP, MAX_GAP, DWELL, PLACE):
        for place in range(size):
            block[field, place] = np.nan
    met_in = np.zeros(n_items, np.int32)
    for row in range(len(offsets) - 1):
        met, met_later, dwell = 0, 0, np.nan
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            if at + 1 < offsets[row + 1] and steps_ago[at] != steps_ago[at + 1]:
                met_later, dwell = met, age[at] - age[at + 1]
            met += met_in[item[at]] <= row
            met_in[item[at]], place = row + 1, slot[at]
            if place < 0 or block[FIRST_STEP, place] == steps_ago[at]:
                continue
            if block[COUNT, place] == 0:
                block[LAST_STEP, place], block[LAST_AGE, place] = steps_ago[at], age[at]
                block[DWELL, place], block[PLACE, place] = dwell, met_later
            else:
                gap = age[at] - block[FIRST_AGE, place]
                if block[COUNT, place] == 1:
                    block[LAST_GAP, place] = block[MAX_GAP, place] = gap
                block[MAX_GAP, place] = max(block[MAX_GAP, place], gap)
                block[GAP_SQUARES, place] += gap * gap
            block[COUNT, place] += 1
            block[FIRST_STEP, place], block[FIRST_AGE, place] = steps_ago[at], age[at]
            block[STREAK, place] += block[COUNT, place] == steps_ago[at]
            if steps_ago[at] <= _PATTERN_STEPS:
                block[PATTERN, place] += 1 << (_PATTERN_STEPS - steps_ago[at])
            for scale in range(len(faded)):
                block[_FIXED + scale, place] += faded[scale, at]
    return block
