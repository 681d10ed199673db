"""A snapshot as batches of (history, later items) pairs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.data.durations import DAY
from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array, Ragged, row_ids, run_starts, spans
from nextpick.neural.histories import Histories
from nextpick.neural.item_stats import Ledger
from nextpick.neural.settings import Network

_JITTER = 0.15  # of the log's length: enough to part a session's pairs, while the latest still come last


class Batch(NamedTuple):
    histories: Histories
    targets: Ragged  # ascending
    sellers: Array  # what negatives are drawn from
    sales: Array  # and each one's share


class Lessons:
    """Items are numbered by their place in `items`, so that nothing depends on codes that only the future has."""

    def __init__(self, snapshot: Snapshot, items: Array, settings: Network) -> None:
        schema, self.settings, self.items = snapshot.schema, settings, len(items)
        position = np.zeros(snapshot.n_items, np.int32)
        position[items] = np.arange(len(items))
        self.schema, self.log = schema, replace(snapshot.log, item=position[snapshot.log.item])
        log, by_day = self.log, settings.pairs == "day" and schema.calendar
        day = min(DAY, schema.unit)
        moment = log.time // day * day if by_day else log.time
        opens = np.flatnonzero(run_starts(log.row, moment) if by_day else log.opens_step)
        user = log.row[opens]
        later = np.append(opens, len(log)).take(np.arange(len(opens)) + settings.ahead, mode="clip")
        # A day's newcomers teach what to offer an empty history. A session is never asked about before it starts.
        kept = np.flatnonzero(by_day | (opens > log.offsets[user]))
        progress = moment[opens] if schema.calendar else -log.from_end[opens]
        kept = kept[np.argsort(progress[kept], kind="stable")][-settings.examples :]
        self.start, self.seen = log.offsets[user[kept]], opens[kept]
        self.end = np.minimum(later[kept], log.offsets[user[kept] + 1])
        self.now = moment[self.seen] if by_day else log.time[self.seen - 1]
        self.totals = np.bincount(log.item, minlength=len(items)).astype(np.float64)
        self.ledger = None
        if by_day:
            segment = _segments(snapshot, settings.segment, user, moment[opens])
            self.segment = segment[kept]
            self.ledger = Ledger(schema, log, np.repeat(segment, np.diff(opens, append=len(log))), len(items))

    def __len__(self) -> int:
        return len(self.seen)

    def batches(self, pairs: range, random: np.random.Generator) -> Iterator[Batch]:
        """In time order. While a day's batch is in use, the ledger stands at that day's start."""
        chosen, size = np.arange(pairs.start, pairs.stop), self.settings.batch
        if self.ledger is None:
            chosen = chosen[np.argsort(chosen + random.normal(0, _JITTER * len(chosen), len(chosen)))]
            groups, sellers = [chosen], self._sellers(self.totals)
        else:
            chosen = chosen[np.lexsort((random.random(len(chosen)), self.segment[chosen], self.now[chosen]))]
            groups = np.split(chosen, np.flatnonzero(run_starts(self.now[chosen], self.segment[chosen]))[1:])
        for group in filter(len, groups):
            if self.ledger is not None:
                self.ledger.move_to(int(self.now[group[0]]))
                sellers = self._sellers(self.ledger.recent_sales(self.segment[group[0]]))
            for part in np.array_split(group, -(-len(group) // size)):
                batch = Batch(*self._pairs(part), *sellers)
                if len(batch.targets.values):
                    yield batch

    def statistics(self, items: Array) -> Array:
        return np.zeros((len(items), 0), np.float32) if self.ledger is None else self.ledger.statistics(items)

    def _sellers(self, sales: Array) -> tuple[Array, Array]:
        best = np.argsort(-sales, kind="stable")[: self.settings.popular]
        best = best[sales[best] > 0].astype(np.int32)
        return best, sales[best] / sales.sum()

    def _pairs(self, part: Array) -> tuple[Histories, Ragged]:
        log, seen = self.log, self.seen[part]
        histories = Histories.of(
            self.schema, log, self.start[part], seen, self.now[part], self.settings.history, self.items
        )
        offsets, events = spans(seen, self.end[part])
        row, item, wanted = row_ids(offsets), log.item[events], self.schema.owns(log.event[events])
        if self.settings.targets == "new":
            wanted &= ~Ragged.distinct(row_ids(histories.offsets), histories.items, len(part)).contains(row, item)
        return histories, Ragged.distinct(row[wanted], item[wanted], len(part))


def _segments(snapshot: Snapshot, column: str, user: Array, now: Array) -> Array:
    """Users by the tens of a number such as their age, with those who lack it together."""
    if snapshot.users is None or column not in snapshot.users.numeric:
        return np.zeros(len(user), np.int64)
    tens = np.clip(snapshot.users.traits(user, now)[column] // 10, 0, 12)
    return np.nan_to_num(tens + 1).astype(np.int64)
