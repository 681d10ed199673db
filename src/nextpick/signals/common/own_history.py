"""What a user's own history says of an item, in words."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nextpick.data.durations import DAY, HOUR
from nextpick.runtime.progress import counted
from nextpick.signals.base import Signal
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.slots import first_values, owning_slots, slot_statistics

_SECOND = 1000
_UNITS = (("day", DAY), ("hour", HOUR), ("minute", 60 * _SECOND), ("second", _SECOND))
_PERIODS = {"1d": "day", "1w": "week", "7d": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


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
    size = len(evidence.listed)
    words = _Wording.of(evidence)
    slots = owning_slots(queries, evidence.listed)
    ago = queries.now[history.row] - history.time if words.in_time else queries.steps_ago
    ago = ago.astype(np.float32)
    times, _, last = slot_statistics(slots, ago, size)
    first = first_values(slots, ago, size)
    rarer_events = {  # a cart or an order says more than the views around it
        name: np.bincount(slots[(slots >= 0) & (history.event == code)], minlength=size)
        for code, name in enumerate(queries.schema.events)
        if name in queries.schema.owning[1:]
    }
    reasons = [""] * size
    for at in np.flatnonzero(times).tolist():
        kinds = ", ".join(f"{name}: {counts[at]:,}" for name, counts in rarer_events.items() if counts[at])
        reasons[at] = words.sentence(int(times[at]), kinds, float(first[at]), float(last[at]))
    return reasons


@dataclass(frozen=True)
class _Wording:
    verb: str
    step: str
    in_periods: bool
    in_time: bool  # whether spans are milliseconds, and not steps

    @classmethod
    def of(cls, evidence: Evidence) -> "_Wording":
        schema = evidence.queries.schema
        if schema.period:
            return cls(evidence.verb, _PERIODS.get(schema.period.length, "period"), in_periods=True, in_time=False)
        return cls(evidence.verb, evidence.step_name, in_periods=False, in_time=schema.calendar)

    def sentence(self, times: int, kinds: str, first: float, last: float) -> str:
        parts = [f"{self.verb} {self._how_often(times)}"]
        if kinds:
            parts[0] += f" ({kinds})"
        if times > 2 and not self.in_periods:
            cycle = (first - last) / (times - 1)
            if cycle >= (DAY if self.in_time else 1):
                parts.append(f"usually every {self._length(cycle).removeprefix('1 ')}")
        if self.in_time and last < _SECOND:
            parts.append("just now")
        elif times > 1:
            parts.append(f"last {self._length(last)} ago")
        else:
            parts.append(f"{self._length(last)} ago")
        return ", ".join(parts)

    def _how_often(self, times: int) -> str:
        if self.in_periods:
            return f"for {counted(times, self.step)}"
        return {1: "once", 2: "twice"}.get(times, f"{times:,} times")

    def _length(self, span: float) -> str:
        if not self.in_time:
            return counted(round(span), self.step)
        name, size = next((unit for unit in _UNITS if span >= unit[1]), _UNITS[-1])
        return counted(round(span / size), name)
