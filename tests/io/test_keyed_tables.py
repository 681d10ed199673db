"""Tables of items and of users: which column has the ids, and users' attributes through time."""

import polars as pl
import pytest

from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.io.keyed_tables import read_keyed
from nextpick.io.logs.user_attribute_changes import changes_only, merged


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"id": [1, 2], "product": ["mug-1", "tray-2"]}, ["mug-1", "tray-2"]),
        ({"id": [1, 2], "product": ["Red mug", "Oak tray"]}, [1, 2]),
        ({"product": ["Red mug", "Oak tray"]}, ["Red mug", "Oak tray"]),
    ],
)
def test_a_vague_column_has_the_ids_unless_it_has_names_beside_an_id(columns, ids):
    assert read_keyed(pl.DataFrame(columns), "item", ReadSpec())["item"].to_list() == ids


def test_a_table_with_no_ids_is_refused_with_its_columns():
    with pytest.raises(InputError, match=r"has no item column.*Its columns are: colour"):
        read_keyed(pl.DataFrame({"colour": ["red"]}), "item", ReadSpec())


def test_only_the_rows_in_which_a_user_changes_are_kept():
    rows = [(2, 1, "Ayr"), (1, 4, "Ayr"), (1, 1, "Ayr"), (1, 2, "Ayr"), (1, 3, None)]
    table = pl.DataFrame(rows, ["user", "time", "town"], orient="row")
    assert changes_only(table).rows() == [(1, 1, "Ayr"), (1, 3, None), (1, 4, "Ayr"), (2, 1, "Ayr")]


def test_an_undated_table_holds_from_a_panels_start_and_outranks_it():
    panel = pl.DataFrame({"user": [1, 1], "time": [10, 20], "age": [30, 31], "town": ["Ayr", "Ayr"]})
    users = pl.DataFrame({"user": ["1", "2"], "town": ["Ely", "Rye"]})
    rows = merged(panel, users).sort("user", "time").rows()
    assert rows == [("1", 10, 30, "Ely"), ("1", 20, 31, "Ely"), ("2", 10, None, "Rye")]
