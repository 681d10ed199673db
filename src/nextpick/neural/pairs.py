"""A snapshot as batches of (history, later items) pairs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.data.durations import DAY
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, row_ids, run_starts, spans
from nextpick.neural.histories import Histories
from nextpick.neural.item_stats import STATISTICS, RunningItemStats
from nextpick.neural.settings import TowerSettings

_JITTER = 0.15  # of the log's length: enough to part a session's pairs, while the latest still come last


class PairBatch(NamedTuple):
    """The pairs of one training step."""

    histories: Histories
    targets: Ragged  # ascending
    best_sellers: Array  # what negatives are drawn from
    sales_shares: Array  # of each best seller


class TrainingPairs:
    """The latest pairs of a snapshot, in time order. A pair cuts a user's events before a day or a step.

    Items are numbered by their position in `items`, so that nothing depends on codes that only the future has.

    Args:
        snapshot: The events to learn from.
        items: The codes of the items that get a vector.
        settings: The networks' settings.
    """

    def __init__(self, snapshot: Snapshot, items: Array, settings: TowerSettings) -> None:
        schema = snapshot.schema
        position = np.zeros(snapshot.n_items, np.int32)
        position[items] = np.arange(len(items))
        log = replace(snapshot.log, item=position[snapshot.log.item])
        self.schema = schema
        self.log = log
        self.settings = settings
        self.n_items = len(items)
        self.event_counts = np.bincount(log.item, minlength=len(items)).astype(np.float64)

        by_day = settings.pairs == "day" and schema.calendar
        if by_day:
            day = min(DAY, schema.unit)
            moment = log.time // day * day
            cuts = np.flatnonzero(run_starts(log.row, moment))
        else:
            moment = log.time
            cuts = np.flatnonzero(log.opens_step)
        user = log.row[cuts]
        ends = np.append(cuts[1:], len(log))

        # A day's newcomers teach what to offer an empty history. A session gets no request before it starts.
        kept = np.flatnonzero(by_day | (cuts > log.offsets[user]))
        if schema.calendar:
            order = np.argsort(moment[cuts[kept]], kind="stable")
        else:
            order = np.argsort(-log.from_end[cuts[kept]], kind="stable")
        kept = kept[order][-settings.examples :]

        # A pair's history is the events [start, cut), and its targets come from [cut, end).
        self._start = log.offsets[user[kept]]
        self._cut = cuts[kept]
        self._end = ends[kept]
        self.item_stats: RunningItemStats | None = None
        self.n_statistics = 0
        if by_day:
            segment = _segments(snapshot, settings.segment, user, moment[cuts])
            event_segment = np.repeat(segment, np.diff(cuts, append=len(log)))
            self._now = moment[self._cut]
            self._segment = segment[kept]
            self.item_stats = RunningItemStats(schema, log, event_segment, len(items))
            self.n_statistics = STATISTICS
        else:
            self._now = log.time[self._cut - 1]

    def __len__(self) -> int:
        return len(self._cut)

    def first_from(self, now: int) -> int:
        """The number of the first pair whose day ends after `now`. The pairs must be by day."""
        return int(np.searchsorted(self._now, now - min(DAY, self.schema.unit), "right"))

    def batches(self, numbers: range, random: np.random.Generator) -> Iterator[PairBatch]:
        """Batches in time order. While one is in use, `statistics` are as of the start of its first day.

        Args:
            numbers: Which pairs to use.
            random: Shuffles them.
        """
        if not numbers:
            return
        for group, sales in self._groups(np.arange(numbers.start, numbers.stop), random):
            best_sellers = np.argsort(-sales, kind="stable")[: self.settings.popular]
            best_sellers = best_sellers[sales[best_sellers] > 0].astype(np.int32)
            sales_shares = sales[best_sellers] / sales.sum()
            for part in np.array_split(group, math.ceil(len(group) / self.settings.batch)):
                histories, targets = self._read(part)
                if len(targets.values):
                    yield PairBatch(histories, targets, best_sellers, sales_shares)

    def statistics(self, items: Array) -> Array:
        """[items, n_statistics]: the sales statistics of `items`. Pairs by step have none."""
        if self.item_stats is None:
            return np.zeros((len(items), 0), np.float32)
        return self.item_stats.statistics(items)

    def _groups(self, numbers: Array, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Pairs that may share a batch, with the sales by which their negatives are drawn."""
        if self.item_stats is None:
            jitter = random.normal(0, _JITTER * len(numbers), len(numbers))
            yield numbers[np.argsort(numbers + jitter)], self.event_counts
            return
        order = np.lexsort((random.random(len(numbers)), self._segment[numbers], self._now[numbers]))
        numbers = numbers[order]
        starts = np.flatnonzero(run_starts(self._now[numbers], self._segment[numbers]))
        for group in np.split(numbers, _spaced(starts, self.settings.least_batch)[1:]):
            self.item_stats.move_to(int(self._now[group[0]]))
            yield group, self.item_stats.recent_sales(np.unique(self._segment[group]))

    def _read(self, numbers: Array) -> tuple[Histories, Ragged]:
        """The histories and the targets of these pairs."""
        log = self.log
        cuts = self._cut[numbers]
        histories = Histories.of(
            self.schema, log, self._start[numbers], cuts, self._now[numbers], self.settings.history, self.n_items
        )
        offsets, events = spans(cuts, self._end[numbers])
        row = row_ids(offsets)
        item = log.item[events]
        is_target = self.schema.owns(log.event[events])
        if self.settings.targets == "new":
            past_items = Ragged.distinct(row_ids(histories.offsets), histories.items, len(numbers))
            is_target &= ~past_items.contains(row, item)
        return histories, Ragged.distinct(row[is_target], item[is_target], len(numbers))


def _spaced(starts: Array, least: int) -> list[int]:
    """The first of the `starts`, and each that is at `least` so far from the last one taken."""
    taken = [0]
    for start in starts.tolist():
        if start - taken[-1] >= least:
            taken.append(start)
    return taken


def _segments(snapshot: Snapshot, column: str, user: Array, now: Array) -> Array:
    """Users by the tens of a number such as their age, with those who lack it together."""
    if snapshot.users is None or column not in snapshot.users.numeric:
        return np.zeros(len(user), np.int64)
    tens = np.clip(snapshot.users.traits(user, now)[column] // 10, 0, 12)
    return np.nan_to_num(tens + 1).astype(np.int64)
