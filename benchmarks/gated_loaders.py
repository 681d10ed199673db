"""Cut the data sets that are given out only after a login. Each user unpacks those into the cache."""

from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from cutting import Tables, cut_by_time, cut_last_baskets, cut_sessions, from_sequences

NEWS_CUTOFF = datetime(2017, 10, 5, 15)
INSTACART_USERS = 592
ARTICLE_COLUMNS = (
    *("product_code", "prod_name", "product_type_name", "colour_group_name"),
    *("department_name", "section_name", "garment_group_name", "detail_desc"),
)


class NotDownloaded(Exception):
    """Its message says which files go where."""


def unpacked(cache: Path, folder: str, pattern: str) -> list[Path]:
    files = sorted((cache / folder).rglob(pattern))
    if not files:
        raise NotDownloaded(f"{cache / folder} has no {pattern}. docs/reference/benchmarks.md says where to get it.")
    return files


def yoochoose(cache: Path) -> Tables:
    """The RecSys Challenge 2015, cut as in the SR-GNN paper: the latest 64th of the clicks, and the last day's."""
    columns = {"session": pl.Int64, "time": pl.String, "item": pl.Int64, "category": pl.String}
    clicks = pl.read_csv(unpacked(cache, "yoochoose", "yoochoose-clicks.dat")[0], has_header=False, schema=columns)
    clicks = clicks.with_columns(pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ"))
    has_company = pl.len().over("session") > 1
    clicks = clicks.filter(has_company).filter(pl.len().over("item") >= 5).filter(has_company)
    sessions = clicks.group_by("session").agg("item", end=pl.col("time").max()).sort("end", "session")
    is_late = pl.col("end") > pl.col("end").max() - timedelta(days=1)
    train = sessions.filter(~is_late)
    known = set(train["item"].explode().unique())
    targets = pl.col("item").list.len() - 1
    latest = train.filter(targets.cum_sum(reverse=True) - targets < targets.sum() // 64)
    tests = [[item for item in own if item in known] for own in sessions.filter(is_late)["item"].to_list()]
    cuts = [(own, place) for own in tests for place in range(1, len(own))]
    return from_sequences(
        latest["item"].to_list(), [own[:place] for own, place in cuts], [own[place] for own, place in cuts]
    )


def news(cache: Path) -> Tables:
    """Clicks on Globo.com's portal G1. The next click counts, in the sessions of two hours."""
    columns = {"user": "session_id", "item": "click_article_id", "time": "click_timestamp"}
    hours = (pl.read_csv(file, infer_schema=False) for file in unpacked(cache, "news", "clicks_hour_*.csv"))
    clicks = pl.concat(hour.select(**columns).cast(pl.Int64) for hour in hours)
    clicks = clicks.with_columns(time=pl.from_epoch("time", "ms"))
    tables = cut_sessions(clicks, NEWS_CUTOFF, NEWS_CUTOFF + timedelta(hours=2))
    return tables | {"truth": tables["truth"].unique("user", keep="first", maintain_order=True).drop("time")}


def hm_week(cache: Path) -> Tables:
    """The last week of H&M's competition. Those who come back on its last day are asked about."""
    sales = pl.scan_csv(unpacked(cache, "hm", "transactions_train.csv")[0], infer_schema=False).select(
        user="customer_id",
        item="article_id",
        time=pl.col("t_dat").str.to_datetime("%Y-%m-%d"),
        price=pl.col("price").cast(pl.Float64),
    )
    week = sales.filter(pl.col("time") > pl.col("time").max() - timedelta(days=7)).collect()
    last_day = week["time"].max()
    articles = pl.read_csv(unpacked(cache, "hm", "articles.csv")[0], infer_schema=False)
    items = articles.select(pl.col("article_id").alias("item"), *ARTICLE_COLUMNS).join(week, on="item", how="semi")
    is_returning = pl.col("time").min().over("user") < last_day
    return cut_by_time(week.filter(is_returning), last_day, days=1) | {"items": items}


def instacart(cache: Path) -> Tables:
    """The first users of Instacart's competition, without its last orders. The reorders of the one before count."""
    orders, lines, products = (
        pl.read_csv(unpacked(cache, "instacart", f"{name}.csv")[0])
        for name in ("orders", "order_products__prior", "products")
    )
    context = ("order_dow", "order_hour_of_day", "days_since_prior_order")
    users = orders["user_id"].unique().sort().head(INSTACART_USERS)
    events = lines.join(orders.filter(pl.col("user_id").is_in(users.implode())), on="order_id", maintain_order="left")
    events = events.select(*context, user="user_id", item="product_id", order="order_number")
    tables = cut_last_baskets(events, users)
    return tables | {
        "truth": tables["truth"].join(tables["train"], on=["user", "item"], how="semi"),
        "for": events.sort("user", "order").unique("user", keep="last", maintain_order=True).select("user", *context),
        "items": products.rename({"product_id": "item"}).cast({"aisle_id": pl.String, "department_id": pl.String}),
    }
