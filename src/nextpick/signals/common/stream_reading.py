"""What a stream says to each query, as of that query's row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.data.stream import (
    AFTER,
    BEFORE,
    EARLIER,
    N_CHANNELS,
    N_HALF_LIVES,
    REACH,
    SHOWN,
    Stream,
    add_decayed,
    latest_row,
)
from nextpick.kernels.arrays import Array, Ragged, helper, kernel, spans
from nextpick.kernels.sparse import Scored

MINUTE = 60_000

Finder = Callable[[Queries], Scored]


class Walk(NamedTuple):
    """Which steps of other visits are counted.

    Attributes:
        anchors: From so many of the history's last items.
        events: In so many of each one's latest events.
        forward: So many steps after those.
        backward: And so many before.
    """

    anchors: int
    events: int
    forward: int
    backward: int


def counts(stream: Stream | None, as_of: Array | None, lists: Ragged, channel: int) -> Array:
    """For the items of some `lists`: a `channel`'s count at each half-life, and then the minutes since its last event.

    Each list reads the `stream`, if there is one, `as_of` its own row.
    """
    if stream is None or as_of is None:
        return np.zeros((N_HALF_LIVES + 1, len(lists.values)), np.float32)
    rows = stream.rows
    return _counts(stream.items.latest, rows.links, rows.clock, rows.counts, as_of, *lists, channel).T


def ages(queries: Queries, candidates: Candidates) -> Array:
    """The minutes since each of the `candidates` of the `queries` first came, or NaN if it has not."""
    stream = queries.stream
    if stream is None or queries.as_of is None or not stream.size:
        return np.full(len(candidates), np.nan, np.float32)
    as_of = queries.as_of[candidates.query]
    items = stream.items
    has_come = (candidates.by_item(items.first_row) < as_of) & (candidates.items < len(items.first_row))
    waited = stream.rows.clock[np.maximum(as_of - 1, 0)] - candidates.by_item(items.first_time)
    return np.where(has_come, waited / MINUTE, np.nan).astype(np.float32)


def latest_items(queries: Queries, reach: int, continuing: bool = False) -> Scored:
    """For each of the `queries`, the items of the latest events within a `reach`, by their shares of those.

    With `continuing`, only events count that continue a visit. Where visits begin says little of where they lead.
    """
    assert queries.stream is not None and queries.as_of is not None
    rows = queries.stream.rows
    found = _latest(rows.key, rows.time, rows.clock, rows.links, queries.as_of, reach, continuing)
    return Scored(*found).summed(queries.n_items)


def newest_items(queries: Queries, count: int) -> Scored:
    """For each of the `queries`, the `count` of items that came last, the newest highest."""
    assert queries.stream is not None and queries.as_of is not None
    items = queries.stream.items
    ends = _newest_ends(items.newest[: queries.stream.n_newest], items.first_row, queries.as_of)
    offsets, places = spans(np.maximum(ends - count, 0), ends)
    return Scored(offsets, items.newest[places], (1 / (ends.repeat(np.diff(offsets)) - places)).astype(np.float32))


def neighbours(queries: Queries, walk: Walk) -> Scored:
    """For each of the `queries`, what other visits had around its last items, by a `walk`."""
    assert queries.stream is not None and queries.as_of is not None
    rows, items = queries.stream[:2]
    history = queries.history
    found = _neighbours(items.latest, rows.links, rows.key, queries.as_of, history.offsets, history.item, *walk)
    return Scored(*found).summed(queries.n_items)


@kernel
def _counts(
    latest: Array, links: Array, clock: Array, totals: Array, as_of: Array, offsets: Array, items: Array, channel: int
) -> Array:
    found = np.zeros((len(items), N_HALF_LIVES + 1), np.float32)
    for query in range(len(as_of)):
        for at in range(offsets[query], offsets[query + 1]):
            row = latest_row(latest, links, items[at], channel, as_of[query])
            found[at, N_HALF_LIVES] = np.nan
            if row >= 0:
                age = clock[as_of[query] - 1] - clock[row]
                add_decayed(found[at], totals[row], age)
                found[at, N_HALF_LIVES] = age / MINUTE
    return found


@kernel
def _latest(
    key: Array, time: Array, clock: Array, links: Array, as_of: Array, reach: int, continuing: bool
) -> tuple[Array, Array, Array]:
    """The weights fall evenly with the rows. An event that came late has less, by the minutes that it missed."""
    offsets = np.zeros(len(as_of) + 1, np.int64)
    items = np.empty(len(as_of) * reach, np.int32)
    weights = np.empty(len(items), np.float32)
    size = 0
    for query in range(len(as_of)):
        before_first = as_of[query] - reach - 1
        for row in range(max(before_first + 1, 0), as_of[query]):
            if key[row] % N_CHANNELS != SHOWN and (links[row, BEFORE] >= 0 or not continuing):
                lateness = np.float32(1 + max(clock[row] - time[row], 0) // MINUTE)
                items[size] = key[row] // N_CHANNELS
                weights[size] = np.float32(row - before_first) * np.float32(2 / reach**2) / lateness
                size += 1
        offsets[query + 1] = size
    return offsets, items[:size], weights[:size]


@kernel
def _newest_ends(newest: Array, first_row: Array, as_of: Array) -> Array:
    """How many of the `newest` items had come before each row."""
    ends = np.zeros(len(as_of), np.int64)
    for query in range(len(as_of)):
        high = len(newest)
        while ends[query] < high:
            middle = (ends[query] + high) // 2
            if first_row[newest[middle]] < as_of[query]:
                ends[query] = middle + 1
            else:
                high = middle
    return ends


@kernel
def _neighbours(
    latest: Array,
    links: Array,
    key: Array,
    as_of: Array,
    history_offsets: Array,
    history: Array,
    anchors: int,
    events: int,
    forward: int,
    backward: int,
) -> tuple[Array, Array, Array]:
    """Each anchor's weights add up to less than 1, and the nearer to that the more steps it has."""
    offsets = np.zeros(len(as_of) + 1, np.int64)
    items = np.empty(len(as_of) * anchors * events * (forward + backward), np.int32)
    weights = np.empty(len(items), np.float32)
    size = 0
    for query in range(len(as_of)):
        end = as_of[query]
        oldest = max(end - REACH, 0)
        for back in range(min(anchors, history_offsets[query + 1] - history_offsets[query])):
            anchor = history[history_offsets[query + 1] - 1 - back]
            first = size
            walked = 0
            for channel in range(SHOWN - 1, -1, -1):
                row = latest_row(latest, links, anchor, channel, end)
                while row >= oldest and walked < events:
                    weight = events / (events + 3 * walked)
                    size = _add_steps(links, key, row, AFTER, forward, oldest, end, weight, items, weights, size)
                    size = _add_steps(links, key, row, BEFORE, backward, oldest, end, weight / 2, items, weights, size)
                    row = links[row, EARLIER]
                    walked += 1
            weights[first:size] /= (weights[first:size].sum() + 2) * (back + 1)
        offsets[query + 1] = size
    return offsets, items[:size], weights[:size]


@helper
def _add_steps(
    links: Array,
    key: Array,
    row: int,
    direction: int,
    steps: int,
    oldest: int,
    end: int,
    weight: float,
    items: Array,
    weights: Array,
    size: int,
) -> int:
    """Append the items of some `steps` from a `row`, among the rows from `oldest` to before `end`."""
    for step in range(steps):
        row = links[row, direction]
        if not oldest <= row < end:
            break
        items[size] = key[row] // N_CHANNELS
        weights[size] = weight / (step + 1)
        size += 1
    return size
