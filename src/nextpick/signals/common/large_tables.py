"""Item-item tables of a large catalogue: filled a shard at a time, and packed into half their room."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, kernel, offsets_of, row_ranges, runs_of
from nextpick.kernels.rows import row_maxima
from nextpick.kernels.sparse import Scored
from nextpick.runtime import spill

MOST_COMPACT_ROWS = 2**24  # which leaves a score 8 bits
_SCORE_BITS = 14  # at most
_HALVINGS = 20  # a score that lies further below its row's highest is raised to there
_PACKED_AT_ONCE = 2**20  # entries


class TableFiller:
    """A table of so many `rows`, with at most `top` entries each, that is written in order."""

    def __init__(self, rows: int, top: int) -> None:
        self._offsets = spill.OffsetsFiller(rows)
        self._items = spill.Filler(rows * min(top, rows), np.int32)
        self._scores = spill.Filler(rows * min(top, rows), np.float32)

    def add(self, rows: Scored) -> None:
        """Append some `rows`."""
        self._offsets.add(rows.offsets)
        self._items.add(rows.items)
        self._scores.add(rows.scores)

    @property
    def filled(self) -> Scored:
        """All rows so far."""
        return Scored(self._offsets.filled, self._items.filled, self._scores.filled)


class Compact(NamedTuple):
    """A square table in 4 bytes an entry: the item in the high bits, and a level of its score in the rest.

    The levels fall evenly in the logarithm from the row's highest score. With two million items, a score is off by
    0.4% at most.
    """

    offsets: Array
    entries: Array  # uint32
    highest: Array  # float32, by row

    @classmethod
    def of(cls, table: Scored) -> "Compact":
        """From a `table` whose scores are all positive."""
        bits = _score_bits(len(table.offsets) - 1)
        entries = spill.Filler(len(table.items), np.uint32)
        highest = spill.Filler(len(table.offsets) - 1, np.float32)
        for rows in runs_of(table.offsets, _PACKED_AT_ONCE):
            part = table.part(rows)
            maxima = row_maxima(part.offsets, part.scores)
            halvings = np.minimum(np.log2(maxima.repeat(part.lists.lengths) / part.scores), _HALVINGS)
            levels = np.rint(halvings * np.float32((2**bits - 1) / _HALVINGS)).astype(np.uint32)
            entries.add(part.items.view(np.uint32) << np.uint32(bits) | levels)
            highest.add(maxima)
        return cls(table.offsets, entries.filled, highest.filled)

    def take(self, rows: Array) -> Scored:
        """The given `rows` unpacked, with an empty one for -1."""
        bits = _score_bits(len(self.highest))
        starts, ends = row_ranges(self.offsets, rows)
        offsets = offsets_of(ends - starts)
        return Scored(offsets, *_unpacked(self.entries, starts, offsets, self.highest[rows], _levels(bits), bits))


Table = Scored | Compact


def readable(table: Table, items: Array, weights: Array) -> tuple[Scored, Array]:
    """The `table` in a form that kernels read, and the row in it of each of the `items`.

    `weights` has a column for each of the items. One whose weights are all 0 may get an empty row.
    """
    if isinstance(table, Scored):
        return table, items
    used = np.atleast_2d(weights).any(axis=0) & (items < len(table.highest))
    return table.take(np.where(used, items, -1)), np.arange(len(items), dtype=np.int32)


def _score_bits(rows: int) -> int:
    return min(32 - rows.bit_length(), _SCORE_BITS)


@cache
def _levels(bits: int) -> Array:
    return np.exp2(np.linspace(0, -_HALVINGS, 2**bits)).astype(np.float32)


@kernel
def _unpacked(
    entries: Array, starts: Array, offsets: Array, highest: Array, levels: Array, bits: int
) -> tuple[Array, Array]:
    items = np.empty(offsets[-1], np.int32)
    scores = np.empty(offsets[-1], np.float32)
    for row in range(len(starts)):
        start = np.uint64(starts[row])
        place = np.uint64(offsets[row])
        for at in range(np.uint64(offsets[row + 1] - offsets[row])):
            entry = np.int64(entries[start + at])
            items[place + at] = entry >> bits
            scores[place + at] = highest[row] * levels[np.uint64(entry & (len(levels) - 1))]
    return items, scores
