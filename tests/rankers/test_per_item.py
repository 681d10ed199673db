from dataclasses import replace

import numpy as np
import pytest
from logs import candidates_of

from nextpick.rankers import Examples, Job
from nextpick.rankers.base import load_scorer, save_scorer
from nextpick.rankers.composite import Constant
from nextpick.rankers.per_item import ByItem, PerItem


def by_item(chances):
    """From {(item, fold): probability}."""
    return ByItem(list(chances), [Constant(float(np.log(p / (1 - p)))) for p in chances.values()])


def test_chances_are_normalised_per_customer():
    scores = by_item({(0, 0): 0.1, (1, 0): 0.3, (2, 0): 0.4}).score(candidates_of([[0, 1, 2], [], [0, 1]]))
    assert np.exp(scores) == pytest.approx([1 / 8, 3 / 8, 4 / 8, 1 / 4, 3 / 4])


def test_periods_are_log_averaged():
    scores = by_item({(0, 0): 0.1, (1, 0): 0.3, (0, 1): 0.4, (1, 1): 0.1}).score(candidates_of([[0, 1]]))
    assert np.exp(scores) == pytest.approx(np.sqrt([1 / 4 * 4 / 5, 3 / 4 * 1 / 5]))


def test_a_prior_is_no_period_of_its_own():
    scores = by_item({(0, 0): 0.1, (0, 1): 0.4, (1, -1): 0.1}).score(candidates_of([[0, 1]]))
    assert np.exp(scores) == pytest.approx(np.sqrt([1 / 2 * 4 / 5, 1 / 2 * 1 / 5]))


def test_each_product_learns_its_own_rule_and_a_rare_one_gets_a_prior(tmp_path):
    pytest.importorskip("xgboost")
    queries, random = 400, np.random.default_rng(0)
    items, age = np.tile(np.arange(3, dtype=np.int32), queries), np.repeat(random.random(queries, np.float32), 3)
    label = np.choose(items, [age > 0.7, age < 0.3, np.arange(len(items)) < 9])
    examples = Examples(
        np.arange(queries + 1) * 3,
        items,
        ("age",),
        age[None],
        label=label,
        negative_share=np.ones(len(items), np.float32),
        sample_key=random.random(len(items), np.float32),
        query_weight=np.ones(queries, np.float32),
        user=np.arange(queries),
        fold=np.arange(queries) % 2,
        replicate=np.zeros(queries, int),
    )
    ranker = PerItem(model={"kind": "xgboost", "rounds": 20, "learning_rate": 0.5})
    scorer = ranker.fit(Job(examples, np.ones(len(items), bool), None, 0))
    assert scorer.keys == [(0, 0), (0, 1), (1, 0), (1, 1), (2, -1)]
    assert scorer.apart == [2]
    assert scorer.scorers[-1].log_odds == pytest.approx(np.log(3.5 / 398))
    scores = scorer.score(examples)
    best = scores.reshape(-1, 3).argmax(axis=1)
    assert set(best[age[::3] > 0.8]) == {0}
    assert set(best[age[::3] < 0.2]) == {1}
    loaded = load_scorer(tmp_path / "ranker", save_scorer(scorer, tmp_path / "ranker"))
    np.testing.assert_array_equal(loaded.score(examples), scores)


def test_products_set_apart_are_left_out_of_the_sum():
    scorer = replace(by_item({(0, 0): 0.1, (1, 0): 0.3, (2, 0): 0.2}), apart=[2])
    assert np.exp(scorer.score(candidates_of([[0, 1, 2]]))) == pytest.approx([1 / 4, 3 / 4, 2 / 4])
