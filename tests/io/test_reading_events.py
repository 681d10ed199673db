from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from nextpick.data.columns import Columns
from nextpick.errors import InputError
from nextpick.io.logs.cleaning import Purpose
from nextpick.io.logs.events import read_events

SHOP = pl.DataFrame(
    {
        "InvoiceNo": ["1", "2", "C3", "4", None, "6"],
        "StockCode": ["007", "7", "007", " ", "7", "7"],
        "Quantity": [2, 1, -2, 1, 0, None],
        "InvoiceDate": ["2024-05-01"] * 6,
        "CustomerID": [17850.0, float("nan"), 17850.0, 12.0, 12.0, 12.0],
        "Weekday": ["3"] * 6,
    }
)


def test_usual_names_guests_and_returns():
    reading = read_events(SHOP, Columns())
    events, columns = reading.events, reading.columns
    assert columns == Columns(
        user="CustomerID", item="StockCode", time="InvoiceDate", basket="InvoiceNo", quantity="Quantity"
    )
    assert events.drop("time").rows() == [(17850, "007", "1", 2), (12, "7", None, 0), (12, "7", "6", None)]
    assert events.schema["quantity"] == pl.Float32
    left_out = {"with no user (guests)": 1, "with no item": 1, "with a negative quantity (returns)": 1}
    assert reading.account.left_out == left_out
    assert reading.account.unused_columns == ["Weekday"]


def test_row_order_and_files_do_not_matter():
    pieces = [SHOP[3:].reverse(), SHOP[:3].rename({"CustomerID": "user"}).select(pl.all().name.to_uppercase())]
    assert_frame_equal(
        read_events(pieces, Columns()).events, read_events(SHOP, Columns()).events, check_row_order=False
    )


def test_two_columns_that_fit():
    log = SHOP.with_columns(session_id=1)
    with pytest.raises(InputError, match=r"'CustomerID' and 'session_id'.*--user-col"):
        read_events(log, Columns())
    events = read_events(log.with_columns(user=5), Columns(user="session_id", features=["user"])).events
    assert events.select("user", "other_user").unique().rows() == [(1, 5)]


def test_missing_columns():
    with pytest.raises(InputError, match=r"no column 'kind' \(--event-col\)"):
        read_events(SHOP, Columns(event="kind"))
    with pytest.raises(InputError, match=r"--time-col.*--order-col"):
        read_events(SHOP.drop("InvoiceDate"), Columns())


def test_order_in_place_of_time():
    log = pl.DataFrame({"user": [1, 1], "item": [2, 3], "order_number": ["1", "2.0"]})
    reading = read_events(log, Columns())
    events, columns = reading.events, reading.columns
    assert (events["order"].to_list(), events.schema["order"], columns.time) == ([1, 2], pl.Int64, None)
    assert "time" not in read_events(log.with_columns(time=1), Columns(order="order_number")).events.columns
    with pytest.raises(InputError, match="not a whole number"):
        read_events(log.with_columns(order_number=1.5), Columns())


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_event_names_and_missing_marks(dtype):
    log = pl.DataFrame(
        {"user": ["a", "a", "a", "a", "a", " "], "event": ["click", "click", " Click ", "cart", "", "cart"]}
    )
    events = read_events(log.cast(dtype).with_columns(item=1, time=20240501), Columns()).events
    assert events["event"].to_list() == ["click", "click", "click", "cart"]


def test_type_is_the_event_only_where_it_looks_like_one():
    assert read_events(SHOP.with_columns(type=pl.lit("mug")), Columns()).columns.event is None
    nested = pl.DataFrame({"session": [1], "events": [[{"aid": 5, "ts": 1_714_521_600_000, "type": 0}]]})
    assert read_events(nested, Columns()).events.rows() == [(1, 5, datetime(2024, 5, 1), "0")]


def test_history_under_either_names_or_empty():
    columns = read_events(SHOP, Columns()).columns
    canonical = pl.DataFrame({"user": ["a"], "item": ["7"], "time": ["2024-05-02"]})
    stored = canonical.rename({"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"})
    for history in (canonical, stored):
        assert read_events(history, columns, Purpose("history")).events.rows() == [("a", "7", datetime(2024, 5, 2))]
    for empty in (pl.DataFrame(), canonical.clear(), canonical.with_columns(user=None)):
        assert read_events(empty, columns, Purpose("history")).events.shape == (0, 3)
        with pytest.raises(InputError, match="needs a row for each event"):
            read_events(empty, Columns())


def test_a_clean_frame_keeps_its_ids_and_repeated_rows():
    log = pl.DataFrame({"user": [1, 1], "item": [2, 2], "time": [datetime(2024, 5, 1)] * 2})
    log = log.cast({"user": pl.UInt32, "item": pl.Int16, "time": pl.Datetime("ms")})
    assert_frame_equal(read_events(log, Columns()).events, log)
