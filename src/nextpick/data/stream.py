"""Everyone's latest events in the order of their arrival, with counts that can be read as of any row.

Training and serving fill a stream by the same kernel. Rows are only ever added, so a query that reads it as of its own
row sees nothing later, in whatever order queries are asked.
"""

from typing import NamedTuple

import numpy as np

from nextpick.data.durations import HOUR
from nextpick.data.schema import ROLES
from nextpick.kernels.arrays import Array, helper, kernel
from nextpick.runtime import spill

CHANNELS = (*ROLES, "shown")  # an item's events are counted apart for each
SHOWN = CHANNELS.index("shown")
N_CHANNELS = len(CHANNELS)
HALF_LIVES = ("2min", "16min", "2h", "17h", "6d", "46d")  # rounded; each is eight times the one before
N_HALF_LIVES = len(HALF_LIVES)
REACH = 2**18  # rows; of those further back, only each item's latest is read
UNSEEN = np.iinfo(np.int32).max  # the first row of an item that has none yet

# The columns of `Stream.links`, with -1 for none.
EARLIER = 0  # the row before, of the same item and channel
_JUMP = 1  # a row further back on that chain, by which it is searched in logarithmic time (Myers, 1983)
BEFORE = 2  # the user's step before, in the same visit
AFTER = 3
_SAME_BUCKET = 4  # the row before whose user has the same hash
_LINKS = 5

_LONGEST_HALF_LIFE = 120_000 * 8.0 ** (N_HALF_LIVES - 1)
_BUCKETS = 2**18
_VOTERS = 15  # the clock is the median time of so many latest users, so that no few can move it
_NOBODY = np.iinfo(np.int64).min


class Arrivals(NamedTuple):
    """Events as a stream takes them.

    Attributes:
        user: int64. Any numbers that tell the users apart.
        item: int32 codes.
        channel: int8 positions in `CHANNELS`.
        time: int64 milliseconds.
        weight: float32. An impression counts by the attention that its position gets.
    """

    user: Array
    item: Array
    channel: Array
    time: Array
    weight: Array


class Rows(NamedTuple):
    """What is kept of each event.

    Attributes:
        key: Its item code times `N_CHANNELS`, plus its channel.
        user: As it arrived.
        time: As it arrived.
        clock: The stream's time once it had arrived. It never falls.
        depth: How many rows its key had before.
        counts: [rows, half-lives]. Its key's decayed counts at that clock.
        links: [rows, _LINKS].
    """

    key: Array
    user: Array
    time: Array
    clock: Array
    depth: Array
    counts: Array
    links: Array


class Items(NamedTuple):
    """What is kept by item code.

    Attributes:
        latest: [items, channels]. The latest row, or -1.
        first_row: -1 for an item that is older than the stream, and `UNSEEN` for one that is yet to come.
        first_time: When it first came.
        newest: Not by code: the codes of the items that have come, in that order.
    """

    latest: Array
    first_row: Array
    first_time: Array
    newest: Array


class Stream(NamedTuple):
    """The arrays have room beyond `size`. `after` adds to them in place, which changes nothing for an earlier holder.

    Attributes:
        rows: By event.
        items: By item.
        buckets: By a hash of the user, the latest row that is no impression.
        voters: [_VOTERS, 2]. The latest users and their times, oldest first.
        attention: By position in a shown list, how likely it is looked at beside the best position.
        size: How many rows it has.
        n_newest: How many entries of `items.newest` it has.
        clock: Its time now.
    """

    rows: Rows
    items: Items
    buckets: Array
    voters: Array
    attention: Array
    size: int
    n_newest: int
    clock: int

    @classmethod
    def starting(cls, clock: int, first_times: Array, attention: Array) -> "Stream":
        """An empty one at a `clock`. Items whose `first_times` are before that are not new. See the class."""
        count = len(first_times)
        first_row = np.where(first_times < clock, -1, UNSEEN).astype(np.int32)
        items = Items(np.full((count, N_CHANNELS), -1, np.int32), first_row, first_times, np.zeros(count, np.int32))
        rows = Rows(
            key=np.zeros(0, np.int32),
            user=np.zeros(0, np.int64),
            time=np.zeros(0, np.int64),
            clock=np.zeros(0, np.int64),
            depth=np.zeros(0, np.int64),
            counts=np.zeros((0, N_HALF_LIVES), np.float32),
            links=np.zeros((0, _LINKS), np.int32),
        )
        voters = np.tile([_NOBODY, clock], (_VOTERS, 1))
        return cls(rows, items, np.full(_BUCKETS, -1, np.int32), voters, attention, 0, 0, clock)

    def after(self, events: Arrivals) -> "Stream":
        """With further `events`. Only the latest stream of a line may be given more."""
        size = self.size + len(events.item)
        stream = self.with_room(size, int(events.item.max(initial=-1)) + 1)
        n_newest, clock = _observe(*stream[:4], stream.size, stream.n_newest, stream.clock, events)
        return stream._replace(size=size, n_newest=n_newest, clock=clock)

    def with_room(self, size: int, n_items: int) -> "Stream":
        """Itself if it has room for `size` rows and `n_items`, or else a copy that has."""
        if size <= len(self.rows.key) and n_items <= len(self.items.first_row):
            return self
        rows = Rows(*(_grown(column, size, -1) for column in self.rows))
        items = Items(*(_grown(column, n_items, blank) for column, blank in zip(self.items, _BLANK_ITEM, strict=True)))
        return self._replace(rows=rows, items=items, buckets=self.buckets.copy(), voters=self.voters.copy())

    def compacted(self) -> "Stream":
        """A copy without the rows that no query as of now or later can read."""
        kept = np.arange(self.size) >= self.size - REACH
        kept[self.items.latest[self.items.latest >= 0]] = True
        kept_before = np.cumsum(kept, dtype=np.int32) - kept
        moved = np.append(np.where(kept, kept_before, -1), -1).astype(np.int32)
        rows = Rows(*(column[: self.size][kept] for column in self.rows))
        latest, first_row, first_time, newest = (column.copy() for column in self.items)
        has_come = newest[: self.n_newest]
        first_row[has_come] = kept_before[first_row[has_come]]
        return self._replace(
            rows=rows._replace(links=moved[rows.links]),
            items=Items(moved[latest], first_row, first_time, newest),
            buckets=moved[self.buckets],
            voters=self.voters.copy(),
            size=len(rows.key),
        )

    def attention_at(self, positions: Array) -> Array:
        """That of some `positions`. An unknown one is taken for the best."""
        places = np.nan_to_num(positions).clip(0, len(self.attention) - 1).astype(np.int64)
        return np.where(np.isnan(positions), np.float32(1), self.attention[places])


_BLANK_ITEM = (-1, UNSEEN, 0, 0)


def _grown(column: Array, least: int, blank: int) -> Array:
    """A copy. It grows by half at least, so that adding one at a time stays linear."""
    length = len(column) if least <= len(column) else max(least, len(column) * 3 // 2)
    grown = spill.empty(length * int(np.prod(column.shape[1:])), column.dtype).reshape(length, *column.shape[1:])
    grown[: len(column)] = column
    grown[len(column) :] = blank
    return grown


@helper
def latest_row(latest: Array, links: Array, item: int, channel: int, as_of: int) -> int:
    """The last row before `as_of` of an `item` and a `channel`, or -1, by a stream's `latest` and `links`."""
    if item >= len(latest):
        return -1
    row = int(latest[item, channel])
    while row >= as_of:
        row = links[row, _JUMP] if links[row, _JUMP] >= as_of else links[row, EARLIER]
    return row


@helper
def add_decayed(totals: Array, counts: Array, age: int) -> None:
    """Add to the `totals` what is left of the `counts`, by half-life, after an `age` in milliseconds."""
    left = np.exp2(-age / _LONGEST_HALF_LIFE)
    for scale in range(N_HALF_LIVES - 1, -1, -1):
        totals[scale] += counts[scale] * left
        left = left**8 if left > 1e-3 else 0.0


@kernel
def _observe(
    rows: Rows, items: Items, buckets: Array, voters: Array, size: int, n_newest: int, clock: int, events: Arrivals
) -> tuple[int, int]:
    """Returns the new `n_newest` and `clock`."""
    weights = np.empty(N_HALF_LIVES, np.float32)
    for at in range(len(events.item)):
        row = size + at
        user = events.user[at]
        item = events.item[at]
        channel = events.channel[at]
        clock = _voted(voters, user, events.time[at], clock)
        rows.key[row] = item * N_CHANNELS + channel
        rows.user[row] = user
        rows.time[row] = events.time[at]
        rows.clock[row] = clock
        rows.counts[row] = 0
        weights[:] = events.weight[at]
        add_decayed(rows.counts[row], weights, max(clock - events.time[at], 0))  # a late event has faded already

        earlier = items.latest[item, channel]
        _chain(rows.links, rows.depth, row, earlier)
        if earlier >= 0:
            add_decayed(rows.counts[row], rows.counts[earlier], clock - rows.clock[earlier])
        if channel != SHOWN:
            _link_steps(rows.links, rows.user, rows.time, buckets, row)
        if items.first_row[item] == UNSEEN:
            items.first_time[item] = clock
            items.first_row[item] = row
            items.newest[n_newest] = item
            n_newest += 1
        items.latest[item, channel] = row  # last, since other threads may be reading
    return n_newest, clock


@helper
def _voted(voters: Array, user: int, time: int, clock: int) -> int:
    """The clock once a `user` has been seen at a `time`: the earliest that most of the `voters` have not passed."""
    leaving = 0
    for at in range(_VOTERS):
        if voters[at, 0] == user:
            leaving = at
    for at in range(leaving, _VOTERS - 1):
        voters[at, 0] = voters[at + 1, 0]
        voters[at, 1] = voters[at + 1, 1]
    voters[-1, 0] = user
    voters[-1, 1] = time

    ahead = 0
    nearest = time
    for at in range(_VOTERS):  # one vote moves the median by one place at most
        if voters[at, 1] > clock:
            nearest = min(nearest, voters[at, 1]) if ahead else voters[at, 1]
            ahead += 1
    return nearest if 2 * ahead > _VOTERS else clock


@helper
def _chain(links: Array, depth: Array, row: int, earlier: int) -> None:
    links[row, EARLIER] = earlier
    links[row, _JUMP] = earlier
    depth[row] = depth[earlier] + 1 if earlier >= 0 else 0
    once = links[earlier, _JUMP] if earlier >= 0 else -1
    twice = links[once, _JUMP] if once >= 0 else -1
    if twice >= 0 and depth[earlier] - depth[once] == depth[once] - depth[twice]:
        links[row, _JUMP] = twice


@helper
def _link_steps(links: Array, user: Array, time: Array, buckets: Array, row: int) -> None:
    bucket = user[row] & (_BUCKETS - 1)
    oldest = max(row - REACH, 0)
    before = buckets[bucket]
    links[row, _SAME_BUCKET] = before
    buckets[bucket] = row
    while before >= oldest and user[before] != user[row]:
        before = links[before, _SAME_BUCKET]
    if before >= oldest and 0 < time[row] - time[before] <= HOUR:
        links[row, BEFORE] = before
        links[before, AFTER] = row
