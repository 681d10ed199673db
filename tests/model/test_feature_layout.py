"""Only what a ranker reads is computed, and a caller can have it all as a table."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from logs import candidates_of, queries_of
from shops import fit_purchases, purchases

from nextpick import FeatureGroup, InputError, Signal
from nextpick.inference.request import Request
from nextpick.model.feature_layout import FeatureLayout
from nextpick.runtime.registry import Kinds

QUERIES = queries_of([[], []], 0)
CANDIDATES = candidates_of([[3, 4], [5]])


def never(queries, candidates):
    raise AssertionError("no ranker reads this")


def test_wanted_features_keep_their_order_in_one_block():
    groups = [
        FeatureGroup(("a", "b", "c"), lambda queries, candidates: [candidates.items, 0, -candidates.items]),
        FeatureGroup(("unread",), never),
        FeatureGroup(("user",), lambda queries, candidates: np.array([[7, 8]]), per_query=True),
    ]
    layout = FeatureLayout.of(["score", "other"], groups, wanted={"user", "c", "a", "score.rank"})
    found = layout.filled(QUERIES, CANDIDATES, {"score": np.array([1, 2, 1], np.float32)})
    assert found.names == ("score.rank", "a", "c", "user")
    assert found.features.tolist() == [[1, 0, 0], [3, 4, 5], [-3, -4, -5], [7, 7, 8]]


@pytest.mark.parametrize(
    ("rows", "message"), [([[1, 2, 3]], "2 names for 1 rows"), (np.ones((2, 5)), "5 values for 3")]
)
def test_a_group_of_another_shape_is_refused(rows, message):
    layout = FeatureLayout.of([], [FeatureGroup(("a", "b"), lambda queries, candidates: rows)])
    with pytest.raises(InputError, match=message):
        layout.filled(QUERIES, CANDIDATES, {})


def test_lists_skip_a_feature_that_no_ranker_reads(monkeypatch):
    monkeypatch.setattr(Signal, "kinds", Kinds(Signal.kinds))
    calls = []

    class Constant(Signal):
        kind: str = "constant"

        def feature_groups(self, state, blank):
            return [FeatureGroup(("one",), lambda queries, candidates: calls.append(1) or [1.0])]

    model = fit_purchases(purchases().events, signals={"own": Constant()})
    calls.clear()
    model.recommend()
    assert not calls
    assert model.features(["u0001"])["own.one"].unique().to_list() == [1]


def test_skipping_features_changes_neither_candidates_nor_values(fitted):
    model = fitted.model
    queries = Request.build(model).queries(model, slice(0, 30))
    every = model.pipeline.candidates(queries)
    some = model.pipeline.retrieve(queries, frozenset(every.names[::3])).described()
    assert some.lists.to_lists() == every.lists.to_lists()
    np.testing.assert_array_equal(some.features, every.features[::3])


def test_features_are_a_table_of_the_candidates():
    shop = purchases()
    model = fit_purchases(shop.events)
    table = model.features(["u0002", "stranger"])
    assert table.columns[:2] == ["user", "item"]
    assert table["user"].unique(maintain_order=True).to_list() == ["u0002", "stranger"]
    assert model.recommend(["u0002"]).join(table, on=["user", "item"], how="anti").is_empty()
    counts = shop.events.filter(user="u0002").group_by("item").len()
    had = table.filter(pl.col("history.count") > 0)
    assert dict(had.select("item", "history.count").rows()) == dict(counts.rows())
    assert model.features([]).columns == table.columns


def test_a_share_of_the_best_is_taken_against_the_pool_alone():
    groups = [FeatureGroup(("a", "b"), lambda queries, candidates: [[2, -4, 8, 0], 1])]
    layout = FeatureLayout.of(["score"], groups, wanted={"a.of_best"}, rivals=["a", "score"])
    candidates = replace(candidates_of([[3, 4, 6], [5]]), outside=np.array([False, False, True, False]))
    found = layout.filled(QUERIES, candidates, {})
    assert found.names == ("a", "a.of_best")
    assert found.column("a.of_best").tolist() == [0.5, -1, 2, 0]
