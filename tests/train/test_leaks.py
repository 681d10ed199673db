"""Attributes that were computed from the whole log are found by their values, and true ones stay."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from shops import day, fit_purchases, log_of, prepare, quick

from nextpick import Recommender
from nextpick.train.leaks import without_leaks

DAYS = 140


def shop(seed=0, users=300, items=120):
    """A log, and tables in which the names of leaking columns start with x. The true rates are attributes too."""
    random = np.random.default_rng(seed)
    rate = random.gamma(1.5, 8, users)
    appeal = random.gamma(1, 1, items)
    joined = random.integers(-100, 100, users)
    user = np.repeat(np.arange(users), random.poisson(rate))
    item = random.choice(items, len(user), p=appeal / appeal.sum())
    when = random.integers(np.maximum(joined[user], 0), DAYS)
    price = random.uniform(1, 30, items).round(2)
    events = log_of(*zip(user.tolist(), item.tolist(), when.tolist(), strict=True)).with_columns(price=price[item])
    last = pl.col("time").max()
    early = (pl.col("time") < day(60)).sum()
    of_users = events.group_by("user").agg(
        x_last=last.dt.date().cast(pl.String),
        x_since=(day(DAYS) - last).dt.total_days(),
        x_lapsed=(last < day(DAYS) - timedelta(days=21)).cast(pl.Int8),
        x_orders=pl.col("time").n_unique(),
        x_spend=pl.col("price").sum(),
        early=early,
    )
    true_of_users = {"user": range(users), "rate": rate, "joined": joined, "age": random.integers(18, 80, users)}
    of_items = events.group_by("item").agg(x_sales=pl.len(), x_reviews=pl.len() // 3, early=early)
    true_of_items = pl.DataFrame({"item": range(items), "appeal": appeal, "price": price})
    return events, of_items.join(true_of_items, on="item"), of_users.join(pl.DataFrame(true_of_users), on="user")


def features(data):
    users = data.user_attributes
    return {*users.numeric, *users.vocabularies}, set(data.item_attributes.numeric)


TRUE = ({"early", "rate", "joined", "age"}, {"early", "appeal", "price"})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("task", ["purchase", "basket"])
def test_leaks_go_and_true_attributes_stay(seed, task):
    events, items, users = shop(seed)
    bound, data = prepare(events, task, items, users)
    cleaned, notes = without_leaks(data, bound.folds(data, 10))
    assert features(cleaned) == TRUE
    assert len(notes) == 7


def test_a_fit_says_so_and_filters_and_updates_keep_to_it(tmp_path):
    events, items, users = shop()
    recipe = quick(signals={"user": {"kind": "activity"}, "item": {"kind": "categories"}}, training={"folds": 5})
    fitted = fit_purchases(events, items, users, recipe=recipe)
    assert "the item attribute 'x_sales' is left out" in str(fitted.summary)
    assert not [name for name in fitted.model.features if "x_" in name]
    fitted.save(tmp_path)
    model = Recommender.load(tmp_path).update(items=items, users=users)
    assert features(model.model.data) == TRUE
    assert set(model.recommend(where="x_sales<10")["item"]) <= set(items.filter(pl.col("x_sales") < 10)["item"])


def test_a_backtest_leaves_them_out_of_every_window():
    events, items, users = shop()
    report = Recommender("purchase", recipe=quick()).evaluate(events, items, users, folds=1, cutoff=day(70).date())
    notes = report.findings.notes
    assert sum("is left out of the features" in note for note in notes) >= 7


def tiers(column):
    """Three labels, whose order is not the alphabet's."""
    place = pl.col(column).rank("max") / pl.len()
    return (
        pl.when(place > 0.8).then(pl.lit("gold")).when(place > 0.4).then(pl.lit("silver")).otherwise(pl.lit("bronze"))
    )


@pytest.mark.parametrize("seed", range(3))
def test_texts_are_tested_as_numbers_are(seed):
    events, items, users = shop(seed)
    random = np.random.default_rng(seed)
    users = users.sort("user").select(
        "user",
        x_segment=tiers("x_since"),
        x_tier=tiers("x_spend"),
        x_rfm=tiers("x_since") + tiers("x_orders"),
        x_flag=pl.col("x_lapsed") == 1,
        size=tiers("rate"),
        cohort=tiers("joined"),
        region=random.choice(list("NSEW"), len(users)),
        town=np.char.add("town ", random.integers(0, 100, len(users)).astype(str)),
    )
    items = items.sort("item").select("item", colour=random.choice(["red", "blue", "green"], len(items)))
    bound, data = prepare(events, "purchase", items, users)
    cleaned, notes = without_leaks(data, bound.folds(data, 10))
    assert set(cleaned.user_attributes.vocabularies) == {"size", "cohort", "region", "town"}
    assert set(cleaned.item_attributes.vocabularies) == {"colour"}
    assert len(notes) == 4
