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
    """Fit the `model` on the competition's `folder`, and yield the submission's rows."""
    orders = read_csv(folder / "orders.csv", {**_ORDER, **_CONTEXT}, required=_ORDER).rename({"user_id": "user"})
    test_orders = orders.filter(pl.col("eval_set") == "test").sort("order_id")
    if test_orders.is_empty():
        raise InputError(f"{folder / 'orders.csv'}, column 'eval_set': no order is 'test', so none needs a list.")
    repeated_users = test_orders["user"].filter(test_orders["user"].is_duplicated())
    if len(repeated_users):
        raise InputError(f"{folder / 'orders.csv'}, column 'user_id': {repeated_users[0]} has several test orders.")
    model.fit(read_lines(folder, orders), read_products(folder))
    lists = pl.concat(joined_lists(model.recommend_batches(test_orders.select("user", *_CONTEXT))))
    rows = test_orders.join(lists, on="user", how="left", maintain_order="left")
    yield rows.select("order_id", products=pl.col("items").fill_null("None"))


def read_lines(folder: Path, orders: pl.DataFrame) -> pl.DataFrame:
    """The log: the order lines in `folder`, joined to their `orders`.

    A train order is its user's last basket. `reordered` is left out, since the history says as much.
    """
    parts = []
    for path in (folder / "order_products__prior.csv", folder / "order_products__train.csv"):
        lines = read_csv(path, _LINE, required=_LINE).join(orders.drop("eval_set"), on="order_id", how="left")
        unknown_orders = lines["order_id"].filter(lines["user"].is_null())
        if len(unknown_orders):
            raise InputError(f"{path}, column 'order_id': {unknown_orders.min()!r} is not in orders.csv.")
        parts.append(lines.drop("order_id"))
    return pl.concat(parts, rechunk=False).rename({"product_id": "item", "order_number": "order"})


def read_products(folder: Path) -> pl.DataFrame:
    """The catalogue in `folder`, with the names of aisles and departments."""
    types: Types = {"product_id": pl.Int32, "product_name": pl.String, "aisle_id": pl.Int32, "department_id": pl.Int32}
    products = read_csv(folder / "products.csv", types, required=["product_id"])
    for group in ("aisle", "department"):
        names = read_csv(folder / f"{group}s.csv", {f"{group}_id": pl.Int32, group: pl.String})
        products = products.join(names, on=f"{group}_id", how="left").drop(f"{group}_id")
    return products
