"""A dated catalogue gives each query the values of its own time, and looks ahead only as far as serving can."""

import numpy as np
import polars as pl
import pytest
from logs import candidates_of, features_of, queries_of
from shops import ITEMS, day, fit_purchases, log_of, name, prepare, purchases, quick

from nextpick import Recommender
from nextpick.data.durations import DAY
from nextpick.data.snapshot import Snapshot
from nextpick.signals.catalogue_changes import CatalogueChanges

LOG = purchases().events  # its cutoff is day 56
RECIPE = quick(signals={"changes": {"kind": "changes", "take": 4}, "by": {"kind": "categories"}})
NAN = float("nan")


def prices(*rows):
    return pl.DataFrame(
        [(name(item), day(at), price) for item, at, price in rows], ["item", "date", "price"], orient="row"
    )


def features_on(number, items):
    """Those of the first item on a day, from a snapshot that is older."""
    task, data = prepare(LOG, "purchase", items)
    now = task.now(data) + (number - 56) * DAY
    state = CatalogueChanges().fit(Snapshot.of(data, now - 7 * DAY))
    queries = queries_of([[]], now, ITEMS, data.schema)
    found = features_of(CatalogueChanges(), state, queries, candidates_of([[0]]))
    return {key.removeprefix("price."): float(values[0]) for key, values in found.items()}


PAST = [(0, 0, 10), (0, 14, 8), (0, 21, 8), (0, 30, 4), (1, 0, 3)]


def test_with_no_rows_after_the_log_nothing_is_read_ahead():
    assert features_on(28, prices(*PAST)) == pytest.approx({"now": 8, "since": 2, "change": -0.2})
    assert features_on(30, prices(*PAST))["now"] == 8
    assert np.isnan(features_on(0, prices(*PAST))["now"])


@pytest.mark.parametrize(("last", "number", "lowest"), [(70, 28, 4), (70, 23, 8), (57, 28, 8), (57, 29, 4)])
def test_rows_ahead_count_within_a_unit_and_as_far_as_the_table_reaches(last, number, lowest):
    found = features_on(number, prices(*PAST, (1, last, 2)))
    assert (found["lowest_ahead"], found["highest_ahead"], found["change_ahead"]) == (lowest, 8, lowest / 8 - 1)


def test_a_snapshot_has_no_later_value():
    task, data = prepare(LOG, "purchase", prices(*PAST, (2, 40, 7)))
    snapshot = Snapshot.of(data, task.now(data) - 28 * DAY)
    assert snapshot.items.numbers["price"][:3] == pytest.approx([8, 3, NAN], nan_ok=True)


def cheap(model, when=56):
    return set(model.recommend(["nobody"], where="price<5", at=day(when))["item"])


def test_filters_follow_the_day_through_saving_and_updates(tmp_path):
    fit_purchases(LOG, prices(*PAST, (0, 60, 9), (2, 0, 9), (2, 56, 1)), recipe=RECIPE).save(tmp_path)
    model = Recommender.load(tmp_path)
    assert cheap(model) == {name(0), name(1), name(2)}
    model.update(items=prices((1, 61, 9), (3, 50, 2)))
    assert cheap(model) == {name(0), name(1), name(2), name(3)}
    model.update(items=pl.DataFrame({"item": [name(2), "new"], "price": [20, 1], "colour": "red"}))
    model.update(items=pl.DataFrame({"item": [name(0)], "colour": "red"}))
    assert cheap(model) == {name(0), name(1), name(3), "new"}
    model.update(log_of(("u0001", name(5), 61)).with_columns(price=6.0), accept="gap").save(tmp_path)
    assert cheap(Recommender.load(tmp_path), 62) == {name(3), "new"}
    assert set(model.recommend(["nobody"], where="colour=red")["item"]) == {name(0), name(2), "new"}


def test_an_update_may_bring_the_first_dated_rows():
    model = fit_purchases(LOG, prices(*PAST[3:]).drop("date"), recipe=RECIPE)
    model.update(items=prices((0, 50, 9), (0, 60, 1)))
    assert cheap(model) == {name(1)}
    assert cheap(model, 60) == {name(0), name(1)}


@pytest.mark.parametrize("kind", [pl.Boolean, pl.Int8])
def test_next_weeks_promotion_leads_the_list(tmp_path, kind):
    promoted = np.random.default_rng(0).permutation(ITEMS)[:9]
    rows = [(name(item), day(7 * week), item == promoted[week]) for item in range(ITEMS) for week in range(9)]
    items = pl.DataFrame(rows, ["item", "date", "promo"], orient="row").cast({"promo": kind})
    sales = [(f"u{user:04}", name(promoted[week]), 7 * week + user % 7) for user in range(80) for week in range(8)]
    fit_purchases(pl.concat([LOG.drop("price"), log_of(*sales)]), items, recipe=RECIPE).save(tmp_path)
    first = Recommender.load(tmp_path).recommend(["u0001"], explain=True).row(0, named=True)
    assert (first["item"], first["reason"]) == (name(promoted[8]), "on promotion")
