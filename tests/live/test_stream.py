"""A stream's counts against plain sums, as of any row and however the events were batched."""

import numpy as np
import pytest

from nextpick.data import stream as streams
from nextpick.data.stream import AFTER, Arrivals, Stream
from nextpick.kernels.arrays import Ragged
from nextpick.signals.common.stream_reading import counts

HALF_LIVES = 120_000 * 8.0 ** np.arange(6)
ITEMS = Ragged.of([range(12)])


def arrivals(user, item, time):
    size = len(item)
    columns = (np.array(user, np.int64), np.array(item, np.int32), np.zeros(size, np.int8), np.array(time, np.int64))
    return Arrivals(*columns, np.ones(size, np.float32))


def empty():
    return Stream.starting(0, np.zeros(2, np.int64), np.ones(1, np.float32))


def some(size, seed=0):
    random = np.random.default_rng(seed)
    times = np.arange(size) * 5000 - random.integers(600_000, size=size) * (random.random(size) < 0.1)
    return arrivals(random.integers(50, size=size), random.zipf(1.5, size) % 12, times)


def read(stream, as_of):
    return counts(stream, np.array([as_of]), ITEMS, 0)


@pytest.mark.parametrize("as_of", [1, 17, 640, 2000])
def test_counts_are_decayed_sums_of_the_earlier_rows_alone(as_of):
    events = some(2000)
    stream = empty().after(events)
    clock = stream.rows.clock[:as_of]
    ages = clock[-1] - np.minimum(events.time[:as_of], clock)
    weights = 0.5 ** (ages / HALF_LIVES[:, None])
    expected = np.array([weights[:, events.item[:as_of] == item].sum(axis=1) for item in range(12)]).T
    np.testing.assert_allclose(read(stream, as_of)[:-1], expected, rtol=1e-3, atol=1e-6)


def test_batches_and_compaction_change_nothing_and_an_earlier_holder_sees_no_later_row(monkeypatch):
    monkeypatch.setattr(streams, "REACH", 100)
    events = some(3000)
    whole = empty().after(events)
    stream = empty()
    for start in range(0, 3000, 70):
        earlier, as_it_was = stream, read(stream, stream.size)
        stream = stream.after(Arrivals(*(column[start : start + 70] for column in events)))
        np.testing.assert_array_equal(read(earlier, earlier.size), as_it_was)
        stream = stream.compacted() if stream.size > 300 else stream
    assert stream.size < 400
    np.testing.assert_array_equal(read(stream, stream.size), read(whole, 3000))


def test_one_users_wild_dates_move_no_clock():
    stream = empty().after(some(500))
    later = stream.after(arrivals([999] * 200, [3] * 200, [10**12] * 200))
    assert later.clock - stream.clock < 60_000


def test_steps_link_only_one_users_events_within_an_hour():
    hour = 3_600_000
    stream = empty().after(arrivals([1, 1 + 2**18, 1, 1], [0, 1, 2, 3], [0, 1, hour, 2 * hour + 1]))
    assert stream.rows.links[:4, AFTER].tolist() == [2, -1, -1, -1]
