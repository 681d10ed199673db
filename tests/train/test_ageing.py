"""A standing model keeps its chances true, says how it is doing, and can be trained again from what it holds."""

import json

import numpy as np
import polars as pl
import pytest
from servers import served
from shops import K, day, log_of, name, quick

from nextpick import Recommender
from nextpick.cli import main
from nextpick.model.summary import Checkup, Summary

USERS = 600
BOOM = 70  # the day from which three times as many people come


def seasonal_log():
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", name((user + random.integers(2)) % 30), at)
        for at in range(BOOM + 35)
        for user in np.flatnonzero(random.random(USERS) < (0.03 if at < BOOM else 0.09))
    ]
    return log_of(*rows)


LOG = seasonal_log()


def between(first, end):
    return LOG.filter(pl.col("time").is_between(day(first), day(end), closed="left"))


def fitted_until(end, **tables):
    return Recommender("purchase", k=K, recipe=quick()).fit(between(0, end), **tables)


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    """The folder after five weekly updates, and each week's predicted and real hits as a user would count them."""
    model = fitted_until(BOOM)
    counted = []
    for start in range(BOOM, BOOM + 35, 7):
        lists = model.recommend()
        week = between(start, start + 7)
        counted.append((lists["score"].sum(), len(lists.join(week, on=["user", "item"], how="semi"))))
        model.update(week)
    model.save(folder := tmp_path_factory.mktemp("weekly"))
    return folder, counted


def test_the_chances_follow_a_boom_and_info_shows_where_they_lagged(weekly):
    folder, counted = weekly
    info = Recommender.info(folder)
    np.testing.assert_allclose([(check.predicted, check.real) for check in info.hit_checks], counted, rtol=0.001)
    assert counted[0][0] < 0.5 * counted[0][1]
    assert counted[-1][0] == pytest.approx(counted[-1][1], rel=0.15)
    assert str(info).count("too low") == sum(predicted < 0.85 * real for predicted, real in counted)


def test_the_metrics_have_the_hits_and_the_lead(weekly):
    info = Recommender.info(weekly[0])
    client, _ = served(weekly[0])
    text = client.get("/metrics").text
    assert f'nextpick_model_hits{{kind="real"}} {info.hit_checks[-1].real}' in text
    assert f'nextpick_model_lead{{kind="low"}} {info.lead.low}' in text


def test_nightly_updates_count_hits_only_over_whole_horizons():
    model = fitted_until(BOOM)
    lists = model.recommend()
    for start in range(BOOM, BOOM + 7):
        assert not model.summary.hit_checks
        model.update(between(start, start + 1))
    (check,) = model.summary.hit_checks
    assert check.real == len(lists.join(between(BOOM, BOOM + 7), on=["user", "item"], how="semi"))
    assert check.predicted == pytest.approx(lists["score"].sum(), rel=0.001)


def test_a_long_horizons_hits_are_those_of_days_that_the_chances_never_saw():
    model = Recommender("purchase", k=K, horizon="14d", recipe=quick()).fit(between(0, BOOM))
    predicted = []
    for start in range(BOOM, BOOM + 28, 7):
        predicted.append(model.recommend()["score"].sum())
        model.update(between(start, start + 7))
    np.testing.assert_allclose([check.predicted for check in model.summary.hit_checks], predicted[::2], rtol=0.05)


def test_a_few_orders_after_a_closure_reset_no_chance():
    model = fitted_until(BOOM)
    calibration = model.model.heads["*"].calibration
    model.update(between(BOOM + 6, BOOM + 7).head(3), force=True)
    assert model.model.heads["*"].calibration is calibration


def test_the_lead_is_pooled_by_queries():
    def checkup(queries, served):
        scores = {"nextpick": served, "rules": 0.2, "repeats": 0.1, "sellers": 0.0}
        return Checkup(window="", queries=queries, scores=scores, errors={"rules": 0.02})

    lead = Summary(metric="map", checkups=[checkup(300, 0.22), checkup(100, 0.3)]).lead
    assert lead.share == pytest.approx(0.2)
    assert lead.high - lead.share == pytest.approx(1.96 * 0.02 * np.hypot(0.75, 0.25) / 0.2)


def test_one_flag_trains_as_a_new_fit_would(tmp_path, capsys):
    fitted_until(BOOM).update(between(BOOM, BOOM + 14)).save(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["update", str(tmp_path), "--retrain", "--json"])
    assert json.loads(capsys.readouterr().out)["checkup"] is None
    again, anew = Recommender.load(tmp_path), fitted_until(BOOM + 14)
    assert again.summary.held_out == anew.summary.held_out
    assert again.summary.overall("nextpick") == pytest.approx(anew.summary.overall("nextpick"), rel=0.05)
    info = Recommender.info(tmp_path)
    assert info.previous and not info.checkups


def test_subscribers_who_never_buy_are_not_taken_to_come():
    subscribers = [f"s{at}" for at in range(2000)]
    users = pl.DataFrame({"user": [*subscribers, *(f"u{at}" for at in range(USERS))]})
    assert fitted_until(BOOM, users=users).recommend(subscribers[:5], comes=True)["comes"].max() < 0.02
    strangers = fitted_until(BOOM).recommend(["someone"], comes=True)
    assert 0.05 < strangers["comes"][0] < 0.3  # 19% of the customers come in a week
