"""Reasons are true, name their cause, and change nothing in the lists."""

import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import served
from shops import K, baskets, log_of, name, purchases, quick

from nextpick import Recommender


def reasons(model, user, **options):
    return dict(model.recommend([user], explain=True, **options).select("item", "reason").rows())


def test_every_row_has_a_reason_and_the_lists_are_unchanged(fitted):
    users = ["u0001", "nobody", "u0002"]
    explained = fitted.recommend(users, explain=True)
    assert_frame_equal(explained.drop("reason"), fitted.recommend(users))
    assert explained["reason"].str.len_chars().min() > 10
    assert_frame_equal(explained.filter(user="u0002"), fitted.recommend(["u0002"], explain=True))


def test_the_planted_rule_is_the_commonest_first_reason(shop, fitted):
    cart = shop.events.filter(pl.col("time") == pl.col("time").max().over("user")) if fitted.task.takes_cart else None
    first = fitted.recommend([f"u{at:04}" for at in range(30)], cart=cart, explain=True).unique("user", keep="first")
    assert first["reason"].str.contains(f"^often {fitted.task.verb} with ").mean() > 0.7


@pytest.mark.parametrize("rankers", [{}, quick().rankers], ids=["rules", "ranker"])
@pytest.mark.parametrize("title", [None, '=HYPERLINK("x")\n+1'])
def test_the_reason_for_what_all_buyers_go_on_to_buy_names_the_cause(rankers, title):
    buyers = [(f"b{at}", item, 7 * (at % 7 + later)) for at in range(35) for later, item in enumerate("AB")]
    events = pl.concat([purchases().events.drop("price"), log_of(*buyers, ("ann", name(3), 1), ("ann", "A", 55))])
    items = title and pl.DataFrame({"item": ["A", "B"], "title": [title, "bread"]})
    model = Recommender("purchase", k=K, recipe=quick(rankers=rankers), only="new").fit(events, items)
    assert reasons(model, "ann", k=20)["B"] == f"often bought with {' '.join((title or 'A').split())}"


def test_a_habit_is_counted_and_timed():
    events = log_of(*[("ann", "bananas", 9 * at) for at in range(6)], ("bob", "milk", 55), ("bob", "milk", 50))
    model = Recommender("purchase", k=K, recipe=quick()).fit(events)
    assert reasons(model, "ann")["bananas"] == "bought 6 times, usually every 9 days, last 11 days ago"
    assert reasons(model, "bob")["milk"] == "bought twice, last 1 day ago"
    assert reasons(model, "nobody")["milk"] == "the most popular lately"


def test_a_session_names_its_strongest_event():
    events = log_of(*[("s", "x", at / 24, event) for at, event in enumerate(["click", "click", "cart"])])
    model = Recommender("session", recipe=quick()).fit(events)
    assert reasons(model, "s")["x"] == "added to the cart once, just now"


def test_sets_explain_their_nothing_too():
    model = baskets(calendar=False).fit(metric="f1", only="repeats")
    recs = model.recommend(explain=True)
    assert_frame_equal(recs.drop("reason"), model.recommend())
    assert set(recs.filter(pl.col("item").is_null())["reason"]) == {"may well take none of these"}
    assert all(re.match("bought|often|popular", reason) for reason in recs.drop_nulls("item")["reason"])


def test_a_category_reason_counts_distinct_items(monkeypatch):
    events = log_of(*[("ann", item, at) for at in range(20) for item in ("milk", "cream")])
    items = pl.DataFrame({"item": ["milk", "cream", "butter", "soap"], "aisle": ["dairy"] * 3 + ["home"]})
    model = Recommender("purchase", k=K, recipe=quick(signals={"by": {"kind": "categories"}})).fit(events, items)
    monkeypatch.setattr("nextpick.inference.explain.reasons.drivers", lambda *_: {"by.aisle.affinity": 1.0})
    assert reasons(model, "ann")["butter"] == "bought 2 other items in dairy"


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("graphical_appearance_name", "Solid", "2 other items in Solid"),
        ("department", "SOFT DRINKS", "2 other items in Soft Drinks"),
        ("brand", "ACME", "2 other items from ACME"),
        ("aisle_id", 121, "2 similar items"),
        ("shelf", "t21", "2 similar items"),
        ("detail", "Straight T-shirt in sturdy cotton jersey.", "2 similar items"),
        ("organic", "true", "2 similar items"),
    ],
)
def test_a_category_reason_has_no_column_name_and_no_code(monkeypatch, column, value, words):
    events = log_of(*[("ann", item, at) for at in range(20) for item in ("milk", "cream")])
    items = pl.DataFrame({"item": ["milk", "cream", "butter", "soap"], column: [value] * 3 + [value * 2]})
    items = items.with_columns(title="item")
    model = Recommender("purchase", k=K, recipe=quick(signals={"by": {"kind": "categories"}})).fit(events, items)
    monkeypatch.setattr("nextpick.inference.explain.reasons.drivers", lambda *_: {f"by.{column}.affinity": 1.0})
    assert reasons(model, "ann")["butter"] == f"bought {words}"
    assert reasons(model, "ann")["milk"].startswith("bought 20 times")


def test_items_with_equal_sales_claim_no_place():
    events = log_of(*[(user, item, at) for user in "xy" for at in range(20) for item in "abcd"])
    model = Recommender("purchase", k=K, recipe=quick()).fit(events)
    assert set(reasons(model, "nobody").values()) == {"popular lately"}


def with_a_cause(cause, items=None):
    """A model in which all who buy the cause go on to buy B, and Ann has just bought it."""
    buyers = [(f"b{at}", item, 7 * (at % 7 + later)) for at in range(35) for later, item in enumerate([cause, "B"])]
    events = pl.concat([purchases().events.drop("price"), log_of(*buyers, ("ann", cause, 55))])
    return Recommender("purchase", k=K, recipe=quick(rankers={}), only="new").fit(events, items)


def test_a_cause_is_not_named_by_its_code_or_as_if_it_were_the_item():
    assert reasons(with_a_cause("85123A"), "ann")["B"] == "often bought with an earlier choice"
    variants = pl.DataFrame({"item": ["A", "B"], "title": "Tilly"})
    assert reasons(with_a_cause("A", variants), "ann")["B"] == "often bought with another version of Tilly"


def test_a_denied_item_is_no_cause_but_one_that_is_only_filtered_out_is():
    model = with_a_cause("tobacco")
    assert model.recommend(["ann"], explain=True, allow=["B"])["reason"].item() == "often bought with tobacco"
    assert not model.recommend(["ann"], explain=True, deny=["tobacco"])["reason"].str.contains("tobacco").any()


@pytest.mark.parametrize(
    ("days", "reason"),
    [([0, 2, 4, 6], "bought 4 times, last 50 days ago"), ([0, 1, 50], "bought 3 times, last 6 days ago")],
    ids=["lapsed", "irregular"],
)
def test_a_rhythm_is_claimed_only_where_there_is_one(days, reason):
    events = log_of(*[("ann", "tea", at) for at in days], ("bob", "milk", 55))
    assert reasons(Recommender("purchase", k=K, recipe=quick()).fit(events), "ann")["tea"] == reason


def test_codes_and_values_say_what_the_sentences_do():
    buyers = [(f"b{at}", item, 7 * (at % 7 + later)) for at in range(35) for later, item in enumerate("AB")]
    habit = [("ann", "A", 1 + 9 * at) for at in range(7)]
    items = pl.DataFrame({"item": ["A", "B"], "title": ["tea", "bread"]})
    model = Recommender("purchase", k=20, recipe=quick(rankers={}))
    model.fit(pl.concat([purchases().events.drop("price"), log_of(*buyers, *habit)]), items)
    rows = model.recommend(["ann"], reason_codes=True)
    assert rows["reason_code"].str.len_chars().min() > 0
    values = rows.select("item", "reason", "^reason_.*$").rows_by_key("item", unique=True)
    assert values["A"] == ("bought 7 times, usually every 9 days, last 1 day ago", "bought", None, None, 7, None, 1, 9)
    assert values["B"] == ("often bought with tea", "goes_with", "A", "tea", None, None, None, None)


def test_a_history_without_times_is_given_none(tmp_path):
    purchases().fit().save(tmp_path)
    client, _ = served(tmp_path)
    history = [{"item": name(3)}, {"item": name(3)}, {"item": name(4)}]
    answer = client.post("/recommend", json={"history": history, "k": 50, "reason_codes": True}).json()
    (entry,) = [entry for entry in answer["items"] if entry["item"] == name(3)]
    assert (entry["reason"], entry["reason_code"], entry["reason_ago"]) == ("bought twice", "bought", None)
