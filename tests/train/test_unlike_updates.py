"""An update takes what is new, counts what is not, and refuses what is unlike the log."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import day, fit_purchases, holdings, log_of, name, purchases, sessions

from nextpick import InputError, Recommender
from nextpick.cli import main

LOG = purchases().events
EARLY = LOG.filter(pl.col("time") < day(49))
LATE = LOG.filter(pl.col("time") >= day(49))


def events_of(model):
    return len(model.model.data.log)


def test_a_second_order_on_a_stored_day_is_kept_and_a_known_one_is_counted(caplog, tmp_path):
    caplog.set_level("INFO", "nextpick")
    orders = LOG.with_columns(order_id=pl.int_range(pl.len()))
    fit_purchases(orders).save(tmp_path)
    again = pl.concat([orders.tail(2), orders.tail(1).with_columns(pl.col("order_id") + 1)])
    model = Recommender.load(tmp_path).update(again.with_columns(pl.col("order_id").cast(pl.String)))
    assert events_of(model) == len(LOG) + 1
    assert "2 left out: that the model has already" in caplog.text
    assert events_of(model.update(again)) == len(LOG) + 1


def test_the_rest_of_a_basket_joins_it():
    first = LOG.with_columns(order_id=pl.int_range(pl.len()))
    rest = first.with_columns(pl.col("time") + pl.duration(minutes=2), item=pl.lit("z"))
    whole = fit_purchases(pl.concat([first, rest])).model.data.log
    joined = fit_purchases(first).update(rest).model.data.log
    assert (joined.step.tolist(), joined.time.tolist()) == (whole.step.tolist(), whole.time.tolist())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (pl.format("UK-{}", "item").alias("item"), "another spelling, as 'UK-i"),
        (pl.col("item").str.to_uppercase(), "another spelling, as 'I"),
        (pl.col("user").str.slice(1), "users are the log's in another spelling"),
        (pl.col("item").hash().cast(pl.String), "100% of its rows have a new item, against 0%"),
        (pl.col("price") * 100, "prices are 100 times"),
        (pl.col("time").dt.offset_by("1y"), "moves the clock by 367 days"),
    ],
)
def test_a_file_that_is_unlike_the_log_is_refused_until_it_is_forced(change, reason):
    model = fit_purchases(EARLY)
    before = model.recommend()
    with pytest.raises(InputError, match=f"(?s)unlike the model's log.*{reason}.*--accept"):
        model.update(LATE.with_columns(change))
    assert_frame_equal(model.recommend(), before)
    assert events_of(model.update(LATE.with_columns(change), force=True)) == len(LOG)


def test_a_catalogue_in_another_spelling_is_refused_and_one_of_new_products_is_not():
    model = fit_purchases(LOG, purchases().items)
    with pytest.raises(InputError, match="another spelling"):
        model.update(items=purchases().items.with_columns(item=pl.format("UK-{}", "item")))
    assert len(model.update(items=pl.DataFrame({"item": [f"i{n}" for n in range(40, 90)]})).model.data.items) == 90


def test_new_sessions_are_nothing_unusual():
    shop = sessions()
    starts = pl.col("time").min().over("user")
    model = shop.fit(events=shop.events.filter(starts < day(24))).update(shop.events.filter(starts >= day(24)))
    assert events_of(model) == len(shop.events)


@pytest.mark.parametrize("kept", [pl.col("user") < "u0060", pl.int_range(pl.len()) % 5 < 3, pl.col("user") < "u0075"])
def test_part_of_a_months_holdings_is_refused(kept):
    shop = holdings()
    is_last = pl.col("time") == pl.col("time").max()
    model = shop.fit(events=shop.events.filter(~is_last))
    part = shop.events.filter(is_last).filter(kept)
    with pytest.raises(InputError, match=r"(?s)looks incomplete.*--accept period"):
        model.update(part)
    model.update(part, force=True).update(forget=["u0001"])
    assert model.model.now > shop.events["time"].dt.epoch("ms").max()


def test_day_and_month_the_other_way_round_are_refused_and_update_takes_the_reading_flags(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    fit_purchases(LOG.with_columns(pl.col("time").dt.to_string("%d/%m/%Y"))).save("model")
    rows = log_of(*[(f"u{user:04}", name(user), 0) for user in range(20)]).with_columns(time=pl.lit("03/01/2024"))
    rows.write_csv("march.csv")
    with pytest.raises(SystemExit, match="4"):
        main(["update", "model", "march.csv"])
    assert "the other way round it would be 2024-03-01" in capsys.readouterr().err
    rows.rename({"user": "who"}).write_csv("march.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["update", "model", "march.csv", "--time-format", "%m/%d/%Y", "--user-col", "who", "--accept", "gap"])
    assert Recommender.load("model").model.now == pl.Series([day(61)]).dt.epoch("ms")[0]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (EARLY.with_columns(pl.col("time") + pl.duration(hours=1)), "would count twice"),
        (LATE.head(15).rename({"user": "item", "item": "user"}), "its items are the log's users"),
        (LATE.head(12).with_columns(item=pl.col("item").str.replace("i", "i-")), "another spelling"),
        (LATE.with_columns(pl.col("time").dt.offset_by("-10y")), "dated 2014-02-19 to 2014-02-25, far from the rest"),
        (pl.concat([LATE, *[LATE.with_columns(user=pl.lit("TILL1"))] * 2]), "--guests TILL1"),
    ],
)
def test_other_files_that_are_unlike_the_log(rows, reason):
    with pytest.raises(InputError, match=reason):
        fit_purchases(EARLY).update(rows)
