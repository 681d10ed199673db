"""Columns of vectors, long columns of times, and the cells that are refused."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from nextpick.io.cells.ids import checked_ids
from nextpick.io.cells.numbers import to_attribute
from nextpick.io.cells.times import parse_times, with_time_of_day
from nextpick.io.cells.values import BadValue
from nextpick.io.cells.vectors import to_vectors
from nextpick.runtime import long_tables


@pytest.mark.parametrize(
    ("cells", "vectors"),
    [
        (["[0.5, -1]", "{2,25e-2}", "[1. 3.]", "[]", "NULL"], [[0.5, -1], [2, 0.25], [1, 3], None, None]),
        ([[0, 0, 1], [0, 1, 0]], [[0, 0, 1], [0, 1, 0]]),
        ([[3, 7], [7, 9]], None),  # the ids of tags
        ([[0.5, 1.0], [0.5, 1.0, 2.0]], None),
        (["[0.5]", "[1.5]"], None),
        (["[0.5, 1]", "[red, blue]"], None),
    ],
)
def test_lists_of_numbers_of_one_length_are_vectors(cells, vectors):
    found = to_vectors(pl.Series("look", cells))
    assert (None if found is None else found.to_list()) == vectors


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%Y%m%d%H"])
@pytest.mark.parametrize("days", [[*range(1, 29)], [1, 13, *[2] * 26]], ids=["many tell", "one row tells"])
def test_a_long_column_has_one_order_of_day_and_month(monkeypatch, spelling, days):
    monkeypatch.setattr(long_tables, "SLICE_ROWS", 5)
    times = [datetime(2024, 3, day, 9) for day in days]
    assert parse_times(pl.Series("time", [time.strftime(spelling) for time in times]))[0].to_list() == times


def test_a_column_with_one_word_among_its_numbers_stays_text():
    cells = [*map(str, range(1, 1500)), "one size"]
    assert to_attribute(pl.Series("size", cells)).to_list() == cells


@pytest.mark.parametrize(
    ("ids", "problem"), [([[1, 2]], "is not a single id"), ([timedelta(3)], "is a length of time")]
)
def test_what_cannot_be_an_id(ids, problem):
    with pytest.raises(BadValue, match=problem):
        checked_ids(pl.Series("item", ids))


@pytest.mark.parametrize("clock", ["25:00", "noon"])
def test_what_cannot_be_a_time_of_day(clock):
    dates = pl.Series("time", [datetime(2024, 3, 1)] * 2, pl.Datetime("ms"))
    with pytest.raises(BadValue, match="is not a time of day") as refusal:
        with_time_of_day(dates, pl.Series("clock", ["09:30", clock]))
    assert refusal.value.value == clock
