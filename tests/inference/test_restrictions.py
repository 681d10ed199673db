"""The shop's rules hold in every list, and lists stay full."""

import polars as pl
import pytest
from shops import K, lists, name, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main

USERS = ["u0001", "nobody", "u0002"]
SHOP = purchases()


@pytest.fixture(scope="module")
def model():
    return SHOP.fit()


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("weight<3", pl.col("weight") < 3),
        (
            ["Shelf = SHELF 1|shelf 2", "weight>=2"],
            pl.col("shelf").is_in(["shelf 1", "shelf 2"]) & (pl.col("weight") > 1),
        ),
        ("shelf!=shelf 2", pl.col("shelf").ne_missing("shelf 2")),
    ],
)
def test_conditions_hold_among_fallbacks_too(model, where, holds):
    found = lists(model.recommend(USERS, where=where))
    assert [len(items) for items in found.values()] == [K] * 3
    assert {item for items in found.values() for item in items} <= set(SHOP.items.filter(holds)["item"])


def test_a_catalogue_item_with_no_events_can_pass_a_condition():
    items = pl.DataFrame({"item": ["N", name(1), name(2)], "stock": [4, 1, 0]})
    model = Recommender("purchase", recipe=quick()).fit(SHOP.events, items)
    assert {frozenset(own) for own in lists(model.recommend(USERS, where="stock>0")).values()} == {
        frozenset({"N", name(1)})
    }


def test_a_withdrawn_top_item_is_gone_and_lists_stay_full(model):
    top = model.recommend(["nobody"])["item"][0]
    recs = model.recommend(deny=[top])
    assert top not in recs["item"]
    assert set(map(len, lists(recs).values())) == {K}


def test_a_cap_keeps_lists_varied_and_full(model):
    recs = model.recommend(max_per={"shelf": 1}).join(SHOP.items, on="item")
    assert recs.drop_nulls("shelf").group_by("user", "shelf").len()["len"].max() == 1
    assert set(map(len, lists(recs).values())) == {K}


def test_excluded_pairs_touch_only_their_own_users(model):
    before = model.recommend(USERS, k=3)
    shown = pl.concat([model.recommend(USERS[:2]).select("user", "item"), pl.DataFrame({"user": "x", "item": "y"})])
    after = model.recommend(USERS, k=3, exclude=shown)
    assert len(after) == 9
    assert after.join(shown, on=["user", "item"]).is_empty()
    assert lists(after)["u0002"] == lists(before)["u0002"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "colour=red"}, "'colour', but the model has only"),
        ({"where": "shelf<3"}, "needs a numeric attribute"),
        ({"where": "cheap"}, "Write it like"),
        ({"max_per": {"shelf": 0}}, "above 0"),
        ({"exclude": pl.DataFrame({"item": ["x"]})}, "needs the columns user and item"),
    ],
)
def test_bad_rules_name_the_cause(model, options, message):
    with pytest.raises(InputError, match=message):
        model.recommend(USERS, **options)


def test_the_command_takes_the_same_rules(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    model.recommend(k=2).write_csv("shown.csv")
    rules = "--where weight>1 --where weight<6 --max-per shelf=2 --exclude shown.csv --explain"
    with pytest.raises(SystemExit, match="0"):
        main(f"recommend model --out lists.csv {rules}".split())
    expected = model.recommend(where=["weight>1", "weight<6"], max_per={"shelf": 2}, exclude="shown.csv", explain=True)
    assert pl.read_csv("lists.csv").drop("score").rows() == expected.drop("score").rows()
