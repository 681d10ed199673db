"""Small logs, snapshots and queries, and plain Python views of the engine's arrays."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from nextpick.data.attributes import Attributes
from nextpick.data.durations import DAY, HOUR
from nextpick.data.log import Log
from nextpick.data.queries import Candidates, Queries
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Ragged, offsets_of
from nextpick.kernels.sparse import Scored
from nextpick.model.feature_layout import FeatureLayout
from nextpick.signals.declarations import all_feature_groups, all_sources

SHOP = Schema(events=("view", "add", "buy"), owning=("view", "add", "buy"))
CODES = {"view": 0, "add": 1, "buy": 2, "click": 0, "cart": 1, "order": 2}  # SHOP's names and roles


class Event(NamedTuple):
    item: int
    time: int
    kind: int = 0


def baskets(by_day):
    """A history from {day: items}."""
    return [Event(item, day * DAY) for day, items in by_day.items() for item in items]


def random_histories(seed, users=20, items=12, longest=14):
    """Histories in the log's order, with baskets, repeats and pauses of whole hours. The first is empty."""
    rng = np.random.default_rng(seed)
    histories = [[]]
    for _ in range(users - 1):
        hours = rng.integers(100) + np.cumsum(rng.choice([0, 0, 1, 1, 2, 3, 24], rng.integers(longest + 1)))
        events = {Event(int(rng.integers(items)), int(hour) * HOUR, int(rng.integers(3))) for hour in hours}
        histories.append(sorted(events, key=lambda event: (event.time, event.kind, event.item)))
    return histories


def log_of(histories, **values):
    """Events that share a time share a step. Values are given flat, in the events' order."""
    flat = [event for history in histories for event in history]
    steps = [len({e.time for e in history if e.time < event.time}) for history in histories for event in history]
    return Log(
        offsets_of([len(history) for history in histories]),
        np.array([event.item for event in flat], np.int32),
        np.array([event.time for event in flat], np.int64),
        np.array([event.kind for event in flat], np.int8),
        np.array(steps, np.int32),
        {name: np.array(column, np.float32) for name, column in values.items()},
    )


def histories_of(log):
    flat = [Event(*fields) for fields in zip(log.item.tolist(), log.time.tolist(), log.event.tolist(), strict=True)]
    return [flat[start:end] for start, end in pairwise(log.offsets)]


def snapshot_of(histories, now, items=12, schema=SHOP, catalogue=None, **values):
    """`catalogue` is a frame with a row for each item code."""
    attributes = (
        Attributes(pl.DataFrame(), np.zeros(items, bool))
        if catalogue is None
        else Attributes.of_items(catalogue, np.ones(items, bool))
    )
    return Snapshot(schema, log_of(histories, **values), now, attributes)


def queries_of(histories, now, items=12, schema=SHOP, users=None, **values):
    user = np.array([-1] * len(histories) if users is None else users, np.int32)
    return Queries(schema, log_of(histories, **values), user, np.full(len(histories), now, np.int64), items + 1)


def candidates_of(lists):
    return Candidates(*Ragged.of(lists))


def scored_of(rows):
    """From one {item: score} per row."""
    scores = np.array([score for row in rows for score in row.values()], np.float32)
    return Scored(*Ragged.of(list(row) for row in rows), scores)


def rows_of(scored):
    """One {item: score} per row, in the list's order."""
    items, scores = scored.items.tolist(), scored.scores.tolist()
    rows = [dict(zip(items[a:b], scores[a:b], strict=True)) for a, b in pairwise(scored.offsets)]
    assert sum(map(len, rows)) == len(items), "an item is listed twice"
    return rows


def random_rows(seed, rows=30, items=12):
    """Scores are halves, so that ties are common and sums are exact."""
    rng = np.random.default_rng(seed)
    lists = [rng.permutation(items)[: rng.integers(items + 1)].tolist() for _ in range(rows - 2)]
    return [{}, *({item: int(rng.integers(-3, 7)) / 2 for item in row} for row in lists), {}]


def best(row, k=None):
    """The k highest of {item: score}, with ties to the lower code."""
    return dict(sorted(row.items(), key=lambda pair: (-pair[1], pair[0]))[:k])


def product(row, table):
    """The weighted sum of the table rows of a row's items."""
    sums = {}
    for key, weight in row.items():
        for item, score in table[key].items() if weight and key < len(table) else ():
            sums[item] = sums.get(item, 0) + weight * score
    return sums


def assert_rows(scored, expected):
    for found, wanted in zip(rows_of(scored), expected, strict=True):
        assert found == pytest.approx(wanted, rel=1e-4, abs=1e-9)


def features_of(signal, state, queries, candidates):
    layout = FeatureLayout.of([], all_feature_groups(signal, state, queries.blank()))
    return dict(zip(layout.names, layout.filled(queries, candidates, {}).features, strict=True))


def sources_of(signal, state, queries):
    return {source.name: source.compute(queries) for source in all_sources(signal, state, queries.blank())}
