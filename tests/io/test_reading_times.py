from datetime import UTC, date, datetime

import polars as pl
import pytest
from shops import read

from nextpick.errors import InputError

DAY = datetime(2024, 5, 21)
MOMENT = datetime(2024, 5, 21, 15, 30)
EPOCH = 1_716_305_400


def log_of(times):
    return pl.DataFrame({"time": times}).with_columns(user=1, item=2)


def times_of(times, **columns):
    events = read(log_of(times), **columns).events
    assert events.schema["time"] == pl.Datetime("ms")
    return events["time"].to_list()


@pytest.mark.parametrize(
    "value",
    [
        *(EPOCH * 1000**power for power in range(4)),
        float(EPOCH),
        str(EPOCH),
        20240521153000,
        45433.6458333,
        "2024-05-21T15:30:00",
        "2024-05-21 15:30",
        "2024-05-21T15:30:00.000Z",
        "2024-05-21 17:30:00 +0200",
        "2024-05-21T10:00-05:30",
        "2024-05-21 15:30:00 UTC",
        "2024/5/21 15:30",
        "21.05.2024 15:30",
        "5/21/2024 3:30:00 PM",
        "May 21st, 2024 3:30pm",
        "Tue, 21 May 2024 15:30:00 GMT",
        pl.Series([MOMENT.replace(tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
    ],
)
def test_one_moment(value):
    assert times_of(value if isinstance(value, pl.Series) else [value]) == [MOMENT]


@pytest.mark.parametrize("value", [20240521, "20240521", 20240521.0, "21-May-24", "2024-05-21", date(2024, 5, 21)])
def test_one_day(value):
    assert times_of([value]) == [DAY]


def test_files_that_spell_times_differently():
    logs = [log_of([value]) for value in (MOMENT, EPOCH, EPOCH * 1000, "21/05/2024 15:30", MOMENT.replace(tzinfo=UTC))]
    assert read(logs).events["time"].to_list() == [MOMENT] * 5


def test_day_and_month_are_settled_by_the_column_or_the_user():
    with pytest.raises(InputError, match=r"(?s)--time-format %d/%m/%Y.*--time-format %m/%d/%Y"):
        times_of(["01/02/2024", "03/02/2024"])
    assert times_of(["01/02/2024 08:00"], time_format="%d/%m/%Y") == [datetime(2024, 2, 1, 8)]
    assert times_of(["12/1/10 8:26", "12/13/10 9:00"])[0] == datetime(2010, 12, 1, 8, 26)
    reading = read([log_of(["01/02/2024"]), log_of(["13/02/2024"])])
    assert reading.events["time"][0] == datetime(2024, 2, 1)
    later = read(log_of(["01/03/2024", "2024-03-02"]), time_format=reading.spec.time_format).events
    assert later["time"].to_list() == [datetime(2024, 3, 1), datetime(2024, 3, 2)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2024-05-21", "soon"], "'soon' is not a time"),
        (["2024-02-30"], "'2024-02-30' is not a time"),
        (["13/01/2024", "01/13/2024"], "is not a time"),
        (["2024-05-21 15:30 EST"], "is not a time"),
        ([20241301], "20241301 is not a date"),
        ([1, 2, 3], "--order-col"),
    ],
)
def test_what_is_not_a_time(values, message):
    with pytest.raises(InputError, match=message):
        times_of(values)


def test_an_epoch_of_zero_is_missing():
    assert times_of([0, EPOCH]) == [MOMENT]
