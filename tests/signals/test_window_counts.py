from math import nan

import numpy as np
import polars as pl
import pytest
from logs import baskets, candidates_of, features_of, queries_of, snapshot_of

from nextpick.data.durations import DAY
from nextpick.data.schema import Schema
from nextpick.signals.window_counts import WindowCounts

SHOPPER = baskets({0: [0, 1], 1: [2], 2: [0, 2, 3], 3: [1], 4: [2], 5: [0]})
AISLES = pl.DataFrame({"aisle": ["fruit", "fruit", "milk", "milk", "milk", "tea"]})


@pytest.fixture(scope="module")
def found():
    """For the items 0, 3 and 5 of the shopper, and 0 of a newcomer."""
    histories = [SHOPPER, []]
    signal = WindowCounts(windows=(2, 4, 50))
    state = signal.fit(snapshot_of(histories, 6 * DAY, 6, Schema(), AISLES))
    return features_of(signal, state, queries_of(histories, 6 * DAY, 6, Schema()), candidates_of([[0, 3, 5], [0]]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("item.last_2.share", [1 / 2, 0, 0, nan]),
        ("item.last_4.share", [2 / 4, 1 / 4, 0, nan]),
        ("item.last_50.share", [3 / 6, 1 / 6, 0, nan]),
        ("item.last_4.lift", [1, 1.5, nan, nan]),
        ("item.last_4.of_events", [2 / 6, 1 / 6, 0, nan]),
        ("item.gap.mean", [2.5, nan, nan, nan]),
        ("item.gap.deviation", [0.5, nan, nan, nan]),
        ("item.gap.last", [3, nan, nan, nan]),
        ("item.gap.overdue", [1 / 3, nan, nan, nan]),
        ("category.aisle.last_4.share", [3 / 4, 2 / 4, 0, nan]),
        ("category.aisle.last_4.of_events", [3 / 6, 3 / 6, 0, nan]),
        ("category.aisle.last_4.item_share", [2 / 3, 1 / 2, nan, nan]),
        ("user.last_4.size.mean", [1.5] * 3 + [nan]),
        ("user.last_4.size.largest", [3] * 3 + [nan]),
        ("user.last_4.items", [4] * 3 + [nan]),
        ("user.last_4.repeats", [5 / 6] * 3 + [nan]),
    ],
)
def test_each_tally_has_its_known_value(found, name, expected):
    np.testing.assert_allclose(found[name], expected, rtol=1e-5)
