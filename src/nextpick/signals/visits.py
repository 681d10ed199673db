"""The user's visits: how many in each of the last spans, how regular, and how much was spent."""

from typing import NamedTuple

import numpy as np

from nextpick.data.durations import DAY
from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, kernel
from nextpick.signals.activity import UserSignal
from nextpick.signals.base import FeatureGroup, State

_SPANS = (1, 2, 4, 8, 16, 32)  # in the schema's units
_SPAN_COUNT = len(_SPANS)
_YEAR = 365 * DAY


class _Rhythm(NamedTuple):
    """The fields' names are the features'."""

    rate: float
    overdue: float
    gap_spread: float
    past_longest_gap: float
    active_share: float  # of the units since the first visit
    year_ago: float  # the visits within a unit of the coming one, a year before
    spend: float  # faded


_RHYTHM_FIELDS = len(_Rhythm._fields)
_NAMES = (*_Rhythm._fields, *(f"within_{span}_units" for span in _SPANS))


class Visits(UserSignal):
    """What tells whether a user will come at all. A visit is a step with an event that is predicted."""

    kind: str = "visits"

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """One group, with one value for each query."""
        return [FeatureGroup(_NAMES, _features, per_query=True)]


def _features(queries: Queries, candidates: Candidates) -> Array:
    history = queries.history
    spend = np.ones(len(history), np.float32)
    for name in ("price", "quantity"):
        if name in history.values:
            spend *= np.where(np.isnan(history.values[name]), 1, history.values[name])
    return _visits(history.offsets, history.step, queries.owning, queries.age, spend, _YEAR / queries.schema.unit)


@kernel
def _visits(offsets: Array, step: Array, owning: Array, age: Array, spend: Array, year: float) -> Array:
    """[_NAMES, rows]"""
    block = np.zeros((_RHYTHM_FIELDS + _SPAN_COUNT, len(offsets) - 1), np.float32)
    for row in range(len(offsets) - 1):
        visits = 0.0
        active_units = 0.0
        year_ago = 0.0
        faded_spend = 0.0
        gap_squares = 0.0
        longest_gap = np.nan
        first_age = np.nan
        last_age = np.nan
        last_step = 0
        weight = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            if not owning[at]:
                continue
            if not visits or step[at] != last_step:
                if visits:
                    gap = last_age - age[at]
                    gap_squares += gap * gap
                    longest_gap = gap if visits == 1 else max(longest_gap, gap)
                else:
                    first_age = age[at]
                visits += 1
                active_units += np.floor(age[at]) != np.floor(last_age)
                year_ago += year - 2 <= age[at] <= year + 1
                for span in range(_SPAN_COUNT):
                    block[_RHYTHM_FIELDS + span, row] += age[at] <= _SPANS[span]
                last_age = age[at]
                last_step = step[at]
                weight = np.exp2(-min(age[at] / 8, 60.0))
            faded_spend += weight * spend[at]
        cycle = (first_age - last_age) / (visits - 1) if visits > 1 else np.nan
        variance = gap_squares / (visits - 1) - cycle * cycle if visits > 2 else np.nan
        rhythm = _Rhythm(
            rate=visits / (first_age + 1),
            overdue=last_age / (cycle + 0.1),
            gap_spread=np.sqrt(np.abs(variance)) / (cycle + 0.1),
            past_longest_gap=last_age - longest_gap,
            active_share=active_units / (first_age + 1),
            year_ago=year_ago,
            spend=faded_spend,
        )
        for field in range(_RHYTHM_FIELDS):
            block[field, row] = rhythm[field]
    return block
