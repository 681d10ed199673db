"""What a user's own history says of an item, in words."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import ClassVar

import numpy as np

from nextpick.data.durations import DAY, HOUR
from nextpick.runtime.progress import counted
from nextpick.signals.base import Signal
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.reason import Reason
from nextpick.signals.common.slots import owning_slots

_SECOND = 1000
_UNITS = (("day", DAY), ("hour", HOUR), ("minute", 60 * _SECOND), ("second", _SECOND))
_PERIODS = {"1d": "day", "1w": "week", "7d": "week", "1mo": "month", "1q": "quarter", "1y": "year"}
# By code, from the weakest sign of interest up.
_VERBS = {"viewed": "viewed", "chosen": "chosen", "carted": "added to the cart", "bought": "bought", "held": "held"}
_BY_MEANING = {"view": "viewed", "cart": "carted", "buy": "bought"}
_NEAR = 2  # times a usual gap, either way
_LAPSED = 3  # usual gaps without the item


class OwnHistorySignal(Signal):
    """A base for signals that read what the user has done with the item itself."""

    family: ClassVar[str] = "own history"

    def reasons(self, evidence: Evidence) -> list[str]:
        """As in `own_history_reasons`."""
        return own_history_reasons(evidence)


def own_history_reasons(evidence: Evidence) -> list[str]:
    """A reason for each candidate in the `evidence`, or "" for an item that the user has not had.

    One is "bought 6 times, usually every 9 days, last 11 days ago".
    """
    queries = evidence.queries
    history = queries.history
    words = _Wording.of(evidence)
    slots = owning_slots(queries, evidence.listed)
    ago = queries.now[history.row] - history.time if words.in_time else queries.steps_ago
    deeds = _deeds(evidence)
    strength = np.array([list(_VERBS).index(deed) for deed in deeds])[history.event]
    by_slot = np.flatnonzero(slots >= 0)
    by_slot = by_slot[np.argsort(slots[by_slot], kind="stable")]
    reasons = [""] * len(evidence.listed)
    for events in np.split(by_slot, np.flatnonzero(np.diff(slots[by_slot])) + 1) if len(by_slot) else ():
        slot = slots[events[0]]
        events = events[strength[events] == strength[events].max()]  # an order says more than the views around it
        reasons[slot] = words.reason(deeds[history.event[events[0]]], ago[events].tolist(), evidence.undated[slot])
    return reasons


def _deeds(evidence: Evidence) -> list[str]:
    """The reason's code for each event."""
    schema = evidence.queries.schema
    if not schema.has_events or schema.period:
        return [evidence.verb if evidence.verb in _VERBS else "chosen"] * len(schema.events)
    return [_BY_MEANING.get(str(schema.spec.event_meaning(name)), "chosen") for name in schema.events]


@dataclass(frozen=True)
class _Wording:
    step: str
    in_periods: bool
    in_time: bool  # whether spans are milliseconds, and not steps

    @classmethod
    def of(cls, evidence: Evidence) -> "_Wording":
        schema = evidence.queries.schema
        if schema.period:
            return cls(_PERIODS.get(schema.period.length, "period"), in_periods=True, in_time=False)
        return cls(evidence.step_name, in_periods=False, in_time=schema.calendar)

    def reason(self, deed: str, ago: list[int], undated: bool) -> Reason:
        """`ago` has each time's distance from now, earliest first."""
        done = f"{_VERBS[deed]} {self._how_often(len(ago))}"
        if undated:
            return Reason(done, deed, count=len(ago))
        unit = DAY if self.in_time else 1
        last = ago[-1]
        parts = [done]
        cycle = None if self.in_periods else _cycle(ago, unit)
        if cycle:
            parts.append(f"usually every {self._length(cycle).removeprefix('1 ')}")
        if self.in_time and last < _SECOND:
            parts.append("just now")
        else:
            parts.append(f"{'last ' * (len(ago) > 1)}{self._length(last)} ago")
        return Reason(", ".join(parts), deed, count=len(ago), ago=last / unit, every=cycle and cycle / unit)

    def _how_often(self, times: int) -> str:
        if self.in_periods:
            return f"for {counted(times, self.step)}"
        return {1: "once", 2: "twice"}.get(times, f"{times:,} times")

    def _length(self, span: float) -> str:
        if not self.in_time:
            return counted(round(span), self.step)
        name, size = next((unit for unit in _UNITS if span >= unit[1]), _UNITS[-1])
        return counted(round(span / size), name)


def _cycle(ago: list[int], shortest: int) -> float | None:
    """The median gap, if most gaps are near it and the habit has not lapsed."""
    gaps = [earlier - later for earlier, later in pairwise(ago)]
    if len(gaps) < 2 or (usual := median(gaps)) < shortest:
        return None
    regular = sum(usual / _NEAR <= gap <= usual * _NEAR for gap in gaps)
    return usual if 2 * regular > len(gaps) and ago[-1] <= _LAPSED * usual else None
