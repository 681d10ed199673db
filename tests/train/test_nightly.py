"""An update that is left running guesses nothing anew, takes no bad file, and refuses no good one."""

import json
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, refresh, served
from shops import ITEMS, K, asked, day, fit_purchases, name, purchases, quick

from nextpick import InputError, Recommender, Refused

ROW = pl.int_range(pl.len())
LOG = purchases(400).events.with_columns(pl.col("time") + pl.duration(minutes=600 + ROW % 600), order_id=ROW)
EARLY = LOG.filter(pl.col("time") < day(42))
NIGHT = LOG.filter(pl.col("time").is_between(day(42), day(43)))
CATALOGUE = pl.DataFrame({"item": map(name, range(ITEMS))}).with_columns(stock=5, price=3.0, shelf=ROW % 4)
CUSTOMERS = LOG.select(pl.col("user").unique().sort()).with_columns(consent=pl.lit("yes"), age=20 + ROW % 50)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    fit_purchases(EARLY, CATALOGUE, CUSTOMERS).save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def model(folder):
    return Recommender.load(folder)


def events_of(model):
    return len(model.model.data.log)


def campaign(model, **options):
    return set(model.audience(where="stock>0", k=1000, **options)["user"])


def test_a_new_column_is_no_event(model):
    model.update(
        NIGHT.with_columns(utm_channel=pl.Series(["Paid Search", "Organic Search"]).gather(NIGHT["order_id"] % 2))
    )
    assert events_of(model) == len(EARLY) + len(NIGHT)


def test_a_status_column_that_goes_missing_is_noticed():
    model = fit_purchases(EARLY.with_columns(status=pl.lit("paid")))
    with pytest.raises(Refused, match="nothing in 'status'"):
        model.update(NIGHT)


def test_a_renamed_consent_is_a_question_and_the_answer_is_kept(model, tmp_path):
    renamed = CUSTOMERS.select("user", "age", opt_in=pl.when(user="u0001").then(pl.lit("no")).otherwise("consent"))
    answer = asked(model.update, users=renamed, match="has 'opt_in' and lacks 'consent'").likeliest
    model.update(users=renamed, **answer).save(tmp_path)
    assert "u0001" not in campaign(model, who="consent=yes")
    again = Recommender.load(tmp_path).update(users=renamed.with_columns(opt_in=pl.lit("yes")))
    assert "u0001" in campaign(again, who="consent=yes")


def test_a_customer_who_is_gone_from_the_full_table_is_in_no_audience(model):
    fewer = CUSTOMERS.filter(pl.col("user") != "u0001")
    answer = asked(model.update, users=fewer, match="lacks 1 of the model's 400 users, such as 'u0001'").likeliest
    model.update(users=fewer, **answer)
    assert campaign(model) == campaign(model, who="consent!=no") == set(fewer["user"])
    assert "u0001" in campaign(model.update(users=CUSTOMERS))


def test_rules_can_use_a_new_column_of_the_users(model):
    model.update(users=CUSTOMERS.with_columns(country=pl.when(ROW < 2).then(pl.lit("NL")).otherwise(pl.lit("DE"))))
    assert campaign(model, who="country=NL") == {"u0000", "u0001"}


@pytest.mark.parametrize("scope", ["complete", "changes"])
def test_a_product_that_is_gone_from_the_full_catalogue_is_withdrawn(model, scope, tmp_path, caplog):
    caplog.set_level("INFO", "nextpick")
    fewer = CATALOGUE.filter(pl.col("item") != name(1))
    asked(model.update, items=fewer, match="lacks 1 of the model's 40 items")
    model.update(items=fewer, items_are=scope).save(tmp_path)
    assert "lacks 1 item of the model's" in caplog.text
    model = Recommender.load(tmp_path).update(items=fewer)
    request = {"k": ITEMS, "history": [{"item": "unheard of"}]}
    for listed in (model.recommend()["item"], items(served(tmp_path)[0].post("/recommend", json=request))):
        assert (name(1) in listed) == (scope == "changes")


def test_a_complete_catalogue_that_is_cut_short_is_refused(model):
    with pytest.raises(Refused, match="lacks 37 items"):
        model.update(items=CATALOGUE.head(3), items_are="complete")


@pytest.mark.parametrize("column", ["valid_from", "updated_at"])
def test_a_future_price_does_not_hold_today(model, column):
    ahead = date.today() + timedelta(days=30)
    model.update(items=pl.DataFrame({"item": name(1), "price": 99.0, column: ahead}))
    assert model.recommend(["u0001"], allow=[name(1)], with_="price")["price"].to_list() == [3]
    assert model.recommend(["u0001"], allow=[name(1)], with_="price", at=ahead)["price"].to_list() == [99]


def test_a_product_whose_only_row_lies_ahead_has_no_values_yet():
    dates = pl.when(item=name(1)).then(date.today() + timedelta(days=30)).otherwise(date(2024, 1, 1))
    model = fit_purchases(EARLY, CATALOGUE.with_columns(valid_from=dates))
    assert name(1) not in model.recommend(where="stock>0")["item"]


def test_a_stock_that_ran_out_just_after_the_logs_end_counts():
    rows = pl.concat([CATALOGUE.with_columns(date=day(0)), CATALOGUE[1].with_columns(stock=0, date=day(42 + 2 / 24))])
    model = fit_purchases(EARLY, rows)
    assert name(1) not in model.recommend(where="stock>0")["item"]
    assert name(1) in model.recommend(where="stock>0", at=day(42))["item"]


def test_a_server_follows_a_row_that_comes_into_force(model, tmp_path, monkeypatch):
    model.update(items=pl.DataFrame({"item": name(1), "stock": 0, "valid_from": datetime(2090, 1, 1)})).save(tmp_path)
    client, watcher = served(tmp_path, where=("stock>0",))
    assert name(1) in items(client.post("/recommend", json={"k": ITEMS}))
    monkeypatch.setattr("nextpick.model.model._now", lambda: 4 * 10**12)
    refresh(watcher)
    assert name(1) not in items(client.post("/recommend", json={"k": ITEMS}))


LAST_DAY = EARLY.filter(pl.col("time") >= day(41))
BLACK_FRIDAY = pl.concat(
    [NIGHT, *(NIGHT.with_columns(pl.format(f"n{n}{{}}", "order_id").alias("user")) for n in range(9))]
)
BAD_FILES = {
    "overlap": pl.concat([LAST_DAY.with_columns(pl.col("time") + timedelta(hours=2)), NIGHT]),
    "volume": NIGHT.head(1),
    "gap": LOG.filter(pl.col("time") >= day(49)),
    "new-users": BLACK_FRIDAY,
    "prices": NIGHT.with_columns(pl.col("price") * 100),
}


@pytest.mark.parametrize("check", BAD_FILES)
def test_each_check_is_lifted_alone(model, check):
    before = model.recommend(["u0001"])
    with pytest.raises(Refused, match=f"--accept {check}") as raised:
        model.update(BAD_FILES[check], accept=[other for other in BAD_FILES if other != check])
    assert raised.value.checks == (check,)
    assert_frame_equal(model.recommend(["u0001"]), before)
    assert events_of(model.update(BAD_FILES[check], accept=check)) > len(EARLY)


def test_a_file_with_no_rows_is_refused(model, tmp_path):
    NIGHT.clear().write_csv(tmp_path / "night.csv")
    with pytest.raises(Refused, match="it has no rows"):
        model.update(tmp_path / "night.csv")
    assert events_of(model.update(tmp_path / "night.csv", accept="volume")) == len(EARLY)


def test_updates_by_the_hour_are_measured_by_the_last_one(model):
    model.update(NIGHT.head(2), accept="volume")
    model.update(NIGHT.head(2).with_columns(pl.col("time") + timedelta(days=1)))
    assert events_of(model) == len(EARLY) + 4


def test_good_files_are_taken(model):
    sizes = CATALOGUE.with_columns(pl.col("item") + "-XL")
    model.update(items=pl.concat([CATALOGUE, sizes]))
    model.update(items=CATALOGUE.select("item", sale_price=2.0))
    quiet = LOG.filter(pl.col("time") >= day(53)).gather_every(15).with_columns(pl.col("time") + timedelta(days=30))
    model.update(pl.concat([NIGHT, quiet]))
    assert events_of(model) == len(EARLY) + len(NIGHT) + len(quiet)
    assert len(model.recommend(["u0001"], k=99, where="sale_price<3")) == ITEMS


def test_one_id_to_forget_in_another_spelling_is_an_error():
    model = fit_purchases(EARLY.with_columns(pl.col("user").str.slice(1).cast(pl.Int64) + 1000))
    with pytest.raises(InputError, match="'C1007', which the log has only as '1007'"):
        model.update(forget=["1001", "C1007"])


def test_no_id_outlasts_its_erasure_and_no_report_names_a_guest(tmp_path):
    events = EARLY.with_columns(pl.col("user").replace({"u0001": "secret one", "u0002": "secret two"}))
    model = Recommender("purchase", k=K, recipe=quick(), guests="secret one", customers="secret two")
    assert "secret" not in json.dumps(model.evaluate(events, folds=1).metrics)
    model.fit(events).save(tmp_path)
    model.update(NIGHT).save(tmp_path)
    model.update(forget=["secret one", "secret two"]).save(tmp_path)
    files = list(tmp_path.rglob("metadata.json"))
    assert len(files) == 2
    assert not any("secret" in file.read_text() for file in files)
    assert events_of(model.update(events)) == len(events) + len(NIGHT) - len(
        events.filter(pl.col("user") > "s", pl.col("user") < "t")
    )


def test_shopifys_variants_have_their_products_values():
    def once(value):
        return pl.when(ROW % 4 == 0).then(value)

    products = CATALOGUE.select(
        pl.format("product-{}", ROW // 4).alias("Handle"),
        once(pl.format("Mug {}", ROW // 4)).alias("Title"),
        once(pl.when(ROW < 8).then(pl.lit("draft")).otherwise(pl.lit("active"))).alias("Status"),
        pl.col("item").alias("Variant SKU"),
        once(pl.lit(9.5)).alias("Variant Compare At Price"),
    )
    assert len(fit_purchases(EARLY, products).recommend(["u0001"], k=ITEMS, where="status=active")) == 8
    model = fit_purchases(EARLY, products, parent_col="none")
    for where, count in (("status=active", 32), ("status!=draft", 32), ("variant compare at price>0", 10)):
        assert len(model.recommend(["u0001"], k=ITEMS, where=where)) == count


def test_products_that_share_a_sku_are_one_short_question():
    prints = pl.DataFrame({"item": "blank", "body": ["<p>A fox.</p>" * 50, "<p>A heron.</p>" * 50]})
    table = pl.concat([CATALOGUE, prints], how="diagonal")
    questions = asked(fit_purchases, EARLY, table, match="'blank' has both")
    assert len(str(questions)) < 500
    assert len(fit_purchases(EARLY, table, **questions.likeliest).model.data.items) == ITEMS + 1


@pytest.mark.parametrize("change", [{"quantity": -1}, {"user": pl.lit("guest")}, {"status": pl.lit("cancelled")}])
def test_a_night_in_which_nothing_counts_is_refused(model, change):
    with pytest.raises(InputError, match=r"none of its \d+ rows counts|would void 100%"):
        model.update(NIGHT.with_columns(**change))


def test_a_new_flag_that_would_void_rows_is_a_question(model):
    night = NIGHT.with_columns(paid=ROW > 2)
    answer = asked(model.update, night, match="column 'paid'").likeliest
    assert events_of(model.update(night, **answer)) == len(EARLY) + len(NIGHT)


def test_a_column_that_said_nothing_at_the_fit_is_looked_at_again():
    model = fit_purchases(EARLY.with_columns(shipping=pl.lit("fulfilled"), refund=0))
    night = NIGHT.with_columns(shipping=pl.when(ROW < 3).then(pl.lit("cancelled")).otherwise(pl.lit("fulfilled")))
    night = night.with_columns(refund=12.5)
    answer = asked(model.update, night, match="column 'shipping'").likeliest
    assert events_of(model.update(night, **answer)) == len(EARLY) + len(NIGHT) - 3


def test_the_last_orders_again_on_the_next_day_are_refused(model):
    last = EARLY.filter(pl.col("time") >= day(41))
    with pytest.raises(Refused, match="count twice"):
        model.update(last.with_columns(pl.col("time") + timedelta(hours=16)))


def test_a_renamed_column_is_known_by_its_words(model):
    renamed = CUSTOMERS.select("user", opt_in="consent")
    assert asked(model.update, users=renamed, match="renamed").likeliest == {"rename": {"opt_in": "consent"}}


def test_an_end_date_does_not_date_an_items_row(model):
    model.update(items=CATALOGUE.with_columns(effective_to=date(2099, 12, 31)))
    assert_frame_equal(model.recommend(where="stock>0"), model.recommend())


def test_a_visitor_with_a_customers_number_is_someone_else():
    number = pl.col("user").str.slice(1).cast(pl.Int64)
    log = EARLY.with_columns(user=pl.when(ROW > 0).then(number), visitor_id=pl.when(ROW > 0).then((number + 7) % 400))
    model = fit_purchases(log.with_columns(pl.col("visitor_id").fill_null(999)))
    before = model.recommend()
    assert "visitor 999" in model.model.data.users.values and "visitor 999" not in before["user"]
    assert_frame_equal(model.update(items=CATALOGUE.select("item")).recommend(), before)


def test_an_erased_customers_anonymous_rows_do_not_come_back():
    model = fit_purchases(EARLY.with_columns(anonymous_id=pl.col("user").str.replace("u", "anon-")))
    model.update(forget=["u0001", "anon-0002"])
    assert not {"anon-0001", "anon-0002"} & set(model.model.data.sign_ins.to_series())
    again = EARLY.filter(user="u0001").with_columns(user=None, anonymous_id=pl.lit("anon-0001"))
    assert "anon-0001" not in model.update(again).model.data.users.values
