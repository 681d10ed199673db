import polars as pl
import pytest

from nextpick.data.item_changes import AS_OF, ItemChanges, Tracked

ROWS = pl.DataFrame(
    [(1, 20, 7.0, "off", "b"), (0, 30, 4.0, "on", "a"), (0, 10, 5.0, "off", "a")],
    {"item": pl.Int32, "time": pl.Int64, "price": pl.Float64, "promo": pl.String, "name": pl.String},
    orient="row",
)
CHANGES = ItemChanges.of(ROWS)
# Item 2 has no dated rows.
TABLE = pl.DataFrame(
    {"price": [4.0, 7.0, 1.0], "promo": ["on", "off", None], "name": list("abc"), AS_OF: [30, 20, None]}
).cast({AS_OF: pl.Datetime("ms")})


def new_rows(**columns):
    return pl.DataFrame(columns).cast({"item": pl.Int32})


def test_only_columns_that_change_are_kept():
    assert CHANGES.rows.rows() == [(0, 10, 5.0, "off"), (0, 30, 4.0, "on"), (1, 20, 7.0, "off")]
    assert ItemChanges.of(ROWS.select("item", "time", "name")) is None


@pytest.mark.parametrize(
    ("moment", "for_features", "prices"),
    [(30, True, [4, 7, 1]), (29, True, [5, 7, 1]), (19, True, [5, None, 1]), (19, False, [5, 7, 1])],
)
def test_features_never_see_a_later_row_and_filters_take_the_first(moment, for_features, prices):
    changes = CHANGES.tracking(now=40, unit=10)
    assert changes.applied(TABLE, moment, for_features)["price"].to_list() == prices


@pytest.mark.parametrize(("now", "lead"), [(40, 0), (28, 3), (5, 10)])
def test_the_lead_is_how_far_rows_reach_past_the_cutoff(now, lead):
    changes = CHANGES.tracking(now, unit=10)
    assert changes.tracked == {"price": Tracked(lead, None), "promo": Tracked(lead, ["off", "on"])}


def test_replaced_rows_go_unless_features_read_them():
    assert CHANGES.since(30).rows["time"].to_list() == [30, 20]
    assert CHANGES.since(29).rows["time"].to_list() == [10, 30, 20]
    assert len(CHANGES.tracking(40, 10).since(30).rows) == 3


def test_a_new_row_wins_and_keeps_the_values_that_it_lacks():
    changes = CHANGES.with_rows(new_rows(item=[0, 0], time=[30, 15], price=[3.0, 6.0]), TABLE)
    assert changes.rows.filter(item=0).rows() == [(0, 10, 5.0, "off"), (0, 15, 6.0, "off"), (0, 30, 3.0, "on")]


def test_a_column_that_starts_to_change_gets_its_past_from_the_catalogue():
    changes = CHANGES.with_rows(new_rows(item=[1], time=[50], name=["B"]), TABLE)
    assert changes.rows["name"].to_list() == ["a", "a", "b", "B"]


def test_a_text_that_the_fit_never_saw_has_no_code():
    changes = CHANGES.tracking(40, 10).with_rows(new_rows(item=[1], time=[50], promo=["clearance"]), TABLE)
    assert changes.numbers("promo").tolist() == [0, 1, 0, -1]
