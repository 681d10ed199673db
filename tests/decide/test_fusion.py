from collections import Counter

import numpy as np
import polars as pl
import pytest
from logs import best, random_rows, rows_of, scored_of

from nextpick.data.pool import Pool
from nextpick.decide.fusion import fuse_orderings, fuse_sources, reciprocal_rank, scaled_reciprocal_rank
from nextpick.kernels.arrays import Ragged


def test_arrays_and_expressions_get_the_same_votes():
    ranks = np.arange(4)
    from_table = pl.DataFrame({"rank": ranks}).select(reciprocal_rank(pl.col("rank"), 0.3)).to_series()
    assert from_table.to_list() == reciprocal_rank(ranks, 0.3).tolist() == [0.3 / (10 + rank) for rank in range(4)]


def test_a_scaled_vote_starts_at_its_weight():
    assert scaled_reciprocal_rank(np.array([0, 5]), 0.5, offset=5).tolist() == [0.5, 0.25]


def test_orderings_are_fused_within_each_query():
    orderings = [np.array([9.0, 1.0, 1.0, 2.0]), np.array([0.2, 0.1, 7.0, 3.0])]
    fused = fuse_orderings(Pool(Ragged.of([[0, 1], [0, 1]])), orderings, [3, 1])
    assert fused == pytest.approx([1, 10 / 11, (30 / 11 + 1) / 4, (3 + 10 / 11) / 4])


@pytest.mark.parametrize("popular", [0, 3, 20])
def test_sources_and_best_sellers_are_fused_by_their_ranks(popular):
    blocked = [list(row)[:3] for row in random_rows(3)]
    sources = [
        [
            {item: 1 for item in best(row, 2) if item not in shut}
            for row, shut in zip(random_rows(seed), blocked, strict=True)
        ]
        for seed in (1, 2)
    ]
    sellers = np.random.default_rng(4).permutation(12).astype(np.int32)
    fused = fuse_sources([scored_of(rows) for rows in sources], Ragged.of(blocked), sellers, popular, None, 13)
    for row, (found, shut) in enumerate(zip(rows_of(fused), blocked, strict=True)):
        expected = Counter()
        for source in sources:
            for rank, item in enumerate(source[row]):
                expected[item] += 1 / (rank + 10)
        for rank, item in enumerate([item for item in sellers.tolist() if item not in shut][:popular]):
            expected[item] += 0.3 / (rank + 10)
        assert found == pytest.approx(dict(expected))
