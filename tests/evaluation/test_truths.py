"""A raw export of the next week gives the same truth as a clean one."""

import numpy as np
import polars as pl
import pytest
from shops import prepare

from nextpick import compare
from nextpick.cli import main
from nextpick.errors import InputError
from nextpick.evaluation.scoring import score
from nextpick.io.truths import read_truth
from nextpick.options.reading import ReadOptions

LISTS = pl.DataFrame({"user": ["a", "b"], "item": ["tea", "tea"]})
RAW = {
    "guest": "user,item\na,tea\nb,jam\nguest,jam\n,jam",
    "status": "user,item,Order Status\na,tea,paid\nb,jam,paid\nb,tea,Cancelled",
    "status on a first line": "user,item,order_id,status\na,tea,1,paid\nb,jam,2,paid\nb,egg,3,voided\nb,tea,3,",
    "quantity": "user,item,qty\na,tea,2\na,tea,-1\nb,jam,1\nb,tea,2\nb,tea,-2\nb,egg,0",
    "price": "user,item,price\na,tea,2\nb,jam,1\nb,tea,2\nb,tea,-2\na,egg,-1",
    "refund": "user,item,event\na,tea,purchase\nb,jam,purchase\nb,tea,purchase\nb,tea,refund\na,egg,order_failed",
    "paid and then refunded": "user,item,order_id,status\na,tea,1,paid\nb,jam,2,paid\nb,tea,3,paid\nb,tea,3,refunded",
    "cancelled and bought again": "user,item,order_id,status\na,tea,1,cancelled\na,tea,2,paid\nb,jam,3,paid",
    "a whole basket": "user,item,order_id,event\na,tea,1,order\nb,jam,2,order\nb,tea,3,order\nb,,3,refund",
    "an earlier purchase's return": "user,item,date,qty\na,tea,2025-01-02,-1\na,tea,2025-01-04,1\nb,jam,2025-01-04,1",
    "epoch times": "user,item,time,qty\na,tea,1736000000,-1\na,tea,1736000900,1\nb,jam,1736000000,1",
    "a refund in two rows": "user,item,date,event,status\na,tea,2025-01-01,order,refunded\n"
    "a,tea,2025-01-02,refund,refunded\na,tea,2025-01-03,order,paid\nb,jam,2025-01-03,order,paid",
    "currency signs": "user,item,price\na,tea,\nb,jam,$1\nb,tea,$2\nb,tea,-$2",
    "dates that no return needs": "user,item,date\na,tea,01/02/2025\nb,jam,02/02/2025",
    "later lines of an order": "user,item,date,order_id\na,unknown,2025-01-01,1\n,tea,,1\nb,jam,2025-01-02,2",
    "views beside purchases": "user,item,event\na,tea,purchase\nb,tea,view\nb,jam,purchase",
    "a refund beside views": "user,item,event\na,tea,view\na,tea,refund\nb,jam,view",
}


@pytest.mark.parametrize("text", RAW.values(), ids=RAW)
def test_guests_and_undone_purchases_are_no_truth(text, tmp_path):
    (tmp_path / "truth.csv").write_text(text)
    found = score(LISTS, tmp_path / "truth.csv", "recall")
    assert (found.value, found.users) == (0.5, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,price\na,tea,ask us\nb,jam,$1", "column 'price': 'ask us' is not a number"),
        ("user,item,unit_price,item_price\na,tea,2,2\nb,jam,1,1", "could each be the price column"),
    ],
)
def test_prices_that_a_log_could_not_have_can_be_declined(text, message, tmp_path):
    (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        score(LISTS, tmp_path / "truth.csv", "recall")
    assert score(LISTS, tmp_path / "truth.csv", "recall", reading=ReadOptions(price_col="none")).value == 0.5


def test_what_the_lists_or_the_targets_name_is_kept():
    truth = pl.DataFrame({"user": ["guest", "b"], "item": "tea", "event": "refund"})
    lists = truth.drop("event")
    assert score(lists, truth, "recall", targets={"refund": 1}).users == 2
    assert score(truth, truth, "recall").value == 1
    marked = truth.with_columns(quantity=-1, status=pl.lit("refunded"))
    assert score(lists, marked, "recall", targets={"refund": 1}).value == 1


def test_a_customer_who_looks_like_a_guest_can_be_kept(tmp_path, capsys):
    truth = pl.DataFrame({"user": [0, *range(500, 530)], "item": "tea"})
    with pytest.raises(InputError, match="--guests 0"):
        score(truth[1:], truth, "recall")
    assert score(truth[1:], truth, "recall", users=truth["user"].to_list()).users == 31
    truth.write_csv(tmp_path / "truth.csv")
    truth[1:].write_csv(tmp_path / "lists.csv")
    files = [str(tmp_path / f"{name}.csv") for name in ("lists", "truth")]
    for guests, users in [("none", 31), ("0,500", 29)]:
        with pytest.raises(SystemExit, match="0"):
            main(["score", *files, "--metric", "mrr", "--guests", guests])
        assert f"over {users} users" in capsys.readouterr().out


def test_a_customer_with_nothing_left_still_counts_where_everyone_does():
    truth = pl.DataFrame({"user": ["a", "b", "c"], "item": "tea", "event": ["order", "order", "refund"]})
    assert score(LISTS, truth, "map-all").value == pytest.approx(2 / 3)
    viewed = truth.with_columns(pl.col("event").replace("refund", "view"))
    assert compare([LISTS, LISTS], viewed, "map-all").metrics["overall"]["scores"]["table 1"] == pytest.approx(2 / 3)


def test_a_truth_with_only_a_header_has_nobody_to_score(tmp_path):
    (tmp_path / "truth.csv").write_text("user,item,status\n")
    with pytest.raises(InputError, match="nobody to score"):
        score(LISTS, tmp_path / "truth.csv", "recall")


@pytest.mark.parametrize(("events", "revenue"), [(["like"], None), (["shipped", "delivered"], 6), (["rent"], 6)])
def test_revenue_is_that_of_the_event_that_was_paid_for(events, revenue):
    truth = pl.concat(LISTS.with_columns(event=pl.lit(event), price=3) for event in events)
    meanings = {"shipped": "buy", "delivered": "ignore"}
    assert compare([LISTS, LISTS], truth, "map", events=meanings).metrics["takings"]["truth"]["revenue"] == revenue


@pytest.mark.parametrize("columns", [(), ("order_id",), ("order_id", "qty"), ("qty",)])
def test_the_truth_keeps_the_purchases_that_a_log_keeps(columns):
    random = np.random.default_rng(0)
    rows = 1500
    order = random.integers(500, size=rows)
    export = pl.DataFrame(
        {
            "user": 1 + order % 40,
            "item": random.integers(1, 12, rows),
            "time": pl.Series(20_000 + order // 10).cast(pl.Date),
            "event": random.choice(["order", "refund", "order_failed"], rows, p=[0.7, 0.2, 0.1]),
            "status": random.choice(["paid", "cancelled", "failed"], rows, p=[0.8, 0.1, 0.1]),
            "order_id": order,
            "qty": random.integers(1, 4, rows),
        }
    )
    export = export.unique(["order_id", "item", "event"], keep="first", maintain_order=True)
    export = export.filter((pl.col("status") != "failed") | pl.struct("order_id", "item").is_unique())
    export = export.select("user", "item", "time", "event", "status", *columns)
    _, data = prepare(export, "purchase", horizon="7d")
    of_log = set(zip(data.users.decode(data.log.row), data.items.decode(data.log.item), strict=True))
    truth = read_truth(export, "The truth", ReadOptions(), [], (), None)[0]
    assert set(truth.drop_nulls("item").select("user", "item").rows()) == of_log
    assert len(of_log) < export.filter(event="order", status="paid").select("user", "item").n_unique()
