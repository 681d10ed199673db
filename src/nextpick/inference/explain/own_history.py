"""What a user's own history says of an item, in words."""

import numpy as np

from nextpick.data.durations import DAY, HOUR
from nextpick.data.views import Candidates, Queries
from nextpick.runtime.progress import counted
from nextpick.signals.history import history_slots, slot_statistics
from nextpick.tasks.base import Task

_UNITS = (("day", DAY), ("hour", HOUR), ("minute", 60_000), ("second", 1000))
_PERIODS = {"1d": "day", "1w": "week", "7d": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


def own_history(task: Task, queries: Queries, listed: Candidates) -> list[str]:
    """Empty for an item that the user has not had."""
    history, schema = queries.history, queries.schema
    slot = np.where(queries.owning, history_slots(queries, listed), np.int32(-1))
    timed = schema.calendar and not schema.period
    ago = (queries.now[history.row] - history.time if timed else queries.steps_ago).astype(np.float32)
    count, _, last = slot_statistics(slot, ago, len(listed))
    first = slot_statistics(slot[::-1].copy(), ago[::-1].copy(), len(listed))[2]
    step = _PERIODS.get(schema.period.length, "period") if schema.period else task.step_name
    verb = task.verb_for(schema)
    rarer = {  # a cart or an order says more than the views around it
        name: np.bincount(slot[(slot >= 0) & (history.event == code)], minlength=len(listed))
        for code, name in enumerate(schema.events)
        if name in schema.owning[1:]
    }

    def length(span: float) -> str:
        return _length_of_time(span) if timed else counted(round(span), step)

    def fact(at: int) -> str:
        times, since = int(count[at]), float(last[at])
        often = (
            f"for {counted(times, step)}" if schema.period else {1: "once", 2: "twice"}.get(times, f"{times:,} times")
        )
        kinds = ", ".join(f"{name}: {own[at]:,}" for name, own in rarer.items() if own[at])
        parts = [f"{verb} {often} ({kinds})" if kinds else f"{verb} {often}"]
        if times > 2 and not schema.period and (cycle := (first[at] - since) / (times - 1)) >= (DAY if timed else 1):
            parts.append(f"usually every {length(float(cycle)).removeprefix('1 ')}")
        when = "just now" if timed and since < 1000 else f"{length(since)} ago"
        return ", ".join([*parts, f"last {when}" if times > 1 and when != "just now" else when])

    return [fact(at) if count[at] else "" for at in range(len(listed))]


def _length_of_time(milliseconds: float) -> str:
    name, size = next((unit for unit in _UNITS if milliseconds >= unit[1]), _UNITS[-1])
    return counted(round(milliseconds / size), name)
