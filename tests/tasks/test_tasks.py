"""Folds, cuts and labels, on logs small enough to check by eye."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from shops import day, log_of, prepare, quick

from nextpick import InputError, Recommender
from nextpick.data.snapshot import Snapshot
from nextpick.model.pipeline import Pipeline
from nextpick.tasks.base import ANY
from nextpick.tasks.folds import Fold
from nextpick.train.fitted_fold import FittedFold


def questions(task, data, fold, target=ANY, per_user=1):
    """(user, visible items, true items) for each query. Items are single letters, joined into one text."""
    cuts = task.cuts(data, fold, per_user, seed=0)
    pipeline = Pipeline.fit(quick(signals={}), task, Snapshot.of(data, fold.now, fold.known))
    queries, truth = FittedFold(data, pipeline, fold).queries(cuts)
    seen = np.split(queries.history.item, queries.history.offsets[1:-1])

    def format_time(rows):
        return ["".join(data.items.values[int(code)] for code in row) for row in rows]

    return list(
        zip(data.users.decode(cuts.user), format_time(seen), format_time(truth[target].to_lists()), strict=True)
    )


def latest(events, task, target=ANY, **options):
    task, data = prepare(events, task, **options)
    return questions(task, data, task.folds(data, 1)[0], target)


def whole_log(data):
    return Fold(0, data.log.offsets[:-1], data.log.offsets[1:])


def moment(fold):
    return datetime.fromtimestamp(fold.now / 1000, UTC).replace(tzinfo=None)


def test_folds_are_latest_first_and_never_overlap(shop):
    task, data = shop.prepared()
    folds, end = task.folds(data, 3), data.log.offsets[1:]
    assert len(folds) == 3
    for fold in folds:
        assert (data.log.offsets[:-1] <= fold.known).all()
        assert (fold.known <= fold.end).all()
        assert (fold.end <= end).all()
        if data.schema.calendar:
            in_snapshot = np.arange(len(data.log)) < fold.known[data.log.row]
            np.testing.assert_array_equal(in_snapshot, data.log.time < fold.now)
        end = fold.known


def test_cuts_lie_inside_their_fold_and_between_baskets(shop):
    task, data = shop.prepared()
    boundary = np.append(data.log.opens_step, True)
    for fold in task.folds(data, 3):
        cuts = task.cuts(data, fold, 3, seed=0)
        assert ((fold.known[cuts.user] <= cuts.seen) & (cuts.seen <= cuts.end)).all()
        assert (cuts.end <= fold.end[cuts.user]).all()
        assert boundary[cuts.seen].all()
        assert boundary[cuts.end].all()


PURCHASES = log_of(("ann", "a", 0), ("ann", "b", 8), ("ann", "a", 15), ("ann", "c", 20.5), ("bob", "d", 16))


def test_purchase_folds_are_whole_horizons_back_from_the_last_midnight():
    task, data = prepare(PURCHASES, "purchase")
    folds = task.folds(data, 5)
    assert [moment(fold) for fold in folds] == [day(14), day(7)]
    assert questions(task, data, folds[1]) == [("ann", "a", "b")]


@pytest.mark.parametrize(("only", "ann", "bob"), [(None, "ac", "d"), ("repeats", "a", ""), ("new", "c", "d")])
def test_purchase_labels_follow_only(only, ann, bob):
    assert latest(PURCHASES, "purchase", only=only) == [("ann", "ab", ann), ("bob", "", bob)]


def test_a_view_is_neither_a_purchase_nor_makes_one_a_repeat():
    events = log_of(("ann", "a", 0, "view"), ("ann", "b", 15, "view"), ("ann", "a", 16, "purchase"))
    assert latest(events, "purchase", only="new") == [("ann", "a", "a")]


def test_baskets_without_a_calendar_are_cut_from_each_users_last():
    rows = [("ann", "a", 1), ("ann", "b", 2), ("ann", "c", 2), ("ann", "d", 3), ("bob", "a", 1), ("bob", "e", 5)]
    task, data = prepare(pl.DataFrame([*rows, ("cy", "a", 1)], ["user", "item", "order"], orient="row"), "basket")
    assert [questions(task, data, fold) for fold in task.folds(data, 5)] == [
        [("ann", "abc", "d"), ("bob", "a", "e")],
        [("ann", "a", "bc")],
    ]


def test_a_basket_label_is_the_next_basket_alone():
    events = log_of(("ann", "a", 0), ("ann", "b", 78), ("ann", "c", 78), ("ann", "d", 80), ("first-timer", "a", 79))
    assert latest(events, "basket") == [("ann", "a", "bc")]


def test_a_named_basket_is_one_step_but_moves_no_line_to_another_day():
    rows = [("ann", "a", 0, 1), ("ann", "b", 78.5, 2), ("ann", "c", 78.51, 2), ("ann", "d", 80, 3)]
    columns = ("user", "item", "time", "basket")
    assert latest(log_of(*rows, columns=columns), "basket") == [("ann", "a", "bc")]
    rows = [("ann", "a", 0, 1), ("ann", "b", 13.99, 2), ("ann", "c", 14.01, 2), ("ann", "d", 20, 3)]
    assert latest(log_of(*rows, columns=columns), "purchase") == [("ann", "ab", "cd")]


def test_a_session_predicts_its_next_click_and_all_later_orders():
    steps = [("a", "click"), ("b", "click"), ("b", "order"), ("c", "click"), ("c", "order")]
    events = log_of(*[("s", item, at / 1440, event) for at, (item, event) in enumerate(steps)])
    task, data = prepare(events, "session", targets={"click": 1, "order": 1})
    clicks, orders = (questions(task, data, whole_log(data), target, per_user=9) for target in ("click", "order"))
    assert [seen for _, seen, _ in clicks] == ["a", "ab", "abb", "abbc"]
    assert [true for *_, true in clicks] == ["b", "c", "c", ""]
    assert [true for *_, true in orders] == ["bc", "bc", "c", "c"]


def test_a_session_is_cut_at_most_as_often_as_asked_and_never_with_one_event():
    events = log_of(*[("long", item, at) for at, item in enumerate("abcdef")], ("short", "a", 2))
    task, data = prepare(events, "session")
    assert [user for user, *_ in questions(task, data, whole_log(data), per_user=2)] == ["long", "long"]


HELD = {"ann": ["ab", "a", "abc"], "gone": ["a", "a", ""], "new": ["", "", "a"]}
HOLDINGS = log_of(*[(u, item, 31 * at + 5) for u, own in HELD.items() for at, held in enumerate(own) for item in held])


@pytest.mark.parametrize(("only", "adopted"), [(None, "bc"), ("new", "c"), ("repeats", "b")])
def test_an_adoption_is_a_product_not_held_in_the_period_before(only, adopted):
    assert latest(HOLDINGS, "adoption", only=only) == [("ann", "aba", adopted), ("gone", "aa", "")]


def test_adoption_folds_start_with_calendar_months():
    task, data = prepare(HOLDINGS, "adoption")
    assert [moment(fold) for fold in task.folds(data, 5)] == [datetime(2024, 3, 1), datetime(2024, 2, 1)]


def test_adoption_never_offers_what_is_held_now():
    recs = Recommender("adoption", recipe=quick()).fit(HOLDINGS).recommend(["ann", "new"])
    assert set(recs.select("user", "item").rows()) == {("new", "b"), ("new", "c")}


@pytest.mark.parametrize(
    ("task", "options", "events", "message"),
    [
        ("churn", {}, PURCHASES, "no task 'churn'"),
        ("basket", {"horizon": "7d"}, PURCHASES, "--horizon belongs to --task purchase"),
        ("purchase", {"horizon": "soon"}, PURCHASES, "not a length of time"),
        ("purchase", {"k": 0}, PURCHASES, "k: "),
        ("session", {"targets": {"cart": 1}}, PURCHASES, "no event column"),
        ("adoption", {}, PURCHASES, "covers one period"),
        ("purchase", {}, PURCHASES.drop("time").with_columns(order=1), "needs a time column"),
        ("adoption", {}, PURCHASES.drop("time").with_columns(order=1), "needs a time column"),
    ],
)
def test_a_task_that_cannot_be_done_says_why(task, options, events, message):
    with pytest.raises(InputError, match=message):
        prepare(events, task, **options)
