"""Only columns with a role are used, and every guess from a name is checked against the data."""

import json
import uuid

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import K, day, fit_answered, fit_purchases, lists, log_of, name, purchases, quick

from nextpick import InputError, Recommender

LOG = purchases().events.drop("price")
NUMBERED = LOG.with_columns(pl.col("user").str.slice(1).cast(pl.Int64))


@pytest.fixture(scope="module")
def clean():
    return fit_purchases(LOG).recommend()


def text_of(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return b"".join(
        pl.read_parquet(f).write_csv().encode() if f.suffix == ".parquet" else f.read_bytes() for f in files
    )


def test_columns_without_a_role_are_named_and_neither_used_nor_stored(clean, tmp_path):
    events = LOG.with_columns(
        times_bought=pl.len().over("user", "item"), name=pl.format("Mx Secret {}", "user"), street=pl.lit("Secret Lane")
    )
    model = fit_purchases(events)
    model.save(tmp_path)
    assert model.account.unused_columns == ["times_bought", "name", "street"]
    assert b"Secret" not in text_of(tmp_path)
    assert_frame_equal(model.recommend(), clean)


def test_a_users_table_keeps_only_what_gives_a_feature(tmp_path):
    users = purchases().users.with_columns(street=pl.format("{} Secret Lane", "user"))
    fit_purchases(LOG, users=users).update(users=users).save(tmp_path)
    assert b"Secret" not in text_of(tmp_path)
    assert b"north" in text_of(tmp_path)


def test_features_names_more_columns():
    events = LOG.with_columns(pl.lit(3).alias("Store No"), channel=pl.lit("web"), note=pl.lit("x"))
    schema = fit_purchases(events, features="store_no, Channel").model.data.schema
    assert (schema.numbers, list(schema.labels)) == (("store no",), ["channel"])
    with pytest.raises(InputError, match=r"no column 'colour' \(--features\)"):
        fit_purchases(events, features=["colour"])


@pytest.mark.parametrize(
    ("events", "guest"),
    [
        (LOG, "guest"),
        (LOG, "0"),
        (LOG, "unknown"),
        (LOG, "Cash Sale"),
        (LOG, "noemail@shop.invalid"),
        (NUMBERED, -1),
        (NUMBERED, 99999),
    ],
)
def test_a_placeholder_user_is_guests(events, guest):
    log = pl.concat([events, events.with_columns(user=pl.lit(guest, events["user"].dtype))])
    model = fit_purchases(log) if guest == "guest" else fit_answered(log, match=f"'{guest}' in 800 rows")
    assert model.account.left_out == {"of guests": len(events)}
    assert_frame_equal(model.recommend(), fit_purchases(events).recommend())
    model.update(events.tail(1).with_columns(user=pl.lit(guest)))
    assert len(model.model.data.users) == 100


def test_user_0_is_a_customer_unless_it_stands_out():
    assert fit_purchases(NUMBERED).account.left_out == {}
    events = pl.concat([NUMBERED, NUMBERED.head(100).with_columns(user=pl.lit(0, pl.Int64))])
    assert fit_answered(events, match="'0' in 108 rows").account.users == 99


def test_one_user_with_half_of_the_rows_is_a_question(clean):
    events = pl.concat([LOG, LOG.with_columns(user=pl.lit("TILL7"))])
    with pytest.raises(InputError, match=r"(?s)'TILL7' in 800 rows.*--guests TILL7.*--customers TILL7"):
        fit_purchases(events)
    assert_frame_equal(fit_purchases(events, guests="TILL7").recommend(), clean)
    assert fit_purchases(events, guests="none").account.users == 101


def test_in_a_typed_source_only_a_null_is_missing(tmp_path):
    events = LOG.with_columns(
        pl.col("user").replace({"u0001": "NA", "u0002": "None"}), pl.col("item").replace("i01", "null")
    )
    events.write_parquet(tmp_path / "log.parquet")
    events.write_ndjson(tmp_path / "log.jsonl")
    for source in (events, tmp_path / "log.parquet", tmp_path / "log.jsonl"):
        model = fit_purchases(source)
        assert model.account.left_out == {}
        assert lists(model.recommend(pl.DataFrame({"user": ["NA"]}), allow=["null"])) == {"NA": ["null"]}


@pytest.mark.parametrize(
    ("column", "ids", "cause"),
    [
        ("item", pl.format("4.0063{}E+12", pl.col("user") % 5), "scientific notation"),
        ("user", (pl.col("user") + 10**18).cast(pl.Float64), "floating-point"),
        ("user", (pl.col("user") + 10**8).cast(pl.Float32), "floating-point"),
    ],
)
def test_ids_that_lost_digits_are_refused(column, ids, cause, tmp_path):
    NUMBERED.with_columns(ids.alias(column)).write_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match=rf"log.parquet, column '{column}'.*{cause}"):
        fit_purchases(tmp_path / "log.parquet")


def test_binary_ids_become_hexadecimal():
    ids = {user: uuid.UUID(int=2**127 + at).bytes for at, user in enumerate(LOG["user"].unique())}
    model = fit_purchases(LOG.with_columns(pl.Series("user", [ids[user] for user in LOG["user"]])))
    assert model.account.users == 100
    assert model.recommend([ids["u0001"]])["user"][0] == ids["u0001"].hex()


@pytest.mark.parametrize("column", ["Item #", "item", "item_no"])
@pytest.mark.parametrize("number", [pl.lit(1), pl.int_range(1, pl.len() + 1).over("time")], ids=["one", "rising"])
def test_a_line_number_is_not_the_item(column, number, clean):
    events = LOG.rename({"item": "SKU"}).with_columns(number.alias(column))
    is_constant = events[column].n_unique() == 1
    model = fit_purchases(events) if is_constant else fit_answered(events, match="could each be the item column")
    assert_frame_equal(model.recommend(), clean)


@pytest.mark.parametrize("role", ["user", "item"])
def test_a_column_with_one_value_is_doubted(role):
    with pytest.raises(InputError, match=f"(?s)every row has 'x'.*--{role}-col"):
        fit_purchases(LOG.with_columns(pl.lit("x").alias(role)))


def test_a_mostly_empty_column_beside_a_full_one_is_a_question():
    events = LOG.rename({"user": "email"}).with_columns(customer_id=pl.when(pl.int_range(pl.len()) < 100).then("email"))
    assert fit_answered(events, match="'customer_id' is empty in 88% of the rows").account.columns["email"] == "user"


@pytest.mark.parametrize("clock", ["%H:%M:%S", "%-I:%M %p", None])
def test_a_date_and_a_time_in_two_columns(clock):
    events = LOG.with_columns(pl.col("time") + pl.duration(minutes=pl.int_range(pl.len())))
    of_day = pl.col("time").dt.time() if clock is None else pl.col("time").dt.to_string(clock)
    split = events.select("user", "item", Date=pl.col("time").dt.to_string("%d.%m.%Y"), Time=of_day)
    np.testing.assert_array_equal(fit_purchases(split).model.data.log.time, fit_purchases(events).model.data.log.time)


def test_two_times_that_disagree_are_a_question():
    with pytest.raises(InputError, match="could each be the time column"):
        fit_purchases(
            LOG.rename({"time": "order_date"}).with_columns(invoice_date=pl.col("order_date").dt.offset_by("9d"))
        )


@pytest.mark.parametrize("as_text", [False, True])
def test_a_ga4_export(as_text, clean):
    item = pl.struct(item_id="item", item_name=pl.lit("(not set)"))
    export = LOG.select(
        event_date=pl.col("time").dt.to_string("%Y%m%d"),
        event_timestamp=pl.col("time").dt.epoch("us"),
        event_name=pl.lit("purchase"),
        user_id=pl.lit(None, pl.String),
        user_pseudo_id="user",
        ecommerce=pl.struct(transaction_id=pl.int_range(pl.len())),
        items=pl.concat_list(item),
    )
    pages = export.with_columns(pl.col("items").list.head(0), event_name=pl.lit("page_view"))
    export = pl.concat([export, pages])
    if as_text:
        export = export.with_columns(items=pl.Series([json.dumps(cell) for cell in export["items"].to_list()]))
    model = fit_purchases(export)
    assert model.account.left_out == {"with no item": len(LOG)}
    assert model.account.columns["ecommerce_transaction_id"] == "basket"
    assert_frame_equal(model.recommend(), clean)


def test_an_orders_later_lines_may_leave_out_the_customer_and_the_date():
    first = LOG.with_columns(order_id=pl.int_range(pl.len()))
    later = first.with_columns(item=pl.lit("bag"))
    model = fit_purchases(pl.concat([first, later.drop("user", "time")], how="diagonal"))
    assert_frame_equal(model.recommend(), fit_purchases(pl.concat([first, later])).recommend())


def test_a_row_of_totals_is_no_event(tmp_path, clean):
    (tmp_path / "log.csv").write_text(LOG.write_csv() + "Total,800,all\n")
    assert_frame_equal(fit_purchases(tmp_path / "log.csv").recommend(), clean)


def test_a_role_can_be_declined():
    model = fit_purchases(
        LOG.with_columns(price=pl.lit("ask"), status=pl.lit("void")), columns={"price": "none", "status": "none"}
    )
    assert model.account.unused_columns == ["price", "status"]


@pytest.mark.parametrize("task", ["basket", "session", "purchase"])
def test_receipts_as_users_are_told_the_true_cause(task):
    rows = [(receipt, name(receipt + line), receipt // 10) for receipt in range(600) for line in range(2)]
    model = Recommender(task, k=K, recipe=quick(), columns={"user": "Receipt"}).fit(
        log_of(*rows).rename({"user": "Receipt"})
    )
    assert "each user has only one" in str(model.summary)
    assert "too small" not in str(model.summary)


def test_a_loaded_model_fits_again_with_its_own_settings(tmp_path):
    events = LOG.rename({"user": "who"}).with_columns(store=1)
    model = fit_purchases(events, columns={"user": "who"}, features="store", seed=7)
    model.save(tmp_path)
    again = Recommender.load(tmp_path).fit(events)
    assert (again.seed, again.reading) == (7, model.reading)
    assert_frame_equal(again.recommend(), model.recommend())


def test_a_recipe_may_be_a_dict():
    recipe = Recommender("purchase", recipe={"extends": "fast", "training": {"folds": 1}}).recipe
    assert (recipe.training.folds, "history" in recipe.signals) == (1, True)
    with pytest.raises(InputError, match="trainin: unknown key"):
        Recommender("purchase", recipe={"trainin": {}})


def test_a_column_that_numbers_the_rows_is_not_the_item(clean):
    events = LOG.rename({"item": "sku"}).with_columns(item_id=pl.int_range(pl.len()) + 7000)
    assert_frame_equal(fit_purchases(events).recommend(), clean)
    with pytest.raises(InputError, match="no value comes twice"):
        fit_purchases(events.drop("sku"))


def test_a_better_name_does_not_outweigh_better_values(clean):
    log = LOG.rename({"user": "email"})
    assert_frame_equal(fit_purchases(log.with_columns(session_id=pl.int_range(pl.len()))).recommend(), clean)
    with pytest.raises(InputError, match=r"'email' .* could each be the user column"):
        fit_purchases(log.with_columns(account_id=pl.int_range(pl.len()) % 3))


def test_a_date_of_joining_is_not_the_clock(clean):
    events = LOG.rename({"time": "created_at"}).with_columns(date=pl.col("created_at").min().over("user"))
    assert_frame_equal(fit_purchases(events).recommend(), clean)


def test_a_wide_log_has_guests_too():
    rows = [(user, day(31 * month), 1, month % 2) for user in ("a", "b", "guest", "shop") for month in range(4)]
    wide = pl.DataFrame(rows, ["user", "time", "card", "loan"], orient="row")
    assert Recommender("adoption", recipe=quick(), products="card,loan", guests="shop").fit(wide).account.users == 2


def test_among_few_users_number_zero_may_be_the_keenest():
    lengths = [270, 230, 200, *[4] * 17]
    users = [user for user, length in enumerate(lengths) for _ in range(length)]
    log = LOG.head(len(users)).with_columns(user=pl.Series(users))
    assert len(fit_purchases(log).model.data.users) == len(lengths)
