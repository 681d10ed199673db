import numpy as np
import polars as pl
import pytest
from cramped import cramp
from logs import Event, histories_of

from nextpick.data import sorting
from nextpick.data.encoding import begun, continued, encode_returns
from nextpick.data.ids import Ids
from nextpick.data.log import Log
from nextpick.data.returns import RETURNED
from nextpick.data.schema import Schema
from nextpick.data.sorting import Bucketed, by_partitions

SCHEMA = Schema()
USERS = Ids(pl.Series(range(30)))
ITEMS = Ids(pl.Series(range(4)))
ROWS = [tuple(row) for row in np.random.default_rng(0).integers(0, [29, 3, 4], (120, 3)).tolist()]  # user, time, item


@pytest.fixture(autouse=True, params=["whole", "in partitions"])
def size(request, monkeypatch):
    if request.param == "in partitions":
        cramp(monkeypatch, rows=50)
        monkeypatch.setattr(sorting, "_BUCKETS", 8)  # so that users share a bucket


def frame_of(rows):
    return pl.DataFrame(rows, ["user", "time", "item"], orient="row").cast({"time": pl.Datetime("ms")})


def with_rows(step, stored, rows, returns=None, settled=None):
    return by_partitions(step, stored, settled, Bucketed.of(frame_of(rows), SCHEMA, USERS, ITEMS), returns, SCHEMA)


def histories_from(rows):
    ordered = sorted(set(rows))
    return [[Event(item, time) for who, time, item in ordered if who == user] for user in range(len(USERS))]


def test_rows_in_any_order_become_sorted_histories():
    result = with_rows(begun, Log.empty(len(USERS)), ROWS)
    assert histories_of(result.log) == histories_from(ROWS)
    assert result.merged == len(ROWS) - len(set(ROWS)) > 0
    assert result.log.values["quantity"].tolist() == [ROWS.count(row) for row in sorted(set(ROWS))]


def test_an_overlapping_file_adds_only_its_new_rows():
    rows = list(dict.fromkeys(ROWS))
    stored = with_rows(begun, Log.empty(len(USERS)), rows[:70]).log
    result = with_rows(continued, stored, rows[50:])
    assert histories_of(result.log) == histories_from(rows)
    assert (result.known, result.merged, result.settled) == (20, 0, None)


def test_a_return_reaches_its_user_and_holds_when_the_file_comes_again():
    rows = [*dict.fromkeys(ROWS), (29, 1, 2)]
    frame = frame_of([(29, 5, 2)]).with_columns(event=pl.lit(RETURNED, pl.Int8))
    returns = encode_returns(frame, SCHEMA, np.array([29], np.int32), np.array([2], np.int32))
    first = with_rows(begun, Log.empty(len(USERS)), rows, returns)
    assert histories_of(first.log) == histories_from(ROWS)
    assert first.returned == 1
    again = with_rows(continued, first.log, rows, returns, first.settled)
    assert histories_of(again.log) == histories_from(ROWS)
    assert (again.known, again.returned) == (len(rows), 0)
