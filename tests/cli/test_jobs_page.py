"""The commands of the manual's page on a shop's jobs, run from the page itself."""

import re
import shlex
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import day

from nextpick.cli import main

PAGE = Path(__file__).parents[2] / "docs" / "jobs.md"
CATEGORIES = ("tea", "wine", "bread", "soap")


def write_shop():
    """Each customer keeps to two categories, and comes at a rate of their own."""
    random, rows = np.random.default_rng(0), []
    for user in range(120):
        liked = [item for item in range(40) if item % 4 in (user % 4, (user + 1) % 4)]
        for week in np.flatnonzero(random.random(14) < random.uniform(0.2, 0.9)):
            rows += [(f"u{user}", f"i{item}", day(7 * int(week) + user % 7)) for item in random.choice(liked, 3, False)]
    pl.DataFrame(rows, ["user", "item", "time"], orient="row").write_csv("orders.csv")
    products = [(f"i{i}", f"product {i}", CATEGORIES[i % 4], f"brand {i % 5}", 2.0 + i, i % 7 / 10) for i in range(40)]
    number = pl.int_range(pl.len())
    catalogue = pl.DataFrame(products, ["item", "name", "category", "brand", "price", "margin"], orient="row")
    stores = pl.when(number % 3 == 0).then(pl.lit("north")).otherwise(pl.lit("north|south"))
    catalogue.with_columns(style=pl.format("style {}", number % 20), stores=stores).write_csv("products.csv")
    customers = [(f"u{u}", 15 + u % 11, "yes" if u % 3 else "no", "north" if u % 5 else "south") for u in range(120)]
    pl.DataFrame(customers, ["user", "age", "consent", "store"], orient="row").write_csv("customers.csv")
    Path("launch.csv").write_text(
        "item,name,category,brand,price,margin,style,stores\ni40,product 40,tea,brand 0,12,0.3,style 40,north\n"
    )
    Path("pins.csv").write_text("item,rank\ni40,2\n")
    Path("carts.csv").write_text("user,item\nu0,i0\nu0,i1\nguest,i2\nguest,i3\n")
    Path("promoted.csv").write_text("item\ni0\ni2\n")
    Path("shown.csv").write_text("user,item\nu0,i2\nu0,i3\nu0,i4\nu2,i4\nu2,i2\n")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_shop()
        for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            for line in block.replace("\\\n", "").splitlines():
                with pytest.raises(SystemExit, match="0"):
                    main(shlex.split(line)[1:])
    return lambda name: pl.read_csv(folder / f"{name}.csv", try_parse_dates=True)


def test_the_weekly_email(table):
    email = table("email").join(table("products").select("item", "category", "brand"), on="item")
    orders = table("orders")
    assert set(email.group_by("user").len()["len"]) == {6}
    assert email.group_by("user", "brand").len()["len"].max() == 2
    assert email.join(table("customers"), on="user").filter(category="wine")["age"].min() == 18
    lately = orders.filter(pl.col("time") > pl.col("time").max() - timedelta(days=13))
    assert email.join(lately, on=["user", "item"]).is_empty()
    assert email.join(orders, on=["user", "item"], how="semi").group_by("user").len()["len"].mode().item() == 4
    assert set(email["user"]) == set(table("customers").filter(consent="yes")["user"])
    assert (email["score"] <= email["comes"]).all()
    assert (email["name"] == "product " + email["item"].str.slice(1)).all()


def test_the_win_back_list(table):
    latest = table("orders").group_by("user").agg(pl.col("time").max())
    away = latest.filter(pl.col("time") <= pl.col("time").max() - timedelta(days=20))
    assert set() < set(table("win-back")["user"]) <= set(away["user"])


def test_the_launch(table):
    tea_drinkers = (pl.col("user").str.slice(1).cast(int) % 4).is_in([0, 3])
    assert table("launch-campaign").select(tea_drinkers.mean()).item() >= 0.9
    assert set(table("exploring").filter("explored")["item", "rank"].rows()) == {("i40", 6)}
    assert table("pinned").filter(rank=2)["item"].to_list() == ["i40"] * 120


def test_sizes_and_stores(table):
    listed = table("by-store").join(table("products"), on="item").join(table("customers"), on="user")
    assert len(listed["user", "style"].unique()) == len(listed) == 6 * 120
    assert listed["stores"].str.contains(listed["store"]).all()


def test_the_campaign(table):
    campaign = table("campaign").join(table("customers"), on="user")
    assert dict(campaign.group_by("item").len().rows()) == {"i0": 50, "i2": 50}
    assert set(campaign["consent"]) == {"yes"}
    for audience in (campaign.filter(item="i0"), table("tea")):
        assert (audience.sort("rank")["user"].head(20).str.slice(1).cast(int) % 4).is_in([0, 3]).mean() >= 0.9
        assert audience["expected_buyers"].max() == pytest.approx(audience["score"].sum(), abs=0.01)


def test_the_campaigns_holdout(table):
    sent, control = table("sent"), table("control")
    assert sorted(pl.concat([sent, control])["item", "user"].rows()) == sorted(table("campaign")["item", "user"].rows())
    assert len(control) > 0 and set(sent["user"]).isdisjoint(control["user"])


def test_the_product_page(table):
    assert table("ordered").filter(rank=1).select("user", "item").rows() == [("u0", "i4"), ("u2", "i2")]
    for widget in ("alike", "together", "next"):
        assert table(widget)["rank"].max() == 4
    shelves_apart = table("together").select(pl.col("item", "similar").str.slice(1).cast(int))
    assert ((shelves_apart["item"] - shelves_apart["similar"]) % 4 != 2).all()


def test_the_cart(table):
    found = table("forgotten")
    assert found.join(table("carts"), on=["user", "item"]).is_empty()
    categories = found.group_by("user").agg((pl.col("item").str.slice(1).cast(int) % 4).unique())
    assert all(set(own) <= {"u0": {0, 1}, "guest": {2, 3}}[user] for user, own in categories.rows())
