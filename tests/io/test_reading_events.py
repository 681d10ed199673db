from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import prepare, read

from nextpick.errors import InputError
from nextpick.io.logs.readings import Purpose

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
    reading = read(SHOP)
    events = reading.events
    roles = [reading.spec.column(role) for role in ("user", "item", "time", "basket", "quantity")]
    assert roles == ["CustomerID", "StockCode", "InvoiceDate", "InvoiceNo", "Quantity"]
    assert events.drop("time").rows() == [(17850, "007", "1", 2), (12, "7", None, 0), (12, "7", "6", None)]
    assert events.schema["quantity"] == pl.Float32
    left_out = {"with no user (guests)": 1, "with no item": 1, "with a negative quantity (returns)": 1}
    assert reading.account.left_out == left_out
    assert reading.account.unused_columns == ["Weekday"]


def test_row_order_and_files_do_not_matter():
    pieces = [SHOP[3:].reverse(), SHOP[:3].rename({"CustomerID": "user"}).select(pl.all().name.to_uppercase())]
    assert_frame_equal(read(pieces).events, read(SHOP).events, check_row_order=False)


def test_two_columns_that_fit():
    assert read(SHOP.with_columns(session_id=1)).spec.user_col == "CustomerID"
    log = SHOP.with_columns(member_id=1)
    with pytest.raises(InputError, match=r"(?s)'CustomerID' .* and 'member_id'.*--user-col"):
        read(log)
    events = read(log.with_columns(user=5), user_col="member_id", features=["user"]).events
    assert events.select("user", "other_user").unique().rows() == [(1, 5)]


def test_missing_columns():
    with pytest.raises(InputError, match=r"no column 'kind' \(--event-col\)"):
        read(SHOP, event_col="kind")
    with pytest.raises(InputError, match=r"--time-col.*--order-col"):
        read(SHOP.drop("InvoiceDate"))


def test_order_in_place_of_time():
    log = pl.DataFrame({"user": [1, 1], "item": [2, 3], "order_number": ["1", "2.0"]})
    reading = read(log)
    events, columns = reading.events, reading.spec
    assert (events["order"].to_list(), events.schema["order"], columns.time_col) == ([1, 2], pl.Int64, None)
    assert "time" not in read(log.with_columns(time=1), order_col="order_number").events.columns
    with pytest.raises(InputError, match="not a whole number"):
        read(log.with_columns(order_number=1.5))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_event_names_and_missing_marks(dtype):
    log = pl.DataFrame(
        {"user": ["a", "a", "a", "a", "a", " "], "event": ["click", "click", " Click ", "cart", "", "cart"]}
    )
    events = read(log.cast(dtype).with_columns(item=1, time=20240501)).events
    assert events["event"].to_list() == ["click", "click", "click", "cart"]


def test_type_is_the_event_only_where_it_looks_like_one():
    assert read(SHOP.with_columns(type=pl.lit("mug"))).spec.event_col is None
    nested = pl.DataFrame({"session": [1], "events": [[{"aid": 5, "ts": 1_714_521_600_000, "type": "clicks"}]]})
    assert read(nested).events.rows() == [(1, 5, datetime(2024, 5, 1), "clicks")]


def test_history_under_either_names_or_empty():
    continuing = Purpose("history", prepare(SHOP, "session")[1])
    canonical = pl.DataFrame({"user": ["a"], "item": ["7"], "time": ["2024-05-02"]})
    stored = canonical.rename({"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"})
    for history in (canonical, stored):
        assert read(history, continuing).events.rows() == [("a", "7", datetime(2024, 5, 2))]
    for empty in (pl.DataFrame(), canonical.clear(), canonical.with_columns(user=None)):
        assert read(empty, continuing).events.shape == (0, 3)
        with pytest.raises(InputError, match="needs a row for each event"):
            prepare(empty, "purchase")


def test_a_clean_frame_keeps_its_ids_and_repeated_rows():
    log = pl.DataFrame({"user": [1, 1], "item": [2, 2], "time": [datetime(2024, 5, 1)] * 2})
    log = log.cast({"user": pl.UInt32, "item": pl.Int16, "time": pl.Datetime("ms")})
    assert_frame_equal(read(log).events, log)
