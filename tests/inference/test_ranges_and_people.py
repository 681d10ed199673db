"""Each store's range, who gets a list, and attributes that come with a request."""

import numpy as np
import polars as pl
import pytest
from servers import items, served
from shops import K, day, lists

from nextpick import InputError, Recommender
from nextpick.inference.user_attributes import with_given

MATCH = {"stores": "store"}


def test_match_gives_each_store_the_lists_of_its_own_filter(boutique):
    matched = lists(boutique.model.recommend(match=MATCH))
    for (store,), customers in boutique.users.group_by("store"):
        filtered = lists(boutique.model.recommend(customers["user"], where=f"stores={store}"))
        assert {user: matched[user] for user in filtered} == filtered
    assert set(map(len, matched.values())) == {K}


def test_match_holds_in_audiences_and_over_http(boutique):
    audience = boutique.model.audience(["s01-S"], k=200, match=MATCH).join(boutique.users, on="user")
    assert set(audience["store"]) == {"a1"}
    client, _ = served(boutique.folder, match=MATCH)
    expected = boutique.model.recommend(["u004"], match=MATCH)["item"].to_list()
    assert items(client.post("/recommend", json={"user": "u004"})) == expected


def test_a_request_brings_a_visitors_store(boutique):
    client, _ = served(boutique.folder, match=MATCH)
    assert items(client.post("/recommend", json={})) == []
    over_http = items(client.post("/recommend", json={"user": "guest", "attributes": {"Store": "a2"}}))
    assert {int(item[1:3]) % 3 for item in over_http} == {2}
    given = pl.DataFrame({"user": ["guest"], "store": ["a2"]})
    assert boutique.model.recommend(["guest"], match=MATCH, attributes=given)["item"].to_list() == over_http
    assert "'shoe'" in client.post("/recommend", json={"attributes": {"shoe": 9}}).json()["detail"]


def test_columns_that_never_match_are_an_error(boutique):
    with pytest.raises(InputError, match="every list empty"):
        boutique.model.recommend(match={"size": "store"})


def test_who_leaves_the_others_lists_as_they_are(boutique):
    agreed = boutique.users.filter(consent="yes")["user"]
    assert boutique.model.recommend(who="consent=yes").equals(boutique.model.recommend(agreed))
    client, _ = served(boutique.folder)
    assert items(client.post("/recommend", json={"user": "u000", "who": ["consent=yes"]})) == []


def test_who_reads_recency_and_comes(boutique):
    latest = boutique.events.group_by("user").agg(pl.col("time").max())
    away = set(latest.filter(pl.col("time") < day(84 - 50))["user"])
    assert set(boutique.model.recommend(who="recency>50d")["user"]) == away
    assert set(boutique.model.audience(["s01-S"], k=500, who="recency>50")["user"]) == away
    everyone = boutique.model.recommend(comes=True)
    bar = round(everyone["comes"].mean(), 4)
    assert set(boutique.model.recommend(who=f"comes<{bar}")["user"]) == set(
        everyone.filter(pl.col("comes") < bar)["user"]
    )


def test_the_config_holds_these_rules(boutique, tmp_path):
    (tmp_path / "pins.csv").write_text("item,rank\ns03-L,1\n")
    config = tmp_path / "nextpick.toml"
    config.write_text('who = ["consent=yes"]\nmatch = {stores = "store"}\npin = "pins.csv"\nexplore = 1\n')
    expected = boutique.model.recommend(who="consent=yes", match=MATCH, pin=tmp_path / "pins.csv", explore=1)
    assert expected["pinned"].sum() == boutique.users.filter(consent="yes", store="a0").height
    assert Recommender.load(boutique.folder, config=config).recommend().equals(expected)


def test_a_servers_who_holds_for_its_audiences(boutique):
    client, _ = served(boutique.folder, who=["consent=yes"])
    audience = pl.DataFrame(client.post("/audience", json={"items": ["s00-S"], "k": 60}).json()["users"])
    assert set(audience.join(boutique.users, on="user")["consent"]) == {"yes"}
    assert len(items(client.post("/recommend", json={"user": "u000"}))) == K


def test_a_given_attribute_may_have_another_letter_case(boutique):
    stored = boutique.model.model.data.user_attributes.today
    given = with_given(stored, np.array([0, -1, -1]), pl.DataFrame({"store": [None, "A1", "Elsewhere"]}))
    assert given.table["store"].to_list() == ["a0", "a1", "Elsewhere"]


def test_a_misspelt_column_of_attributes_is_refused(boutique):
    given = pl.DataFrame({"user": ["u001"], "store": "a0", "consnet": "no"})
    with pytest.raises(InputError, match="'consnet', and the model has 'consent'"):
        boutique.model.recommend(["u001"], attributes=given, who="consent=yes")


def test_recency_in_words_is_told_how_to_write_it(boutique):
    with pytest.raises(InputError, match="7d"):
        boutique.model.recommend(who="recency>60 days")
