from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import baskets, log_of

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY, MONDAY
from nextpick.data.ids import Ids
from nextpick.data.periods import adoptions, count_adoptions, last_held
from nextpick.data.schema import Period, Schema
from nextpick.kernels.arrays import Ragged

SCHEMA = Schema(period=Period(length="1d"))
# By period. The first user has no rows in period 2, and the second starts there.
HELD = [{0: [0], 1: [0, 1], 3: [0, 1]}, {2: [2], 3: [1, 2]}]
OBSERVED = Ragged.of(map(list, HELD))


@pytest.fixture(scope="module")
def log():
    log = log_of(list(map(baskets, HELD)))
    return replace(log, step=(log.time // DAY).astype(np.int32))


@pytest.mark.parametrize(
    ("length", "moment", "start"),
    [("1mo", "2024-02-29T23:59", "2024-02-01"), ("1q", "1969-12-31", "1969-10-01"), ("1w", "2024-03-03", "2024-02-26")],
)
def test_a_moment_falls_in_its_calendar_period(length, moment, start):
    period = Period(length=length, origin=MONDAY)
    time = np.array([moment], "datetime64[ms]").astype(np.int64)
    assert period.start(period.index(time)).astype("datetime64[ms]")[0] == np.datetime64(start)


def test_a_missing_period_is_empty_unless_presence_says_that_it_is_unknown(log):
    history = log.where(log.step < 3)
    next_period = np.array([3, 3])
    assert last_held(history, SCHEMA, None, next_period).to_lists() == [[], [2]]
    assert last_held(history, SCHEMA, Ragged.of([[0, 1], [2]]), next_period).to_lists() == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("presence", "adopted", "chances"),
    [
        (None, [[0, 1, 0], [0, 0, 0], [1, 2, 0]], [[0, 1, 1], [0, 0, 1], [2, 2, 1]]),
        (OBSERVED, [[0, 1, 0], [0, 0, 0], [0, 1, 0]], [[0, 1, 1], [0, 0, 0], [1, 1, 0]]),
    ],
)
def test_adoptions_need_two_known_periods_in_a_row(log, monkeypatch, presence, adopted, chances):
    found = adoptions(log, SCHEMA, presence, now=4 * DAY)
    assert found.first_period == 1
    assert [counts.tolist() for counts in found.by_period(3)] == [adopted, chances]

    monkeypatch.setattr("nextpick.data.log.PARTITION_EVENTS", 1)
    assert len(log.partitions) == 2
    blank = Attributes(pl.DataFrame(), np.zeros(0, bool))
    data = Dataset(SCHEMA, Ids(pl.Series([0, 1])), Ids(pl.Series([0, 1, 2])), log, blank, blank, presence)
    counts = count_adoptions(data, 4 * DAY, np.arange(3))
    assert (counts.first_period, counts.adopted.tolist(), counts.chances.tolist()) == (1, adopted, chances)


def test_the_period_of_now_is_not_counted(log):
    assert adoptions(log, SCHEMA, None, now=3 * DAY + 1).item.tolist() == [1]
