"""Compact tables keep their items, and nearly their scores."""

import numpy as np
import pytest
from every_signal import SETTINGS
from shops import quick, sessions

from nextpick import Recommender
from nextpick.kernels.arrays import offsets_of
from nextpick.kernels.sparse import Scored
from nextpick.signals.common.large_tables import TableFiller


@pytest.mark.parametrize(("rows", "error"), [(50, 0.0005), (2_000_000, 0.004)])
def test_scores_are_within_the_stated_error(rows, error):
    random = np.random.default_rng(0)
    lengths = np.zeros(rows, np.int64)
    lengths[[0, 3, rows - 1]] = 40
    items = np.append(random.integers(rows, size=119), rows - 1).astype(np.int32)
    table = Scored(offsets_of(lengths), items, np.exp2(random.uniform(-30, -11, 120)).astype(np.float32))
    asked = np.array([rows - 1, -1, 1, 3, 0, 3])
    compact = TableFiller(rows, 40 if rows < 100 else 1, compact=True)
    compact.add(table)
    assert compact.filled.entries.dtype == np.uint32
    unpacked = compact.filled.take(asked)
    assert unpacked.lists.to_lists() == table.take(asked).lists.to_lists()
    np.testing.assert_allclose(unpacked.scores, table.take(asked).scores, rtol=error)


def test_features_and_related_items_are_those_of_plain_tables(tmp_path):
    def fitted(compact):
        settings = SETTINGS["covisit"] | {"kind": "covisit", "compact": compact}
        settings["defaults"] = settings["defaults"] | {"take": 40}
        return sessions().fit(quick(signals={"covisit": settings}, rankers={}))

    plain = fitted(False)
    fitted(True).save(tmp_path)
    compact = Recommender.load(tmp_path)
    expected, features = (model.features().sort("user", "item") for model in (plain, compact))
    assert features.columns == expected.columns
    for name in (name for name in features.columns if name.startswith("covisit.") and "rank" not in name):
        np.testing.assert_allclose(features[name], expected[name], rtol=0.001, err_msg=name)
    assert compact.similar(k=1)["similar"].equals(plain.similar(k=1)["similar"])
    assert "plain.entries" in compact.model.pipeline.states["covisit"]
