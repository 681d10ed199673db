"""A pair's score is one number, whatever is asked: for every task, and for rankers, blends and rules."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from shops import ITEMS, QUICK, K, lists, name, purchases, quick

from nextpick import Recommender
from nextpick.model.head import MODEL

TREES = QUICK["rankers"]["main"]
USERS = ["u0000", "u0003", "u0042", "u0077", "stranger"]
EVERY_ITEM = [name(item) for item in range(ITEMS)]


def serving(model, **changes):
    """A copy whose heads serve something else than validation chose."""
    copy = Recommender(model.task.name)
    heads = {target: replace(head, **changes) for target, head in model.model.heads.items()}
    copy._model = replace(model.model, heads=heads)
    return copy


@pytest.fixture(scope="module", params=["ranker", "blend", "rules"])
def model(request, fitted):
    mix = {"ranker": {MODEL: 1.0}, "blend": {MODEL: 0.5, "rules": 0.5}, "rules": {"rules": 1.0}}[request.param]
    if MODEL in mix and not all(head.scorers for head in fitted.model.heads.values()):
        pytest.skip("a target is served by rules")
    return serving(fitted, mix=mix)


def keys(table):
    return [column for column in ("user", "event", "item") if column in table.columns]


def assert_same_scores(table, reference):
    joined = table.join(reference, on=keys(table), how="left")
    assert len(joined)
    np.testing.assert_array_equal(joined["score"], joined["score_right"])


def all_pairs(model):
    return model.rank(pl.DataFrame({"user": USERS}).join(pl.DataFrame({"item": EVERY_ITEM}), how="cross"))


def random_rules(seed):
    random = np.random.default_rng(seed)
    some = random.choice(EVERY_ITEM, 12, replace=False).tolist()
    excluded = pl.DataFrame({"user": random.choice(USERS, 12), "item": some})
    return [
        {},
        {"allow": some},
        {"deny": some},
        {"exclude": excluded},
        {"where": f"weight>{random.integers(1, 5)}"},
        {"max_per": {"shelf": 2, "weight": 3}},
        {"only": "new"},
        {"only": "repeats"},
        {"boost": "weight"},
    ]


def check_one_score(model):
    reference = all_pairs(model)
    assert reference["score"].is_between(0, 1).all()
    for rules in random_rules(seed=1):
        longest = model.recommend(USERS, k=ITEMS, **rules)
        assert_same_scores(longest, reference)
        for k in (1, K, 17):
            assert model.recommend(USERS, k=k, **rules).equals(longest.filter(pl.col("rank") <= k)), (rules, k)
    return reference


def test_a_short_list_starts_a_long_one_and_no_rule_changes_a_score(model):
    reference = check_one_score(model)
    assert_same_scores(model.recommend(USERS, mix={"repeats": 2, "new": 3}), reference)
    assert_same_scores(model.rank(reference.sample(20, seed=0).select("user", "item")), reference)


def test_an_audience_has_the_scores_of_the_lists(model):
    reference = all_pairs(model)
    target = model.model.target_named(None)
    if "event" in reference.columns:
        reference = reference.filter(event=target).drop("event")
    audience = model.audience(EVERY_ITEM[:6], k=1000)
    assert_same_scores(audience.filter(pl.col("user").is_in(USERS)), reference)
    assert model.audience(EVERY_ITEM[:6], k=7).equals(audience.filter(pl.col("rank") <= 7))


def test_scores_fall_along_a_list(model):
    found = model.recommend()
    assert found.select(pl.col("score").diff().over(keys(found)[:-1]).max()).item() <= 0


@pytest.mark.parametrize(
    "sections",
    [
        {"rankers": {"main": TREES | {"loss": "ranking"}}},
        {"rankers": {"main": TREES | {"shortlist": 4}}},
        {"rankers": {"a": TREES, "b": {"kind": "column", "column": "pairs.next.last"}}},
        {"rankers": {"a": TREES, "b": TREES | {"depth": 2}}, "training": QUICK["training"] | {"blend": "rank"}},
    ],
    ids=["ranking loss", "shortlist", "column", "fused ranks"],
)
def test_rankers_that_look_across_a_query_give_one_score_too(sections):
    check_one_score(serving(purchases().fit(quick(**sections)), mix={MODEL: 1.0}))


def test_rank_starts_with_the_list_if_it_is_given_those_items(fitted):
    listed = fitted.recommend(USERS)
    if "event" not in listed.columns:
        assert lists(fitted.rank(listed.sample(fraction=1, shuffle=True, seed=0))) == lists(listed)
    assert_same_scores(listed, fitted.rank(listed))
