"""Inputs that trip users of recommenders up, each with its right result."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import K, day, lists, log_of, name, prepare, purchases, quick

from nextpick import InputError, Recommender
from nextpick.data.snapshot import Snapshot
from nextpick.model.pipeline import Pipeline
from nextpick.train.fitted_fold import FittedFold


def fit(events, items=None, **options):
    return Recommender("purchase", recipe=quick(), **{"k": K, **options}).fit(events, items)


def latest_fold(events):
    """The latest fold's candidates, and its candidate and true items by user."""
    task, data = prepare(events, "purchase", k=K)
    fold = task.folds(data, 1)[0]
    cuts = task.cuts(data, fold, 1, seed=0)
    pipeline = Pipeline.fit(quick(), task, Snapshot.of(data, fold.now, fold.known))
    queries, truth = FittedFold(data, pipeline, fold).queries(cuts)
    found = pipeline.candidates(queries)

    def by_user(rows):
        items = ([data.items.values[code] for code in row] for row in rows.to_lists())
        return dict(zip(data.users.decode(cuts.user), items, strict=True))

    return found, by_user(found.lists), by_user(*truth.values())


@pytest.fixture(scope="module")
def events():
    return purchases().events.drop("price")


@pytest.fixture(scope="module")
def model(events):
    return fit(events)


def test_a_weekly_repeat_stays_in_the_labels_and_ranks_first():
    others = [(f"other {user}", "milk", 7 * week) for user in range(5) for week in range(5)]
    events = log_of(*others, *[("ann", "bananas", 7 * week) for week in range(5)])
    assert latest_fold(events)[2]["ann"] == ["bananas"]
    assert lists(fit(events).recommend(["ann"]))["ann"] == ["bananas", "milk"]


def test_ids_keep_their_spelling_in_a_new_process(tmp_path):
    log_of(("a", "007", 0), ("a", "7", 10), ("a", "N86358", 20)).write_csv(tmp_path / "log.csv")
    fit(tmp_path / "log.csv").save(tmp_path / "model")
    code = "import sys, nextpick; print(*sorted(nextpick.Recommender.load(sys.argv[1]).recommend()['item']))"
    ran = subprocess.run([sys.executable, "-c", code, tmp_path / "model"], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["007", "7", "N86358"]


def test_shuffled_files_given_latest_first_give_the_same_lists(events, model, tmp_path):
    shuffled = events.sample(fraction=1, shuffle=True, seed=0)
    shuffled.filter(pl.col("time") >= day(30)).write_csv(tmp_path / "late.csv")
    shuffled.filter(pl.col("time") < day(30)).write_parquet(tmp_path / "early.parquet")
    split = fit([tmp_path / "late.csv", tmp_path / "early.parquet"])
    assert_frame_equal(split.recommend(), model.recommend(), check_exact=True)


def test_heavy_light_and_unknown_users_each_get_their_own_full_list(events):
    extra = log_of(*[("heavy", name(at % 11), at / 10) for at in range(500)], ("light", name(30), 54))
    model, users = fit(pl.concat([events, extra])), ["light", "unknown", "heavy"]
    together = lists(model.recommend(users))
    assert list(together) == users
    assert len({tuple(items) for items in together.values()}) == 3
    for user in users:
        assert len(together[user]) == K
        assert together[user] == lists(model.recommend([user]))[user]


def test_an_unknown_user_with_a_history_gets_its_companions(model):
    recs = model.recommend(history=log_of(*[(f"new {item}", name(item), 55) for item in (3, 17, 29)]), k=1)
    assert lists(recs) == {f"new {item}": [name(item + 1)] for item in (3, 17, 29)}


def test_what_every_buyer_goes_on_to_buy_ranks_first(events):
    buyers = [(f"b{at}", item, 7 * (at % 7 + later)) for at in range(35) for later, item in enumerate("AB")]
    model = fit(pl.concat([events, log_of(*buyers, ("ann", "A", 55))]))
    assert lists(model.recommend(["ann"]))["ann"][0] == "B"


@pytest.mark.parametrize("asked", [17850, "17850", 17850.0, "17850.0"])
def test_a_number_is_the_same_user_however_it_is_typed(asked):
    model = fit(log_of((17850, "own", 0), *[(user, "common", 10) for user in (1, 2, 3)]))
    assert model.recommend([asked])["item"][0] == "own"


def test_an_id_with_and_without_a_decimal_point_is_one_user(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,time\n17850.0,x,2024-01-01\n")
    (tmp_path / "b.csv").write_text("user,item,time\n17850,y,2024-01-20\n")
    recs = fit([tmp_path / "a.csv", tmp_path / "b.csv"], only="repeats").recommend()
    assert [set(items) for items in lists(recs).values()] == [{"x", "y"}]


def test_a_user_asked_for_twice_gets_one_list(model):
    twice = model.recommend(["u0001", "nobody", "u0001", "nobody"])
    assert_frame_equal(twice, model.recommend(["u0001", "nobody"]))


def test_denied_items_never_appear_and_lists_stay_full(model):
    denied = model.recommend(["nobody"], k=5)["item"].to_list()
    for items in lists(model.recommend(["nobody", "u0001", "u0002"], k=3, deny=denied)).values():
        assert len(items) == 3
        assert not set(items) & set(denied)


def test_a_list_of_new_items_is_not_padded_with_owned_ones():
    events = log_of(*[("ann", item, 5 * at) for at, item in enumerate("abcd")], ("bob", "e", 3))
    assert lists(fit(events, only="new", k=3).recommend(["ann"])) == {"ann": ["e"]}


def test_a_catalogue_item_with_no_events_can_be_allowed(events):
    model = fit(events, items=pl.DataFrame({"item": ["N", name(1)]}))
    assert {frozenset(items) for items in lists(model.recommend(allow=["N", name(1)])).values()} == {
        frozenset({"N", name(1)})
    }


def test_the_saved_model_knows_a_purchase_from_the_validation_week(events):
    model = fit(pl.concat([events, log_of(("u0001", "Z", 54))]), only="repeats")
    assert "Z" in model.recommend(["u0001"], k=20)["item"]


def test_an_item_sold_only_after_the_cutoff_is_invisible_before_it(events):
    late = log_of(*[(user, "late", 52) for user in events["user"].unique()])
    (before, offered, _), (after, offered_after, truth) = latest_fold(events), latest_fold(pl.concat([events, late]))
    assert all("late" in items for items in truth.values())
    assert offered_after == offered
    np.testing.assert_array_equal(after.features, before.features)


def test_an_event_exactly_on_the_cutoff_belongs_to_the_labels():
    events = log_of(("ann", "old", 0), ("ann", "before", 14 - 1 / 86_400), ("ann", "on", 14), ("bob", "old", 20))
    _, offered, truth = latest_fold(events)
    assert truth["ann"] == ["on"]
    assert set(offered["ann"]) == {"old", "before"}


def test_an_empty_log_says_what_is_needed(events):
    with pytest.raises(InputError, match=r"no rows.*a user, an item and a time"):
        fit(events.clear())


def test_a_log_shorter_than_the_horizon_says_what_is_needed():
    with pytest.raises(InputError, match="longer than the horizon of 7d"):
        fit(log_of(("a", "x", 0), ("a", "y", 3)))


def test_identical_rows_are_a_quantity_and_one_label():
    events = log_of(("ann", "x", 0), *[("ann", "y", 20)] * 3)
    assert prepare(events, "purchase")[1].log.values["quantity"].tolist() == [1, 3]
    assert latest_fold(events)[2] == {"ann": ["y"]}
