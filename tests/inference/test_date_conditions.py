"""Conditions on dates, however they are spelt and wherever they are given."""

import numpy as np
import polars as pl
import pytest
from servers import items, served
from shops import ITEMS, day, lists, name, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.data.attributes import Attributes
from nextpick.inference.conditions import passing

TIMES = pl.Series([day(29.75), day(30), day(30.75), day(31)])  # the 31st of January has two, at 00:00 and 18:00
SPELLINGS = ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M", "%d.%m.%Y %H:%M"]
COLUMNS = [TIMES, TIMES.dt.epoch("s"), *map(TIMES.dt.to_string, SPELLINGS)]
EVENTS = purchases().events
CATALOGUE = pl.DataFrame({"item": map(name, range(ITEMS)), "released": [day(at).date() for at in range(ITEMS)]})
CUSTOMERS = pl.DataFrame({"user": [f"u{at:04}" for at in range(100)], "joined": [day(at + 0.5) for at in range(100)]})
LATEST = {name(37), name(38), name(39)}


def passes(condition, values):
    """The rows that pass. The last is beyond the table, and so has no value."""
    attributes = Attributes(pl.DataFrame({"added": values}), np.ones(len(values), bool))
    return np.flatnonzero(passing(condition, attributes, len(values) + 1)).tolist()


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("added<2024-01-31", [0]),
        ("added<=2024-01-31", [0, 1, 2]),
        ("added=2024-01-31", [1, 2]),
        ("added>=2024-01-31", [1, 2, 3]),
        ("added>2024-01-31", [3]),
        ("added!=2024-01-31", [0, 3, 4]),
        ("added=2024-01-30|1 Feb 2024", [0, 3]),
        ("added>2024-01-31 00:00", [2, 3]),
        ("added=2024-01-31T19:00:00+01:00", [2]),
    ],
)
def test_a_day_is_covered_whole_in_any_spelling(condition, rows):
    assert [passes(condition, column) for column in COLUMNS] == [rows] * len(COLUMNS)


def test_the_column_settles_a_values_day_and_month():
    assert passes("added=01/02/2024", ["31/01/2024", "01/02/2024", "02/01/2024", None]) == [1]


def test_a_column_with_no_value_passes_only_unequal():
    empty = pl.Series([None], dtype=pl.String)
    assert (passes("added>2024-01-31", empty), passes("added!=2024-01-31", empty)) == ([], [0, 1])


def test_dates_among_other_texts_are_still_matched_as_text():
    assert [passes(f"added={value}", ["2024-01-31", "soon"]) for value in ("2024-01-31", "soon")] == [[0], [1]]


@pytest.mark.parametrize(
    ("condition", "values", "message"),
    [
        ("added>2024-01-31", ["2024-01-31", "soon"], "'added' holds 'soon', which is not a date"),
        ("added>2024-01-31", [9.99], "'added' holds 9.99, which is not a date"),
        ("added>2024-01-31", ["01/02/2024"], "'01/02/2024', which does not tell the day from the month"),
        ("added!=2024-02-31", ["2024-01-31"], "'2024-02-31' is not clearly a date"),
        ("added>01/02/2024", ["2024-01-31"], "'01/02/2024' is not clearly a date"),
        ("added>2024", ["2024-01-31"], "'added' holds dates, so > needs one like"),
        ("added>2024-01-01|2024-02-01", ["2024-01-31"], "> needs one date"),
    ],
)
def test_what_is_no_date_is_refused(condition, values, message):
    with pytest.raises(InputError, match=f"where has .*{message}"):
        passes(condition, values)


@pytest.fixture(scope="module")
def model():
    return Recommender("purchase", recipe=quick(rankers={})).fit(EVENTS, CATALOGUE, CUSTOMERS)


def test_a_users_date_is_kept_for_rules(model):
    assert set(model.audience([name(1)], who="joined<=2024-01-03")["user"]) == {"u0000", "u0001", "u0002"}
    recs = model.recommend(["u0001", "u0002"], k=ITEMS, eligible="released>=2024-02-07 if joined>2024-01-02")
    assert {user: LATEST & set(own) for user, own in lists(recs).items()} == {"u0001": set(), "u0002": LATEST}


def test_a_date_of_creation_is_an_attribute_too():
    tables = CATALOGUE.rename({"released": "Created_At"}), CUSTOMERS.rename({"joined": "created_at"})
    model = Recommender("purchase", recipe=quick(rankers={})).fit(EVENTS, *tables)
    assert model.audience([name(1)], who="created_at=2024-01-03")["user"].to_list() == ["u0002"]
    assert set(model.recommend(["u0001"], where="created_at>=2024-02-07")["item"]) == LATEST


def test_a_date_that_no_item_passes_is_told_the_range(model):
    with pytest.raises(InputError, match="'released' run from 2024-01-01 to 2024-02-09"):
        model.recommend(where="released>2025-01-01")


def test_a_workbooks_dates_hold_in_a_config_and_over_http(tmp_path):
    CATALOGUE.write_excel(tmp_path / "items.xlsx")
    Recommender("purchase", recipe=quick(rankers={})).fit(EVENTS, tmp_path / "items.xlsx").save(tmp_path / "model")
    (tmp_path / "shop.toml").write_text('where = ["released>=2024-02-07"]')
    out = tmp_path / "lists.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["recommend", str(tmp_path / "model"), "--config", str(tmp_path / "shop.toml"), "--out", str(out)])
    assert set(pl.read_csv(out)["item"]) == LATEST
    client, _ = served(tmp_path / "model")
    assert set(items(client.post("/recommend", json={"user": "u0001", "where": ["released>=2024-02-07"]}))) == LATEST
