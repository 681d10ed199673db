"""For each solution, a small log on which every part of its recipe should matter."""

import runpy
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from shops import day

from nextpick.kaggle import instacart
from nextpick.recipes import load_recipe

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def otto(folder):
    """Sessions that return after hours and days. Some are very long, and the last week's are cut."""
    random, rows = np.random.default_rng(0), []
    for session in range(900):
        length = 560 if session % 100 == 0 else 70 if session % 5 == 0 else int(random.integers(3, 16))
        pauses = random.choice([0.001, 0.06, 0.3, 1.5, 16], length, p=[0.86, 0.06, 0.04, 0.035, 0.005])
        if session % 90 == 5:  # one visit of several days
            pauses[:] = 0.1
        days = random.uniform(0, 35) + np.cumsum(pauses) * min(1, 70 / length)
        items = (random.integers(1200) + random.laplace(0, 12, length).cumsum().astype(int)) % 1200
        items = np.where(random.random(length) < 0.25, np.roll(items, 2), items)
        items = np.where(random.random(length) < 0.02, random.integers(1200, 10**6, length), items)
        events = random.choice(["click", "cart", "order"], length, p=[0.6, 0.25, 0.15])
        rows += zip([session] * length, items.tolist(), map(day, days), events.tolist(), strict=True)
    events = pl.DataFrame(rows, schema=["user", "item", "time", "event"], orient="row").filter(pl.col("time") < day(35))
    cut_from = int(np.datetime64(day(28), "ms").astype(np.int64))
    return "session", events, None, {"targets": {"click": 0.1, "cart": 0.3, "order": 0.6}, "cut_from": cut_from}


def groceries(folder):
    runpy.run_path(str(BENCHMARKS / "make_instacart.py"))["write_orders"](folder, 600)
    orders = pl.read_csv(folder / "orders.csv").rename({"user_id": "user"})
    orders = orders.with_columns(pl.col("order_id").cast(pl.Int32))
    options = {"metric": "f1", "only": "repeats", "features": instacart.FEATURES}
    return "basket", instacart.read_lines(folder, orders), instacart.read_products(folder), options


def bank(folder):
    """All 24 products come and go."""
    random, rows = np.random.default_rng(0), []
    held = random.random((300, 24)) < 0.2
    keen = random.choice([0.4, 1.6], (300, 1))
    named = list(load_recipe("santander", "adoption").training.optional_periods)
    products = [*named, *(f"p{item}" for item in range(len(named), 24))]
    for month in range(13):
        draw = random.random(held.shape)
        held = np.where(held, draw > 0.3, draw < 0.12 * keen)
        held[: 7 * (12 - month)] = False
        rows += [
            (user, products[item], date(2015 + month // 12, month % 12 + 1, 28))
            for user, item in np.argwhere(held).tolist()
        ]
    return "adoption", pl.DataFrame(rows, schema=["user", "item", "time"], orient="row"), None, {}


def fashion(folder):
    """Articles with words, photos and codes, which sell for a season. Some have not sold yet."""
    from PIL import Image

    random = np.random.default_rng(0)
    photos = [str(folder / f"{number}.png") for number in range(4)]
    for path in photos:
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    words = ["red", "plain", "woollen", "striped"], ["dress", "socks", "jumper", "shorts", "cap"]
    articles = [(item, f"{words[0][item % 4]} {words[1][item % 5]}", photos[item % 4]) for item in range(420)]
    items = pl.DataFrame(articles, schema=["item", "name", "image"], orient="row")
    named = load_recipe("hm-two-tower", "purchase").signals["towers"].content.categories
    items = items.with_columns(**{name: pl.col("item") % (3 + at) for at, name in enumerate(named)})
    rows = [
        (user, int(when + random.integers(40 if user % 2 else 260)), day(when), 1.0 + random.random())
        for user in range(110)
        for when in random.integers(140, size=40).tolist()
    ]
    return (
        "purchase",
        pl.DataFrame(rows, schema=["user", "item", "time", "price"], orient="row"),
        items,
        {"horizon": "14d"},
    )
