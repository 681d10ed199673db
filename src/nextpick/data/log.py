"""Encoded events, sorted by user and then by step.

A log's columns may be mapped files that are larger than the memory. Work that would make an array as long as the log
goes through its `partitions` instead.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import ClassVar

import numpy as np

from nextpick.kernels.arrays import (
    Array,
    Ragged,
    kernel,
    offsets_of,
    row_ids,
    row_ranges,
    run_starts,
    runs_of,
    slices,
    uniform,
)
from nextpick.kernels.sparse import counting_order, totals
from nextpick.runtime import spill

PARTITION_EVENTS = 2**20
_COLUMNS = {"item": np.int32, "time": np.int64, "event": np.int8, "step": np.int32}
_GAP_FACTOR = 3  # Knuth's gaps for Shell sort: 1, 4, 13, 40
_EVENTS_PER_GAP = 9  # the first gap is the first to reach this fraction of the row


@dataclass(frozen=True)
class Log:
    """Row r, a user or a query, has the events `offsets[r]:offsets[r + 1]`, oldest first."""

    offsets: Array  # int64
    item: Array  # int32
    time: Array  # int64 milliseconds; without a calendar, each order is one day
    event: Array  # int8
    step: Array  # int32, rising within a row: events of one basket share it
    values: dict[str, Array] = field(default_factory=dict)  # float32: price, quantity, context and the basket's tag

    @classmethod
    def empty(cls, rows: int) -> "Log":
        """So many `rows`, with no events."""
        columns = {name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}
        return cls(np.zeros(rows + 1, np.int64), **columns, values={})

    @classmethod
    def joined(cls, parts: Iterable["Log"], rows: int, most_events: int) -> "Log":
        """The `rows` of all `parts`, which have `most_events` at most. Only one part is held at a time.

        Where only some parts have a quantity, that of the others' events is 1.
        """
        offsets = spill.OffsetsFiller(rows)
        columns = {name: spill.Filler(most_events, dtype) for name, dtype in _COLUMNS.items()}
        values: dict[str, spill.Filler] = {}
        for part in parts:
            for name in part.values:
                if name not in values:
                    values[name] = spill.Filler(most_events, np.float32)
                    values[name].add(np.broadcast_to(1, columns["item"].size))
            for name, column in values.items():
                column.add(part.values.get(name, np.broadcast_to(1, len(part))))
            for name, column in columns.items():
                column.add(getattr(part, name))
            offsets.add(part.offsets)
        filled = {name: column.filled for name, column in values.items()}
        return cls(offsets.filled, **{name: column.filled for name, column in columns.items()}, values=filled)

    def __len__(self) -> int:
        return len(self.item)

    @property
    def rows(self) -> int:
        """The number of rows, empty ones included."""
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Array:
        """The number of events in each row."""
        return spill.kept(self.offsets[1:] - self.offsets[:-1])

    @cached_property
    def span(self) -> tuple[int, int]:
        """The times of the earliest event and of the latest."""
        return int(self.time.min()), int(self.time.max())

    @property
    def partitions(self) -> list[slice]:
        """Runs of rows, each of which has few enough events to work on in memory."""
        return partitions_of(self.offsets)

    def part(self, rows: slice) -> "Log":
        """A run of `rows`, which shares the columns."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return self._mapped(offsets - offsets[0], itemgetter(slice(offsets[0], offsets[-1])))

    def parts(self) -> Iterator["Log"]:
        """The `part` of each of the `partitions`."""
        return map(self.part, self.partitions)

    @cached_property
    def row(self) -> Array:
        """The row of each event."""
        return row_ids(self.offsets)

    @cached_property
    def opens_step(self) -> Array:
        """True at the first event of each basket."""
        opens = run_starts(self.step)
        opens[self.offsets[:-1][self.lengths > 0]] = True
        return opens

    @property
    def from_end(self) -> Array:
        """How many of its row's events follow each event."""
        return np.repeat(self.offsets[1:].astype(np.int32) - 1, self.lengths) - np.arange(len(self), dtype=np.int32)

    def equals(self, other: "Log") -> bool:
        """Whether the `other` has the same rows, events and values."""
        if self.values.keys() != other.values.keys() or not np.array_equal(self.offsets, other.offsets):
            return False
        pairs = [(getattr(self, name), getattr(other, name)) for name in _COLUMNS]
        pairs += [(column, other.values[name]) for name, column in self.values.items()]
        parts = slices(len(self), PARTITION_EVENTS)
        return all(np.array_equal(ours[part], others[part], equal_nan=True) for ours, others in pairs for part in parts)

    def first(self, column: Array, empty: Array | float = 0) -> Array:
        """Each row's first value of a column, or `empty`."""
        return self._at(column, self.offsets[:-1], empty)

    def last(self, column: Array, empty: Array | float = 0) -> Array:
        """Each row's last value of a column, or `empty` for a row with no events."""
        return self._at(column, self.offsets[1:] - 1, empty)

    def _at(self, column: Array, index: Array, empty: Array | float) -> Array:
        found = column.take(index, mode="clip") if len(column) else np.zeros(self.rows, column.dtype)
        return np.where(self.lengths, found, empty)

    def before(self, time: int) -> Array:
        """For each row, the offset of its first event at or after `time`."""
        ends = spill.empty(self.rows, np.int64)
        _find_ends(self.offsets, self.time, time, ends)
        return ends

    def during(self, start: int, end: int) -> "Log":
        """A copy with the events from the time `start` to just before `end`."""
        return self.between(self.before(start), self.before(end))

    def first_from(self, rows: Array, times: Array) -> Array:
        """Like `before`, for some `rows` that may repeat, each with its own entry of `times`."""
        return _first_from(self.offsets, self.time, rows, times)

    def has(self, rows: Array, items: Array, times: Array) -> Array:
        """Whether each of the `rows` has an event with its entries of `items` and `times`."""
        same_time = self.between(self.first_from(rows, times), self.first_from(rows, times + 1))
        return same_time.where(same_time.item == items[same_time.row]).lengths > 0

    def ages(self, nows: Array, unit: int) -> Array:
        """Each event's age at its row's entry of `nows`, as a float32 multiple of a `unit` of milliseconds."""
        return _ages(self.offsets, self.time, nows, unit)

    def between(self, starts: Array, ends: Array) -> "Log":
        """A copy whose row r has the events `starts[r]:ends[r]`."""
        offsets = offsets_of(ends - starts)
        return self._mapped(offsets, lambda column: _ranges(column, starts, offsets))

    def where(self, keep: Array) -> "Log":
        """The same rows, with only the events that `keep` marks."""
        offsets = offsets_of(_count_true(self.offsets, keep))
        return self._mapped(offsets, lambda column: column[keep])

    def padded(self, rows: int) -> "Log":
        """With empty rows at the end, so that it has `rows` in all."""
        if rows == self.rows:
            return self
        return replace(self, offsets=np.pad(self.offsets, (0, rows - self.rows), "edge"))

    def renumbered(self) -> "Log":
        """With no gaps between a row's steps, as `where` leaves when it removes whole baskets."""
        count = np.cumsum(self.opens_step, dtype=np.int32)
        row_start = self.first(count).repeat(self.lengths).astype(np.int32)
        return replace(self, step=count - row_start)

    def by_step(self) -> "Log":
        """The same events, with a row for each basket."""
        return replace(self, offsets=np.append(np.flatnonzero(self.opens_step), len(self)))

    def with_step(self, items: Ragged, time: Array, event: int) -> "Log":
        """With one more step in each row that has `items`: at the row's `time`, of one `event` type, with no values."""
        row = row_ids(items.offsets)
        ends = self.offsets[1:][row]
        next_step = self.last(self.step, -1) + 1
        return Log(
            offsets=self.offsets + items.offsets,
            item=np.insert(self.item, ends, items.values),
            time=np.insert(self.time, ends, time[row]),
            event=np.insert(self.event, ends, event),
            step=np.insert(self.step, ends, next_step[row]),
            values={name: np.insert(column, ends, np.nan) for name, column in self.values.items()},
        )

    def take(self, rows: Array) -> "Log":
        """The given rows, with an empty one for a negative number."""
        if len(rows) == 1:  # a request, for which views will do
            row = int(rows[0])
            start = end = 0
            if row >= 0:
                start, end = self.offsets[row : row + 2].tolist()
            return self._mapped(np.array([0, end - start]), itemgetter(slice(start, end)))
        return self.between(*row_ranges(self.offsets, rows))

    def sampled_rows(self, events: int) -> Array:
        """A mask of rows, drawn by their numbers alone, that have about so many `events`, or all if there are fewer."""
        keys = np.empty(self.rows)
        for rows in slices(self.rows, PARTITION_EVENTS):
            keys[rows] = np.where(self.lengths[rows] > 0, uniform(np.arange(rows.start, rows.stop)), np.inf)
        return keys <= max(events / max(len(self), 1), keys.min(initial=1))

    def sample(self, events: int) -> "Log":
        """Only the `sampled_rows`, with about so many `events`."""
        return self.take(np.flatnonzero(self.sampled_rows(events)))

    def items(self, keep: Array) -> Ragged:
        """Each row's distinct items among the events that `keep` marks."""
        return Ragged.distinct(self.row[keep], self.item[keep], self.rows)

    def _mapped(self, offsets: Array, pick: Callable[[Array], Array]) -> "Log":
        values = {name: pick(column) for name, column in self.values.items()}
        return Log(offsets, pick(self.item), pick(self.time), pick(self.event), pick(self.step), values)


@dataclass(frozen=True)
class Events:
    """Encoded events in any order."""

    KEYS: ClassVar = ("row", "item", "time", "event")  # what identifies an event, here and in a log

    row: Array  # int32
    item: Array
    time: Array
    event: Array
    basket: Array | None  # int32: tells apart, and orders, baskets that share a time
    values: dict[str, Array]

    def where(self, keep: Array) -> "Events":
        """Only the events that `keep` marks, or whose positions it has."""
        return self.with_columns([column[keep] for column in self.columns])

    @property
    def columns(self) -> list[Array]:
        """All of its arrays."""
        baskets = [] if self.basket is None else [self.basket]
        return [self.row, self.item, self.time, self.event, *baskets, *self.values.values()]

    def with_columns(self, columns: list[Array]) -> "Events":
        """Other events, whose `columns` are of the same kinds as its own."""
        row, item, time, event, *values = columns
        basket = None if self.basket is None else values.pop(0)
        return Events(row, item, time, event, basket, dict(zip(self.values, values, strict=True)))

    def to_log(self, rows: int) -> Log:
        """A log of `rows` rows, in an order that owes nothing to the given one.

        Identical events become one, with their quantity.
        """
        offsets = offsets_of(totals(self.row, None, rows))
        order = counting_order(self.row, offsets)
        basket = np.zeros(0, np.int32) if self.basket is None else self.basket
        step, fresh = _sort_rows(offsets, order, self.time, basket, self.event, self.item)
        values = {name: column[order] for name, column in self.values.items()}
        if not fresh.all():
            values = _merged_values(values, fresh)
            offsets = offsets_of(_count_true(offsets, fresh))
            order = order[fresh]
            step = step[fresh]
        return Log(offsets, self.item[order], self.time[order], self.event[order], step, values)


def partitions_of(offsets: Array, weight: int = 1) -> list[slice]:
    """The rows that `offsets` bound, in runs that are small enough for work of `weight` times the usual memory."""
    return runs_of(offsets, PARTITION_EVENTS // weight)


def _merged_values(values: dict[str, Array], fresh: Array) -> dict[str, Array]:
    """Those of runs of identical events. Quantities add up, and the price keeps the sum of the priced lines."""
    units = values.get("quantity", np.ones(len(fresh), np.float32))
    merged = {name: _merged(column, fresh, add=False) for name, column in values.items()}
    merged["quantity"] = _merged(units, fresh, add=True)
    if "price" in values:
        spent = _merged(np.nan_to_num(values["price"].astype(np.float64) * units), fresh, add=True)
        is_priced = ~np.isnan(merged["price"]) & (merged["quantity"] > 0)
        np.divide(spent, merged["quantity"], out=merged["price"], where=is_priced, casting="same_kind")
    return merged


def _merged(column: Array, fresh: Array, add: bool) -> Array:
    """One value for each run of identical events: their sum, or their highest."""
    merged = column[fresh]
    copies = np.flatnonzero(~fresh)
    run_of_copy = copies - np.arange(len(copies)) - 1
    runs, starts = np.unique(run_of_copy, return_index=True)
    if add:
        merged[runs] = merged[runs] + np.add.reduceat(column[copies], starts, dtype=np.float64)
    else:
        merged[runs] = np.fmax(merged[runs], np.fmax.reduceat(column[copies], starts))
    return merged


def _ranges(column: Array, starts: Array, offsets: Array) -> Array:
    """Copied as bytes, so that one kernel serves every type, and no index as long as the log is needed."""
    copy = (spill.empty if offsets[-1] > 2 * PARTITION_EVENTS else np.empty)(offsets[-1], column.dtype)
    _copy_bytes(np.ascontiguousarray(column).view(np.uint8), copy.view(np.uint8), starts, offsets, column.itemsize)
    return copy


@kernel
def _copy_bytes(source: Array, target: Array, starts: Array, offsets: Array, size: int) -> None:
    for row in range(len(starts)):
        start = np.uint64(starts[row] * size)
        place = np.uint64(offsets[row] * size)
        for at in range(np.uint64((offsets[row + 1] - offsets[row]) * size)):
            target[place + at] = source[start + at]


@kernel
def _ages(offsets: Array, time: Array, now: Array, unit: int) -> Array:
    ages = np.empty(len(time), np.float32)
    for row in range(len(now)):
        for at in range(offsets[row], offsets[row + 1]):
            ages[at] = (now[row] - time[at]) / unit
    return ages


@kernel
def _find_ends(offsets: Array, time: Array, cutoff: int, ends: Array) -> None:
    for row in range(len(ends)):
        end = offsets[row + 1]
        while end > offsets[row] and time[end - 1] >= cutoff:
            end -= 1
        ends[row] = end


@kernel
def _first_from(offsets: Array, time: Array, rows: Array, times: Array) -> Array:
    found = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        start = offsets[rows[at]]
        found[at] = start + np.searchsorted(time[start : offsets[rows[at] + 1]], times[at])
    return found


@kernel
def _count_true(offsets: Array, flags: Array) -> Array:
    counts = np.zeros(len(offsets) - 1, np.int64)
    for row in range(len(counts)):
        for at in range(offsets[row], offsets[row + 1]):
            counts[row] += flags[at]
    return counts


@kernel
def _sort_rows(
    offsets: Array, order: Array, time: Array, basket: Array, event: Array, item: Array
) -> tuple[Array, Array]:
    """Shell-sort each row of `order` in place. Returns the steps, and which events differ from the one before."""

    def precedes(a: int, b: int) -> bool:
        if time[a] != time[b]:
            return time[a] < time[b]
        if len(basket) and basket[a] != basket[b]:
            return basket[a] < basket[b]
        if event[a] != event[b]:
            return event[a] < event[b]
        return item[a] < item[b]

    step = np.zeros(len(order), np.int32)
    fresh = np.ones(len(order), np.bool_)
    for row in range(len(offsets) - 1):
        first = offsets[row]
        end = offsets[row + 1]
        gap = 1
        while gap * _EVENTS_PER_GAP < end - first:
            gap = _GAP_FACTOR * gap + 1
        while gap:
            for at in range(first + gap, end):
                moving = order[at]
                hole = at
                while hole - gap >= first and precedes(moving, order[hole - gap]):
                    order[hole] = order[hole - gap]
                    hole -= gap
                order[hole] = moving
            gap //= _GAP_FACTOR
        for at in range(first + 1, end):
            a = order[at - 1]
            b = order[at]
            opens = time[a] != time[b] or (len(basket) > 0 and basket[a] != basket[b])
            step[at] = step[at - 1] + opens
            fresh[at] = opens or event[a] != event[b] or item[a] != item[b]
    return step, fresh
