import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import ITEMS, QUICK, K, baskets, lists, log_of, name, purchases, quick

from nextpick import Recommender
from nextpick.model.summary import SERVED

TASKS = ["session", "purchase", "basket", "adoption"]


def test_the_ranker_beats_both_baselines_on_held_out_time(fitted):
    summary = fitted.summary
    assert summary.overall(SERVED) > max(summary.overall("rules"), summary.overall("sellers")) + 0.05
    assert "best sellers" in str(summary)
    assert "candidates' recall" in str(summary)


def test_the_saved_model_follows_the_planted_rule(shop, fitted):
    step = pl.col("time" if "time" in shop.events.columns else "order")
    latest = lists(shop.events.filter(step == step.max().over("user")))
    recs = fitted.recommend(k=3)
    offered = lists(recs.filter(event="click") if "event" in recs.columns else recs)
    hits = [any(name(int(item[1:]) + 1) in offered[user] for item in own) for user, own in latest.items()]
    assert sum(hits) > 0.8 * len(hits)


def test_lists_are_full_distinct_and_ordered(shop, fitted):
    recs = fitted.recommend()
    by = [column for column in ("user", "event") if column in recs.columns]
    assert recs["user"].n_unique() == shop.events["user"].n_unique()
    for ranks, items, scores in recs.group_by(by).agg("rank", "item", "score").drop(by).rows():
        assert ranks == [*range(1, K + 1)]
        assert len(set(items)) == K
        assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("only", ["repeats", "new"])
def test_only_narrows_the_lists(shop, only):
    recs = shop.fit(only=only).recommend()
    repeats = recs.join(shop.events, on=["user", "item"], how="semi")
    assert len(recs)
    assert len(repeats) == (len(recs) if only == "repeats" else 0)


def test_a_log_of_noise_is_not_reported_as_learnt():
    shop = purchases(300)
    summary = shop.fit(events=shop.events.with_columns(pl.col("item").shuffle(seed=0))).summary
    assert summary.overall(SERVED) < 2 * sum(1 / rank for rank in range(1, K + 1)) / ITEMS


@pytest.mark.parametrize("task", TASKS)
def test_a_tiny_log_gets_the_rules_and_says_so(task):
    events = log_of(*[(user, item, day) for user, item in (("a", "x"), ("b", "y")) for day in (0, 31, 62, 93)])
    model = Recommender(task, k=2, recipe=quick()).fit(events)
    assert not any(head.scorers for head in model.model.heads.values())
    assert "recency-weighted repeats" in str(model.summary) or "the rules" in str(model.summary)
    expected = {"a": ["y"], "b": ["x"]} if task == "adoption" else {"a": ["x", "y"], "b": ["y", "x"]}
    assert lists(model.recommend()) == expected


@pytest.mark.parametrize("task", TASKS)
def test_one_user_with_one_item_is_enough(task):
    model = Recommender(task).fit(log_of(("a", "x", 0), ("a", "x", 40)))
    assert lists(model.recommend(["b"])) == {"b": ["x"]}


def test_a_ranker_that_loses_gives_way_to_the_rules_and_says_so():
    habits = log_of(*[(user, name(user), 7 * week) for user in range(80) for week in range(6)])
    blind = {"main": QUICK["rankers"]["main"] | {"features": ["rules.sellers"]}}
    model = Recommender("purchase", k=K, recipe=quick(rankers=blind)).fit(habits)
    assert model.summary.overall(SERVED) == pytest.approx(1)
    assert "did not beat repeats" in " ".join(model.summary.notes)
    assert lists(model.recommend(k=1)) == {user: [name(user)] for user in range(80)}


def test_without_a_calendar_the_summary_says_what_is_held_out():
    assert "per user" in str(baskets(30, calendar=False).fit().summary)


def test_f1_picks_the_usual_basket_and_no_more():
    usual = {user: {name(user + shift) for shift in range(1 + user % 3)} for user in range(60)}
    events = log_of(*[(user, item, 7 * week) for user, own in usual.items() for item in own for week in range(9)])
    recs = Recommender("basket", metric="f1", recipe=quick()).fit(events).recommend()
    assert {user: set(items) for user, items in lists(recs).items()} == usual


def test_f1_answers_nothing_where_no_repeat_is_possible():
    recs = baskets(60).fit(metric="f1", only="repeats").recommend(["stranger"])
    assert lists(recs) == {"stranger": [None]}


@pytest.mark.parametrize(
    ("training", "ranker"),
    [
        ({"refit": True}, {"bags": 2}),
        ({"refit": True}, {"shortlist": 6}),
        ({"refit": True}, {"select": 4}),
        ({"seeds": 2, "blend": "rank", "hard_negatives": 1}, {"negatives": 5, "loss": "ranking"}),
        ({"refit": True}, {"kind": "lightgbm"}),
        ({"refit": True}, {"kind": "xgboost"}),
    ],
    ids=["bags", "shortlist", "select", "seeds", "lightgbm", "xgboost"],
)
def test_each_way_of_training_learns_and_reloads(training, ranker, tmp_path):
    pytest.importorskip(ranker.get("kind", "catboost"))
    recipe = quick(training=QUICK["training"] | training, rankers={"main": QUICK["rankers"]["main"] | ranker})
    model = purchases().fit(recipe)
    assert model.summary.overall(SERVED) > 0.6
    model.save(tmp_path / "model")
    assert_frame_equal(Recommender.load(tmp_path / "model").recommend(), model.recommend(), check_exact=True)


def test_a_ranker_that_needs_no_training_is_judged_on_a_tiny_log():
    habits = log_of(*[(user, name(user), 7 * week) for user in range(4) for week in range(4)])
    by_count = {"main": {"kind": "column", "column": "rules.repeats"}}
    model = Recommender("purchase", k=K, recipe=quick(rankers=by_count)).fit(habits)
    assert "no ranker was trained" not in str(model.summary)
    assert model.summary.scores["*"]["model"] == pytest.approx(1)


def test_sessions_with_dates_alone_are_told_so():
    events = log_of(*[(user, name(user + click), user % 20) for user in range(100) for click in range(3)])
    assert "no time of day" in str(Recommender("session", recipe=quick()).fit(events).summary)
