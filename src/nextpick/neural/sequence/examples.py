"""A snapshot as windows of steps, in each of which every step predicts the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, Ragged, offsets_of, positions_in_rows, row_ids, spans
from nextpick.neural.sequence.settings import SequenceNetwork
from nextpick.neural.sequence.steps import Steps, Windows

_ERAS = 16  # the last epoch goes through so many in order, so that the latest events are the freshest in the weights


class Batch(NamedTuple):
    """Windows, with the items of their events and, for each real step, those that it must predict."""

    windows: Windows
    items: Array
    targets: Ragged


class SequenceWindows:
    """The latest windows of a `snapshot`, as many and as long as the `settings` say."""

    def __init__(self, snapshot: Snapshot, settings: SequenceNetwork) -> None:
        log = snapshot.log
        self.settings = settings
        self.items = log.item
        self.steps = Steps.of(log, snapshot.schema)
        self.is_target = snapshot.schema.owns(log.event)
        starts, ends = _windows(self.steps.row_offsets, settings.history)
        targets_before = offsets_of(self.is_target)[self.steps.event_offsets]
        sizes = targets_before[ends + 1] - targets_before[starts + 1]
        newest_first = np.argsort(snapshot.age[self.steps.event_offsets[ends]], kind="stable")
        newest_first = newest_first[sizes[newest_first] > 0]
        kept = newest_first[offsets_of(sizes[newest_first])[:-1] < settings.examples][::-1]
        self.starts = starts[kept]
        self.ends = ends[kept]
        self.sizes = sizes[kept]

    def __len__(self) -> int:
        return len(self.starts)

    def epoch(self, random: np.random.Generator, in_order: bool) -> list[Array]:
        """The windows of each batch, which have about one length. `random` shuffles them, within eras if `in_order`."""
        eras = np.array_split(np.arange(len(self)), _ERAS if in_order else 1)
        return [batch for era in eras if len(era) for batch in self._batches(era, random)]

    def batch(self, numbers: Array) -> Batch:
        """The windows with these `numbers`."""
        windows = self.steps.windows(self.starts[numbers], self.ends[numbers])
        following = windows.steps + 1
        offsets, events = spans(self.steps.event_offsets[following], self.steps.event_offsets[following + 1])
        targets = Ragged(offsets, self.items[events]).where(self.is_target[events])
        return Batch(windows, self.items[windows.events.items], targets)

    def _batches(self, numbers: Array, random: np.random.Generator) -> Iterator[Array]:
        lengths = self.ends[numbers] - self.starts[numbers]
        by_length = numbers[np.argsort(lengths * random.uniform(1, 1.5, len(numbers)))]
        batch_of_window = offsets_of(self.sizes[by_length])[:-1] // self.settings.batch
        batches = np.split(by_length, np.flatnonzero(np.diff(batch_of_window)) + 1)
        return (batches[number] for number in random.permutation(len(batches)))


def _windows(row_offsets: Array, length: int) -> tuple[Array, Array]:
    """The starts and ends of runs that cover every step but each row's last, cut from the row's end."""
    counts = -(-np.maximum(np.diff(row_offsets) - 1, 0) // length)
    offsets = offsets_of(counts)
    row = row_ids(offsets)
    ends = row_offsets[row + 1] - 1 - length * positions_in_rows(offsets)
    return np.maximum(ends - length, row_offsets[row]), ends
