"""Item-item tables beside the fastest alternatives. Results must agree before times are compared.

All start from encoded, sorted events in memory.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from implicit.nearest_neighbours import CosineRecommender
from measuring import Row, timed
from scipy.sparse import csr_matrix
from self_joins import Join, with_duckdb, with_polars

from nextpick.data.snapshot import Snapshot
from nextpick.io.building import build_dataset
from nextpick.io.files.sources import read_parts
from nextpick.io.logs.inferring import read_events
from nextpick.io.logs.readings import Purpose
from nextpick.options.reading import ReadOptions
from nextpick.recipes import load_recipe
from nextpick.runtime.executor import thread_count
from nextpick.signals.covisit.pair_counting import count_pairs
from nextpick.signals.covisit.patterns import Pattern
from nextpick.signals.covisit.signal import Covisit

ONE_PATTERN = Pattern(last=30, window="1d", type_weights={"click": 1, "cart": 6, "order": 3}, top=20)


def snapshot_of(log: Path) -> Snapshot:
    data = build_dataset(read_events(read_parts(log), ReadOptions(), Purpose()))
    return Snapshot.of(data, int(data.log.time.max()) + 1)


def candidate_patterns() -> list[Pattern]:
    signals = [signal for signal in load_recipe("otto-itemcf", "session").signals.values() if type(signal) is Covisit]
    return [own for signal in signals for own in signal.patterns.values() if own.take and own.hops == 1]


def against_joins(snapshot: Snapshot, patterns: list[Pattern], runs: int) -> Iterator[Row]:
    """The peer's time is that of the faster one for each pattern."""
    tables, ours = timed(lambda: count_pairs(snapshot, patterns), runs + 1)
    seconds = []
    print(f"nextpick {ours:.1f} s", file=sys.stderr)
    for pattern, table in zip(patterns, tables, strict=True):
        join, own = Join.of(snapshot, pattern), []
        for peer in (with_polars, with_duckdb):
            total, taken = timed(lambda: peer(join), runs)  # noqa: B023 (called at once)
            np.testing.assert_allclose(table.scores.sum(dtype=np.float64), total, rtol=1e-5, err_msg=str(pattern))
            own.append(taken)
        seconds.append(own)
        print(f"Pattern {len(seconds)} agrees: Polars {own[0]:.1f} s, DuckDB {own[1]:.1f} s", file=sys.stderr)
    (polars, duckdb), faster = np.sum(seconds, axis=0), np.min(seconds, axis=1).sum()
    yield {"nextpick s": ours, "Polars s": polars, "DuckDB s": duckdb, "ratio": faster / ours}


def one_pattern(log: Path) -> Iterator[Row]:
    return against_joins(snapshot_of(log), [ONE_PATTERN], runs=3)


def many_patterns(log: Path) -> Iterator[Row]:
    return against_joins(snapshot_of(log), candidate_patterns(), runs=1)


def cosine(log: Path) -> Iterator[Row]:
    snapshot, pattern = snapshot_of(log), Pattern(distinct=True, last=5000, normalize="cosine", top=50)
    table, ours = timed(lambda: count_pairs(snapshot, [pattern])[0], runs=2)
    distinct = snapshot.log.items(np.ones(len(snapshot.log), bool))
    shape = distinct.rows, snapshot.n_items
    matrix = csr_matrix((np.ones(len(distinct.values)), distinct.values, distinct.offsets), shape)
    model = CosineRecommender(K=51, num_threads=thread_count())  # its lists include the item itself
    _, theirs = timed(lambda: model.fit(matrix, show_progress=False))
    total = model.similarity.sum() - model.similarity.diagonal().sum()
    np.testing.assert_allclose(table.scores.sum(dtype=np.float64), total, rtol=1e-4)
    yield {"nextpick s": ours, "implicit s": theirs, "ratio": theirs / ours}
