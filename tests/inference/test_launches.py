"""Items with no sales borrow from their relatives, and get places by exploring and by pins."""

from datetime import date, timedelta

import polars as pl
import pytest
from servers import items, post_events, served
from shops import K, day, lists, log_of

from nextpick import InputError, Recommender

THEME = pl.col("user").str.slice(1).cast(int) % 4


def test_a_launchs_audience_is_those_who_buy_its_relatives(boutique):
    audiences = boutique.model.audience(["new0", "new1"], k=30)
    assert sorted(audiences.select("item", THEME).unique().rows()) == [("new0", 0), ("new1", 1)]


def test_a_launch_has_one_score_in_an_audience_and_in_rank(boutique):
    audience = boutique.model.audience(["new0"], k=5)
    ranked = audience.join(boutique.model.rank(audience["user", "item"]), on="user")
    assert ranked["score"].to_list() == pytest.approx(ranked["score_right"].to_list())


def test_an_audience_says_when_it_has_nothing_to_go_on(boutique):
    client, _ = served(boutique.folder)
    assert "nothing to go on" in client.post("/audience", json={"items": ["drill"]}).json()["note"]
    assert "note" not in client.post("/audience", json={"items": ["new0"]}).json()


def test_a_launch_hands_over_to_its_own_sales(boutique):
    sales = log_of(*[(f"u{user:03}", "new0", 84 + user % 15) for user in range(0, 240, 4)])
    model = Recommender.load(boutique.folder).update(sales, force=True)
    assert "its relatives, as a launch" in boutique.model.why("u000", "new0").raised_by
    assert "its relatives, as a launch" not in model.why("u000", "new0").raised_by


def test_a_launch_that_sells_more_does_not_score_less(boutique):
    others = pl.DataFrame({"user": [f"u{user:03}" for user in range(160, 240, 4)], "item": "new0"})
    means = []
    for buyers in (5, 19, 20, 40):
        sales = log_of(*[(f"u{4 * buyer:03}", "new0", 84.5) for buyer in range(buyers)])
        means.append(Recommender.load(boutique.folder).update(sales, force=True).rank(others)["score"].mean())
    assert means == sorted(means)


def test_posted_items_have_an_audience_with_a_note(boutique, tmp_path):
    client, _ = served(boutique.folder, journal=str(tmp_path))
    client.post("/items", json={"items": [{"item": name, "title": "linen shirt"} for name in ("p1", "p2")]})
    assert "as of the last update" in client.post("/audience", json={"items": ["p2"]}).json()["note"]


def test_an_explored_item_takes_the_place_of_a_new_one_in_a_mix(boutique):
    had = boutique.events.join(boutique.items, on="item").select("user", "style").unique()
    listed = boutique.model.recommend(mix={"repeats": 2, "new": 2}, explore=1).join(boutique.items, on="item")
    assert listed["explored"].any()
    assert set(listed.join(had, on=["user", "style"])["user"].value_counts()["count"]) == {2}


def test_a_users_pin_past_the_list_leaves_everyones(boutique):
    pins = pl.DataFrame({"user": ["u001", None], "item": "drill", "rank": [9, 1]})
    assert boutique.model.recommend(["u001"], pin=pins)["item"][0] == "drill"


def test_a_pin_files_unread_column_is_named(boutique, caplog):
    boutique.model.recommend(["u001"], pin=pl.DataFrame({"recipient": ["u002"], "item": "drill", "rank": 1}))
    assert "recipient" in caplog.text


def test_an_item_that_an_update_lists_is_a_launch(boutique):
    added = pl.DataFrame({"item": ["new2"], "style": ["n2"], "title": ["denim jacket novelty"]})
    model = Recommender.load(boutique.folder).update(items=added, items_are="changes")
    assert set(model.audience(["new2"], k=30).select(THEME).to_series()) == {2}


def test_exploring_marks_the_last_place_and_favours_the_likeliest_users(boutique):
    explored = boutique.model.recommend(explore=1, explain=True)
    marked = explored.filter("explored")
    assert set(marked["rank"]) == {K}
    assert set(marked["item"]) <= {"new0", "new1", "drill"}
    assert explored.filter(pl.col("rank") < K)["item"].equals(boutique.model.recommend(k=K - 1)["item"])
    own_launch = explored.filter(THEME < 2).group_by("user").agg((pl.col("item") == pl.format("new{}", THEME)).any())
    assert own_launch["item"].mean() > 0.8


def test_exploring_repeats_for_a_day_in_batch_and_over_http(boutique):
    today = date(2024, 3, 25)
    first = boutique.model.recommend(explore=1, at=today)
    assert first.equals(boutique.model.recommend(explore=1, at=today))
    assert not first.equals(boutique.model.recommend(explore=1, at=today + timedelta(days=1)))
    client, _ = served(boutique.folder)
    for user, expected in list(lists(first).items())[:12]:
        body = {"user": user, "explore": 1, "time": f"{today}T00:00"}
        assert items(client.post("/recommend", json=body)) == expected


def test_exploring_keeps_the_rules(boutique):
    assert not {"new0", "new1"} & set(boutique.model.recommend(explore=2, deny=["new0", "new1"])["item"])


def test_with_a_journal_a_launch_that_nobody_takes_is_retired(boutique, tmp_path):
    client, _ = served(boutique.folder, journal=str(tmp_path))
    asking = {"user": "u000", "explore": 3, "time": day(84.1).isoformat()}
    assert "new0" in items(client.post("/recommend", json=asking))
    post_events(client, log_of(*[(f"v{at}", "new0", 84.01, "impression") for at in range(900)]))
    post_events(client, log_of(*[(f"w{at}", "s00-S", 84.02, "purchase") for at in range(50)]))
    answer = client.post("/recommend", json=asking).json()["items"]
    assert "new0" not in [entry["item"] for entry in answer if entry["explored"]]


def test_with_a_journal_a_launch_that_sells_needs_no_exploring(boutique, tmp_path):
    client, _ = served(boutique.folder, journal=str(tmp_path))
    asking = {"user": "u000", "k": 1, "time": day(84.04).isoformat()}
    assert items(client.post("/recommend", json=asking)) != ["new0"]
    post_events(client, log_of(*[(f"v{at}", "new0", 84 + at / 500) for at in range(15)]))
    assert items(client.post("/recommend", json=asking)) == ["new0"]


def test_pins_take_their_places_and_a_users_own_come_first(boutique):
    pins = pl.DataFrame({"user": [None, "u001"], "item": ["drill", "new0"], "rank": [2, 2]})
    pinned = boutique.model.recommend(["u000", "u001"], pin=pins, reason_codes=True)
    plain = lists(boutique.model.recommend(["u000", "u001"]))
    assert lists(pinned) == {
        "u000": [plain["u000"][0], "drill", *plain["u000"][1:4]],
        "u001": [plain["u001"][0], "new0", "drill", *plain["u001"][1:3]],
    }
    assert pinned["pinned"].equals(pinned["reason_code"] == "pinned")
    client, _ = served(boutique.folder)
    assert items(client.post("/recommend", json={"user": "u000", "pin": {"drill": 2}})) == lists(pinned)["u000"]


def test_a_pin_does_not_break_a_rule(boutique):
    pins = pl.DataFrame({"item": ["drill"], "rank": [1]})
    assert "drill" not in boutique.model.recommend(pin=pins, where="size=S")["item"]


@pytest.mark.parametrize("rank", [0, "top"])
def test_a_bad_rank_is_named(boutique, rank):
    with pytest.raises(InputError, match="rank"):
        boutique.model.recommend(pin=pl.DataFrame({"item": ["drill"], "rank": [rank]}))
