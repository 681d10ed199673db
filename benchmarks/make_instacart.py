"""Write generated orders in the layout of Instacart's competition files, with the truth of their test orders.

    python benchmarks/make_instacart.py DIR [--users 206209] [--seed 0]

The default has the real size: about 3.4 million orders, 33 million lines and 49,688 products. Each user has favourite
products, whose chances drift, depend on the days since the last order, and fall on a weekday that is not their own.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from nextpick.kernels.arrays import Array, offsets_of, positions_in_rows

USERS, PRODUCTS, AISLES, DEPARTMENTS = 206_209, 49_688, 134, 21
FAVOURITES = 40
TEST_SHARE = 75_000 / USERS
USERS_AT_ONCE = 20_000


def make_orders(users: int, random: np.random.Generator) -> pl.DataFrame:
    counts = np.minimum(4 + random.geometric(1 / 13.5, users) - 1, 100)
    user = np.repeat(np.arange(users), counts)
    number = positions_in_rows(offsets_of(counts)) + 1
    last_set = np.where(random.random(users) < TEST_SHARE, "test", "train")
    usual_day = random.integers(7, size=users)[user]
    days = np.minimum(random.poisson(random.gamma(4, 3, users)[user]), 30)
    return pl.DataFrame(
        {
            "order_id": random.permutation(len(user)) + 1,
            "user_id": user + 1,
            "eval_set": np.where(number == counts[user], last_set[user], "prior"),
            "order_number": number,
            "order_dow": np.where(random.random(len(user)) < 0.6, usual_day, random.integers(7, size=len(user))),
            "order_hour_of_day": random.normal(13.5, 4, len(user)).astype(int) % 24,
            "days_since_prior_order": pl.Series(np.where(number > 1, days, np.nan), nan_to_null=True),
            "usual_day": usual_day,
        }
    )


def draw_products(shape: tuple[int, ...], products: int, random: np.random.Generator) -> Array:
    return (products * random.random(shape) ** 4).astype(np.int32) + 1


def make_lines(orders: pl.DataFrame, products: int, random: np.random.Generator) -> pl.DataFrame:
    """Those of some users' `orders`, with `eval_set`."""
    _, user = np.unique(orders["user_id"].to_numpy(), return_inverse=True)
    shape = (user.max() + 1, FAVOURITES)
    favourites = draw_products(shape, products, random)
    liking = random.beta(0.7, 2.2, shape) * random.gamma(3, 1 / 3, (shape[0], 1))
    drift = np.exp(random.normal(0, 0.04, shape)[user] * np.minimum(orders["order_number"].to_numpy(), 25)[:, None])
    need = np.clip(orders["days_since_prior_order"].fill_null(10).to_numpy() / 8, 0.2, 1)
    mood = np.where(orders["order_dow"] == orders["usual_day"], 1.1, 0.7)
    order, slot = np.nonzero(random.random(drift.shape) < liking[user] * drift * (need * mood)[:, None])
    trying = np.repeat(np.arange(len(orders)), 1 + random.poisson(1.5, len(orders)))
    product = np.concatenate([favourites[user[order], slot], draw_products(trying.shape, products, random)])
    rows = orders.select("order_id", "user_id", "order_number", "eval_set")[np.concatenate([order, trying])]
    lines = rows.with_columns(product_id=product).sort("user_id", "order_number", maintain_order=True)
    return lines.unique(["order_id", "product_id"], keep="first", maintain_order=True).with_columns(
        add_to_cart_order=pl.int_range(1, pl.len() + 1).over("order_id"),
        reordered=(~pl.struct("user_id", "product_id").is_first_distinct()).cast(pl.Int8),
    )


def write_catalogue(folder: Path, products: int, random: np.random.Generator) -> None:
    aisle = random.integers(min(AISLES, products // 8), size=products)
    names = [f"Product {number}" for number in range(1, products + 1)]
    columns = {"product_name": names, "aisle_id": aisle + 1, "department_id": aisle % DEPARTMENTS + 1}
    pl.DataFrame({"product_id": range(1, products + 1), **columns}).write_csv(folder / "products.csv")
    for group, count in (("aisle", AISLES), ("department", DEPARTMENTS)):
        ids = range(1, count + 1)
        pl.DataFrame({f"{group}_id": ids, group: [f"{group} {own}" for own in ids]}).write_csv(folder / f"{group}s.csv")


def write_orders(folder: Path, users: int = USERS, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    products = min(PRODUCTS, 2 * users)
    write_catalogue(folder, products, random)
    orders = make_orders(users, random)
    orders.drop("usual_day").write_csv(folder / "orders.csv")
    groups = orders.group_by(pl.col("user_id") // USERS_AT_ONCE, maintain_order=True)
    lines = pl.concat(make_lines(group, products, random) for _, group in groups)
    for name in ("prior", "train"):
        own = lines.filter(eval_set=name).select("order_id", "product_id", "add_to_cart_order", "reordered")
        own.write_csv(folder / f"order_products__{name}.csv")
    lines.filter(eval_set="test", reordered=1).select(user="order_id", item="product_id").write_csv(
        folder / "truth.csv"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--users", type=int, default=USERS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_orders(arguments.folder, arguments.users, arguments.seed)
