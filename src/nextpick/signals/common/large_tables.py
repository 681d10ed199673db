"""Item-item tables of a large catalogue: filled a shard at a time, and packed into half their room."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nextpick.kernels.arrays import Array, kernel, offsets_of, row_ranges
from nextpick.kernels.rows import row_maxima
from nextpick.kernels.sparse import Scored
from nextpick.runtime import spill

_MOST_COMPACT_ROWS = 2**24  # which leaves a score 8 bits
_SCORE_BITS = 14  # at most
_HALVINGS = 20  # a score that lies further below its row's highest is raised to there


class Compact(NamedTuple):
    """A square table in 4 bytes an entry: the item in the high bits, and a level of its score in the rest.

    The levels fall evenly in the logarithm from the row's highest score. With two million items, a score is off by
    0.4% at most.
    """

    offsets: Array
    entries: Array  # uint32
    highest: Array  # float32, by row

    def take(self, rows: Array) -> Scored:
        """The given `rows` unpacked, with an empty one for -1."""
        bits = _score_bits(len(self.highest))
        starts, ends = row_ranges(self.offsets, rows)
        offsets = offsets_of(ends - starts)
        return Scored(offsets, *_unpacked(self.entries, starts, offsets, self.highest[rows], _levels(bits), bits))


Table = Scored | Compact


class TableFiller:
    """A square table of so many `rows`, with at most `top` entries each, that is written in order.

    If it is to be `compact`, its scores must be positive.
    """

    def __init__(self, rows: int, top: int, compact: bool = False) -> None:
        self._bits = _score_bits(rows) if compact and rows < _MOST_COMPACT_ROWS else None
        self._offsets = spill.OffsetsFiller(rows)
        capacity = rows * min(top, rows)
        self._entries = spill.Filler(capacity, np.uint32 if self._bits else np.int32)
        self._scores = spill.Filler(rows if self._bits else capacity, np.float32)

    def add(self, rows: Scored) -> None:
        """Append some `rows`."""
        entries, scores = _packed(*rows, self._bits) if self._bits else (rows.items, rows.scores)
        self._offsets.add(rows.offsets)
        self._entries.add(entries)
        self._scores.add(scores)

    @property
    def filled(self) -> Table:
        """All rows so far."""
        form = Compact if self._bits else Scored
        return form(self._offsets.filled, self._entries.filled, self._scores.filled)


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


def _packed(offsets: Array, items: Array, scores: Array, bits: int) -> tuple[Array, Array]:
    """The entries of some rows, and each row's highest score."""
    highest = row_maxima(offsets, scores)
    halvings = np.minimum(np.log2(highest.repeat(np.diff(offsets)) / scores), _HALVINGS)
    levels = np.rint(halvings * np.float32((2**bits - 1) / _HALVINGS)).astype(np.uint32)
    return items.view(np.uint32) << np.uint32(bits) | levels, highest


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
