from datetime import datetime

import numpy as np
import polars as pl
import pytest

from nextpick.data.attribute_rows import typed_like
from nextpick.data.attributes import RAREST, Attributes
from nextpick.data.durations import DAY
from nextpick.data.ids import Ids
from nextpick.errors import InputError

CATALOGUE = pl.DataFrame(
    {
        "title": ["Red mug", "Blue mug", "Tea towel", "Oak tray"],
        "price": [4.0, float("inf"), None, 9.0],
        "brand_id": [20, 10, 20, None],
    }
)


def of_items(table):
    return Attributes.of_items(table, np.ones(len(table), bool))


def test_numbers_categories_and_names_are_told_apart():
    items = of_items(CATALOGUE)
    assert (items.numeric, items.coarse, items.title_column) == (("price",), ("brand_id",), "title")
    traits = items.traits(np.array([0, 1, 3, -1]), now=0)
    np.testing.assert_equal(traits, {"price": [4, np.nan, 9, np.nan], "brand_id": [1, 0, np.nan, np.nan]})


def test_a_column_that_only_renames_another_is_no_second_category():
    table = pl.DataFrame({"aisle": ["tea", "tea", "jam", "jam"], "aisle_id": [1, 1, 2, 2], "size": list("abab")})
    assert list(of_items(table).vocabularies) == ["aisle", "size"]


def test_tags_give_the_broadest_and_the_narrowest_that_is_shared():
    items = of_items(pl.DataFrame({"tags": ["wine|red", "red|wine|rare", "wine", "beer", "beer|wine"]}))
    named = {name: ids.decode(items.categories[name][:-1]).to_list() for name, ids in items.vocabularies.items()}
    assert named == {
        "tags": ["wine", "wine", "wine", "beer", "wine"],
        "tags" + RAREST: ["red", "red", "wine", "beer", "beer"],
    }


@pytest.mark.parametrize(
    ("listing", "prices", "listed"), [(True, [5, 6, 9, 7], True), (False, [4, 6, 9, 7], False)], ids=["table", "log"]
)
def test_a_catalogue_replaces_values_and_other_rows_fill_gaps(listing, prices, listed):
    rows = pl.DataFrame({"item": ["a", "c", "e"], "price": [5.0, 6.0, 7.0], "brand_id": [20, 20, 5]})
    items = of_items(CATALOGUE).with_rows(rows, "item", Ids(pl.Series(list("abcde"))), listing)
    assert items.numbers["price"][[0, 2, 3, 4]].tolist() == prices
    assert items.listed[4] == listed
    assert items.categories["brand_id"].tolist() == [1, 0, 1, -1, 2, -1]  # no code moves


def test_dated_traits_are_those_from_before_the_moment():
    times = [datetime(1970, 1, day) for day in (2, 4, 3)]
    table = pl.DataFrame({"user": [0, 0, 1], "time": times, "income": [10.0, 20.0, 30.0]})
    users = Attributes.of_users(table.cast({"time": pl.Datetime("ms")}), np.ones(2, bool))
    traits = users.traits(np.array([0, 0, 0, 1, 1, -1]), now=np.array([1, 3, 4, 2, 3, 9]) * DAY)
    np.testing.assert_equal(traits["income"], [np.nan, 10, 20, np.nan, 30, np.nan])


def test_users_names_are_not_kept_nor_a_value_that_only_an_erased_user_had():
    table = pl.DataFrame({"name": ["Ann", "Bo", "Cy", "Di"], "town": ["Ayr", "Ayr", "Ely", "Ayr"]})
    users = Attributes.of_users(table, np.ones(4, bool)).only(np.array([True, True, False, True]))
    assert users.table.to_dict(as_series=False) == {"town": ["Ayr", "Ayr", "Ayr"]}
    assert "Ely" not in users.vocabularies["town"].values


def test_a_value_that_does_not_fit_the_stored_type_is_refused():
    with pytest.raises(InputError, match="'price' held Float64 at fitting, but here it has 'free'"):
        typed_like(pl.Series("price", ["3", "free"]), CATALOGUE["price"])
    vectors = pl.Series("look", [[1.0, 2.0]], pl.Array(pl.Float32, 2))
    with pytest.raises(InputError, match="held vectors of 2 numbers at fitting, but here it has vectors of 3"):
        typed_like(pl.Series("look", [[1.0, 2.0, 3.0]], pl.Array(pl.Float32, 3)), vectors)
    assert typed_like(pl.Series("look", [None]), vectors).dtype == vectors.dtype
    assert typed_like(vectors, pl.Series(["[7]"])).to_list() == ["[1,2]"]


def test_a_later_row_of_a_user_keeps_the_values_that_it_lacks():
    times = pl.Series([DAY] * 3).cast(pl.Datetime("ms"))
    town = pl.Series(["Ayr", "Ely", "Ely"], dtype=pl.Enum(["Ayr", "Ely"]))
    table = pl.DataFrame({"user": np.arange(3, dtype=np.int32), "time": times, "income": [10.0, 20, 30], "town": town})
    rows = pl.DataFrame({"user": ["a"], "time": [datetime(1970, 1, 5)], "town": ["Rye"]})
    users = Attributes.of_users(table, np.ones(3, bool)).with_rows(rows, "user", Ids(pl.Series(list("abc"))))
    assert users.table.filter(user=0).select("income", "town").rows() == [(10, "Ayr"), (10, "Rye")]
