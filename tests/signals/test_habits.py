"""Baskets in, known values out."""

from dataclasses import replace
from math import nan

import numpy as np
import pytest
from logs import Event, baskets, candidates_of, features_of, queries_of, snapshot_of

from nextpick.data.durations import DAY, HOUR
from nextpick.data.schema import Schema
from nextpick.signals.habits import Habits

NOW = 30 * DAY
PLAIN = Schema()


def describe(histories, lists, context=None, schema=PLAIN, **values):
    state = Habits().fit(snapshot_of(histories, NOW, 6, schema, **values))
    known = {name: np.array(column, np.float64) for name, column in (context or {}).items()}
    queries = replace(queries_of(histories, NOW, 6, schema, **values), context=known)
    return features_of(Habits(), state, queries, candidates_of(lists))


def assert_features(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def test_dumb_degree_scores_each_basket_against_the_one_before():
    shopper = baskets({0: [0, 1], 1: [0, 2, 3, 4], 2: [1, 2], 3: [5]})
    found = describe([shopper, baskets({0: [5]}), [], baskets({0: [5], 1: [5]})], [[0]] * 4)
    measures = {
        "precision": [1 / 2, 1 / 4, 0],
        "recall": [1 / 4, 1 / 2, 0],
        "f1": [1 / 3, 1 / 3, 0],
        "reordered": [1 / 4, 1, 0],
        "nothing": [0, 0, 1],
    }
    for name, values in measures.items():
        loyal = float(name != "nothing")
        expected = {"mean": (np.mean(values), loyal), "deviation": (np.std(values), 0), "last": (values[-1], loyal)}
        assert_features(found, {f"{name}.{kind}": [own, nan, nan, other] for kind, (own, other) in expected.items()})


def test_context_shares_come_from_timestamps():
    visits = [(0, 0, 9), (0, 7, 9), (1, 7, 9), (1, 9, 18), (0, 14, 18)]
    history = [Event(item, day * DAY + hour * HOUR) for item, day, hour in visits]
    found = describe([history, history], [[0, 1, 2], [0]], {"time": [21 * DAY + 18 * HOUR, nan]})
    expected = {
        "weekday.share": [3 / 4] * 3 + [nan],
        "weekday.item_share": [1, 1 / 2, nan, nan],
        "hour.share": [1 / 2] * 3 + [nan],
        "hour.item_share": [1 / 3, 1 / 2, nan, nan],
        "gap.share": [1 / 4] * 3 + [nan],
        "next.weekday": [3, 3, 3, nan],  # day 0 was a Thursday
        "next.gap": [7, 7, 7, nan],
    }
    assert_features(found, expected)


def test_context_shares_come_from_given_columns():
    schema = Schema(calendar=False, labels={"store": ("north", "south")}, context=("store",))
    history = baskets({1: [0, 1], 2: [0], 3: [1]})
    found = describe([history], [[0, 1]], {"store": [1]}, schema, store=[1, 1, 1, 0])
    assert_features(found, {"store.share": [2 / 3, 2 / 3], "store.item_share": [1, 1 / 2]})


def test_a_column_with_many_values_is_split_into_quarters():
    schema = Schema(calendar=False, numbers=("hour",), context=("hour",))
    found = describe([baskets({n: [0] for n in range(12)})], [[0]], {"hour": [23]}, schema, hour=list(range(12)))
    assert_features(found, {"hour.share": [1 / 4]})


@pytest.mark.parametrize(("given", "coming"), [(3, 3), (nan, 6)])
def test_a_gap_column_gives_the_time_since_an_item(given, coming):
    schema = Schema(calendar=False, numbers=("days",), context=("days",), gaps=("days",))
    history = baskets({1: [0, 1], 2: [2], 3: [0], 4: [2]})
    found = describe([history], [[0, 1, 2, 3]], {"days": [given]}, schema, days=[nan, nan, 4, 6, 8])
    expected = {
        "days.since": [8 + coming, 18 + coming, coming, nan],
        "days.cycle": [10, nan, 14, nan],
        "days.overdue": [(8 + coming) / 10, nan, coming / 14, nan],
    }
    assert_features(found, expected)
