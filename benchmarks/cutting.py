"""Cut a log into the tables of a case: what is learnt from, who is asked about, and the truth."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

Tables = dict[str, pl.DataFrame]  # by the stem of their file


def cut_by_time(events: pl.DataFrame, cutoff: datetime, days: int, only_new: bool = False) -> Tables:
    """Those who buy in the days after the cutoff are asked about."""
    train = events.filter(pl.col("time") < cutoff)
    later = events.filter(pl.col("time").is_between(cutoff, cutoff + timedelta(days=days), closed="left"))
    if only_new:
        later = later.join(train, on=["user", "item"], how="anti")
    truth = later.select("user", "item").unique(maintain_order=True)
    return {"train": train, "truth": truth, "for": truth.select("user").unique().sort("user")}


def cut_last_baskets(events: pl.DataFrame, users: pl.Series) -> Tables:
    is_hidden = (pl.col("order") == pl.col("order").max().over("user")) & pl.col("user").is_in(users.implode())
    truth = events.filter(is_hidden).select("user", "item").unique(maintain_order=True)
    return {"train": events.filter(~is_hidden), "truth": truth, "for": users.sort().to_frame("user")}


def halved(baskets: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each user's one basket as a cart and its rest, if it has two items."""
    pairs = baskets.select("user", "item").unique().sort("user", "item").filter(pl.len().over("user") > 1)
    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))]
    in_cart = pl.int_range(pl.len()).over("user") < pl.len().over("user") // 2
    return pairs.filter(in_cart), pairs.filter(~in_cart)


def cut_sessions(events: pl.DataFrame, cutoff: datetime, end: datetime = datetime.max) -> Tables:
    """Each session that begins between the cutoff and the end is cut at a random place. `truth` has all the rest."""
    events = events.sort("user", "time", maintain_order=True)
    begins_late = pl.col("time").min().over("user").is_between(cutoff, end, closed="left")
    late = events.filter(begins_late, pl.len().over("user") > 1)
    draw = pl.Series(np.random.default_rng(0).random(len(late)))
    late = late.with_columns(draw=draw, place=pl.int_range(pl.len()).over("user"))
    is_seen = pl.col("place") <= (pl.col("draw").first() * (pl.len() - 1)).over("user")
    history, truth = (late.filter(side).drop("draw", "place") for side in (is_seen, ~is_seen))
    return {"train": events.filter(pl.col("time") < cutoff), "history": history, "truth": truth}


def from_sequences(sessions: list[list[int]], beginnings: list[list[int]], following: list[int]) -> Tables:
    """A split in the papers' form. It has no times, so those follow the sessions' order."""
    start = datetime(2016, 1, 1)
    train = _clicks(sessions, "s", start, timedelta(days=140))
    history = _clicks(beginnings, "q", start + timedelta(days=141), timedelta(0))
    truth = pl.DataFrame({"user": [f"q{number}" for number in range(len(following))], "item": following})
    return {"train": train, "history": history, "truth": truth}


def _clicks(sessions: list[list[int]], prefix: str, start: datetime, span: timedelta) -> pl.DataFrame:
    rows = pl.DataFrame({"item": sessions}).with_row_index("number").explode("item")
    seconds = pl.col("number") * (span.total_seconds() / len(sessions)) + 60 * pl.int_range(pl.len()).over("number")
    time = pl.lit(start) + pl.duration(seconds=seconds.cast(pl.Int64))
    return rows.select(user=pl.format(prefix + "{}", "number"), item="item", time=time)
