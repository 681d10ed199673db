"""Instacart's market basket competition: the products that each test order reorders, or None."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nextpick.errors import InputError
from nextpick.kaggle.files import Types, joined_lists, read_csv
from nextpick.recommender import Recommender

_CONTEXT: Types = dict.fromkeys(("order_dow", "order_hour_of_day", "days_since_prior_order"), pl.Float32)
_ORDER: Types = {"order_id": pl.Int32, "user_id": pl.Int32, "eval_set": pl.Categorical, "order_number": pl.Int16}
_LINE: Types = {"order_id": pl.Int32, "product_id": pl.Int32, "add_to_cart_order": pl.Int16}
FEATURES = (*_CONTEXT, "add_to_cart_order")


def solve(model: Recommender, folder: Path) -> Iterator[pl.DataFrame]:
    orders = read_csv(folder / "orders.csv", {**_ORDER, **_CONTEXT}, _ORDER).rename({"user_id": "user"})
    asked = orders.filter(pl.col("eval_set") == "test").sort("order_id")
    if asked.is_empty():
        raise InputError(f"{folder / 'orders.csv'}, column 'eval_set': no order is 'test', so none needs a list.")
    if len(twice := asked["user"].filter(asked["user"].is_duplicated())):
        raise InputError(f"{folder / 'orders.csv'}, column 'user_id': {twice[0]} has several test orders.")
    model.fit(read_lines(folder, orders), read_products(folder))
    lists = pl.concat(joined_lists(model.recommend_batches(asked.select("user", *_CONTEXT))))
    rows = asked.join(lists, on="user", how="left", maintain_order="left")
    yield rows.select("order_id", products=pl.col("items").fill_null("None"))


def read_lines(folder: Path, orders: pl.DataFrame) -> pl.DataFrame:
    """The log. A train order is its user's last basket. `reordered` is left out, since the history says as much."""
    parts = []
    for path in (folder / "order_products__prior.csv", folder / "order_products__train.csv"):
        lines = read_csv(path, _LINE, _LINE).join(orders.drop("eval_set"), on="order_id", how="left")
        if len(strangers := lines["order_id"].filter(lines["user"].is_null())):
            raise InputError(f"{path}, column 'order_id': {strangers.min()!r} is not in orders.csv.")
        parts.append(lines.drop("order_id"))
    return pl.concat(parts, rechunk=False).rename({"product_id": "item", "order_number": "order"})


def read_products(folder: Path) -> pl.DataFrame:
    types: Types = {"product_id": pl.Int32, "product_name": pl.String, "aisle_id": pl.Int32, "department_id": pl.Int32}
    products = read_csv(folder / "products.csv", types, ["product_id"])
    for group in ("aisle", "department"):
        names = read_csv(folder / f"{group}s.csv", {f"{group}_id": pl.Int32, group: pl.String})
        products = products.join(names, on=f"{group}_id", how="left").drop(f"{group}_id")
    return products
