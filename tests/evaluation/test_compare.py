"""`compare`, on files of lists."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nextpick import InputError, compare
from nextpick.cli import main
from nextpick.evaluation import accumulators
from nextpick.evaluation.aggregation import concluded
from nextpick.evaluation.money import Money
from nextpick.evaluation.paired_comparison import margin_of
from nextpick.evaluation.scope import truth_scope
from nextpick.evaluation.scoring import score
from nextpick.kernels.arrays import Ragged
from nextpick.metrics import Metric

USERS = 300
TRUTH = pl.DataFrame({"user": np.arange(USERS).repeat(2), "item": [0, 1] * USERS})


def lists_with(chance, random, users=USERS):
    """Three items each, of which one is true with this chance, in any place."""
    items = np.tile([7, 8, 9], (users, 1))
    lucky = np.flatnonzero(random.random(users) < chance)
    items[lucky, random.integers(3, size=len(lucky))] = 0
    return pl.DataFrame({"user": np.arange(users).repeat(3), "item": items.ravel()})


def run(command):
    with pytest.raises(SystemExit, match="0"):
        main(command.split())


def test_a_known_difference_gets_the_right_verdict():
    random = np.random.default_rng(0)
    good, poor, poorer = (lists_with(chance, random) for chance in (0.6, 0.35, 0.1))
    for tables, outcome, rival in [
        ((good, poorer, poor), "better", "table 3"),
        ((poor, poorer, good), "worse", "table 3"),
        ((good, good), "same", "table 2"),
    ]:
        found = compare(tables, TRUTH, "map@3").metrics
        assert (found["outcome"], found["best_alternative"]) == (outcome, rival)
        assert list(found["overall"]["scores"].values()) == pytest.approx(
            [score(table, TRUTH, "map@3").value for table in tables]
        )


@pytest.mark.parametrize(("files", "least"), [(2, 0.02), (5, 0.005)])
def test_lists_with_no_difference_seldom_raise_an_alarm(files, least):
    random = np.random.default_rng(1)
    truth = Ragged.of([[0, 1]] * USERS)
    no_money = Money({}, Counter(), n_items=10)

    def outcome():
        """As `compare` concludes, without reading the tables thousands of times."""
        tables = (lists_with(0.4, random) for _ in range(files))
        lists = {
            f"table {number}": Ragged(np.arange(USERS + 1) * 3, table["item"].to_numpy().astype(np.int32))
            for number, table in enumerate(tables)
        }
        window = accumulators.Accumulator(
            name="All users",
            user=np.arange(USERS),
            history=None,
            parts={"any": accumulators.metric_parts(lists, truth, Metric("map", 3))},
            best_sellers=np.zeros(0, np.int32),
            sums=accumulators.contents(lists, truth, Ragged.empty(USERS), n_items=10),
            takings=accumulators.takings(lists, truth, no_money),
        )
        return concluded([window], truth_scope({"any": 1}, None), "map@3", []).outcome

    outcomes = [outcome() for _ in range(2000 // files)]
    assert least <= 1 - outcomes.count("unclear") / len(outcomes) <= 0.08


def test_the_interval_is_welchs():
    from scipy.stats import ttest_ind

    first, second = np.random.default_rng(0).normal(size=40), np.array([0.0, 3, 4])
    interval = ttest_ind(first, second, equal_var=False).confidence_interval()
    assert margin_of(first, second) == pytest.approx((interval.high - interval.low) / 2)


def test_files_as_a_shop_has_them_are_told_in_money_and_by_segment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ours.csv").write_text("Customer ID;SKU;Position\na;x;2\na;y;1\nb;x;1\nb;z;2\nc;x;1\nc;y;2\n")
    Path("rules.csv").write_text("kunde,item,score\na,z,0.9\nb,z,0.9\nb,y,0.1\n")
    Path("sales.csv").write_text(
        "CustomerID;StockCode;Qty;UnitPrice\na;x;2;1,50\na;x;1;1,50\na;w;1;10,00\nb;z;1;\nb;x;-1;1,50\n;x;5;1,50\n"
    )
    Path("items.csv").write_text("item,price,profit\nx,2,0.5\nz,4,1\n")
    Path("log.csv").write_text("user,item\na,x\na,y\nd,v\n")
    run(
        "compare ours.csv rules.csv --truth sales.csv --metric map@2 --out r --user-col kunde "
        "--items items.csv --margin Profit --history log.csv"
    )
    found = json.loads(Path("r/metrics.json").read_text())
    assert found["overall"]["scores"] == {"ours.csv": 0.375, "rules.csv": 0.5}
    assert found["takings"] == {
        "ours.csv": {"customers": 2, "listed": 2, "hits": 1, "with_a_hit": 1, "revenue": 8.5, "margin": 2.5},
        "rules.csv": {"customers": 2, "listed": 1.5, "hits": 0.5, "with_a_hit": 0.5, "revenue": 4, "margin": 1},
        "truth": {"customers": 2, "listed": 1.5, "hits": 1.5, "with_a_hit": 1, "revenue": 18.5, "margin": 2.5},
    }
    assert [segment["name"] for segment in found["segments"]] == ["New: no history", "Light: up to 2 events"]
    assert found["kinds"][0]["recall"] == {"ours.csv": 1, "rules.csv": 0}
    assert found["reach"]["ours.csv"]["items"] == 2 and found["reach"]["ours.csv"]["catalogue"] == 3
    assert found["outcome"] == "unclear" and found["verdict"] in capsys.readouterr().out
    assert "ours.csv" in Path("r/report.html").read_text(encoding="utf-8")


def test_targets_are_weighed_and_a_missing_list_is_named():
    random = np.random.default_rng(0)
    truth = pl.concat(
        [TRUTH.with_columns(event=pl.lit(name), item=pl.col("item") + at) for at, name in enumerate("ab")]
    )
    full, half = lists_with(0.5, random), lists_with(0.5, random, USERS // 2)
    found = compare([full, half], truth, "recall@3", targets={"a": 3, "b": 1}).metrics
    assert found["overall"]["scores"]["table 1"] == score(full, truth, "recall@3", targets={"a": 3, "b": 1}).value
    with pytest.raises(InputError, match="table 2 has no lists"):
        compare([full, half.clear()], TRUTH, "recall@3")
    unpriced = compare([full, half], TRUTH.with_columns(price=pl.col("item").replace(0, None)), "recall@3")
    assert "leaves out 300 true items for which no price" in str(unpriced)
    assert "table 2 has no list for 150 of the 300 users who count" in found["caveats"][0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {}, "two or more files"),
        (pl.col("user") + USERS, {}, "no user in common.*--held-out"),
        (pl.format("00{}", "item").alias("item"), {}, "the item '000', which the truth has only as '0'"),
        (pl.format("0{}", "user").alias("user"), {}, "the user '00', which the truth has only as '0'"),
        (pl.col("user"), {"margin": "profit"}, "--margin needs --items"),
    ],
)
def test_what_cannot_be_compared_is_refused(change, options, message):
    ours = lists_with(0.5, np.random.default_rng(0))
    with pytest.raises(InputError, match=message):
        compare([ours] if change is None else [ours, ours.with_columns(change)], TRUTH, "map@3", **options)


@pytest.mark.parametrize(("cheap_first", "words"), [(True, "cheap beats dear"), (False, "dear falls behind cheap")])
def test_lists_that_hit_more_and_earn_less_get_a_mixed_verdict(cheap_first, words):
    dear = pl.DataFrame({"user": range(USERS), "item": [2] * USERS})
    truth = pl.concat([TRUTH.with_columns(price=1), dear.with_columns(price=50)])
    lists = [("cheap", TRUTH), ("dear", dear)]
    found = compare(dict(lists if cheap_first else lists[::-1]), truth, "recall@2").findings
    assert found.outcome == "mixed"
    assert found.verdict.startswith(words)
    assert "More revenue was on the lists of dear than on those of cheap: 15,000 against 600" in found.verdict
    assert found.verdict.endswith("a gap too large to be chance.")


def test_a_lead_in_money_that_rests_on_one_sale_is_called_possible_chance():
    dear = pl.DataFrame({"user": range(USERS), "item": [2] * USERS})
    truth = pl.concat([TRUTH.with_columns(price=1), dear[:1].with_columns(price=1000)])
    assert compare([TRUTH, dear], truth, "map").findings.verdict.endswith("a gap that chance could explain.")


def test_a_free_item_has_a_price_and_a_line_without_one_is_counted():
    paid = TRUTH.with_columns(price=pl.col("item") * 4.0)
    unpriced = paid.filter(item=1)[:7].with_columns(price=None)
    assert not any("price" in caveat for caveat in compare([TRUTH, TRUTH], paid, "map").findings.caveats)
    found = compare([TRUTH, TRUTH], pl.concat([paid, unpriced]), "map").findings
    assert (found.takings["truth"].revenue, found.unknown) == (4 * USERS, {"revenue": 7})
    items = pl.DataFrame({"item": [1], "price": [10]})
    found = compare([TRUTH, TRUTH], pl.concat([paid, unpriced]), "map", items=items).findings
    assert (found.takings["truth"].revenue, found.unknown) == (4 * USERS + 70, {"revenue": 0})
    assert "The revenue takes the catalogue's price for 7 true items that had none." in found.caveats


def test_the_takings_name_the_event_that_they_are_of():
    truth = pl.concat(TRUTH.with_columns(event=pl.lit(event)) for event in ("cart", "purchase"))
    report = compare([TRUTH, TRUTH], truth, "map", targets={"cart": 1, "purchase": 1})
    assert "(the event “purchase” alone)" in report.html


def test_only_purchases_are_money_and_lists_for_them_are_judged_on_them():
    ours = TRUTH.filter(item=0)
    theirs = TRUTH.filter(item=1)
    steps = [ours.with_columns(event=pl.lit(event), price=10) for event in ("view", "cart", "purchase")]
    truth = pl.concat([*steps, theirs.with_columns(event=pl.lit("view"), price=7)])
    found = compare([ours, theirs], truth, "map").metrics
    assert [own["revenue"] for own in found["takings"].values()] == [10 * USERS, 0, 10 * USERS]
    assert found["overall"]["scores"] == {"table 1": 1, "table 2": 0}
    assert "purchase counts, and not cart, view" in found["caveats"][0]
    for_purchases = [own.with_columns(event=pl.lit("purchase")) for own in (ours, theirs)]
    assert compare(for_purchases, truth, "map").metrics["takings"]["table 1"]["revenue"] == 10 * USERS
    assert compare([ours, theirs], steps[0], "map").metrics["takings"]["truth"]["revenue"] is None


def test_a_partial_return_lowers_the_revenue():
    truth = pl.concat([TRUTH.with_columns(quantity=3), TRUTH.filter(item=0).with_columns(quantity=-1)])
    takings = compare([TRUTH.filter(item=item) for item in (0, 1)], truth.with_columns(price=5), "map").metrics[
        "takings"
    ]
    assert [own["revenue"] for own in takings.values()] == pytest.approx([10 * USERS, 15 * USERS, 25 * USERS])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"price": "Pries"}}, "has no column 'Pries'"),
        ({"metric": None}, "give a --metric"),
        ({"where": "shelf=tea"}, "are for an experiment"),
        ({"truth": TRUTH[:0], "metric": "f1"}, "no rows to judge"),
        ({"lists": [TRUTH[:10]], "held_out": TRUTH[10:], "history": TRUTH}, "leave --history out"),
    ],
)
def test_what_would_be_ignored_or_merged_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        compare(**{"lists": [TRUTH, TRUTH], "truth": TRUTH, "metric": "map"} | options)


@pytest.mark.parametrize("dates", [["2025-01-01", "2025-01-08"], [20250101, 20250108], [1735689600, 1736294400]])
def test_lists_of_two_dates_are_refused_however_those_are_spelt(dates):
    lists = pl.concat(TRUTH.with_columns(rank="item", sent_at=pl.lit(date)) for date in dates)
    with pytest.raises(InputError, match="column 'sent_at': users have lists of several dates"):
        compare([TRUTH, lists], TRUTH, "map")


@pytest.mark.parametrize("order", ["rank", "score"])
def test_one_list_may_have_a_date_for_each_item(order):
    added = pl.when(pl.col("item") > 0).then(pl.format("2025-01-0{}", "item"))
    lists = TRUTH.with_columns(pl.col("item").alias(order), created_at=added)
    assert compare([TRUTH, lists], TRUTH, "map").metrics["outcome"] == "same"


def test_dates_that_do_not_tell_lists_apart_are_ignored():
    day = pl.format("2025-01-0{}", pl.col("item") + 1)
    stamped = TRUTH.with_columns(rank="item", launched=day, created_at=pl.format("2025-01-01 09:00:0{}", "item"))
    found = compare({"ranked": stamped, "plain": TRUTH.with_columns(date=day)}, TRUTH, "map").metrics
    assert found["outcome"] == "same"
    assert found["caveats"] == ["plain has no rank or score, so its lists are in the file's order."]
