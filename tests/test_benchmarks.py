"""The loaders cut small files of each publisher's layout as the docs say, and the baselines find a planted rule."""

import json
import pickle
from datetime import datetime

import baselines
import cutting
import gated_loaders
import loaders
import polars as pl
import pytest
import quality
from cases import CASES, Case
from shops import baskets, day, purchases, sessions

RETAIL_HEADER = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts files where the loaders download from, which is a local folder here."""
    monkeypatch.setattr(loaders, "GITHUB", (tmp_path / "site").as_uri())

    def put(path, content):
        file = tmp_path / "site" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    return put


def load(name, tmp_path):
    return {file.stem: pl.read_parquet(file) for file in loaders.prepared(name, tmp_path / "data").iterdir()}


def test_online_retail_is_cut_in_four_ways_from_one_download(publish, tmp_path):
    lines = [
        "1,A,MUG,2,11/20/2011 8:26,2.5,17850,UK",
        "C2,A,MUG,-1,11/21/2011 9:00,2.5,17850,UK",
        "3,B,HAT,1,11/22/2011 9:00,4,,UK",
        "4,A,MUG,1,2011-11-26 00:00:00,2.5,17850.0,UK",
        "4,C,PEN,1,2011-11-26 00:00:00,1,17850.0,UK",
        "5,A,MUG,1,12/1/2011 10:00,2.5,12000,UK",
    ]
    file = publish(loaders.RETAIL, (RETAIL_HEADER + "\n".join(lines)).encode())
    case = load("retail", tmp_path)
    assert case["train"].rows() == [("17850", "A", datetime(2011, 11, 20, 8, 26), "1", 2, 2.5)]
    assert case["truth"].rows() == [("17850", "A"), ("17850", "C"), ("12000", "A")]
    file.unlink()
    assert set(load("retail-new", tmp_path)["truth"].rows()) == {("17850", "C"), ("12000", "A")}
    assert load("retail-audience", tmp_path)["truth"].rows() == [("17850", "A")]
    case = load("retail-cart", tmp_path)
    assert sorted([*case["cart"].rows(), *case["truth"].rows()]) == [("17850", "A"), ("17850", "C")]


def test_published_sessions_keep_their_order_and_run_no_code(publish, tmp_path):
    folder = "CCIIPLab/GCE-GNN/master/datasets"
    for name, sessions_file in (("Tmall", [[1, 2], [3, 1, 2]]), ("diginetica", datetime.now())):
        publish(f"{folder}/{name}/all_train_seq.txt", pickle.dumps(sessions_file))
        publish(f"{folder}/{name}/test.txt", pickle.dumps(([[3, 1], [3]], [2, 1])))
    case = load("tmall-clicks", tmp_path)
    assert case["train"].sort("time")["item"].to_list() == [1, 2, 3, 1, 2]
    assert case["history"].select("user", "item").rows() == [("q0", 3), ("q0", 1), ("q1", 3)]
    assert case["truth"].rows() == [("q0", 2), ("q1", 1)]
    assert case["history"]["time"].min() > case["train"]["time"].max()
    with pytest.raises(pickle.UnpicklingError, match="only lists"):
        load("diginetica", tmp_path)


def test_beauty_hides_each_users_last_item(publish, tmp_path):
    folder = "RUCAIBox/CIKM2020-S3Rec/master/data"
    publish(f"{folder}/Beauty.txt", b"1 5 4 3\n2 3 5\n")
    publish(f"{folder}/Beauty_item2attributes.json", json.dumps({"3": [1, 7]}).encode())
    case = load("beauty", tmp_path)
    assert case["train"].rows() == [(1, 5, 0), (1, 4, 1), (2, 3, 0)]
    assert (case["truth"].rows(), case["items"].rows()) == ([(1, 3), (2, 5)], [(3, "t1|t7")])


def test_tafeng_hides_the_last_basket_of_a_fifth_of_the_regulars():
    days = ("11/9/2000", "1/2/2001", "11/10/2000")
    lines = [f"{on},0{user},{at}" for user in range(10) for at, on in enumerate(days)] + ["11/9/2000,once,0"]
    case = loaders.cut_tafeng("\n".join(["TRANSACTION_DT,CUSTOMER_ID,PRODUCT_ID", *lines]).encode(), 0)
    assert (len(case["train"]), case["truth"]["item"].to_list()) == (28, ["1", "1"])


def test_the_panels_truth_is_what_was_not_held_the_month_before(tmp_path):
    case = load("journey-panel", tmp_path)
    assert case["train"]["item"].n_unique() == 24
    assert case["truth"].join(case["train"].filter(time=pl.col("time").max()), on=["user", "item"]).is_empty()


def test_sessions_are_cut_at_every_place_but_their_ends():
    rows = [(session, place, day(session % 3 + place / 100)) for session in range(90) for place in range(4)]
    events = pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")
    case = cutting.cut_sessions(events, day(1), day(2))
    assert set(case["train"]["user"] % 3) == {0}
    assert set(case["history"].group_by("user").len()["len"]) == {1, 2, 3}
    whole = pl.concat([case["history"], case["truth"]]).sort("user", maintain_order=True)
    assert whole.equals(events.filter(pl.col("user") % 3 == 1))


def test_jd_asks_for_the_next_view_and_the_orders(publish, tmp_path):
    header = "action_time,user_id,sku_id,type,sessionId,index\n"
    publish(f"{loaders.JD}/train.csv", f"{header}2018-03-01 10:00:00,9,1,3,1,0\n".encode())
    late = [f"2018-03-03 10:00:0{at},9,{at},{kind},{own},0" for own, kind in ((2, 1), (3, 2)) for at in range(2)]
    publish(f"{loaders.JD}/test.csv", (header + "\n".join(late)).encode())
    case = load("jd", tmp_path)
    assert case["train"].drop("time").rows() == [(1, 1, "follow")]
    assert case["truth"].rows() == [(2, "view", 1), (3, "order", 1)]


def unpack(tmp_path, path, *lines):
    file = tmp_path / "data" / "downloads" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines))


def test_yoochoose_keeps_the_latest_64th_and_asks_about_each_click_of_the_last_day(tmp_path):
    early = [
        f"{own},2014-04-01T{own // 60:02}:{own % 60:02}:00.000Z,{item},0" for own in range(128) for item in (7, own % 2)
    ]
    late = [f"200,2014-04-09T10:00:0{at}.000Z,{item},S" for at, item in enumerate((0, 99, 7, 1))]
    unpack(tmp_path, "yoochoose/yoochoose-clicks.dat", *early, *late)
    case = load("yoochoose-64", tmp_path)
    assert case["train"]["item"].to_list() == [7, 0, 7, 1]
    assert case["history"].select("user", "item").rows() == [("q0", 0), ("q1", 0), ("q1", 7)]
    assert case["truth"]["item"].to_list() == [7, 1]


def test_news_asks_about_the_sessions_of_two_hours(tmp_path):
    header = "user_id,session_id,click_article_id,click_timestamp"
    cutoff = 1_507_215_600_000
    for hour in (-1, 0, 2):
        lines = [f"1,{hour + 1},{at},{cutoff + hour * 3_600_000 + at}" for at in range(2)]
        unpack(tmp_path, f"news/clicks/clicks_hour_{hour + 1:03}.csv", header, *lines)
    unpack(tmp_path, "news/clicks/clicks_hour_100.csv", header)
    case = load("news", tmp_path)
    assert (case["train"]["user"].to_list(), case["truth"].rows()) == ([0, 0], [(1, 1)])


def test_the_hm_week_asks_about_those_who_come_back(tmp_path):
    sales = ["2020-09-15,old,01,1", "2020-09-16,a,01,1", "2020-09-22,a,02,1", "2020-09-22,old,02,1"]
    unpack(tmp_path, "hm/transactions_train.csv", "t_dat,customer_id,article_id,price", *sales)
    unpack(tmp_path, "hm/articles.csv", ",".join(["article_id", *gated_loaders.ARTICLE_COLUMNS]), "01" + ",x" * 8)
    case = load("hm-week", tmp_path)
    assert (case["train"].select("user", "item").rows(), case["truth"].rows()) == ([("a", "01")], [("a", "02")])


def test_instacart_counts_reorders_and_gives_the_orders_context(tmp_path):
    header = "order_id,user_id,order_number,order_dow,order_hour_of_day,days_since_prior_order"
    unpack(tmp_path, "instacart/orders.csv", header, "5,1,1,0,8,", "4,1,2,3,9,7", "6,1,3,1,1,1")
    unpack(tmp_path, "instacart/order_products__prior.csv", "order_id,product_id", "4,10", "4,12", "5,10", "5,11")
    unpack(tmp_path, "instacart/products.csv", "product_id,product_name,aisle_id,department_id", "10,Tea,1,1")
    case = load("instacart", tmp_path)
    assert (case["truth"].rows(), case["for"].rows()) == ([(1, 10)], [(1, 3, 9, 7)])


def test_every_case_has_a_loader_and_a_missing_download_is_named(tmp_path, capsys):
    assert all(name in loaders.LOADERS or f"{name}-0" in loaders.LOADERS for name in CASES)
    assert not list(quality.table(["hm-week"], ["baselines"], tmp_path, None))
    assert "has no transactions_train.csv" in capsys.readouterr().err


def planted(task):
    if task == "purchase":
        return Case(task, "recall@5", horizon_days=7), cutting.cut_by_time(purchases().events, day(49), 7)
    if task == "basket":
        events = baskets(calendar=False).events
        return Case(task, "recall@5"), cutting.cut_last_baskets(events, events["user"].unique())
    clicks = sessions().events.filter(event="click").drop("event")
    late = clicks.filter(pl.col("user") >= "u0250")
    place = pl.int_range(pl.len()).over("user")
    tables = {"train": clicks.filter(pl.col("user") < "u0250"), "history": late.filter(place < 3)}
    return Case(task, "recall@5"), tables | {"truth": late.filter(place == 3)}


@pytest.mark.parametrize("task", ["purchase", "basket", "session"])
def test_the_script_finds_the_planted_rule(task, tmp_path):
    case, tables = planted(task)
    for stem, table in tables.items():
        table.write_parquet(tmp_path / f"{stem}.parquet")
    scores = {name: quality.scored(case, tmp_path, lists) for name, lists in baselines.both(case, tmp_path).items()}
    assert scores["script"] >= max(0.5, scores["rules"])
