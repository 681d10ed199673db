"""A model's id, the previous model and the way back to it, and the scores that updates keep."""

import json
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import K, day, fit_purchases, name, purchases

from nextpick import ModelError, Recommender
from nextpick.cli import main
from nextpick.data.erasure import Erased
from nextpick.evaluation.scoring import score
from nextpick.model.erasures import write_erased
from nextpick.model.model import Model
from nextpick.signals.history import History

EVENTS = purchases().events
PAST = EVENTS.filter(pl.col("time") < day(49))
LAST_WEEK = EVENTS.filter(pl.col("time") >= day(49))
GONE = "u0002"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    fit_purchases(PAST).save(folder)
    return folder


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first, tmp_path / "model")


def update(folder, *events, **options):
    model = Recommender.load(folder).update(*events, **options)
    assert model.id is None
    model.save(folder)
    return model


def run(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


def knows(folder, user, previous=False):
    return user in Model.load(folder, previous).data.users.values


def test_a_model_has_one_id_wherever_it_is_saved(fitted, tmp_path):
    fitted.save(tmp_path / "a")
    Recommender.load(tmp_path / "a").save(tmp_path / "b")
    assert fitted.id == Recommender.load(tmp_path / "b").id == Recommender.info(tmp_path / "a").id


def test_a_rollback_returns_to_the_lists_before_and_can_be_undone(folder):
    before = Recommender.load(folder)
    after = update(folder, LAST_WEEK)
    assert after.id != before.id == Recommender.info(folder).previous.id
    for expected in (before, after):
        run("rollback", folder)
        assert Recommender.load(folder).id == expected.id
        assert_frame_equal(Recommender.load(folder).recommend(), expected.recommend())


def test_an_update_that_is_run_twice_keeps_the_way_back(folder, first):
    assert update(folder, LAST_WEEK).id == update(folder, LAST_WEEK).id
    assert Recommender.rollback(folder) == Recommender.info(first).id


def test_a_first_model_has_nothing_to_return_to(folder):
    with pytest.raises(ModelError, match="keeps no previous model"):
        Recommender.rollback(folder)


def test_a_damaged_model_can_be_left_but_not_returned_to(folder, first):
    update(folder, LAST_WEEK)
    (folder / json.loads((folder / "manifest.json").read_text())["content"] / "log" / "0.npy").write_bytes(b"")
    Recommender.rollback(folder)
    with pytest.raises(ModelError, match="damaged"):
        Recommender.rollback(folder)
    assert Recommender.load(folder).id == Recommender.info(first).id


@pytest.mark.parametrize("with_events", [True, False])
def test_erasure_reaches_the_previous_model_and_keeps_it(folder, first, with_events):
    if with_events:
        update(folder, LAST_WEEK, forget=[GONE])
    else:
        update(folder, LAST_WEEK)
        update(folder, forget=[GONE])
    assert not knows(folder, GONE) and not knows(folder, GONE, previous=True)
    assert len(list(folder.glob("content-*"))) == 2
    Recommender.rollback(folder)
    expected = Recommender.load(first).update(forget=[GONE])
    assert_frame_equal(Recommender.load(folder).recommend(), expected.recommend())


def test_a_user_whom_only_the_previous_model_has_is_erased(folder):
    update(folder, pl.concat([LAST_WEEK, LAST_WEEK.head(1).with_columns(user=pl.lit("late"))]))
    Recommender.rollback(folder)
    assert knows(folder, "late", previous=True)
    update(folder, forget=["late"])
    assert not knows(folder, "late", previous=True)


def test_a_rollback_finishes_an_erasure_that_was_killed(folder):
    update(folder, LAST_WEEK)
    write_erased(folder, Erased.of(pl.Series([GONE])).digests)
    Recommender.rollback(folder)
    assert not knows(folder, GONE) and not knows(folder, GONE, previous=True)


def test_a_previous_model_that_cannot_be_fitted_again_goes(folder, monkeypatch, caplog):
    monkeypatch.setattr(History, "version", History.version + 1)
    fit_purchases(EVENTS).save(folder)
    with pytest.raises(ModelError, match=r"previous model .* cannot be used any more"):
        Recommender.rollback(folder)
    update(folder, forget=[GONE])
    assert "Removing the previous model" in caplog.text
    assert len(list(folder.glob("content-*"))) == 1


def test_an_update_keeps_the_score_of_the_lists_that_were_standing(folder):
    standing = Recommender.load(folder).recommend()
    (checkup,) = update(folder, LAST_WEEK).summary.checkups
    assert checkup.scores["nextpick"] == pytest.approx(score(standing, LAST_WEEK, f"map@{K}").value)
    assert checkup.queries == 100


def test_the_trend_falls_when_customers_change_their_ways(folder, capsys):
    update(folder, LAST_WEEK)
    other_ways = [name(7 * user) for user in range(100)]
    update(folder, LAST_WEEK.with_columns(pl.col("time") + pl.duration(days=7), item=pl.Series(other_ways)))
    info = Recommender.info(folder)
    usual, changed = (checkup.scores["nextpick"] for checkup in info.checkups)
    assert usual > 0.7 * info.at_fit.scores["nextpick"] and changed < usual / 3

    run("info", folder)
    text = capsys.readouterr().out
    assert all(fact in text for fact in (info.id, info.previous.id, f"{changed:.4f}", "900 events, 100 users"))
    run("info", folder, "--json")
    assert json.loads(capsys.readouterr().out)["checkups"][1]["scores"]["nextpick"] == changed


def test_every_task_is_scored_on_new_events(shop):
    if "time" in shop.events.columns:
        is_new = pl.col("time") >= pl.col("time").quantile(0.9, "lower").dt.truncate("1d")
    elif shop.task == "session":
        is_new = pl.col("user") > "u0260"
    else:
        is_new = pl.col("order") == pl.col("order").max().over("user")
    model = shop.fit(events=shop.events.filter(~is_new))
    (checkup,) = model.update(shop.events.filter(is_new)).summary.checkups
    assert checkup.scores["nextpick"] > 0.6 * model.summary.overall("nextpick")


def test_a_save_does_not_undo_an_update_that_came_after_the_load(folder, tmp_path, monkeypatch):
    stale = Recommender.load(folder)
    nightly = update(folder, LAST_WEEK)
    monkeypatch.chdir(folder.parent)
    for model in (stale, stale.update(LAST_WEEK.head(50), force=True)):
        with pytest.raises(ModelError, match=r"has changed since.*Load the model again"):
            model.save(folder.name)
    stale.save(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="has changed since"):
        stale.save(folder)
    assert Recommender.info(folder).id == nightly.id


def test_a_model_may_be_saved_again_and_a_fresh_fit_replaces_any(folder):
    model = Recommender.load(folder)
    model.update(LAST_WEEK).save(folder)
    model.update(forget=[GONE]).save(folder)
    model.fit(PAST).save(folder)
    assert Recommender.info(folder).id == model.id
    update(folder, LAST_WEEK)
    with pytest.raises(ModelError, match="has changed since"):
        model.save(folder)
