"""`compare`, and the experiment that follows `recommend --holdout`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import K, purchases

from nextpick import InputError, compare
from nextpick.cli import main
from nextpick.evaluation.comparing import margin_of
from nextpick.evaluation.experiment import experiment
from nextpick.evaluation.scoring import score
from nextpick.kernels.arrays import Ragged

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
    outcomes = [
        compare([lists_with(0.4, random) for _ in range(files)], TRUTH, "map@3").findings.outcome
        for _ in range(2000 // files)
    ]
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


@pytest.fixture(scope="module")
def model():
    return purchases().fit()


def held_out(model, users, **options):
    return set(model.recommend(users, k=1, **options).filter("held_out")["user"].cast(pl.String))


def test_the_same_users_are_held_out_whoever_else_is_asked(model):
    tenth = held_out(model, range(5000), holdout=0.1)
    assert 430 < len(tenth) < 570
    assert held_out(model, [f"{user:05}" for user in range(4999, 0, -2)], holdout=0.1) == {
        user.zfill(5) for user in tenth if int(user) % 2
    }
    assert tenth < held_out(model, range(5000), holdout=0.2)
    assert len(tenth & held_out(model, range(5000), holdout=0.1, holdout_seed=1)) < 90
    with pytest.raises(InputError, match="between 0 and 1"):
        model.recommend(holdout=10)


def test_the_command_keeps_held_out_lists_from_the_file_that_is_sent(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    run("recommend model --holdout 0.4 --out sent.csv --held-out control.csv")
    sent, control = pl.read_csv("sent.csv"), pl.read_csv("control.csv")
    assert (
        set(control["user"])
        == held_out(model, None, holdout=0.4)
        == set(purchases().events["user"]) - set(sent["user"])
    )
    assert sent.columns == control.columns == ["user", "item", "rank", "score"]
    assert len(sent) + len(control) == 100 * K

    sent.filter(rank=1).with_columns(price=2).write_csv("sales.csv")
    run("compare sent.csv --held-out control.csv --truth sales.csv --metric map --out r")
    found = json.loads(Path("r/metrics.json").read_text())
    assert (found["outcome"], found["effects"]["revenue"]["gain"]["value"]) == ("better", 2)
    assert "raised the revenue" in capsys.readouterr().out
    assert "The truth has no user of control.csv" in Path("r/report.html").read_text()
    for wrong in ("--holdout 0.4", "--holdout 0.4 --held-out sent.csv"):
        with pytest.raises(SystemExit, match="1"):
            main(f"recommend model --out sent.csv {wrong}".split())


@pytest.mark.parametrize("lift", [0, 0.2])
def test_an_experiments_interval_holds_the_true_lift(lift):
    random = np.random.default_rng(2)
    lists = pl.DataFrame({"user": range(1000), "item": 0})
    covered = []
    for _ in range(200):
        truth = lists.filter(random.random(1000) < 0.2 + lift * (np.arange(1000) >= 200))
        found = compare([lists[200:]], truth, "map@1", held_out=lists[:200]).findings
        gain = found.effects["listed items taken"].gain
        covered.append(gain.low <= lift <= gain.high)
        assert found.outcome == "better" or not lift
    assert 0.91 <= np.mean(covered) <= 0.985


def test_an_experiment_with_rare_hits_seldom_raises_an_alarm():
    random = np.random.default_rng(3)
    is_sent = np.arange(2000) >= 200
    sent, held_out = (Ragged.of([[0] * int(is_in) for is_in in group]) for group in (is_sent, ~is_sent))
    alarms = []
    for _ in range(600):
        buyers = np.flatnonzero(random.random(2000) < 0.01)
        truth = Ragged.distinct(buyers, np.zeros(len(buyers), np.int32), 2000)
        alarms.append(experiment(sent, held_out, truth, {}, 1).outcome in ("better", "worse"))
    assert np.mean(alarms) <= 0.06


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
