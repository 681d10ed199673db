"""The scores of `--split-by`, worked out again from the raw log."""

import json

import numpy as np
import polars as pl
import pytest
from shops import ITEMS, K, day, name, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.data.attributes import Attributes
from nextpick.evaluation import backtest
from nextpick.evaluation.splits import Grouping

EVENTS = purchases().events
MARKUP = "<script>alert(1)</script>"
COUNTRIES = ["de"] * 50 + [MARKUP] * 30 + [f"island {at}" for at in range(10)] + [None] * 10
USERS = pl.DataFrame({"user": [f"u{at:04}" for at in range(100)], "country": COUNTRIES, "age": range(100)})
CATALOGUE = pl.DataFrame({"item": map(name, range(ITEMS - 4)), "shelf": ["low", "low", "high"] * 12})
RULES = quick(rankers={})

DECADES = pl.col("age") // 20 * 20
GROUPS = {
    "country": pl.col("country").str.replace("island.*", "(other)"),
    "age": pl.format("{} to {}", DECADES, DECADES + 19),
    "shelf": pl.col("shelf"),
}


def recommender(recipe=RULES):
    return Recommender("purchase", k=K, metric="recall", recipe=recipe)


@pytest.fixture(scope="module")
def report():
    return recommender(quick()).evaluate(EVENTS, CATALOGUE, USERS, folds=2, split_by=["Country", "age", "shelf"])


@pytest.fixture(scope="module")
def true_items():
    """Each window's purchases with their attributes, and whether the model and the best sellers listed them."""
    windows = []
    for start in (42, 49):
        past = EVENTS.filter(pl.col("time") < day(start))
        truth = EVENTS.filter(pl.col("time").is_between(day(start), day(start + 7), closed="left"))
        listed = recommender(quick()).fit(past, CATALOGUE, USERS).recommend().select("user", "item", nextpick=True)
        faded = 0.5 ** ((day(start) - pl.col("time")).dt.total_days() / 7)
        sellers = past.group_by("item").agg(sales=faded.sum()).top_k(K, by="sales")["item"].implode()
        truth = truth.join(listed, on=["user", "item"], how="left").fill_null(False)
        windows.append(truth.with_columns(window=start, sellers=pl.col("item").is_in(sellers)))
    return pl.concat(windows).join(USERS, on="user").join(CATALOGUE, on="item", how="left")


@pytest.mark.parametrize(
    ("at", "attribute", "side"), [(0, "country", "user"), (1, "age", "user"), (2, "shelf", "item")]
)
def test_each_groups_figures_are_those_of_the_raw_log(report, true_items, at, attribute, side):
    recalls = pl.col("nextpick", "sellers").mean()
    by_query = true_items.group_by("window", "user", group=GROUPS[attribute].fill_null("(missing)")).agg(recalls)
    expected = {group: figures for group, *figures in by_query.group_by("group").agg(pl.len(), recalls).rows()}
    split = report.metrics["splits"][at]
    assert (split["attribute"], split["side"]) == (attribute, side)
    assert {group["name"] for group in split["groups"]} == set(expected)
    for group in split["groups"]:
        scores = group["scores"]
        assert [group["queries"], scores["nextpick"], scores["sellers"]] == pytest.approx(expected[group["name"]])
        best = max(scores[method] for method in ("rules", "repeats", "sellers"))
        assert scores[group["best_baseline"]] == best
        assert f"{group['name']} {group['queries']} {scores['nextpick']:.4f} {best:.4f}" in " ".join(
            str(report).split()
        )


def test_a_value_stays_text_in_the_page(report):
    assert MARKUP not in report.html
    assert "<td>&lt;script&gt;alert(1)&lt;/script&gt;</td><td>60</td>" in report.html


def test_a_group_of_everyone_has_the_overall_scores_of_several_targets():
    shop = sessions()
    users = shop.events.select(pl.col("user").unique(), site=pl.lit("web"))
    found = Recommender("session", recipe=RULES, **shop.options).evaluate(shop.events, None, users, split_by="site")
    (group,) = found.findings.splits[0].groups
    assert len(found.findings.overall.targets) > 1
    assert (group.queries, group.scores) == (
        found.findings.overall.queries,
        pytest.approx(found.findings.overall.scores),
    )


def test_a_dated_attribute_counts_as_of_the_query():
    tiers = pl.DataFrame({"date": [day(0), day(45), day(60)], "tier": ["old", "new", "later"]})
    found = recommender().evaluate(
        EVENTS, None, USERS.select("user").join(tiers, how="cross"), folds=2, split_by="tier"
    )
    assert {group.name: group.queries for group in found.findings.splits[0].groups} == {"old": 100, "new": 100}


@pytest.mark.parametrize(
    ("column", "values", "labels"),
    [
        ("price", [0.5, 0.5, 19.99, None], ["0.5", "0.5", "19.99", "(missing)"]),
        ("store_id", [7, 7, 9], ["7", "7", "(other)"]),
        ("added", ["31/01/2024", "01/02/2024", None], ["2024-01-31", "2024-02-01", "(missing)"]),
        ("size", [*"abcdefghijklm"] * 2, [*"abcdefghijkl", "(other)"] * 2),
        ("size", [None, None], ["(missing)"] * 2),
    ],
)
def test_values_get_their_groups(column, values, labels):
    grouping = Grouping.of("item", Attributes(pl.DataFrame({column: values}), np.ones(len(values), bool)), column)
    assert [grouping.labels[group] for group in grouping.group[:-1]] == labels


def test_an_unknown_name_is_refused_before_any_training(monkeypatch):
    monkeypatch.delattr(backtest, "train")
    with pytest.raises(InputError, match=r"--split-by names 'county'.*users have age, country\..*items have shelf"):
        recommender().evaluate(EVENTS, CATALOGUE, USERS, split_by="county")


def test_the_flag_and_the_config_give_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EVENTS.write_csv("log.csv")
    USERS.write_csv("users.csv")
    (tmp_path / "rules.toml").write_text("[rankers]")
    (tmp_path / "shop.toml").write_text('[evaluate]\nsplit_by = ["age", "country"]')
    for given in ("--split-by age --split-by country", "--config shop.toml"):
        command = f"evaluate log.csv --users users.csv --task purchase --recipe rules.toml --folds 1 --out r {given}"
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
        splits = json.loads((tmp_path / "r/metrics.json").read_text())["splits"]
        assert [split["attribute"] for split in splits] == ["age", "country"]
