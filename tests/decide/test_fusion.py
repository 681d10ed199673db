import numpy as np
import polars as pl
import pytest

from nextpick.decide.fusion import fuse_orderings, reciprocal_rank, scaled_reciprocal_rank
from nextpick.kernels.arrays import Ragged


def test_arrays_and_expressions_get_the_same_votes():
    ranks = np.arange(4)
    from_table = pl.DataFrame({"rank": ranks}).select(reciprocal_rank(pl.col("rank"), 0.3)).to_series()
    assert from_table.to_list() == reciprocal_rank(ranks, 0.3).tolist() == [0.3 / (10 + rank) for rank in range(4)]


def test_a_scaled_vote_starts_at_its_weight():
    assert scaled_reciprocal_rank(np.array([0, 5]), 0.5, offset=5).tolist() == [0.5, 0.25]


def test_orderings_are_fused_within_each_query():
    orderings = [np.array([9.0, 1.0, 1.0, 2.0]), np.array([0.2, 0.1, 7.0, 3.0])]
    fused = fuse_orderings(Ragged.of([[0, 1], [0, 1]]), orderings, [3, 1])
    assert fused == pytest.approx([1, 10 / 11, (30 / 11 + 1) / 4, (3 + 10 / 11) / 4])
