"""Synthetic logs for the benchmarks. They are for time and memory: scores on them mean nothing."""

from pathlib import Path

import numpy as np
import polars as pl

from nextpick.data.durations import DAY
from nextpick.kernels.arrays import Array, offsets_of, row_ids, run_starts, slices

MONDAY = 19_205 * DAY
PER_AISLE = 200


class Catalogue:
    """Items in aisles. A few aisles, and a few items of each, get most of the traffic."""

    def __init__(self, items: int, rng: np.random.Generator) -> None:
        self.ids, self.rng = rng.permutation(max(10, items // PER_AISLE) * PER_AISLE).reshape(-1, PER_AISLE), rng

    def aisles(self, count: int) -> Array:
        return self._skewed(len(self.ids), 0.7, count)

    def items(self, aisles: Array) -> Array:
        return self.ids[aisles, self._skewed(PER_AISLE, 1.0, len(aisles))]

    def _skewed(self, choices: int, power: float, count: int) -> Array:
        shares = np.cumsum(1 / np.arange(1, choices + 1) ** power)
        return np.searchsorted(shares, self.rng.random(count) * shares[-1])


def write_sessions(folder: Path, events: float) -> None:
    """OTTO's shape: train/ covers four weeks, and history.parquet has the beginnings of the next week's sessions."""
    catalogue = Catalogue(round(1.85e6 * (events / 217e6) ** 0.6), np.random.default_rng(0))
    (folder / "train").mkdir(parents=True, exist_ok=True)
    sessions, asked = int(events / 17), int(events / 130)
    for part in slices(sessions, 500_000):
        _sessions(catalogue, part, MONDAY, 28 * DAY, 500).write_parquet(folder / "train" / f"{part.start:09}.parquet")
    later = _sessions(catalogue, slice(sessions, sessions + asked), MONDAY + 28 * DAY, 7 * DAY, 12)
    seen = pl.int_range(pl.len()).over("user") <= pl.col("user").hash() % (pl.len().over("user") - 1)
    later.filter(seen).write_parquet(folder / "history.parquet")


def _sessions(catalogue: Catalogue, users: slice, start: int, span: int, longest: int) -> pl.DataFrame:
    """A session is a few visits, a day apart on average and each in one aisle. Carts and orders follow a click."""
    rng = catalogue.rng
    offsets = offsets_of(rng.lognormal(2.02, 1.3, users.stop - users.start).round().clip(2, longest).astype(int))
    row, count = row_ids(offsets), offsets[-1]
    first = run_starts(row)
    returns, stays = first | (rng.random(count) < 0.15), ~first & (rng.random(count) < 0.25)
    item = pl.Series(catalogue.items(catalogue.aisles(returns.sum())[returns.cumsum() - 1]))
    elapsed = (rng.exponential(np.where(returns, DAY, 90_000)) + 1000).cumsum()
    elapsed -= elapsed[offsets[:-1]][row]
    whole = elapsed[offsets[1:] - 1]
    length = np.minimum(whole, 0.95 * span)
    time = start + (rng.random(len(whole)) * (span - length))[row] + elapsed * (length / whole)[row]
    draw = rng.random(count)
    kind = (draw < np.where(stays, 0.32, 0.03)).astype(int) + (draw < np.where(stays, 0.08, 0.005))
    names = ["click", "cart", "order"]
    return pl.DataFrame(
        {
            "user": row.astype(np.int64) + users.start,
            "item": item.set(pl.Series(stays), None).forward_fill(),
            "time": time.astype("datetime64[ms]"),
            "event": pl.Series(names, dtype=pl.Enum(names)).gather(kind),
        }
    )


def write_purchases(folder: Path, rows: int = 32_000_000, customers: int = 1_400_000) -> None:
    """H&M's shape: two years of dated purchases of 105,000 articles, with hashes for customers and with attributes."""
    rng = np.random.default_rng(0)
    catalogue, days = Catalogue(105_000, rng), 733
    (folder / "train").mkdir(parents=True, exist_ok=True)
    names = pl.Series([rng.bytes(32).hex() for _ in range(customers)])
    appetite, price = rng.lognormal(0, 1.2, customers), rng.lognormal(3, 0.6, catalogue.ids.size).round(2)
    trips = 1 + rng.poisson(appetite * ((rows / 3.5 - customers) / appetite.sum()))
    for part in slices(customers, 200_000):
        shopper = row_ids(offsets_of(trips[part]))
        trip = row_ids(offsets_of(rng.geometric(1 / 3.5, len(shopper))))
        user, day = shopper[trip], rng.integers(days, size=len(shopper))[trip]
        favourite = catalogue.aisles(len(trips[part]))[user]
        in_fashion = (catalogue.aisles(len(trip)) + (day + rng.integers(60, size=len(trip))) // 60) % len(catalogue.ids)
        item = catalogue.items(np.where(rng.random(len(trip)) < 0.5, favourite, in_fashion))
        columns = {"user": names.gather(user + part.start), "item": item, "price": price[item]}
        time = pl.Series("time", (MONDAY + day * DAY).astype("datetime64[ms]")).dt.date()
        pl.DataFrame(columns).with_columns(time).write_parquet(folder / "train" / f"{part.start:09}.parquet")
    pl.DataFrame({"user": names, "age": rng.integers(16, 80, customers)}).write_parquet(folder / "users.parquet")
    aisle, item = np.arange(catalogue.ids.size) // PER_AISLE, catalogue.ids.ravel()
    groups = {"department": aisle // 20, "aisle": aisle, "colour": rng.integers(50, size=len(item))}
    items = pl.DataFrame({"item": item, **groups}).with_columns(
        pl.format(f"{name} {{}}", name).alias(name) for name in groups
    )
    items.write_parquet(folder / "items.parquet")
