"""Slice by slice and on disk, each operation gives what Polars gives for the whole table."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from cramped import cramp
from polars.testing import assert_frame_equal, assert_series_equal

from nextpick.runtime import long_tables, spill

SLICE = 20
NUMBERS = range(70)
TABLE = pl.DataFrame(
    {
        "row": NUMBERS,
        "small": [number % 7 for number in NUMBERS],
        "negative": [number % 7 - 3 for number in NUMBERS],
        "price": [None if number % 5 == 0 else number % 3 / 2 for number in NUMBERS],
        "text": [None if number % 9 == 0 else f"a text of some length {number % 4}" for number in NUMBERS],
        "time": [datetime(2024, 1, 1) + timedelta(number) for number in NUMBERS],
        "kind": pl.Series(["view", "buy"] * 35, dtype=pl.Enum(["view", "buy"])),
        "tags": [[number, 1] for number in NUMBERS],
    }
)


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    cramp(monkeypatch, rows=SLICE)


def test_every_type_comes_back_from_the_disk(monkeypatch):
    files = []
    on_disk = spill.on_disk
    monkeypatch.setattr(spill, "on_disk", lambda *arguments: files.append(arguments) or on_disk(*arguments))
    pieces = [TABLE[:3], TABLE[3:3], TABLE[3:41], TABLE[41:]]
    assert_frame_equal(long_tables.Shelf().stacked(pieces), TABLE)
    assert len(files) == 1


def test_changes_by_slices_keep_the_order():
    keep = TABLE["small"] > 3
    assert_frame_equal(long_tables.filtered(TABLE, keep), TABLE.filter(keep))
    assert_frame_equal(long_tables.rewritten(TABLE, lambda rows: rows.explode("tags")), TABLE.explode("tags"))
    assert_series_equal(long_tables.computed(TABLE["price"], lambda part: part * 2), TABLE["price"] * 2)
    assert_series_equal(long_tables.nulled(TABLE["small"], pl.Series([0, 6])), TABLE["small"].replace([0, 6], None))


@pytest.mark.parametrize("name", ["row", "small", "negative", "price", "text", "kind"])
def test_counts_add_up_across_slices(name):
    assert dict(long_tables.counted(TABLE[name]).rows()) == dict(TABLE[name].value_counts().rows())
    assert_series_equal(long_tables.distinct(TABLE[name]).sort(), TABLE[name].unique().sort())


def test_distinct_rows_across_slices():
    pairs = TABLE.select("text", "price")
    assert_frame_equal(long_tables.distinct(pairs), pairs.unique(), check_row_order=False)


def test_unlike_tables_are_joined_in_types_that_hold_both():
    tables = [pl.DataFrame({"a": [1]}), pl.DataFrame({"a": [0.5], "b": ["x"]}), pl.DataFrame(schema={"c": pl.Date})]
    assert long_tables.concatenated(tables).rows() == [(1.0, None, None), (0.5, "x", None)]
    assert long_tables.concatenated(tables[2:]).schema == {"c": pl.Date}


def test_a_sample_reaches_from_the_first_row_to_the_last():
    rows = long_tables.spread_sample(TABLE)["row"]
    assert (len(rows), rows.n_unique(), rows[0], rows[-1]) == (SLICE, SLICE, 0, 69)
