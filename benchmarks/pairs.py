"""Item-item tables beside the fastest alternatives. Results must agree before times are compared.

    pip install '.[bench]'
    python benchmarks/pairs.py LOG

LOG is a folder of Parquet files with the columns user, item, time and event (click, cart, order).
"""

import argparse
import time
from collections.abc import Callable
from typing import TypeVar

import duckdb
import numpy as np
import polars as pl
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

from nextpick.data.columns import Columns
from nextpick.data.dataset import Dataset
from nextpick.data.events import read_events
from nextpick.data.views import Snapshot
from nextpick.executor import thread_count
from nextpick.settings import DAY
from nextpick.signals.pair_counting import count_pairs
from nextpick.signals.patterns import Pattern

Result = TypeVar("Result")
WEIGHTS = {"click": 1.0, "cart": 6.0, "order": 3.0}
SELF_JOIN = """
    WITH tail AS (SELECT * FROM events WHERE from_end < 30),
    pairs AS (
        SELECT x.item, y.item AS other, sum(y.weight) AS weight FROM tail x JOIN tail y USING (session)
        WHERE x.item <> y.item AND abs(x.age - y.age) < 86400 GROUP BY ALL)
    SELECT sum(list_sum(best)) FROM (SELECT max(weight, 20) AS best FROM pairs GROUP BY item)
"""


def timed(work: Callable[[], Result], runs: int = 1) -> tuple[Result, float]:
    """The best of several runs, so that compiling is left out."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return result, min(seconds)


def with_polars(events: pl.DataFrame) -> float:
    tail = events.lazy().filter(pl.col("from_end") < 30)
    near = (pl.col("item") != pl.col("item_y")) & ((pl.col("age") - pl.col("age_y")).abs() < 86_400)
    pairs = tail.join(tail, on="session", suffix="_y").filter(near).group_by("item", "item_y").agg(pl.sum("weight_y"))
    best = pairs.group_by("item").agg(pl.col("weight_y").top_k(20).sum())
    return best.select(pl.col("weight_y").cast(pl.Float64).sum()).collect(engine="streaming").item()


def one_pattern(snapshot: Snapshot) -> None:
    """The last 30 events, pairs within a day, weighted by type, top 20. All start from encoded, sorted events."""
    log = snapshot.log
    columns = {"session": log.row, "item": log.item, "from_end": log.from_end}
    age, weight = ((snapshot.now - log.time) // 1000).astype(np.int32), snapshot.schema.weights(WEIGHTS)[log.event]
    events = pl.DataFrame(columns | {"age": age, "weight": weight})
    pattern = Pattern(last=30, window="1d", type_weights=WEIGHTS, top=20)
    table, ours = timed(lambda: count_pairs(snapshot, [pattern])[0], runs=3)
    database = duckdb.connect()
    database.register("events", events.to_arrow())
    for name, work in (
        ("Polars", lambda: with_polars(events)),
        ("DuckDB", lambda: database.sql(SELF_JOIN).fetchall()[0][0]),
    ):
        total, theirs = timed(work, runs=2)
        np.testing.assert_allclose(table.scores.sum(dtype=np.float64), total, rtol=1e-6)
        print(f"one pattern: {ours:.2f} s, {name} {theirs:.2f} s, {theirs / ours:.1f}x", flush=True)


def cosine(snapshot: Snapshot) -> None:
    log = snapshot.log
    pattern = Pattern(distinct=True, last=5000, normalize="cosine", top=50)
    table, ours = timed(lambda: count_pairs(snapshot, [pattern])[0], runs=2)
    distinct = log.items(np.ones(len(log), bool))
    matrix = csr_matrix(
        (np.ones(len(distinct.values)), distinct.values, distinct.offsets), (log.rows, snapshot.n_items)
    )
    model = CosineRecommender(K=51, num_threads=thread_count())  # its lists include the item itself
    _, theirs = timed(lambda: model.fit(matrix, show_progress=False))
    total = model.similarity.sum() - model.similarity.diagonal().sum()
    np.testing.assert_allclose(table.scores.sum(dtype=np.float64), total, rtol=1e-4)
    print(f"cosine neighbours: {ours:.2f} s, implicit {theirs:.2f} s, {theirs / ours:.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log")
    data = Dataset.build(*read_events(parser.parse_args().log, Columns()))
    snapshot = Snapshot.of(data, int(data.log.time.max()) + DAY)
    one_pattern(snapshot)
    cosine(snapshot)


if __name__ == "__main__":
    main()
