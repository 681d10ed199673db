"""What a data scientist would write in an afternoon: a few rules, and one untuned LightGBM over their features.

Nothing here uses nextpick.
"""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import polars as pl
from cases import Case
from cutting import halved

PAIR = ["user", "item"]
REACH = 5  # events to each side that count as an item's company
NEIGHBOURS = 40
POPULAR = 50
CANDIDATES = 100  # of each kind
FOLDS = 3
MOST_QUERIES = 20_000  # of a fold
LATEST = 0.03  # the share of a log of sessions that shows what trends
F1_CUT = 0.2
LIGHTGBM = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 20, "max_bin": 63, "verbose": -1, "seed": 0}


class Question(NamedTuple):
    """All that is known when some users are asked about."""

    past: pl.DataFrame
    users: pl.DataFrame
    seen: pl.DataFrame  # their events
    cart: pl.DataFrame | None = None
    items: pl.DataFrame | None = None  # those that get an audience


class Fold(NamedTuple):
    """An earlier question's described candidates, and the events that answer it."""

    rows: pl.DataFrame
    future: pl.DataFrame


def read_events(file: Path) -> pl.DataFrame:
    """With a `clock` in days, or else in baskets."""
    events = pl.read_parquet(file)
    days = pl.col("time").dt.epoch("s") / 86_400 if "time" in events.columns else pl.col("order").cast(pl.Float64)
    return events.with_columns(clock=days).sort("user", "clock", maintain_order=True)


def asked(case: Case, folder: Path, train: pl.DataFrame) -> Question:
    if case.task == "session":
        seen = read_events(folder / "history.parquet")
        return Question(train, seen.select("user").unique(), seen)
    if case.is_audience:
        return Question(train, train.select("user").unique(), train, items=pl.read_parquet(folder / "for.parquet"))
    cart = pl.read_parquet(folder / "cart.parquet") if case.task == "cart" else None
    users = pl.read_parquet(folder / "for.parquet") if cart is None else cart
    return about(train, users, cart)


def about(past: pl.DataFrame, rows: pl.DataFrame, cart: pl.DataFrame | None = None) -> Question:
    users = rows.select("user").unique()
    return Question(past, users, past.join(users, on="user", how="semi", maintain_order="left"), cart)


def held_out(case: Case, events: pl.DataFrame) -> tuple[Question, pl.DataFrame]:
    """The question that the end of the log answers, and that answer."""
    clock = pl.col("clock")
    if case.task == "session":
        is_late = clock.min().over("user") > events["clock"].quantile(0.9)
        late = events.filter(is_late, pl.len().over("user") > 1)
        place = pl.int_range(pl.len()).over("user") - pl.col("user").hash(0) % (pl.len().over("user") - 1)
        seen, future = late.filter(place <= 0), late.filter(place > 0 if case.targets else place == 1)
        return Question(events.filter(~is_late), seen.select("user").unique(), seen), future
    if case.task == "purchase":
        is_late = pl.col("time") >= pl.col("time").max().dt.truncate("1d") + timedelta(days=1 - case.horizon_days)
    elif case.task == "cart":
        is_late = clock > events["clock"].quantile(0.95)
    else:
        is_late = clock == (clock.max() if case.task == "adoption" else clock.max().over("user"))
    past, future = events.filter(~is_late), events.filter(is_late)
    if case.task == "cart":
        cart, rest = halved(future.filter(clock == clock.min().over("user")))
        return about(past, cart, cart), rest
    return about(past, past if case.is_audience else future), future


def neighbours(past: pl.DataFrame, by_basket: bool) -> pl.DataFrame:
    """Each `anchor` item's cosines with the items of its baskets, or else with those just before and after it."""
    if by_basket:
        lines = past.select("user", "clock", "item").unique().filter(pl.len().over("user", "clock") <= 100)
        pairs = lines.join(lines.rename({"item": "anchor"}), on=["user", "clock"]).select("anchor", "item", weight=1.0)
    else:
        pairs = pl.concat(
            past.select("item", anchor="item", weight=(1 if ahead > 0 else 0.5) / abs(ahead), user="user")
            .with_columns(pl.col("anchor").shift(ahead), same=pl.col("user") == pl.col("user").shift(ahead))
            .filter("same")
            for ahead in range(-REACH, REACH + 1)
            if ahead
        )
    sums = pairs.filter(pl.col("anchor") != pl.col("item")).group_by("anchor", "item").agg(pl.col("weight").sum())
    weight = pl.col("weight")
    damping = weight.sum().over("item") ** (1 if by_basket else 0.5)
    cosines = sums.with_columns(weight / (weight.sum().over("anchor") * damping).sqrt())
    return best(cosines, "anchor", "weight", NEIGHBOURS)


def next_clicks(past: pl.DataFrame) -> pl.DataFrame:
    """The share of each `anchor` item's next events that an item `follows` with, and that share `lately`."""
    is_late = pl.col("clock") >= past["clock"].quantile(1 - LATEST)
    steps = past.select("item", anchor=pl.col("item").shift().over("user"), is_late=is_late).drop_nulls()
    counts = steps.group_by("anchor", "item").agg(follows=pl.len(), lately=pl.col("is_late").sum())
    shares = pl.col("follows", "lately") / (pl.col("follows", "lately").sum().over("anchor") + 3)
    return best(
        counts.with_columns(shares).with_columns(weight=pl.sum_horizontal("follows", "lately")),
        "anchor",
        "weight",
        NEIGHBOURS,
    ).drop("weight")


def two_hops(near: pl.DataFrame) -> pl.DataFrame:
    """The neighbours of each `anchor` item's nearest neighbours."""
    nearest = best(near, "anchor", "weight", NEIGHBOURS // 2)
    paths = nearest.join(nearest, left_on="item", right_on="anchor")
    sums = paths.group_by("anchor", item="item_right").agg((pl.col("weight") * pl.col("weight_right")).sum())
    return best(sums, "anchor", "weight", NEIGHBOURS)


def best(table: pl.DataFrame, key: str, by: str, count: int) -> pl.DataFrame:
    ordered = table.sort(by, *PAIR if "user" in table.columns else ["item"], descending=True)
    return ordered.filter(pl.int_range(pl.len()).over(key) < count)


def item_features(past: pl.DataFrame) -> pl.DataFrame:
    """Shares of all events, and of the latest few."""
    clock = pl.col("clock")
    if "time" not in past.columns:
        clock = clock - clock.max().over("user")
    recent = past.with_columns(lateness=clock.rank("max") / pl.len())
    shares = {f"latest_{share}": (pl.col("lateness") > 1 - share).sum() / len(past) for share in (0.003, 0.01, 0.1, 1)}
    items = recent.group_by("item").agg(**shares, buyers=pl.col("user").n_unique(), events=pl.len())
    return items.with_columns(
        repeat_rate=1 - pl.col("buyers") / pl.col("events"),
        trend=pl.col("latest_0.1") / pl.col("latest_1"),
        popularity=10 * pl.col("latest_0.01") + pl.col("latest_0.1") + 0.01 * pl.col("latest_1"),
    ).drop("buyers", "events")


def votes(anchors: pl.DataFrame, table: pl.DataFrame, name: str) -> pl.DataFrame:
    """For each user and item, the `table`'s weights from the user's `anchors`."""
    sums = {
        name: (pl.col("faded") * pl.col("weight")).sum(),
        f"{name}_last": (pl.col("weight") * (pl.col("back") == 0)).sum(),
        f"{name}_count": pl.len(),
    }
    pairs = anchors.join(table, on="anchor").group_by(PAIR).agg(**sums)
    return pairs.with_columns((pl.col(name) / pl.col(name).max().over("user")).alias(f"{name}_of_best"))


def described(case: Case, question: Question) -> pl.DataFrame:
    """Repeats, neighbours and best sellers, with 20 to 30 features."""
    past, users, seen, cart, wanted = question
    now = pl.col("clock").max().over("user") if case.task in ("session", "basket") else past["clock"].max()
    back = pl.col("clock").rank("dense", descending=True).over("user") - 1
    seen = seen.with_columns(back=back, ago=now - pl.col("clock"))
    half_life = {"session": 2, "adoption": 6}.get(case.task, 12)
    seen = seen.with_columns(faded=0.5 ** (pl.col("back") / half_life))
    repeats = seen.group_by(PAIR).agg(
        repeat=pl.col("faded").sum(),
        times=pl.len(),
        last_back=pl.col("back").min(),
        first_back=pl.col("back").max(),
        last_ago=pl.col("ago").min(),
        cycle=(pl.col("ago").max() - pl.col("ago").min()) / pl.len(),
    )
    customers = seen.group_by("user").agg(
        pace=(0.5 ** (pl.col("ago").unique() / 30)).sum(),
        steps=pl.col("back").max() + 1,
        variety=pl.col("item").n_unique() / pl.len(),
        idle=pl.col("ago").min(),
    )
    anchors = best(seen, "user", "faded", 20) if cart is None else cart.with_columns(faded=1.0, back=0)
    anchors = anchors.select("user", "faded", "back", anchor="item")
    cosines = neighbours(past, cart is not None)
    related = {"near": votes(anchors, cosines, "near")}
    if case.task == "session" or case.only == "new":
        related["far"] = votes(anchors, two_hops(cosines), "far")
    if case.task == "session":
        last = anchors.filter(back=0).unique("user", keep="last", maintain_order=True).select("user", "anchor")
        related["follows"] = last.join(next_clicks(past), on="anchor").drop("anchor")
    items = item_features(past)
    popular = items.sort("popularity", "item", descending=True).head(POPULAR) if wanted is None else wanted
    pools = [users.join(popular.select("item"), how="cross")]
    if wanted is None:
        pools += [
            best(repeats, "user", "repeat", CANDIDATES),
            *(best(own, "user", name, CANDIDATES // len(related)) for name, own in related.items()),
        ]
    table = pl.concat(pool.select(PAIR) for pool in pools).unique()
    for features, key in (
        (repeats, PAIR),
        *((own, PAIR) for own in related.values()),
        (items, "item"),
        (customers, "user"),
    ):
        table = table.join(features, on=key, how="left")
    table = table.with_columns(
        share=pl.col("times") / pl.col("steps"), overdue=pl.col("last_ago") / (pl.col("cycle") + 1)
    )
    if cart is not None:
        table = table.join(cart, on=PAIR, how="anti")
    if case.task == "adoption":
        table = table.filter(pl.col("last_ago").fill_null(1) > 0)
    if case.only:
        table = table.filter(pl.col("repeat").is_null() == (case.only == "new"))
    return table.sort(PAIR)


def rules_for(case: Case) -> list[pl.Expr]:
    """Recency-weighted repeats, then neighbours, what trends, or best sellers."""
    names = "repeat", "near", "far", "lately", "latest_0.003", "popularity"
    repeat, near, far, lately, trending, popularity = (pl.col(name).fill_null(0) for name in names)
    if case.is_audience:
        return [(repeat + 1e-4 * pl.col("steps")) / (1 + pl.col("idle") / 30), (repeat + 1e-2) * pl.col("pace")]
    if case.task == "session":
        related = near + far + 1e-3 * popularity
        return [repeat + 1e-3 * related, lately + trending + 1e-3 * related, repeat + related + lately]
    if case.task == "cart" or case.only == "new":
        return [near + 1e-3 * popularity, near * popularity.sqrt() + 1e-3 * popularity, popularity]
    return [repeat + 1e-3 * popularity, repeat * popularity**0.1 + 1e-3 * popularity]


def by_rules(case: Case, table: pl.DataFrame, latest: Fold) -> pl.DataFrame:
    """The rule with the most hits in the `latest` fold. A set is the last basket again."""
    if case.metric == "f1":
        return table.filter(last_back=0).select(*PAIR, score=1.0)

    def hits(rule: pl.Expr) -> int:
        return len(cut(case, latest.rows.select(*PAIR, score=rule)).join(latest.future, on=PAIR, how="semi"))

    return cut(case, table.select(*PAIR, score=max(rules_for(case), key=hits)))


def folds_of(case: Case, train: pl.DataFrame, question: Question) -> list[Fold]:
    """Latest first."""
    folds = []
    for _ in range(FOLDS):
        earlier, future = held_out(case, train)
        train = earlier.past
        if train.is_empty() or future.is_empty():
            break
        users = earlier.users.sort("user").sample(min(MOST_QUERIES, len(earlier.users)), seed=0)
        seen = earlier.seen.join(users, on="user", how="semi", maintain_order="left")
        folds.append(Fold(described(case, earlier._replace(users=users, seen=seen, items=question.items)), future))
    return folds


def by_script(case: Case, table: pl.DataFrame, folds: list[Fold]) -> pl.DataFrame:
    lists = []
    for event in case.targets or [None]:
        rows = pl.concat(labelled(rows, future.filter(event=event) if event else future) for rows, future in folds)
        features = lightgbm.Dataset(matrix(rows.drop("label")), rows["label"].to_numpy())
        model = lightgbm.train(LIGHTGBM, features, 200)
        scored = cut(case, table.select(*PAIR, score=model.predict(matrix(table))))
        lists.append(scored.with_columns(event=pl.lit(event)) if event else scored)
    return pl.concat(lists)


def labelled(rows: pl.DataFrame, future: pl.DataFrame) -> pl.DataFrame:
    true = future.select(*PAIR, label=True).unique()
    return rows.join(true, on=PAIR, how="left", maintain_order="left").with_columns(pl.col("label").fill_null(False))


def matrix(table: pl.DataFrame) -> np.ndarray:
    return table.drop(PAIR).cast(pl.Float32).to_numpy()


def cut(case: Case, scored: pl.DataFrame) -> pl.DataFrame:
    if case.k is None:
        return scored.filter(pl.col("score") > F1_CUT)
    return best(scored, "item" if case.is_audience else "user", "score", case.k)


def both(case: Case, folder: Path) -> dict[str, pl.DataFrame]:
    """The lists of the rules and of the script."""
    train = read_events(folder / "train.parquet")
    question = asked(case, folder, train)
    table = described(case, question)
    folds = folds_of(case, train, question)
    return {"rules": by_rules(case, table, folds[0]), "script": by_script(case, table, folds)}
