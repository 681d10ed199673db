"""A backtest against the incumbent, beside other recipes and seeds, and within the shop's rules."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import QUICK, K, baskets, carts, day, name, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.evaluation.scoring import score

SHOP = purchases()
EVENTS = SHOP.events
PAST = EVENTS.filter(pl.col("time") < day(49))
LAST_WEEK = EVENTS.filter(pl.col("time") >= day(49))
METRIC = f"map@{K}"


def evaluate(events=EVENTS, seed=0, **options):
    model = Recommender("purchase", k=K, recipe=quick(), seed=seed)
    return model.evaluate(events, SHOP.items, SHOP.users, **{"folds": 1} | options).metrics


@pytest.fixture(scope="module")
def standing():
    return SHOP.fit(events=PAST)


@pytest.mark.parametrize(
    "rules",
    [
        {"deny": [name(item) for item in range(0, 40, 3)], "max_per": {"shelf": 1}},
        {"mix": {"repeats": 4, "new": K - 4}, "where": "weight>1"},
        {"boost": "weight", "not_within": "10d", "eligible": "shelf=shelf 1 if age>=40"},
        {"exclude": LAST_WEEK[:50]},
    ],
)
def test_what_is_judged_is_what_would_have_been_sent(standing, rules):
    sent = score(standing.recommend(**rules), LAST_WEEK, METRIC).value
    assert sent < score(standing.recommend(), LAST_WEEK, METRIC).value
    assert evaluate(**rules)["overall"]["scores"]["nextpick"] == pytest.approx(sent)


def test_the_rules_bind_the_baselines_too():
    found = evaluate(allow=[name(1), name(2)])
    reachable = LAST_WEEK["item"].is_in([name(1), name(2)]).mean()
    assert {takings["hits"] for method, takings in found["takings"].items() if method != "truth"} == {reachable}


def test_the_takings_are_those_of_the_lists(standing):
    events = EVENTS.with_columns(quantity=2)
    found = evaluate(events, margin="weight")["takings"]
    hits = LAST_WEEK.join(SHOP.fit(events=events.filter(pl.col("time") < day(49))).recommend(), on=["user", "item"])
    assert found["nextpick"] == {
        "customers": 100,
        "listed": K,
        "hits": len(hits) / 100,
        "with_a_hit": len(hits) / 100,
        "revenue": 2 * hits["price"].sum(),
        "margin": 2 * hits.join(SHOP.items, on="item")["weight"].sum(),
    }
    assert found["truth"]["revenue"] == 2 * LAST_WEEK["price"].sum()
    assert evaluate(EVENTS.drop("price"))["takings"]["nextpick"]["revenue"] is None


@pytest.mark.parametrize("price", [0.0, None])
def test_a_second_unit_that_is_free_or_has_no_price_adds_no_revenue(price):
    events = pl.concat([EVENTS, EVENTS.with_columns(price=pl.lit(price, pl.Float64))])
    assert evaluate(events)["takings"]["truth"]["revenue"] == LAST_WEEK["price"].sum()


def dated(events, on, **changes):
    return events.select("user", "item", date=pl.lit(day(on))).with_columns(**changes)


def test_an_incumbent_is_judged_by_the_lists_that_stood_before_each_window():
    week_before = EVENTS.filter(pl.col("time").is_between(day(42), day(49), closed="left"))
    incumbent = pl.concat(
        [
            dated(week_before, 30, item=pl.lit("gone")),
            dated(week_before[:50], 42),
            dated(LAST_WEEK, 49),
            dated(LAST_WEEK, 50, item=pl.lit(name(0))),
        ]
    )
    found = evaluate(against=incumbent, folds=2)
    assert [fold["scores"]["table 1"] for fold in found["folds"]] == [0.5, 1]
    assert "From 2024-02-12: table 1 had a list for 100 of 100 queries, typically 6 d old." in found["caveats"]
    found = evaluate(against=incumbent)
    assert (found["outcome"], found["best_alternative"]) == ("worse", "table 1")
    assert found["best_baseline"] in ("rules", "repeats", "sellers")


def test_an_incumbent_that_earns_more_keeps_the_verdict_from_being_better():
    rare = LAST_WEEK[::5].with_columns(item=pl.lit("piano"), price=5000.0)
    found = evaluate(pl.concat([EVENTS, rare]), against={"old": dated(rare, 49)})
    assert found["outcome"] == "mixed"
    assert "The model beats" in found["verdict"]
    assert "More revenue was on the lists of old than on those of the model: 100," in found["verdict"]


def test_a_guests_receipt_is_a_cart_and_no_customer():
    events = carts().events.with_columns(basket=pl.format("{}-{}", "user", pl.col("time").dt.ordinal_day()))
    events = events.with_columns(user=pl.when(pl.col("user") < "u0150").then("user"))
    found = Recommender("cart", k=K, recipe=quick()).evaluate(events, folds=1).metrics
    latest = events.filter(pl.col("time") > datetime.fromisoformat(found["folds"][0]["name"].removeprefix("From ")))
    latest = latest.filter(pl.col("item").n_unique().over("basket") > 1)
    assert found["story"]["users"] == 150
    assert found["takings_lists"] == latest["basket"].n_unique()
    assert found["takings"]["truth"]["customers"] == latest["user"].drop_nulls().n_unique()


def test_users_whom_the_incumbent_lacks_get_the_best_sellers():
    found = evaluate(against=LAST_WEEK.select("user", "item")[:1])
    scores = found["overall"]["scores"]
    assert scores["sellers"] <= scores["table 1"] <= scores["sellers"] + 0.0101
    assert any(
        "1 of 100 queries, taken as made just before it. The others got the best" in note for note in found["caveats"]
    )


def test_a_sessions_list_counts_from_the_moment_at_which_it_was_made():
    shop = sessions()
    following = shop.events.filter(event="click").with_columns(pl.col("item").shift(-1).over("user")).drop_nulls()
    model = Recommender("session", k=K, recipe=quick(), targets={"click": 1})
    found = model.evaluate(shop.events, folds=1, against=following).metrics
    assert found["overall"]["scores"]["table 1"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": LAST_WEEK.select("user", "item"), "folds": 2}, "no dates, which fit only one window"),
        ({"against": dated(LAST_WEEK, 50)}, "no list for any user of the window.*Its first is of 2024-02-20"),
        ({"against": dated(LAST_WEEK, 49, item=pl.col("item").str.to_uppercase())}, "the log has only as"),
        ({"margin": "title"}, "margin needs a numeric attribute"),
        ({"seeds": 0}, "between 1 and"),
        ({"where": "colour=red"}, "colour"),
        ({"mix": {"old": K}}, "Write it like"),
        ({"boost": "shelf"}, "numeric attribute"),
        ({"not_within": "lately"}, "not_within"),
        ({"beside": "slow"}, "slow"),
        ({"audience_for": [name(1)]}, "needs the size of an audience"),
    ],
)
def test_mistakes_are_refused_before_any_fit(options, message, monkeypatch):
    monkeypatch.setattr("nextpick.evaluation.backtest.train", None)
    with pytest.raises(InputError, match=message):
        evaluate(**options)


def test_seeds_are_averaged():
    noisy = EVENTS.with_columns(
        item=pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.col("item").shuffle(0)).otherwise("item")
    )
    each = [evaluate(noisy, seed=seed)["overall"] for seed in range(3)]
    together = evaluate(noisy, seeds=3)["overall"]
    scores = [own["scores"]["nextpick"] for own in each]
    assert together["seeds"] == {"nextpick": pytest.approx(scores)} and len(set(scores)) > 1
    assert together["scores"]["nextpick"] == pytest.approx(np.mean(scores))


def test_audiences_are_scored_by_the_buyers_that_they_held(standing):
    items = [name(item) for item in range(10)]
    picked = standing.audience(items, k=5)
    buyers = LAST_WEEK.filter(pl.col("item").is_in(items))
    most = buyers.group_by("item").len()["len"].clip(0, 5).sum()
    found = evaluate(audience=5, audience_for=items)["audiences"]
    assert found["scores"]["nextpick"] == pytest.approx(len(picked.join(buyers, on=["user", "item"])) / most)
    regulars = EVENTS.with_columns(item=pl.format("i{}", pl.col("user").str.slice(-2)))
    assert evaluate(regulars, audience=1)["audiences"]["scores"]["rules"] == 1
    with pytest.raises(InputError, match="cannot be scored for --task cart"):
        Recommender("cart", recipe=quick()).evaluate(carts().events, folds=1, audience=5)


def test_under_f1_the_best_sellers_list_a_basket_of_the_usual_size():
    found = Recommender("basket", metric="f1", recipe=quick()).evaluate(baskets().events, folds=1).metrics
    assert found["takings"]["sellers"]["listed"] == 2
    assert found["overall"]["scores"]["sellers"] > 0


def test_the_command_puts_presets_recipes_and_the_incumbent_side_by_side(tmp_path, monkeypatch, capsys):
    import tomli_w

    monkeypatch.chdir(tmp_path)
    EVENTS.write_csv("log.csv")
    dated(LAST_WEEK[:10], 49).rename({"user": "Customer ID"}).write_csv("old.csv")
    Path("quick.toml").write_text(tomli_w.dumps(QUICK))
    command = "evaluate log.csv --task purchase --folds 1 --out r --recipe quick.toml --preset fast --against old.csv"
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--mix", f"new={K}"])
    found = json.loads(Path("r/metrics.json").read_text())
    assert list(found["overall"]["scores"]) == ["nextpick", "quick.toml", "old.csv", "rules", "repeats", "sellers"]
    assert found["takings"]["quick.toml"]["listed"] == K
    assert "quick.toml" in capsys.readouterr().out
    assert found["caveats"][0] == "Of the recipes, fast is the one that is judged, under the name nextpick."


def test_an_incumbents_later_lists_never_answer_whatever_its_dates_are_called():
    both = pl.concat([dated(LAST_WEEK, 49, item=pl.lit(name(0))), dated(LAST_WEEK, 56)])
    honest = evaluate(against=both)["overall"]["scores"]["table 1"]
    assert honest < 0.2
    spelt = both.select("user", "item", sent_at=pl.col("date").dt.strftime("%b %d, %Y"))
    assert evaluate(against=spelt)["overall"]["scores"]["table 1"] == honest
    with pytest.raises(InputError, match="'Stand' holds dates"):
        evaluate(against=both.rename({"date": "Stand"}))
    by_week = both.select("user", "item", week=pl.col("date").dt.week(), rank=pl.int_range(pl.len()) % 2)
    with pytest.raises(InputError, match="repeats its users' ranks"):
        evaluate(against=by_week)


def test_an_incumbent_may_spell_dates_unlike_the_log():
    events = EVENTS.with_columns(pl.col("time").dt.strftime("%d.%m.%Y"))
    theirs = dated(LAST_WEEK, 49).with_columns(pl.col("date").dt.strftime("%m/%d/%Y"))
    assert evaluate(events, against=theirs)["overall"]["scores"]["table 1"] == 1


def test_nothing_is_spent_on_views():
    events = sessions().events.with_columns(price=3)
    for log, targets, is_paid in [
        (events, {"order": 1}, True),
        (events, {"click": 1}, False),
        (events.drop("event"), None, False),
    ]:
        takings = Recommender("session", targets=targets, recipe=quick()).evaluate(log, folds=1).metrics["takings"]
        assert bool(takings["truth"]["revenue"]) == is_paid


def test_a_mix_sets_k_and_a_time_budget_binds_every_recipe():
    model = Recommender("purchase", recipe=quick(), time_budget="1s")
    found = model.evaluate(EVENTS, folds=1, mix={"repeats": 2, "new": 1}, beside=quick()).metrics
    assert found["metric"] == "map@3"
    assert any(note.startswith("recipe 1: Time budget of 1s") for note in found["caveats"])


@pytest.mark.parametrize("ranked", [True, False])
def test_rows_that_were_stamped_one_by_one_are_one_list(ranked):
    lists = LAST_WEEK.select("user", item=pl.concat_list("item", pl.lit(name(0)), pl.lit(name(1))), rank=[1, 2, 3])
    lists = lists.explode("item", "rank").with_columns(date=pl.lit(day(48)) + pl.duration(seconds="rank"))
    found = evaluate(against=lists if ranked else lists.drop("rank"))
    assert found["overall"]["scores"]["table 1"] == 1
    assert found["takings"]["table 1"]["listed"] > 2


def test_rows_may_be_stamped_in_any_order_and_have_names_like_dates():
    lists = LAST_WEEK.select("user", item=pl.concat_list("item", pl.lit(name(0)), pl.lit(name(1))), rank=[1, 2, 3])
    lists = lists.explode("item", "rank").with_columns(sent_at=pl.lit(day(48)) - pl.duration(seconds="rank"))
    assert evaluate(against=lists)["overall"]["scores"]["table 1"] == 1
    named = lists.drop("sent_at").with_columns(title=pl.lit("Marvel 1602"), version=pl.lit("1.2.10"))
    assert evaluate(against=named)["overall"]["scores"]["table 1"] == 1


def test_what_bears_on_the_verdict_stands_beside_it():
    theirs = dated(LAST_WEEK, 49, rank=1, item=pl.when(pl.int_range(pl.len()) < 5).then("item").otherwise(pl.lit("?")))
    model = Recommender("purchase", k=K, recipe=quick())
    report = model.evaluate(EVENTS, against={"old": theirs}, not_within="1d", cutoff=day(51).date())
    for text in (str(report), report.html.partition('id="baselines"')[0]):
        assert "The log ends before the window" in text
        assert "(--not-within) bind the model and the simple rules, but not old." in text
        assert "95% of the rows of old have items that the log lacks" in text
        assert "The model beats old" in text
