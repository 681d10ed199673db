"""A library's own settings take effect under any of its names, or are an error."""

import json
from dataclasses import replace

import numpy as np
import pytest
from test_rankers import job_of, one_thread, planted, ranker_of  # noqa: F401

from nextpick.errors import InputError
from nextpick.rankers import Ranker


def fit(kind, **params):
    pytest.importorskip(kind)
    return ranker_of(kind, params=params).fit(job_of(planted(0)))


def scores(scorer):
    return scorer.score(planted(1, 200))


@pytest.mark.parametrize(
    ("kind", "names", "value"),
    [
        ("lightgbm", "min_data_in_leaf min_child_samples min_data", 400),
        ("lightgbm", "bagging_fraction subsample", 0.3),
        ("lightgbm", "learning_rate eta shrinkage_rate", 0.01),
        ("lightgbm", "lambda_l2 reg_lambda lambda", 300),
        ("lightgbm", "num_iterations n_estimators num_boost_round", 2),
        ("lightgbm", "max_bin max_bins", 3),
        ("lightgbm", "seed random_state", 7),
        ("lightgbm", "data_sample_strategy", "goss"),
        ("xgboost", "reg_lambda lambda", 300),
        ("xgboost", "learning_rate eta", 0.01),
        ("xgboost", "gamma min_split_loss", 30),
        ("xgboost", "num_boost_round n_estimators num_round", 2),
        ("xgboost", "max_bin", 3),
        ("xgboost", "seed random_state", 7),
        ("xgboost", "tree_method", "exact"),
        ("xgboost", "monotone_constraints", "(0,-1,0,0)"),
        ("catboost", "depth max_depth", 1),
        ("catboost", "learning_rate eta", 0.01),
        ("catboost", "l2_leaf_reg reg_lambda", 300),
        ("catboost", "iterations n_estimators num_trees", 2),
        ("catboost", "border_count max_bin", 2),
        ("catboost", "rsm colsample_bylevel", 0.3),
        ("catboost", "random_seed random_state", 7),
        ("catboost", "bagging_temperature", 2),
        ("catboost", "bootstrap_type", "No"),
        ("catboost", "scale_pos_weight", 3),
    ],
)
def test_every_name_of_a_setting_has_the_same_effect(kind, names, value):
    first, *others = (scores(fit(kind, **{name: value})) for name in names.split())
    assert not np.allclose(first, scores(fit(kind)))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("kind", ["catboost", "lightgbm", "xgboost"])
def test_the_wait_for_a_gain_can_be_set_and_a_refit_does_without_it(kind):
    pytest.importorskip(kind)
    noisy = replace(planted(0), label=np.random.default_rng(3).random(len(planted(0))) < 0.3)
    calls = {}
    for wait in (1, 200):
        ranker = ranker_of(kind, rounds=200, learning_rate=0.02, params={"early_stopping_rounds": wait})
        calls[wait] = ranker.fit(job_of(planted(0)))
        ranker.refit(replace(job_of(noisy), valid=None, previous=calls[wait]))
    assert calls[1].rounds <= calls[200].rounds
    if kind == "catboost":
        assert calls[1].model.opened().get_all_params()["od_wait"] == 1


def test_threads_can_be_set_under_any_name(monkeypatch):
    xgboost = pytest.importorskip("xgboost")
    assert fit("lightgbm", n_jobs=2).model.params["num_threads"] == 2
    assert ranker_of("catboost", params={"thread_count": 3})._library_params(1, 0, False)["thread_count"] == 3
    configs = []
    train = xgboost.train

    def recording(*arguments, **options):
        model = train(*arguments, **options)
        configs.append(json.loads(model.save_config()))
        return model

    monkeypatch.setattr(xgboost, "train", recording)
    ranker_of("xgboost", params={"n_jobs": 2}).on_one_thread().fit(job_of(planted(0)))
    assert configs[-1]["learner"]["generic_param"]["nthread"] == "2"


def test_our_choices_give_way_in_lightgbm():
    used = fit("lightgbm", force_row_wise=True, verbose=-1, metric="auc").model.params
    assert used["force_row_wise"] and not used.get("force_col_wise")
    assert "auc" in used["metric"]


def test_our_choices_give_way_in_catboost():
    scorer = fit("catboost", verbose=False, objective="CrossEntropy", grow_policy="SymmetricTree")
    assert scorer.model.opened().get_all_params()["loss_function"] == "CrossEntropy"
    used = fit("catboost", od_pval=0.01, use_best_model=True).model.opened().get_all_params()
    assert (used["od_type"], used["od_pval"], used["use_best_model"]) == ("IncToDec", pytest.approx(0.01), True)


def test_our_choices_give_way_in_xgboost():
    def most_leaves(scorer):
        return max(tree.count("leaf=") for tree in scorer.model.get_dump())

    scorer = fit("xgboost", eval_metric="auc", verbosity=0, grow_policy="lossguide", max_leaves=4)
    assert most_leaves(scorer) == 4 < most_leaves(fit("xgboost"))


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("lightgbm", {"min_child_sample": 5}, "no setting 'min_child_sample'. Did you mean min_child_samples"),
        ("lightgbm", {"eta": 0.1, "learning_rate": 0.2}, "one setting"),
        ("lightgbm", {"cat_feature": "0"}, "as a number"),
        ("lightgbm", {"linear_tree": True}, "cannot be used"),
        ("catboost", {"per_float_feature_quantization": "0:nan_mode=Max"}, "cannot be used"),
        ("lightgbm", {"n_estimators": 2.5}, "whole number"),
        ("xgboost", {"num_leaves": 5, "verbosity": 0}, "no setting 'num_leaves'"),
        ("xgboost", {"lambdarank_pair_method": "mean"}, "no setting 'lambdarank_pair_method'"),
        ("xgboost", {"lambda": 1, "reg_lambda": 2}, "one setting"),
        ("xgboost", {"base_score": 0.1}, "cannot be used"),
        ("xgboost", {"subsample": 7}, "could not train"),
        ("catboost", {"max_dept": 5}, "no setting 'max_dept'"),
        ("catboost", {"grow_policy": "Lossguide"}, "symmetric"),
        ("catboost", {"nan_mode": "Max"}, "symmetric"),
        ("catboost", {"min_child_samples": 50}, "symmetric"),
    ],
)
def test_a_setting_that_would_not_take_effect_is_an_error(kind, params, message):
    with pytest.raises(InputError, match=message):
        fit(kind, **params)
    with pytest.raises(InputError, match=message):
        Ranker.kinds["per-item"](model={"kind": kind, "params": params}).check_params()
