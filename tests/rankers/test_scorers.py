"""The scorers that learn nothing themselves: one feature, and those made of others."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from nextpick.data.queries import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import offsets_of
from nextpick.rankers.base import load_scorer, save_scorer
from nextpick.rankers.column import Column, ColumnScorer
from nextpick.rankers.composite import Average, Constant, Shifted, Shortlist


class AsItIs(ColumnScorer):
    def score(self, candidates):
        return candidates.column(self.column).astype(np.float64)


A = AsItIs("a")
B = AsItIs("b")


def candidates_of(lengths, **features):
    values = np.array(list(features.values()), np.float32)
    return Candidates(offsets_of(lengths), np.arange(sum(lengths), dtype=np.int32), tuple(features), values)


CANDIDATES = candidates_of([4, 1], a=[4, 3, 2, 1, 7], b=[10, 20, 90, 99, 5])


def test_a_missing_value_comes_just_after_its_querys_lowest():
    assert ColumnScorer("a").score(candidates_of([3, 1], a=[5, np.nan, -2, np.nan])).tolist() == [1, -2, -1, -1]


def test_values_are_standardised_against_the_pool_alone():
    scorer = Column(column="a").fit(SimpleNamespace(examples=CANDIDATES))
    candidates = candidates_of([4, 2], a=[10, 30, np.nan, 50, 7, 7])
    candidates = replace(candidates, outside=candidates.items == 3)
    assert scorer.score(candidates).tolist() == [-1, 1, -2, 3, 0, 0]


def test_a_feature_that_the_recipe_lacks_is_refused_with_the_nearest():
    with pytest.raises(InputError, match=r"feature 'bb', but has none such\. It has b, a"):
        Column(column="bb").fit(SimpleNamespace(examples=CANDIDATES))


def test_an_average_shares_out_its_members_scores():
    average = Average([A, B])
    assert average.score(CANDIDATES).tolist() == [7, 11.5, 46, 50, 6]
    assert average.importance() == {"a": 0.5, "b": 0.5}
    assert sum(average.contributions(CANDIDATES).values()).tolist() == [7, 11.5, 46, 50, 6]
    assert Average([Constant(), Constant()]).probabilities
    assert not Average([Constant(), A]).probabilities


def test_the_second_stage_orders_the_shortlist_and_the_first_the_rest():
    shortlist = Shortlist(A, B, keep=2)
    assert shortlist.score(CANDIDATES) == pytest.approx([10, 20, 9.98, 9.97, 5])
    assert shortlist.importance() == {"b": 1}


def test_no_candidate_gains_a_chance_by_missing_the_shortlist():
    assert Shortlist(A, Constant(5), keep=2).score(CANDIDATES).tolist() == [5, 5, 2, 1, 5]


def test_the_prior_undoes_the_sampling_of_negatives():
    prior = Constant.prior(np.array([True, False, False]), sampling_rate=np.array([0.1, 0.25, 0.1]))
    assert prior.score(CANDIDATES) == pytest.approx([np.log(1.5 / 15)] * 5)


def test_a_new_item_has_the_last_level():
    shifted = Shifted(A, levels=np.array([-1.0, -2.0, -5.0]))
    assert shifted.score(CANDIDATES).tolist() == [3, 1, -3, -4, 2]
    assert shifted.contributions(CANDIDATES)["rules.sellers"].tolist() == [4, 3, 0, 0, 0]


def test_nested_scorers_score_the_same_after_saving(tmp_path):
    second = Shifted(Average([ColumnScorer("b"), Constant(2)]), np.array([0.5, -1.0]))
    scorer = Shortlist(ColumnScorer("a"), second, keep=3)
    details = json.loads(json.dumps(save_scorer(scorer, tmp_path / "ranker")))
    assert load_scorer(tmp_path / "ranker", details).score(CANDIDATES).tolist() == scorer.score(CANDIDATES).tolist()
