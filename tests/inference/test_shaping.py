"""Mixes, boosts, eligibility, given items and audiences, in Python and over HTTP."""

import polars as pl
import pytest
from servers import items, served
from shops import ITEMS, K, day, fit_purchases, holdings, lists, log_of, name, purchases

from nextpick import InputError
from nextpick.cli import main
from nextpick.inference import audience

SHOP = purchases()
HAD = lists(SHOP.events)


@pytest.fixture(scope="module")
def model():
    return SHOP.fit()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("shaping") / "model")
    return folder


def repeats_in(table):
    return {user: sum(item in HAD[user] for item in listed) for user, listed in lists(table).items()}


def test_only_and_mix_count_repeats(model):
    assert set(repeats_in(model.recommend(only="new")).values()) == {0}
    assert set(repeats_in(model.recommend(only="repeats")).values()) == {K}
    mixed = model.recommend(mix={"repeats": 3, "new": 4})
    assert set(repeats_in(mixed).values()) == {3}
    assert set(mixed.group_by("user").len()["len"]) == {7}


def test_one_kind_makes_up_for_a_lack_of_the_other(model):
    assert len(model.recommend(["stranger"], mix={"repeats": 3, "new": 1})) == 4
    allowed = list(dict.fromkeys(HAD["u0001"]))[:4]
    assert sorted(model.recommend(["u0001"], mix={"repeats": 1, "new": 3}, allow=allowed)["item"]) == sorted(allowed)


def test_not_within_leaves_out_only_recent_purchases(model):
    found = model.recommend(only="repeats", not_within="21d", k=ITEMS)
    last = SHOP.events.group_by("user", "item").agg(pl.col("time").max())
    assert set(found.select("user", "item").rows()) == set(last.filter(pl.col("time") < day(35)).drop("time").rows())


def test_a_boost_orders_by_score_times_the_attribute(model):
    found = model.recommend(boost="weight", with_="weight")
    worth = (pl.col("score") * pl.col("weight").fill_null(0)).cast(pl.Float32)
    assert found.select(worth.diff().over("user").max()).item() <= 1e-7
    assert lists(found) != lists(model.recommend())


def test_caps_hold_for_several_columns(model):
    found = model.recommend(k=4, max_per={"shelf": 2, "weight": 1}, with_=["shelf", "weight"])
    assert found.drop_nulls("shelf").group_by("user", "shelf").len()["len"].max() == 2
    assert found.drop_nulls("weight").group_by("user", "weight").len()["len"].max() == 1
    assert set(found.group_by("user").len()["len"]) == {4}


@pytest.mark.parametrize("rule", ["shelf=shelf 1 if age>=40", "item=i08|i09|i10|i11|i12|i14|i15 IF age>=40"])
def test_only_users_who_are_known_to_pass_get_an_item(model, rule):
    found = model.recommend([*HAD, "stranger"], k=ITEMS, eligible=rule, with_="shelf")
    assert set(found.filter(shelf="shelf 1")["user"]) == set(SHOP.users.filter(pl.col("age") >= 40)["user"])


def test_rank_keeps_every_item_once_and_follows_the_shops_rules(model):
    following = name(int(HAD["u0001"][-1][1:]) + 1)
    given = ["i00", "never seen", following, "i00", "i39"]
    found = model.rank(pl.DataFrame({"user": "u0001", "item": given}), deny=["i39"])
    assert found["item"][0] == following
    assert sorted(found["item"]) == sorted({"i00", "never seen", following})


def test_a_product_that_is_held_cannot_be_adopted():
    shop = holdings()
    held = shop.events.filter(user="u0001")["item"][-1]
    model = shop.fit()
    found = model.rank(pl.DataFrame({"user": "u0001", "item": [name(item) for item in range(ITEMS)]}))
    assert found.filter(item=held)["score"].item() == 0
    assert found["rank"].max() == ITEMS
    assert "u0001" not in model.audience([held], k=1000)["user"]


def test_an_items_audience_is_those_who_had_the_one_before_it(model):
    expected = {user for user, had in HAD.items() if had[-1] == "i06"}
    assert set(model.audience(["i07"], k=len(expected))["user"]) == expected


def test_a_groups_chance_is_above_that_of_its_best_item_and_below_their_sum(model):
    group = model.audience(where="shelf=shelf 1", k=10)
    pairs = model.rank(group.select("user").join(SHOP.items.filter(shelf="shelf 1").select("item"), how="cross"))
    bounds = group.join(pairs.group_by("user").agg(best=pl.col("score").max(), total=pl.col("score").sum()), on="user")
    assert bounds.select(pl.col("score").is_between(pl.col("best") - 1e-6, pl.col("total") + 1e-6).all()).item()


def test_an_audience_keeps_to_who_and_exclude(model):
    everyone = model.audience(["i07"], who="region=north", k=1000)
    assert set(everyone["user"]) == set(SHOP.users.filter(region="north")["user"])
    rest = model.audience(["i07"], who="region=north", k=1000, exclude=everyone.head(2))
    assert rest["user"].to_list() == everyone["user"].to_list()[2:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": {"old": 2}}, "repeats=8,new=4"),
        ({"mix": {"new": 2}, "k": 3}, "adds up to 2"),
        ({"mix": {"new": 2}, "only": "new"}, "not both"),
        ({"boost": "shelf"}, "numeric attribute"),
        ({"not_within": "soon"}, "not_within"),
        ({"with_": "colour"}, "with names the item attribute 'colour'"),
        ({"eligible": "age>=18"}, "Write it like"),
        ({"eligible": "item=loan if age>=18"}, "names the item 'loan'"),
        ({"eligible": "item=i01 if income>1"}, "user attribute 'income'"),
        ({"eligible": "item=i01 if region=nort"}, "no user has 'nort'"),
    ],
)
def test_an_option_that_cannot_be_meant_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"only": "new"},
        {"mix": {"repeats": 2, "new": 2}},
        {"boost": "weight", "not_within": "14d"},
        {"eligible": ["shelf=shelf 1 if age>=40"], "k": 30},
        {"max_per": {"shelf": 2, "weight": 1}, "comes": True},
    ],
)
def test_http_gives_the_batchs_lists(model, folder, options):
    client, _ = served(folder)
    answer = client.post("/recommend", json={"user": "u0002", "with": ["title"], **options}).json()["items"]
    assert answer == model.recommend(["u0002"], with_="title", **options).drop("user", "rank").to_dicts()


def test_http_ranks_and_finds_audiences_within_the_servers_rules(model, folder):
    client, _ = served(folder, where=("weight!=3",), eligible=("item=i07 if age>=40",))
    given = ["i03", "i07", "i20", "i21", "new one"]
    rules = {"where": "weight!=3", "eligible": "item=i07 if age>=40"}
    expected = model.rank(pl.DataFrame({"user": "u0002", "item": given}), **rules)
    assert items(client.post("/rank", json={"user": "u0002", "items": given})) == expected["item"].to_list()
    assert len(expected) == 3
    found = client.post("/audience", json={"items": ["i07", "i03"], "k": 5}).json()["users"]
    assert found == model.audience(["i07"], k=5, who="age>=40").to_dicts()
    assert client.post("/audience", json={}).status_code == 422
    split = {"k": 40, "holdout": 0.5, "holdout_seed": 3}
    found = client.post("/audience", json={"items": ["i07"], **split}).json()["users"]
    assert found == model.audience(["i07"], who="age>=40", **split).to_dicts()
    assert {member["held_out"] for member in found} == {True, False}
    assert client.post("/audience", json={"items": ["i07"], "holdout": 1.5}).status_code == 422


def test_a_flag_that_is_yes_or_blank_can_pick_users_and_be_withdrawn():
    users = pl.DataFrame({"user": list(HAD), "consent": ["yes", None] * 50})
    model = fit_purchases(SHOP.events, users=users)
    assert sorted(model.audience(["i07"], who="consent=yes")["user"]) == list(HAD)[::2]
    model.update(users=pl.DataFrame({"user": ["u0000"], "consent": ["no"]}))
    assert sorted(model.audience(["i07"], who="consent=yes")["user"]) == list(HAD)[2::2]


def test_pairs_with_no_user_are_counted(model, caplog):
    with caplog.at_level("INFO", "nextpick"):
        assert len(model.rank(pl.DataFrame({"user": ["u0001", None], "item": ["i01", "i02"]}))) == 1
    assert "left out 1 row with no user" in caplog.text


def test_an_audience_goes_on_past_the_keenest_users_if_those_are_ruled_out(monkeypatch):
    monkeypatch.setattr(audience, "_FEWEST_KEEN", 10)
    model = fit_purchases(SHOP.events, pl.DataFrame({"item": [*SHOP.items["item"], "unsold"]}))
    mailed = model.audience(["unsold"], k=2)
    while len(mailed) < len(HAD) // 2:
        wave = model.audience(["unsold"], k=2, exclude=mailed)
        assert len(wave) == 2
        mailed = pl.concat([mailed, wave])


def test_rules_hold_for_given_items_that_the_model_never_met(folder, tmp_path):
    (deny := tmp_path / "deny.csv").write_text("item\ni02\nq\n")
    client, _ = served(folder, deny=deny)
    history = [{"item": item} for item in ("w", "x", "y")]
    found = client.post("/rank", json={"items": ["q", "r", "s", "w", "i01"], "history": history, "exclude": ["s"]})
    assert sorted(items(found)) == ["i01", "r", "w"]


def test_a_repeat_that_the_model_never_met_is_explained_by_its_history(model):
    found = model.recommend(history=log_of(("u0001", "zzz", 55)), only="repeats", k=ITEMS, explain=True)
    assert found.filter(item="zzz")["reason"].item().startswith("bought once")


def test_every_word_for_no_is_no():
    model = fit_purchases(SHOP.events, users=pl.DataFrame({"user": list(HAD), "consent": ["Yes", "No"] * 50}))
    for condition in ("consent!=false", "consent!=n", "consent=true", "consent=1"):
        assert sorted(model.audience(["i07"], who=condition)["user"]) == list(HAD)[::2]
    with pytest.raises(InputError, match="'noo' is neither"):
        model.audience(["i07"], who="consent!=noo")


def test_a_historys_item_in_another_letter_case_is_that_item(model, folder):
    expected = model.recommend(history=log_of(("new", "i07", 55)))
    assert model.recommend(history=log_of(("new", "I07", 55))).equals(expected)
    client, _ = served(folder)
    assert items(client.post("/recommend", json={"history": [{"item": "I07"}]}))[0] == "i08"


def test_items_that_cannot_be_meant_are_refused(model):
    with pytest.raises(InputError, match="only as 'i07'"):
        model.similar(["I07"])
    with pytest.raises(InputError, match="every audience would be empty"):
        model.audience(["i07"], where="shelf=shelf 2")


@pytest.mark.parametrize("flags", ["--deny a.csv --deny b.csv", "--max-per shelf=1 --max-per weight=2"])
def test_a_rule_given_twice_is_refused(folder, flags, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["recommend", str(folder), "--out", str(tmp_path / "lists.csv"), *flags.split()])
    assert "is given 2 times" in capsys.readouterr().err
