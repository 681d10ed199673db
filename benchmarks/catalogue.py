"""Real launches, exploring in a simulated shop, variants, and a range for each store."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measuring import Row, timed

from nextpick import Recommender
from nextpick.evaluation.scoring import score
from nextpick.options.reading import ReadOptions

FORTNIGHT = timedelta(days=14)
AUDIENCE = 200
LIKE_NAMED = 20  # items

START = datetime(2024, 1, 1)
THEMES = ("linen shirt", "wool scarf", "denim jacket", "silk dress")
LAUNCHES = {"good": 3.0, "bad": 0.05}  # their appeal; the usual item has 1
USERS = 2000
ITEMS = 200
PLACES = 10
VISITORS = 300  # a day
TAKEN = 0.08  # the chance that the usual item of a user's theme is bought when shown; others have a tenth of it


def real_launches(case: Path, windows: int = 8) -> Iterator[Row]:
    """Audiences for the items that first sold in the first week after each cutoff, against a fortnight's buyers."""
    events = pl.read_parquet(case / "train.parquet")
    items = pl.read_parquet(case / "items.parquet")
    first_sales = events.group_by("item").agg(pl.col("time").min())
    end = events["time"].dt.truncate("1d").max() + timedelta(days=1)
    rows = []
    for back in range(windows, 0, -1):
        cutoff = end - back * FORTNIGHT
        past = events.filter(pl.col("time") < cutoff)
        launches = first_sales.filter(pl.col("time").is_between(cutoff, cutoff + FORTNIGHT / 2))["item"].sort()
        catalogue = items.filter(pl.col("item").is_in(pl.concat([past["item"].unique(), launches]).implode()))
        later = events.filter(pl.col("time").is_between(cutoff, cutoff + FORTNIGHT, "left"))
        buyers = later.filter(pl.col("item").is_in(launches.implode())).select("item", "user").unique()
        model = Recommender("purchase", horizon="14d").fit(past, catalogue)
        audiences = {
            "nextpick": model.audience(launches, k=AUDIENCE),
            "frequent": launches.to_frame().join(_most_frequent(past).head(AUDIENCE), how="cross"),
            "like-named": _like_named(past, catalogue, launches, cutoff),
        }
        found = {name: len(buyers.join(table, on=["item", "user"])) for name, table in audiences.items()}
        rows.append(
            {
                "launches": len(launches),
                "buyers": len(buyers),
                **found,
                "predicted": audiences["nextpick"]["score"].sum(),
            }
        )
        yield rows[-1]
    yield {f"all {name}": total for name, total in pl.DataFrame(rows).sum().row(0, named=True).items()}


def _most_frequent(past: pl.DataFrame) -> pl.DataFrame:
    return past.group_by("user").agg(pl.col("time").n_unique()).sort("time", "user", descending=True).drop("time")


def _like_named(past: pl.DataFrame, catalogue: pl.DataFrame, launches: pl.Series, cutoff: datetime) -> pl.DataFrame:
    """Those who lately bought most of the items with the nearest names by TF-IDF, and then the most frequent."""
    words = catalogue.select("item", word=pl.col("description").str.extract_all(r"\w+")).explode("word").unique()
    words = words.with_columns(weight=(len(catalogue) / pl.len().over("word")).log())
    words = words.with_columns(pl.col("weight") / pl.col("weight").pow(2).sum().over("item").sqrt())
    is_launch = pl.col("item").is_in(launches.implode())
    pairs = words.filter(is_launch).join(words.filter(~is_launch), on="word")
    near = pairs.group_by("item", "item_right").agg(likeness=(pl.col("weight") * pl.col("weight_right")).sum())
    near = near.sort("likeness", "item_right", descending=True).group_by("item").head(LIKE_NAMED)
    faded = past.select("user", item_right="item", faded=0.5 ** ((cutoff - pl.col("time")).dt.total_days() / 60))
    votes = near.join(faded, on="item_right").group_by("item", "user").agg((pl.col("likeness") * pl.col("faded")).sum())
    everyone = launches.to_frame().join(_most_frequent(past).with_row_index(), how="cross")
    ordered = everyone.join(votes, on=["item", "user"], how="left").sort(-pl.col("likeness").fill_null(0), "index")
    return ordered.group_by("item").head(AUDIENCE)


def exploring(days: int = 28) -> Iterator[Row]:
    """A shop whose visitors buy a launch only if a list shows it, with a nightly update."""
    for explore in (0, 1):
        yield {"explore": explore, **_simulated(explore, days)}


def _simulated(explore: int, days: int) -> Row:
    """User u and item i have the themes u % 4 and i % 4, and both launches have theme 0."""
    random = np.random.default_rng(0)
    appeal = np.append(random.lognormal(0, 0.5, ITEMS), list(LAUNCHES.values()))
    theme = np.append(np.arange(ITEMS) % len(THEMES), [0] * len(LAUNCHES))
    catalogue = pl.DataFrame({"item": range(len(theme)), "name": [f"{THEMES[t]} no{at}" for at, t in enumerate(theme)]})

    def chances(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return TAKEN * appeal[item] * np.where(user % len(THEMES) == theme[item], 1, 0.1)

    def bought(user: np.ndarray, item: np.ndarray, day: int) -> pl.DataFrame:
        shown = pl.DataFrame({"user": user, "item": item, "time": START + timedelta(days=day)})
        return shown.filter(random.random(len(user)) < chances(user, item))

    def browsed(visitors: np.ndarray, day: int) -> pl.DataFrame:
        return bought(visitors.repeat(50), random.integers(ITEMS, size=50 * len(visitors)), day)

    past = pl.concat(browsed(random.choice(USERS, VISITORS, replace=False), day) for day in range(-70, 0))
    model = Recommender("purchase", horizon="7d", k=PLACES).fit(past, catalogue)
    hits = 0.0
    for day in range(days):
        visitors = random.choice(USERS, VISITORS, replace=False)
        lists = model.recommend(visitors.tolist(), explore=explore, at=START + timedelta(days=day))
        user, item = lists["user"].to_numpy(), lists["item"].to_numpy()
        hits += chances(user, item).sum()
        model.update(pl.concat([browsed(visitors, day), bought(user, item, day)]), force=True)

    fans = list(range(0, USERS, len(THEMES)))
    places = model.recommend(fans, k=len(theme))
    shown = model.recommend(fans, explore=explore)
    row = {"expected hits": hits}
    for item, name in enumerate(LAUNCHES, ITEMS):
        row[f"{name} true place"] = 1 + (chances(np.zeros(1), np.arange(len(theme))) > TAKEN * appeal[item]).sum()
        row[f"{name} median place"] = places.filter(item=item)["rank"].median()
        row[f"{name} share of its fans' lists"] = len(shown.filter(item=item)) / len(fans)
    return row


def variants(case: Path, k: int = 12) -> Iterator[Row]:
    """H&M's week by style: with the parent column, and with long plain lists that are collapsed afterwards."""
    events, items, users, truth = (
        pl.read_parquet(case / f"{stem}.parquet") for stem in ("train", "items", "for", "truth")
    )
    by_style = partial(
        score, truth=truth, metric=f"map@{k}", reading=ReadOptions(parent_col="product_code"), items=items
    )
    grouped = Recommender("purchase", horizon="1d", k=k, parent_col="product_code").fit(events, items).recommend(users)
    plain = Recommender("purchase", horizon="1d", k=k).fit(events, items).recommend(users, k=10 * k)
    yield {
        "MAP by style": by_style(grouped).value,
        "collapsed afterwards": by_style(plain).value,
        "repeated styles": grouped.join(items, on="item").select("user", "product_code").is_duplicated().sum(),
    }


def ranges(case: Path, stores: int = 100) -> Iterator[Row]:
    """Every user's list, where each store has a random 60% of the items."""
    random = np.random.default_rng(0)
    events = pl.read_parquet(case / "train.parquet")
    items = pl.read_parquet(case / "items.parquet")
    cells = ["|".join(f"s{store}" for store in np.flatnonzero(random.random(stores) < 0.6)) for _ in range(len(items))]
    users = events.select(pl.col("user").unique().sort()).with_columns(
        store=pl.format("s{}", pl.int_range(pl.len()) % stores)
    )
    model = Recommender("purchase", horizon="14d").fit(events, items.with_columns(stores=pl.Series(cells)), users)
    plain = timed(model.recommend, runs=3)[1]
    matched = timed(partial(model.recommend, match={"stores": "store"}), runs=3)[1]
    yield {"plain s": plain, "match s": matched, "ratio": matched / plain, "must": 1.5}
