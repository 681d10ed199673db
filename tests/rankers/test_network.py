import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from test_rankers import NAMES, assert_learnt, chance_of, job_of, planted

from nextpick.decide.calibration import sigmoid
from nextpick.rankers.base import load_scorer, save_scorer
from nextpick.rankers.network import NetworkRanker
from nextpick.rankers.network.descent import loss_gradient, orthogonalised
from nextpick.rankers.network.perceptron import Perceptron, layers_of
from nextpick.rankers.network.scaling import Scaling


@cache
def fitted():
    return NetworkRanker().fit(job_of(planted(0)))


def test_a_planted_rule_is_learnt():
    assert_learnt(fitted())
    importance = fitted().importance()
    assert max(importance, key=importance.get) == "rule.strong"
    assert sum(importance.values()) == pytest.approx(1)
    assert "flat" not in importance


def test_scores_are_equal_after_loading_and_for_a_single_query(tmp_path):
    fresh = planted(1, 200)
    loaded = load_scorer(tmp_path / "m", json.loads(json.dumps(save_scorer(fitted(), tmp_path / "m"))))
    scores = fitted().score(fresh)
    np.testing.assert_array_equal(loaded.score(fresh), scores)
    np.testing.assert_array_equal(loaded.score(fresh.subset(fresh.query == 3, NAMES[::-1])), scores[fresh.query == 3])
    assert loaded.importance() == fitted().importance()
    assert len(loaded.score(fresh.where(fresh.query < 0))) == 0


def test_the_number_of_threads_changes_nothing(monkeypatch):
    weights = []
    for threads in "13":
        monkeypatch.setenv("NEXTPICK_THREADS", threads)
        weights.append(NetworkRanker(epochs=1).fit(job_of(planted(0))).perceptron.weights)
    np.testing.assert_array_equal(*weights)


def test_contributions_add_up_to_the_score_less_a_constant():
    fresh = planted(2, 20)
    assert np.ptp(fitted().score(fresh) - sum(fitted().contributions(fresh).values())) < 1e-4


@pytest.mark.parametrize("sampling", [{}, {"negative_rate": 0.25}, {"negatives": 4}], ids=str)
def test_the_listwise_loss_on_sampled_negatives_gives_calibrated_probabilities(sampling):
    scorer, fresh = NetworkRanker(**sampling).fit(job_of(planted(3, 2000), calibrated=True)), planted(1, 200)
    found, truth = sigmoid(scorer.score(fresh)), chance_of(fresh)
    for part in (fresh.column("noise.a") > 0.5, fresh.column("noise.a") <= 0.5):
        assert found[part].mean() == pytest.approx(truth[part].mean(), rel=0.15)
    assert np.abs(found - truth).mean() < 0.07


def test_a_refit_goes_on_from_the_earlier_weights():
    few = planted(4, 30)
    refitted = NetworkRanker().refit(replace(job_of(few), valid=None, previous=fitted()))
    assert_learnt(refitted)
    assert not np.array_equal(refitted.perceptron.weights, fitted().perceptron.weights)


def test_with_nothing_to_learn_from_it_gives_the_base_rate():
    examples = replace(planted(0), label=np.zeros(len(planted(0)), bool))
    assert not NetworkRanker().fit(job_of(examples)).features


def test_values_that_training_never_saw_stay_within_what_it_did():
    scaling = Scaling.fit(np.array([[1, 2, 30, 400], [5, np.nan, 7, -9], [3, 3, 3, 3]], np.float32))
    odd = np.array([[400, 1e30, np.inf, 1, -np.inf, np.nan]] * 3, np.float32)
    skewed, with_gaps, flat = scaling.apply(odd, np.arange(3)).T
    assert skewed[0] == pytest.approx(skewed[1]) == pytest.approx(skewed[2])
    assert skewed[3] == pytest.approx(skewed[4])
    assert (skewed[5], with_gaps[5]) == (0, -2)
    assert not flat.any()


@pytest.mark.parametrize("widths", [(1, 3, 1), (7, 5, 6, 1), (9, 64, 32, 2, 1)])
def test_the_kernel_is_a_plain_perceptron(widths):
    matrix = np.random.default_rng(0).normal(size=(12, 300)).astype(np.float32)
    positions = np.arange(widths[0])[::-1].copy()
    scaling, perceptron = Scaling.fit(matrix[positions]), Perceptron.random(widths, members=2, seed=0)
    outputs = []
    for member in perceptron.weights:
        values = scaling.apply(matrix, positions)
        for weights, biases in layers_of(member, widths):
            sums = values @ weights + biases
            values = np.maximum(sums, 0)
        outputs.append(sums[:, 0])
    found = perceptron.predict(matrix, positions, np.array(scaling))
    np.testing.assert_allclose(found, np.mean(outputs, axis=0), atol=1e-5)


def test_the_gradient_is_the_slope_of_the_loss():
    random = np.random.default_rng(0)
    label = np.array([1, 0, 0, 1, 0, 0, 0], np.float32)
    scores, sampling, level = random.uniform((-2, 0, -1), (1, 2, 1), (7, 3)).T.astype(np.float32)
    weight = np.float32([2, 2, 2, 2, 2, 1, 1])

    def loss(scores):
        sampled = scores + level + sampling
        pointwise = weight * (np.logaddexp(0, sampled) - label * sampled)
        chances = sigmoid(scores + level)[:5]
        total = (chances * np.where(label, 1, np.exp(sampling))[:5]).sum()
        return (0.3 * pointwise.sum() - 0.7 * 2 * np.log(chances[[0, 3]] / total).sum()) / 2

    slopes = [(loss(scores + step) - loss(scores - step)) / 2e-4 for step in 1e-4 * np.eye(7)]
    by_row = (label, sampling, sampling + level, weight)
    found = loss_gradient(scores, np.array([0, 5, 7]), np.arange(7), *by_row, 0.7)
    np.testing.assert_allclose(found, slopes, atol=1e-4)


@pytest.mark.parametrize("shape", [(40, 8), (5, 16)])
def test_a_step_keeps_the_gradients_directions_and_evens_out_their_sizes(shape):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=shape), full_matrices=False)
    gradient = left * np.geomspace(1, 0.01, min(shape)) @ right
    in_those_directions = left.T @ orthogonalised(gradient.astype(np.float32)) @ right.T
    np.testing.assert_allclose(in_those_directions, np.eye(min(shape)), atol=0.35)
