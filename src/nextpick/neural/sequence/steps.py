"""Histories as sequences of steps, by the same code in training and in serving."""

from typing import NamedTuple

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import ROLES, Schema
from nextpick.kernels.arrays import Array, offsets_of, positions_in_rows, spans
from nextpick.kernels.rows import row_sums
from nextpick.kernels.sparse import Scored

_GAP_KNOTS = 11  # from no gap to two years, each six times the one before
_LOG_KNOT_RATIO = np.log(6)
MARKS = _GAP_KNOTS + len(ROLES) + 2


class Windows(NamedTuple):
    """Runs of steps, padded at their ends to one length. No step attends to a later one, so padding changes nothing.

    Attributes:
        filled: [windows, length]: a mask of the real steps.
        steps: The number of each of those.
        events: By real step, its events' positions in the log, with weights that give their sum a length near 1.
        marks: [windows, length, MARKS].
    """

    filled: Array
    steps: Array
    events: Scored
    marks: Array


class Steps(NamedTuple):
    """A log's steps, numbered through all its rows.

    Attributes:
        row_offsets: Where each row's steps start.
        event_offsets: Where each step's events start.
        marks: [steps, MARKS]: the time since the step before, whether there is none, its events' roles, and its size.
    """

    row_offsets: Array
    event_offsets: Array
    marks: Array

    @classmethod
    def of(cls, log: Log, schema: Schema) -> "Steps":
        """Those of a `log` with this `schema`."""
        event_offsets = log.by_step().offsets
        row_offsets = offsets_of(log.opens_step)[log.offsets]
        sizes = np.diff(event_offsets)
        is_first = positions_in_rows(row_offsets) == 0
        seconds = np.where(is_first, 0, np.diff(log.time[event_offsets[:-1]], prepend=0)) / 1000
        knot = np.minimum(np.log1p(seconds) / _LOG_KNOT_RATIO, _GAP_KNOTS - 1)
        gaps = np.maximum(1 - np.abs(knot - np.arange(_GAP_KNOTS)[:, None]), 0) * ~is_first
        has_role = np.equal.outer(ROLES, schema.roles).astype(np.float32)
        roles = row_sums(event_offsets, has_role[:, log.event]) / sizes
        marks = np.vstack([gaps, is_first, roles, np.log(sizes) / 3], dtype=np.float32).T
        return cls(row_offsets, event_offsets, marks)

    def windows(self, starts: Array, ends: Array) -> Windows:
        """The steps from each of the `starts` to just before its entry of `ends`."""
        filled = np.arange(max(1, (ends - starts).max(initial=0))) < (ends - starts)[:, None]
        _, steps = spans(starts, ends)
        offsets, events = spans(self.event_offsets[steps], self.event_offsets[steps + 1])
        sizes = np.diff(offsets)
        weights = (sizes**-0.5).astype(np.float32).repeat(sizes)
        marks = np.zeros((*filled.shape, MARKS), np.float32)
        marks[filled] = self.marks[steps]
        return Windows(filled, steps, Scored(offsets, events, weights), marks)


def distances(length: int) -> Array:
    """[length, length]: how far back each step lies from each other, and so below 0 for a later one."""
    return np.subtract.outer(np.arange(length), np.arange(length)).astype(np.float32)
