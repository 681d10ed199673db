import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from nextpick.decide.calibration import sigmoid
from nextpick.errors import InputError
from nextpick.rankers import Examples, Job, Ranker
from nextpick.rankers.base import load_scorer, save_scorer

NAMES = ("noise.a", "rule.strong", "flat", "rule.weak", "noise.b")
WIDTH = 12
VARIANTS = {
    "logloss": {},
    "ranking": {"loss": "ranking"},
    "bags": {"bags": 2},
    "shortlist": {"shortlist": 6},
}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("NEXTPICK_THREADS", "1")


@pytest.fixture(params=["catboost", "lightgbm", "xgboost"])
def kind(request):
    pytest.importorskip(request.param)
    return request.param


def chance_of(examples):
    return sigmoid(-3.5 + 3.5 * (examples.column("rule.strong") > 0.75) + (examples.column("rule.weak") > 0.5))


@cache
def planted(seed, queries=600):
    """Claims follow a feature, so that sampled negatives are a biased sample unless the ranker undoes it."""
    rng, size = np.random.default_rng(seed), queries * WIDTH
    features = rng.random((len(NAMES), size), np.float32)
    features[2], features[4, ::3] = 1, np.nan
    examples = Examples(
        np.arange(queries + 1) * WIDTH,
        np.tile(np.arange(WIDTH, dtype=np.int32), queries),
        NAMES,
        features,
        label=np.zeros(size, bool),
        negative_share=np.where(features[0] > 0.5, 1.5 / WIDTH, 0.5 / WIDTH).astype(np.float32),
        sample_key=rng.random(size, np.float32),
        user=np.arange(queries),
        fold=np.zeros(queries, int),
        replicate=np.zeros(queries, int),
        query_weight=np.ones(queries),
    )
    return replace(examples, label=rng.random(size) < chance_of(examples))


def ranker_of(kind, **options):
    return Ranker.kinds[kind](**{"rounds": 25, "learning_rate": 0.3, "depth": 3, "column_share": 1, "l2": 3} | options)


def job_of(examples, **options):
    train = examples.query < 0.8 * len(examples.user)
    return Job(examples, train, ~train, seed=0, **options)


@cache
def fitted(kind, **options):
    return ranker_of(kind, **options).fit(job_of(planted(0)))


def assert_learnt(scorer):
    fresh = planted(1, 200)
    chances, picks = chance_of(fresh).reshape(-1, WIDTH), scorer.score(fresh).reshape(-1, WIDTH).argmax(axis=1)
    assert chances[np.arange(200), picks].mean() > 0.88 * chances.max(axis=1).mean()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_planted_rule_is_learnt(kind, variant):
    scorer = fitted(kind, **VARIANTS[variant])
    assert_learnt(scorer)
    assert scorer.probabilities == (variant != "ranking")
    importance = scorer.importance()
    assert max(importance, key=importance.get) == "rule.strong"
    assert sum(importance.values()) == pytest.approx(1)
    assert "flat" not in importance


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_are_equal_after_loading_and_for_a_single_query(kind, variant, tmp_path):
    scorer, fresh = fitted(kind, **VARIANTS[variant]), planted(1, 200)
    loaded = load_scorer(tmp_path / "m", json.loads(json.dumps(save_scorer(scorer, tmp_path / "m"))))
    scores = scorer.score(fresh)
    np.testing.assert_array_equal(loaded.score(fresh), scores)
    assert loaded.importance() == pytest.approx(scorer.importance(), abs=1e-5)
    assert loaded.probabilities == scorer.probabilities
    np.testing.assert_array_equal(loaded.score(fresh.subset(fresh.query == 3, NAMES[::-1])), scores[fresh.query == 3])
    np.testing.assert_array_equal(loaded.score(fresh.where(fresh.query == 3)), scores[fresh.query == 3])
    assert len(loaded.score(fresh.where(fresh.query < 0))) == 0


@pytest.mark.parametrize("variant", ["logloss", "ranking", "bags"])
def test_contributions_add_up_to_the_score_less_a_constant(kind, variant):
    scorer, fresh = fitted(kind, **VARIANTS[variant]), planted(2, 20)
    assert np.ptp(scorer.score(fresh) - sum(scorer.contributions(fresh).values())) < 1e-4


@pytest.mark.parametrize("sampling", [{}, {"negative_rate": 0.25}, {"negatives": 4}], ids=str)
def test_sampled_negatives_still_give_calibrated_probabilities(kind, sampling):
    scorer, fresh = (
        ranker_of(kind, rounds=40, **sampling).fit(job_of(planted(3, 2000), calibrated=True)),
        planted(1, 200),
    )
    found, truth = sigmoid(scorer.score(fresh)), chance_of(fresh)
    for part in (fresh.column("noise.a") > 0.5, fresh.column("noise.a") <= 0.5):
        assert found[part].mean() == pytest.approx(truth[part].mean(), rel=0.1)
    assert np.abs(found - truth).mean() < 0.035


def test_a_decision_that_needs_probabilities_overrides_the_ranking_loss(kind):
    assert ranker_of(kind, loss="ranking").fit(job_of(planted(0), calibrated=True)).probabilities


def test_bags_average_models_that_differ(kind):
    scorer, fresh = fitted(kind, bags=2), planted(1, 200)
    one, other = (member.score(fresh) for member in scorer.members)
    assert not np.allclose(one, other)
    np.testing.assert_allclose(scorer.score(fresh), (one + other) / 2)


def test_the_shortlist_comes_first_in_the_second_stages_order(kind):
    scorer, fresh = fitted(kind, shortlist=6), planted(1, 200)
    first, second, final = (s.score(fresh).reshape(-1, WIDTH) for s in (scorer.first, scorer.second, scorer))
    order = np.argsort(-first.astype(np.float32), axis=1, kind="stable")
    second, final = np.take_along_axis(second, order, 1), np.take_along_axis(final, order, 1)
    np.testing.assert_allclose(final[:, :6], second[:, :6])
    assert (final[:, :6].min(axis=1) > final[:, 6]).all()
    assert (np.diff(final[:, 6:]) <= 0).all()


def test_select_keeps_the_useful_features(kind):
    assert set(fitted(kind, select=2).importance()) == {"rule.strong", "rule.weak"}


def test_features_are_chosen_by_pattern(kind):
    scorer = fitted(kind, features=("rule.*", "*.a"), without=("*.weak",))
    assert set(scorer.importance()) == {"rule.strong", "noise.a"}
    with pytest.raises(InputError, match="No feature matches"):
        fitted(kind, features=("absent.*",))


def test_balanced_classes_still_give_true_probabilities(kind):
    scorer, examples = fitted(kind, balance=True, all_queries=True), planted(0)
    found = sigmoid(scorer.score(examples))
    assert_learnt(scorer)
    assert found.mean() == pytest.approx(examples.label.mean(), abs=0.03)
    assert not np.allclose(found, sigmoid(fitted(kind, all_queries=True).score(examples)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_refit_without_validation_follows_the_earlier_fit(kind, variant):
    examples, options = planted(0), VARIANTS[variant]
    job = Job(examples, np.ones(len(examples), bool), None, seed=0, previous=fitted(kind, **options))
    assert_learnt(ranker_of(kind, **options).fit(job))


def test_the_same_seed_gives_the_same_model(kind):
    again = ranker_of(kind).fit(job_of(planted(0)))
    np.testing.assert_array_equal(again.score(planted(1, 200)), fitted(kind).score(planted(1, 200)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_examples_without_positives_give_finite_scores(variant):
    examples = replace(planted(2, 20), label=np.zeros(20 * WIDTH, bool))
    assert np.isfinite(ranker_of("catboost", **VARIANTS[variant]).fit(job_of(examples)).score(examples)).all()


def test_with_nothing_to_learn_from_the_probability_is_the_base_rate():
    examples = planted(0)
    scorer = ranker_of("catboost", features=("flat",)).fit(job_of(examples, calibrated=True))
    assert sigmoid(scorer.score(examples)).mean() == pytest.approx(examples.label.mean(), abs=0.03)


def test_candidates_left_off_a_shortlist_keep_calibrated_probabilities():
    scorer, fresh = ranker_of("catboost", shortlist=3).fit(job_of(planted(0), calibrated=True)), planted(1, 200)
    assert scorer.probabilities
    assert sigmoid(scorer.score(fresh)).mean() == pytest.approx(chance_of(fresh).mean(), abs=0.03)


@pytest.mark.parametrize("loss", ["logloss", "ranking"])
def test_symmetric_trees_score_as_catboost_does(loss):
    scorer, examples = fitted("catboost", loss=loss), planted(1)
    expected = scorer.model.opened().predict(examples.columns(scorer.names), prediction_type="RawFormulaVal")
    np.testing.assert_allclose(scorer.score(examples), expected, atol=1e-6)  # leaves are kept as float32


@pytest.mark.parametrize("depth", [3, 4])
def test_symmetric_trees_attribute_as_catboost_does(depth):
    from catboost import Pool

    scorer, examples = fitted("catboost", depth=depth), planted(1)
    pool = Pool(examples.columns(scorer.names))
    expected = scorer.model.opened().get_feature_importance(pool, type="ShapValues", shap_calc_type="Approximate")
    np.testing.assert_allclose(list(scorer.contributions(examples).values()), expected.T[:-1], atol=1e-4)


@pytest.mark.parametrize(("share", "follows_old_folds"), [(1, True), (0.1, False)])
def test_a_second_fit_learns_from_its_share_of_the_latest_folds(share, follows_old_folds):
    examples = replace(planted(0), fold=np.arange(600) % 4)
    is_old = examples.fold[examples.query] > 0
    examples = replace(examples, label=np.where(is_old, examples.column("rule.weak") > 0.9, examples.label))
    job = Job(examples, np.ones(len(examples), bool), None, seed=0, previous=fitted("catboost"))
    earlier, second = ranker_of("catboost", refit_share=share).refit(job).members
    importance = second.importance()
    assert earlier is job.previous
    assert (importance["rule.weak"] > importance["rule.strong"]) == follows_old_folds


def test_a_second_fit_reaches_past_a_quiet_latest_fold():
    examples = replace(planted(0), fold=np.where(np.arange(600) < 3, 0, 1 + np.arange(600) % 2))
    job = Job(examples, np.ones(len(examples), bool), None, seed=0, previous=fitted("catboost"))
    assert_learnt(ranker_of("catboost", refit_share=0.3).refit(job).members[1])
