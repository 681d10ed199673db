"""What is exact is acted on, the rest is asked, and no guess changes which rows count."""

import json
import tomllib

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import K, asked, day, fit_answered, fit_purchases, lists, log_of, name, purchases, quick, read

from nextpick import InputError, OpenQuestions, Recommender
from nextpick.cli import main
from nextpick.questions import as_config

LOG = purchases().events.drop("price")
ROW = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def clean():
    return fit_purchases(LOG).recommend()


def with_values(column, *values, log=LOG):
    return log.with_columns(pl.Series(column, np.resize(values, len(log))))


def with_ghosts(column, usual, odd):
    """Every user also has one row of an item that must not be listed."""
    ghosts = LOG.unique("user", maintain_order=True).with_columns(pl.lit(odd).alias(column), item=pl.lit("ghost"))
    return pl.concat([with_values(column, usual), ghosts], how="vertical_relaxed")


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("channel", ["Click & Collect", "Online Order"]),
        ("type", ["Return Ticket", "Single Ticket"]),
        ("price_type", ["Sale", "Regular"]),
        ("warranty_status", ["Expired", "Active"]),
        ("visitor_status", ["Return visitor", "New visitor"]),
        ("return_status", ["Eligible for return", "Final sale"]),
        ("marital_status", ["Married", "Single"]),
        ("category", ["Sale", "Bags", "Baskets", "Cards"]),
        ("state", ["NY", "OK"]),
    ],
)
def test_a_column_about_something_else_changes_nothing(column, values, clean):
    assert_frame_equal(fit_purchases(with_values(column, *values)).recommend(), clean)


@pytest.mark.parametrize(
    ("column", "values"), [("type", ["Sale", "Regular"]), ("subscription_status", ["active", "cancelled"])]
)
def test_a_column_with_some_known_values_is_a_question(column, values, clean):
    model = fit_answered(with_values(column, *values), match=f"column '{column}' has .* in 400 rows")
    assert_frame_equal(model.recommend(), clean)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (pl.when(ROW % 10 > 0).then(pl.lit("Returned")).otherwise(pl.lit("Open")), "would void 90% of the rows"),
        (pl.when(ROW % 3 > 0).then(pl.lit("Complete")).otherwise(pl.lit("Closed")), "What does 'Closed' mean"),
        (pl.when(pl.col("time") > day(45)).then(pl.lit("Unpaid")).otherwise(pl.lit("Paid")), "What does 'Unpaid'"),
        (pl.when(pl.col("time") > day(50)).then(pl.lit("Failed")).otherwise(pl.lit("Paid")), "of the latest rows"),
    ],
)
def test_a_status_that_would_void_much_is_a_question(status, message, clean):
    events = LOG.with_columns(status=status)
    asked(fit_purchases, events, match=message)
    assert_frame_equal(fit_purchases(events, statuses=dict.fromkeys(events["status"], "buy")).recommend(), clean)


@pytest.mark.parametrize("column", ["status", "Estado del pedido"])
@pytest.mark.parametrize(
    "status", ["Rückerstattet", "Anulado", "Anulowane", "キャンセル", "CANC", "Not delivered - refunded"]
)
def test_an_unknown_status_is_a_question_and_the_answer_is_kept(column, status, clean, tmp_path):
    events = with_ghosts(column, "Paid", status)
    fit_answered(events, match=f"'{status}' in 100 rows").save(tmp_path)
    later = events.tail(3).with_columns(time=day(55), item=pl.lit("another ghost"))
    assert_frame_equal(Recommender.load(tmp_path).update(later).recommend(), clean)


def test_each_event_has_its_own_meaning():
    events = pl.concat(
        with_values("event", event).with_columns(item=pl.lit(item) if item else "item")
        for event, item in [("cart_purchase", None), ("remove_from_cart", "removed"), ("impression", "shown")]
    )
    events = pl.concat([events, events.head(1).with_columns(event=pl.lit("cart_refund"))])
    model = fit_answered(events, match="What do 'cart_purchase', 'cart_refund' mean")
    assert model.account.kept == len(LOG) - 1
    assert not {"removed", "shown"} & set(model.recommend(k=50)["item"])
    assert model.account.values == {"event": {"'cart_purchase' (buy)": len(LOG)}}


def test_a_rating_is_a_question(clean):
    events = with_ghosts("rating", 5, 1)
    assert_frame_equal(fit_answered(events, match="'1' in 100 rows; '5' in 800 rows").recommend(), clean)
    assert fit_purchases(events, rating_col="none").account.kept == len(events)
    assert fit_purchases(with_values("rating", 1)).account.kept == len(LOG)


def test_a_customer_may_look_like_a_guest():
    events = LOG.with_columns(pl.col("user").replace({"u0001": "june.cash@x.org", "u0002": "Seaview Guest House"}))
    assert fit_purchases(events).account.left_out == {}
    events = LOG.with_columns(pl.col("user").replace({"u0001": "guest"}))
    assert fit_purchases(events, customers="guest").account.users == 100


def test_an_e_mail_address_is_one_customer_in_any_letter_case():
    lower = LOG.with_columns(user=pl.format("{}@x.org", "user"))
    mixed = lower.with_columns(pl.when(ROW % 2 == 0).then(pl.col("user").str.to_uppercase()).otherwise("user"))
    model = fit_purchases(mixed)
    assert model.account.users == 100
    assert_frame_equal(model.recommend(["u0001@x.org"]), fit_purchases(lower).recommend(["u0001@x.org"]))


def test_other_ids_in_two_letter_cases_are_a_question(clean):
    mixed = LOG.with_columns(pl.when(ROW % 2 == 0).then(pl.col("user").str.to_uppercase()).otherwise("user"))
    model = fit_answered(mixed, match="'U0000' and 'u0000'")
    assert_frame_equal(model.recommend(), clean)
    assert lists(model.recommend(["U0001"])) == lists(clean.filter(user="u0001"))
    assert fit_purchases(mixed, user_case="keep").account.users == 200


def test_all_questions_come_together_and_their_answers_can_be_pasted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    till = LOG.with_columns(user=pl.lit("TILL"))
    events = pl.concat([LOG, till, log_of(("u0001", name(1), 400))])
    events = with_values("status", *["Paid"] * 9, "Storno", log=with_values("event", "purchase", "peek", log=events))
    events.write_csv("log.csv")
    (tmp_path / "items.csv").write_text("item,size\ni01,1\ni01,2\n")
    command = ["fit", "log.csv", "--items", "items.csv", "--task", "purchase", "--preset", "fast", "--out", "model"]
    with pytest.raises(SystemExit, match="3"):
        main(command)
    printed = capsys.readouterr().err
    assert "5 questions" in printed
    with pytest.raises(SystemExit, match="0"):
        main([*command, *printed.partition("The first answers together: ")[2].split()])
    answers = asked(fit_purchases, "log.csv", "items.csv", match="5 questions").likeliest
    bound = {"until": answers.pop("until")}
    assert tomllib.loads(as_config(answers | bound)) == answers | {"fit": bound, "evaluate": bound}


SHOPIFY_HEADER = (
    "Name,Email,Financial Status,Paid at,Fulfillment Status,Currency,Total,Created at,Lineitem quantity,Lineitem name,"
    "Lineitem price,Lineitem sku,Lineitem fulfillment status,Cancelled at,Refunded Amount,Id,Source,Receipt Number"
)


def shopify(sku):
    """Each order has a second line, and those of the item i00 are refunded."""
    first = LOG.select(
        pl.format("#{}", ROW).alias("Name"),
        pl.format("{}@x.org", "user").alias("Email"),
        pl.when(item="i00").then(pl.lit("refunded")).otherwise(pl.lit("paid")).alias("Financial Status"),
        pl.col("time").alias("Created at"),
        pl.format("Thing {}", "item").alias("Lineitem name"),
        sku.alias("Lineitem sku"),
        pl.when(ROW == 5).then(pl.lit("1-1001")).alias("Receipt Number"),
    )
    second = first.select("Name", "Email", "Created at", "Lineitem name", "Lineitem sku").with_columns(
        pl.col("Lineitem name", "Lineitem sku") + " bag"
    )
    header = pl.DataFrame(schema=dict.fromkeys(SHOPIFY_HEADER.split(","), pl.Null))
    return pl.concat([header, first, second], how="diagonal_relaxed")


@pytest.mark.parametrize(
    ("sku", "item"), [(pl.col("item"), "Lineitem sku"), (pl.lit(None, pl.String), "Lineitem name")]
)
def test_shopify_is_read_by_its_layout(sku, item, tmp_path):
    shopify(sku).write_csv(tmp_path / "orders.csv")
    account = fit_purchases(tmp_path / "orders.csv").account
    assert (account.columns["Name"], account.columns[item]) == ("basket", "item")
    assert account.left_out == {"with Financial Status 'refunded'": 2 * len(LOG.filter(item="i00"))}


def test_a_shop_with_few_skus_is_asked():
    export = shopify(pl.when(pl.col("item") < "i10").then("item"))
    assert fit_answered(export, match="'Lineitem sku' is empty in 8.% of the rows").account.items == 78
    assert fit_purchases(export, accept="missing-items").account.items == 18


def ga4():
    """Most visitors sign in during the seventh week, and are anonymous before and after."""
    signed_in = (pl.col("user") < "u0060") & pl.col("time").is_between(day(42), day(48))
    return LOG.select(
        event_timestamp=pl.col("time").dt.epoch("us"),
        event_name=pl.lit("purchase"),
        user_id=pl.when(signed_in).then("user"),
        user_pseudo_id=pl.when(pl.col("user") < "u0060").then(pl.col("user").hash().cast(pl.String)).otherwise("user"),
        items=pl.concat_list(pl.struct(item_id="item")),
    )


def test_a_visitor_is_a_user_and_one_who_signs_in_is_one_user(clean):
    assert_frame_equal(fit_purchases(ga4()).recommend(), clean)


def test_a_visitor_who_signs_in_later_brings_the_stored_events_along(tmp_path):
    export = ga4()
    model = fit_purchases(export.filter(LOG["time"] < day(42)))
    model.update(export.filter(LOG["time"].is_between(day(35), day(48)))).save(tmp_path)
    data = Recommender.load(tmp_path).update(export.filter(LOG["time"] > day(48))).model.data
    stored = zip(data.users.decode(data.log.row), data.items.decode(data.log.item), strict=True)
    assert sorted(stored) == sorted(LOG.select("user", "item").rows())


def test_an_erased_customer_leaves_no_sign_in():
    sign_ins = fit_purchases(ga4()).update(forget=["u0001"]).model.data.sign_ins
    assert (len(sign_ins), "u0001" in sign_ins["user"]) == (59, False)


def test_etsys_export():
    export = LOG.select(
        pl.col("time").dt.to_string("%m/%d/%y").alias("Sale Date"),
        pl.format("Thing {}", "item").alias("Item Name"),
        pl.col("user").alias("Buyer"),
        ROW.alias("Transaction ID"),
        pl.col("item").alias("Listing ID"),
        ROW.alias("Order ID"),
        pl.lit(None, pl.String).alias("SKU"),
    )
    reading = read(export.filter(LOG["time"] < day(10)))
    assert (reading.spec.item_col, reading.spec.basket_col) == ("Listing ID", "Order ID")
    assert reading.events["time"].max() == day(9)


def test_segments_messages(tmp_path):
    when = "2024-01-01T10:00:00Z"
    messages = [
        {"type": "track", "event": "Product Viewed", "properties": {"product_id": "tea"}},
        {"type": "identify", "userId": "ann"},
        {"type": "track", "event": "Order Completed", "userId": "ann", "properties": {"order_id": "1", "products": []}},
    ]
    messages[-1]["properties"]["products"] = [{"product_id": "tea", "price": 2.5}, {"product_id": "jam", "price": 1}]
    lines = [json.dumps(own | {"anonymousId": "device", "timestamp": when}) for own in messages]
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    events = read(tmp_path / "events.jsonl").events.select("user", "item", "event", "price")
    bought = [("ann", "tea", "Order Completed", 2.5), ("ann", "jam", "Order Completed", 1)]
    assert events.rows() == [("ann", "tea", "Product Viewed", None), *bought]


def test_woocommerces_orders_as_its_api_gives_them(tmp_path):
    def order(number, customer, status):
        lines = [{"id": 10 * number + item, "product_id": item, "sku": "", "quantity": 1} for item in (1, 2)]
        own = {"id": number, "parent_id": 0, "status": status, "customer_id": customer, "line_items": lines}
        return own | {"date_created": "2024-01-01T10:00:00", "billing": {"email": "a@x.org"}}

    orders = [order(1, 7, "completed"), order(2, 0, "completed"), order(3, 8, "refunded")]
    (tmp_path / "orders.json").write_text(json.dumps(orders))
    assert read(tmp_path / "orders.json").events.select("user", "item", "basket").rows() == [(7, 1, 1), (7, 2, 1)]


def test_orders_beside_their_lines_are_told_how_to_join(clean, tmp_path):
    numbered = LOG.with_columns(order_id=ROW)
    numbered.drop("item").write_csv(tmp_path / "orders.csv")
    numbered.select("order_id", "item").write_csv(tmp_path / "order lines.csv")
    files = [tmp_path / "orders.csv", tmp_path / "order lines.csv"]
    assert_frame_equal(fit_answered(files, match="Join them").recommend(), clean)


@pytest.mark.parametrize("cell", ["{}", "name:Soap|product_id:{}|quantity:1"])
@pytest.mark.parametrize("named", [None, "line_item_1"])
def test_a_column_for_each_line_is_told_how_to_stack(cell, named, tmp_path):
    second = pl.when(ROW % 2 == 0).then(pl.lit(cell.format("bag")))
    export = LOG.select("user", "time", line_item_1=pl.format(cell, "item"), line_item_2=second)
    export.write_csv(tmp_path / "orders.csv")
    account = fit_answered(tmp_path / "orders.csv", match="line_item_1, line_item_2", item_col=named).account
    assert (account.kept, account.items) == (1200, 41)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_return_that_names_its_order_takes_back_no_other(in_pieces):
    rows = [("ann", "lamp", 5, 9001, 1), ("ann", "lamp", 50, 9002, 2), ("ann", "lamp", 53, 9002, -2)]
    columns = ("user", "item", "time", "order_id", "qty")
    events = pl.concat([LOG.with_columns(order_id=ROW, qty=1), log_of(*rows, columns=columns)], how="vertical_relaxed")
    again = log_of(("ann", "lamp", 54, 9002, -2), columns=columns)
    model = fit_purchases(events).update(again) if in_pieces else fit_purchases([events, again])
    assert lists(model.recommend(["ann"], only="repeats")) == {"ann": ["lamp"]}


def test_a_wrong_answer_is_refused_by_its_name():
    with pytest.raises(InputError, match="there is no check 'gaps'"):
        Recommender("purchase", accept="gaps")
    with pytest.raises(InputError, match="statuses"):
        Recommender("purchase", statuses="paid=yes")


def test_a_panel_without_products_is_asked_for_them():
    rows = [(user, day(31 * month), 1, int(month > user % 4)) for user in range(8) for month in range(4)]
    wide = pl.DataFrame(rows, ["user", "time", "card", "loan"], orient="row")
    with pytest.raises(OpenQuestions) as raised:
        Recommender("adoption", k=K, recipe=quick()).fit(wide)
    assert raised.value.likeliest == {"products": ["card", "loan"]}


@pytest.mark.parametrize(
    ("column", "usual", "odd"),
    [
        ("Stan", "Zrealizowane", "Anulowane"),
        ("outcome", "Delivered", "Not delivered - refunded"),
        ("Storniert", "nein", "ja"),
        ("is_cancel", 0, 1),
        ("cancel_reason", "", "customer"),
    ],
)
def test_cancellations_are_asked_about_under_any_name(column, usual, odd, clean):
    log = with_ghosts(column, usual, odd)
    answer = asked(fit_purchases, log, match=f"column '{column}'").likeliest
    assert_frame_equal(fit_purchases(log, **answer).recommend(), clean)


def test_declining_one_column_leaves_the_real_status_in_force(clean):
    log = with_values("item_status", "Active", "Discontinued", log=with_ghosts("status", "paid", "cancelled"))
    (question,) = asked(fit_purchases, log, match="'item_status'").questions
    assert_frame_equal(fit_purchases(log, **question.answers[-1]).recommend(), clean)


def test_a_funnel_in_unknown_words_is_a_question():
    log = with_values("step", "ProductDetailView", "BasketAdd", "Conversion")
    assert asked(read, log, match="what the user did").likeliest == {
        "event_col": "step",
        "events": {"ProductDetailView": "view", "BasketAdd": "cart", "Conversion": "buy"},
    }


def test_guests_are_found_in_lower_case_too():
    log = LOG.with_columns(user=pl.when(ROW < 9).then(pl.lit("SHOP1")).otherwise("user"))
    assert read(log, guests=["SHOP1"], user_case="lower").account.left_out == {"of guests": 9}
