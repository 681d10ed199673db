"""The log's clock follows the mass of its events, and a basket id moves none of them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import (
    K,
    asked,
    day,
    fit_answered,
    fit_purchases,
    holdings,
    log_of,
    name,
    prepare,
    purchases,
    quick,
    sessions,
)

from nextpick import InputError, Recommender, Refused

LOG = purchases().events.drop("price")  # eight weeks, days 0 to 55


def stray_count(model):
    return sum(count for kind, count in model.account.left_out.items() if kind.startswith("dated "))


@pytest.fixture(scope="module")
def clean():
    return fit_purchases(LOG).recommend()


@pytest.mark.parametrize(
    "strays",
    [
        [("u0001", name(1), 55 + 90)],
        [("u0001", name(1), 55 + 12)],
        [("u0001", name(item), 55 + 40) for item in range(20)],
        [("u0001", name(1), 100), ("u0002", name(2), 200), ("u0003", name(3), 300), ("u0004", name(4), 420)],
        [("u0001", name(1), -2000), ("u0002", name(1), 27_400)],
        [(f"u{user:04}", name(1), 55 + 90) for user in range(5)],
        [(f"u{user:04}", name(1), 55 + 3650) for user in range(20)],
        [("u0001", name(1), 69 + 7 * week) for week in range(16)],
    ],
    ids=[
        "one row",
        "twelve days",
        "one basket",
        "scattered",
        "both ends",
        "five users",
        "a mistyped year",
        "a standing order",
    ],
)
def test_stray_dates_give_the_lists_of_the_log_without_them(strays, clean):
    model = fit_answered(pl.concat([LOG, log_of(*strays)]), match="far from the rest")
    assert stray_count(model) == len(strays)
    assert model.account.last == "2024-02-25"
    assert_frame_equal(model.recommend(), clean)


def test_a_stray_date_does_not_move_the_folds_of_sessions():
    shop = sessions()
    stray = shop.events.head(1).with_columns(time=day(70))
    events = pl.concat([shop.events, stray])
    answer = asked(shop.fit, events=events, match="1 row dated 2024-03-11").likeliest
    assert_frame_equal(shop.fit(events=events, **answer).recommend(), shop.fit().recommend())


@pytest.mark.parametrize(("rows", "year"), [(1, 2024), (40, 2032)])
def test_stray_rows_open_no_period_of_holdings(rows, year):
    shop = holdings()
    stray = shop.events.head(rows).with_columns(time=datetime(year, 8, 28))
    events = pl.concat([shop.events, stray])
    with pytest.raises(InputError, match="--until"):
        shop.fit(events=events)
    assert_frame_equal(shop.fit(events=events, until="2024-07-28").recommend(), shop.fit().recommend())


def test_a_trickle_of_rows_dated_ahead_is_cut_off():
    busy = log_of(*[(f"u{user}", name(user + at), at) for user in range(100) for at in range(60)])
    ahead = log_of(*[("u1", name(1), at) for at in range(60, 100)])
    assert asked(prepare, pl.concat([busy, ahead]), "purchase", match="37 rows").likeliest == {"until": day(62).date()}


@pytest.mark.parametrize("days", [1, 21])
def test_a_new_season_after_a_long_closure_is_kept(days):
    season = LOG.filter(pl.col("time") < day(days)).with_columns(pl.col("time") + timedelta(days=256))
    model = fit_purchases(pl.concat([LOG, season]))
    assert stray_count(model) == 0
    assert model.account.kept == len(LOG) + len(season)


def test_a_quiet_spell_after_a_rush_is_kept():
    rush = [(f"u{user}", name(user + at), at) for user in range(300) for at in range(20)]
    quiet = [(f"u{at + user}", name(at), at) for at in range(20, 34) for user in range(3)]
    assert stray_count(fit_purchases(log_of(*rush, *quiet))) == 0


@pytest.mark.parametrize("seed", range(25))
def test_chance_gaps_between_rare_orders_are_no_pauses(seed):
    days = np.random.default_rng(seed).integers(500, size=60).tolist()
    events = log_of(*[(f"u{at % 9}", name(at), when) for at, when in enumerate(days)])
    assert len(prepare(events, "purchase")[1].log) == len(events)


def test_a_sparse_log_has_no_strays():
    yearly = log_of(*[(f"u{year % 3}", name(year), 365 * year) for year in range(40)])
    assert stray_count(fit_purchases(yearly)) == 0


def test_all_dates_keeps_them():
    assert fit_purchases(pl.concat([LOG, log_of(("u0001", name(1), 145))]), all_dates=True).account.last == "2024-05-25"


def test_a_day_that_has_barely_begun_is_no_fold():
    busy = log_of(*[(f"u{user}", name(user + at), at) for user in range(100) for at in range(10)])
    task, data = prepare(pl.concat([busy, log_of(("u1", name(1), 10.01))]), "purchase", horizon="1d")
    assert len(task.cuts(data, task.folds(data, 1)[0], 1, 0)) == 100


@pytest.mark.parametrize("later", [20, 150, 330])
def test_a_stray_date_in_an_update_is_a_question(later):
    early, late = (LOG.filter(condition) for condition in (pl.col("time") < day(54), pl.col("time") >= day(54)))
    with_stray = pl.concat([late, log_of(("u0001", name(1), 55 + later))])
    model = fit_purchases(early)
    answer = asked(model.update, with_stray, match="1 row dated").likeliest
    assert_frame_equal(model.update(with_stray, **answer).recommend(), fit_purchases(early).update(late).recommend())


@pytest.mark.parametrize("later", [150, 330])
def test_an_update_of_one_stray_row_changes_nothing(later, clean):
    model = fit_purchases(LOG)
    with pytest.raises(Refused, match=f"moves the clock by {later} days"):
        model.update(log_of(("u0001", name(1), 55 + later)))
    assert_frame_equal(model.recommend(), clean)


@pytest.mark.parametrize("days", [1, 10])
def test_a_new_season_in_an_update_is_a_gap_until_that_is_accepted(days):
    season = LOG.filter(pl.col("time") < day(days)).with_columns(pl.col("time") + timedelta(days=256))
    with pytest.raises(Refused, match=r"(?s)moves the clock by 201 days.*--accept gap"):
        fit_purchases(LOG).update(season)
    assert len(fit_purchases(LOG).update(season, accept="gap").model.data.log) == len(LOG) + len(season)


def views_and_purchases():
    """Each user views one item three times in a few minutes, on each of four days, and then buys it."""
    rows = []
    for user in range(30):
        for visit in range(4):
            moment = 7 * visit + user % 7 + 0.5
            rows += [(f"u{user}", name(user), moment + minute / 1440, "view", None) for minute in range(3)]
            rows.append((f"u{user}", name(user), moment + 0.01, "purchase", f"T{user}-{visit}"))
    return log_of(*rows, columns=("user", "item", "time", "event", "transaction_id"))


@pytest.mark.parametrize("placeholder", ["(not set)", "0", "-", "undefined", "no order"])
def test_a_placeholder_is_no_basket(placeholder):
    events = views_and_purchases()
    with_placeholder = prepare(events.fill_null(placeholder), "purchase")[1].log
    np.testing.assert_array_equal(with_placeholder.time, prepare(events.drop("transaction_id"), "purchase")[1].log.time)


@pytest.mark.parametrize("receipt", [pl.int_range(pl.len()).over("time"), pl.col("user")], ids=["daily", "for life"])
def test_a_basket_id_that_comes_back_moves_no_event(receipt):
    model = Recommender("purchase", k=K, recipe=quick()).fit(LOG.with_columns(receipt_id=receipt))
    assert model.model.data.schema.baskets
    np.testing.assert_array_equal(model.model.data.log.time, prepare(LOG, "purchase")[1].log.time)
