"""What users were shown. It is kept apart from their histories, since being shown an item is no sign of interest."""

from dataclasses import replace

import numpy as np
import polars as pl

from nextpick.data.durations import DAY, HOUR
from nextpick.data.encoding import continued
from nextpick.data.log import Events, Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, kernel, scratch
from nextpick.kernels.sparse import Scored, totals

POSITION = "Position"  # in its list. It has a capital, unlike any feature
MOST_SEEN = 500  # impressions, by a query
_ANSWER_TIME = HOUR  # within which a click answers a list
_REMEMBERED = 7 * DAY  # for so long an ignored impression counts against its item
_POSITIONS = 50  # later ones count as the last of these
_ROUNDS = 10


def encode_impressions(frame: pl.DataFrame, row: Array, item: Array) -> Events:
    """The impressions in a `frame`, given the codes of its users (`row`) and of its items (`item`)."""
    positions = frame.get_column(POSITION, default=pl.Series(dtype=pl.Float32).clear(len(frame)))
    values = {POSITION: positions.cast(pl.Float32).to_numpy(writable=True)}
    time = frame["time"].to_physical().to_numpy(writable=True)
    return Events(row, item, time, np.zeros(len(frame), np.int8), None, values)


def with_impressions(shown: Log | None, rows: int, added: Events) -> Log:
    """What so many `rows` were `shown` so far, with those of the `added` impressions that it lacks."""
    if shown is None:
        shown = replace(Log.empty(rows), values={POSITION: np.zeros(0, np.float32)})
    return continued(shown.padded(rows), None, added, None, Schema()).log


def latest_impressions(shown: Log, starts: Array, ends: Array) -> Log:
    """Those of `shown` that queries see: the last `MOST_SEEN` of each range from `starts` to `ends`."""
    return shown.between(np.maximum(starts, ends - MOST_SEEN), ends)


def answered_impressions(clicks: Log, shown: Log) -> Array:
    """For each of the `clicks`, the offset of the latest impression of its item in the same row of `shown`, or -1."""
    return _answered(clicks.offsets, clicks.item, clicks.time, shown.offsets, shown.item, shown.time)


def attention_by_position(clicks: Log, shown: Log) -> Array:
    """How likely each position is looked at, beside the best one, by the `clicks` on what was `shown`.

    A click's chance is taken for its item's appeal times its position's attention, so that a position gets no credit
    for the good items that it was given.
    """
    clicked = np.isin(np.arange(len(shown)), answered_impressions(clicks, shown))
    placed = ~np.isnan(shown.values[POSITION])
    clicked = clicked[placed].astype(np.float32)
    attention = np.ones(_POSITIONS, np.float32)
    if not clicked.any():
        return attention
    position = shown.values[POSITION][placed].clip(0, _POSITIONS - 1).astype(np.int32)
    item = shown.item[placed]
    for _ in range(_ROUNDS):
        appeal = _rates(item, clicked, attention[position], item.max() + 1)
        attention = _rates(position, clicked, appeal[item], _POSITIONS)
    return np.minimum(attention / attention[position.min()], 1)


def _rates(keys: Array, clicked: Array, exposure: Array, size: int) -> Array:
    """Clicks over exposure by key, with one click's worth of the overall rate added."""
    prior = exposure.sum() / clicked.sum()
    return ((totals(keys, clicked, size) + 1) / (totals(keys, exposure, size) + prior)).astype(np.float32)


def times_ignored(shown: Log, history: Log, now: Array, n_items: int) -> Scored:
    """For each row, how often each item was `shown` in the week before `now`, and since its last event in `history`.

    Item codes are below `n_items`.
    """
    ignored = _ignored(
        shown.offsets, shown.item, shown.time, history.offsets, history.item, history.time, scratch(n_items)
    )
    is_recent = now[shown.row] - shown.time <= _REMEMBERED
    return Scored(shown.offsets, shown.item, (ignored & is_recent).astype(np.float32)).summed(n_items)


@kernel
def _answered(offsets: Array, item: Array, time: Array, shown_offsets: Array, shown: Array, shown_at: Array) -> Array:
    answered = np.full(len(item), -1, np.int64)
    for row in range(len(offsets) - 1):
        end = shown_offsets[row]
        for click in range(offsets[row], offsets[row + 1]):
            while end < shown_offsets[row + 1] and shown_at[end] <= time[click]:
                end += 1
            for at in range(end - 1, shown_offsets[row] - 1, -1):
                if time[click] - shown_at[at] > _ANSWER_TIME:
                    break
                if shown[at] == item[click]:
                    answered[click] = at
                    break
    return answered


@kernel
def _ignored(
    shown_offsets: Array, shown: Array, shown_at: Array, offsets: Array, item: Array, time: Array, taken: Array
) -> Array:
    """A mask of the impressions that no event of their item follows. It walks each row from its end."""
    ignored = np.empty(len(shown), np.bool_)
    for row in range(len(offsets) - 1):
        first_later = offsets[row + 1]
        for at in range(shown_offsets[row + 1] - 1, shown_offsets[row] - 1, -1):
            while first_later > offsets[row] and time[first_later - 1] >= shown_at[at]:
                first_later -= 1
                taken[item[first_later]] = 1
            ignored[at] = not taken[shown[at]]
        for at in range(first_later, offsets[row + 1]):
            taken[item[at]] = 0
    return ignored
