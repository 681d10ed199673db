"""What was cancelled, refunded, disliked or only viewed is not bought."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, served
from shops import asked, day, fit_answered, fit_purchases, holdings, lists, log_of, name, prepare, purchases, quick

from nextpick import InputError, Recommender
from nextpick.data.read_spec import ReadSpec
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.model.pipeline import Pipeline

LOG = purchases().events.drop("price")
ORDERS = LOG.with_columns(order_id=pl.int_range(pl.len()), quantity=2)


@pytest.fixture(scope="module")
def clean():
    return fit_purchases(LOG).recommend()


def history(model, user):
    """The user's stored items with their quantities."""
    data = model.model.data
    log = data.log.take(data.users.encode(pl.Series([user])))
    return list(zip(data.items.decode(log.item), log.values.get("quantity", np.ones(len(log))).tolist(), strict=True))


def orders(*rows):
    return log_of(*rows, columns=("user", "item", "time", "order_id", "quantity")).cast(ORDERS.schema)


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        ("buy", "purchase,orders,Order Completed,placeOrder,buy,transaction,paid,checkout_completed,reorder"),
        ("void", "order_failed,unpaid,PaymentDeclined,Order Cancelled"),
        ("return", "refund,returned,chargeback,purchase_refund"),
        ("dislike", "dislike,thumbs_down"),
        ("view", "view_item,pageview,clicks"),
        ("cart", "add_to_cart,addtocart,begin_checkout,add_payment_info"),
        ("interest", "like,wishlist"),
        (None, "abandoned_cart,cancel_checkout,not_purchased,view_order,return_visit,order_shipped"),
        (None, "order_inquiry,sale_alert,read,border,wholesale,0"),
    ],
)
def test_only_a_whole_name_has_a_meaning(meaning, names):
    assert {own: ReadSpec().event_meaning(own) for own in names.split(",")} == dict.fromkeys(names.split(","), meaning)


@pytest.mark.parametrize(
    ("meaning", "statuses"),
    [
        ("void", "voided,canceled,storniert"),
        ("return", "wc-refunded,charged_back,Credit Note"),
        ("failed", "failed,checkout-draft"),
        ("buy", "paid,partially_refunded,wc-completed,pending,on-hold"),
        (None, "Cancelled - no stock,unpaid,payment_timeout,fraudulent,not cancelled,No Refund,closed"),
        (None, "Return rejected,Return window expired,Delivery attempt failed,Completed - no error"),
    ],
)
def test_only_a_whole_status_has_a_meaning(meaning, statuses):
    found = {own: ReadSpec().status_meaning(own) for own in statuses.split(",")}
    assert found == dict.fromkeys(statuses.split(","), meaning)


def test_roles_follow_the_meanings_and_not_how_common_they_are():
    assert Schema(events=("purchase", "view", "add_to_cart")).roles == ("order", "click", "cart")
    unclear = ReadSpec(events=dict.fromkeys("abc", "interest"))
    assert Schema(spec=unclear, events=("a", "b", "c")).roles == ("click", "cart", "order")


def shopify(rows):
    """Two lines an order, with the status on the first alone."""
    first = rows.with_row_index().select(
        pl.format("#{}", "index").alias("Name"),
        pl.col("user").alias("Email"),
        pl.col("status").alias("Financial Status"),
        pl.col("time").dt.to_string("%Y-%m-%d %H:%M:%S +0000").alias("Created at"),
        pl.lit(1).alias("Lineitem quantity"),
        pl.format("Thing {}", "item").alias("Lineitem name"),
        pl.lit("9.50").alias("Lineitem price"),
        pl.col("item").alias("Lineitem sku"),
        pl.format("Mx {}", "user").alias("Billing Name"),
    )
    extra = pl.format("{}-extra", "Lineitem sku")
    second = first.with_columns(
        pl.lit(None, pl.String).alias("Financial Status"), extra, pl.format("Thing {}", extra).alias("Lineitem name")
    )
    return pl.concat([first, second]).sort("Name", maintain_order=True)


@pytest.mark.parametrize("status", ["voided", "refunded"])
def test_a_shopify_export(tmp_path, status):
    ghosts = log_of(*[("void", "ghost", 7 * week) for week in range(6)]).with_columns(status=pl.lit(status))
    paid = LOG.with_columns(status=pl.Series(["paid", "partially_refunded"] * (len(LOG) // 2)))
    shopify(pl.concat([paid, ghosts])).write_csv(tmp_path / "orders.csv")
    model = fit_purchases(tmp_path / "orders.csv")
    assert model.account.left_out == {f"with Financial Status {status!r}": 12}
    assert sorted(model.account.columns.values()) == [
        "basket",
        "item",
        "name",
        "price",
        "quantity",
        "status",
        "time",
        "user",
    ]
    assert model.account.unused_columns == ["Billing Name"]
    assert not model.recommend(["void"], k=100)["item"].str.starts_with("ghost").any()
    assert model.recommend(explain=True)["reason"].str.contains("with Thing i").any()


def test_a_woocommerce_export(clean):
    ghosts = log_of(*[("u0001", "ghost", 7 * week) for week in range(6)]).with_columns(status=pl.lit("wc-cancelled"))
    export = pl.concat([LOG.with_columns(status=pl.lit("wc-completed")), ghosts]).select(
        pl.int_range(pl.len()).alias("Order Number"),
        pl.col("status").alias("Order Status"),
        pl.col("time").alias("Order Date"),
        pl.col("user").alias("Email (Billing)"),
        pl.lit(1).alias("Item #"),
        pl.col("item").alias("SKU"),
    )
    model = fit_purchases(export)
    assert model.account.columns["Order Number"] == "basket"
    assert_frame_equal(model.recommend(), clean)


@pytest.mark.parametrize(
    ("column", "fine", "void"),
    [
        ("Cancelled at", None, "2024-03-01"),
        ("cancel_date", "1900-01-01", "2024-03-01"),
        ("is_refunded", False, True),
        ("is_returned", "Nein", "Ja"),
        ("is_paid", True, False),
        ("status", None, "returned"),
        ("Document Type", "Invoice", "Credit Note"),
        ("qty_refunded", 0, 1),
        ("amount", "$9.50", "-$9.50"),
    ],
)
def test_a_mark_on_one_line_voids_that_line_alone(column, fine, void, clean):
    beside_a_real_one = LOG.head(5).with_columns(pl.lit(void).alias(column), item=pl.lit("ghost"))
    events = pl.concat([LOG.with_columns(pl.lit(fine).alias(column)), beside_a_real_one], how="vertical_relaxed")
    assert_frame_equal(fit_purchases(events).recommend(), clean)


@pytest.mark.parametrize(
    ("column", "fine", "void", "meaning"),
    [
        ("Returned", "Kept", "Returned", "return"),
        ("status", "complete", "closed", "return"),
        ("Courier Status", "Shipped", "Cancelled", "void"),
    ],
)
def test_a_mark_that_is_not_exact_is_a_question(column, fine, void, meaning, clean):
    ghosts = LOG.head(5).with_columns(pl.lit(void).alias(column), item=pl.lit("ghost"))
    events = pl.concat([LOG.with_columns(pl.lit(fine).alias(column)), ghosts])
    asked(fit_purchases, events, match=f"{column}.* has '{fine}' in 800 rows; '{void}' in 5 rows")
    model = fit_purchases(events, status_col=[column], statuses={fine: "buy", void: meaning})
    assert_frame_equal(model.recommend(), clean)


def test_a_net_quantity_of_zero_voids_that_line_alone():
    net = "Quantity (- Refund)"
    sold = LOG.with_columns(pl.lit(1).alias(net))
    refunded = LOG.head(5).with_columns(pl.lit(0).alias(net), item=pl.lit("ghost"))
    assert_frame_equal(fit_purchases(pl.concat([sold, refunded])).recommend(), fit_purchases(sold).recommend())


@pytest.mark.parametrize(("column", "values"), [("Refund", ["$0.00", "$3.50"]), ("cancellation", ["free", "flexible"])])
def test_a_column_that_only_sounds_like_a_mark_voids_nothing(column, values):
    assert fit_purchases(LOG.with_columns(pl.Series(column, values * (len(LOG) // 2)))).account.left_out == {}


def test_a_date_on_many_rows_may_be_a_deadline():
    events = LOG.with_columns(return_date=pl.col("time"))
    assert fit_answered(events, match="'return_date' would mark 100% of the rows").account.kept == len(LOG)


def test_a_holding_of_zero_is_not_held():
    shop = holdings()
    zeros = shop.events.with_columns(item=pl.lit("never held"), quantity=0)
    model = shop.fit(events=pl.concat([shop.events.with_columns(quantity=1), zeros]))
    assert model.account.left_out == {"with a quantity of 0": len(zeros)}


@pytest.mark.parametrize("later", [0, 1])
@pytest.mark.parametrize("quantity", [1, -1])
def test_an_order_that_is_refunded_in_a_second_row_is_not_bought(later, quantity):
    paid = pl.concat([ORDERS, orders(("ann", "kept", 10, 9001, 1), ("ann", "ghost", 20, 9002, 1))])
    paid = paid.with_columns(status=pl.lit("paid"))
    refunded = orders(("ann", "ghost", 20 + later, 9002, quantity)).with_columns(status=pl.lit("refunded"))
    for model in (fit_purchases(pl.concat([paid, refunded])), fit_purchases(paid).update(refunded).update(paid)):
        assert history(model, "ann") == [("kept", 1)]


def test_a_return_with_only_a_date_finds_that_days_purchase():
    events = pl.concat(
        [ORDERS, orders(("ann", "a", 10, 9001, 1), ("ann", "b", 20.5, 9002, 1), ("ann", "b", 20, 9002, -1))]
    )
    assert history(fit_purchases(events), "ann") == [("a", 1)]


@pytest.mark.parametrize(("column", "value"), [("txn_type", "RETURN"), ("what", "view"), ("activity", "add_to_cart")])
def test_an_update_of_one_kind_of_event_under_a_new_name_adds_no_purchase(column, value):
    new = log_of(("ann", "a", 54)).with_columns(pl.lit(value).alias(column))
    model = fit_purchases(LOG)
    answers = asked(model.update, new, match=f"column '{column}' has '{value}' in 1 row").likeliest
    answers.pop("events", None)
    assert len(model.update(new, **answers).model.data.log) == len(LOG)


def test_an_address_or_a_customers_status_voids_nothing():
    events = LOG.with_columns(state=pl.lit("NY"), subscription_status=pl.lit("cancelled"))
    assert fit_purchases(events).account.unused_columns == ["state", "subscription_status"]


@pytest.mark.parametrize("negative", ["order_failed", "unpaid", "refund", "dislike"])
def test_a_negative_event_is_no_purchase_however_common(negative, clean):
    others = pl.concat([LOG, LOG]).with_columns(item=pl.lit("awful"), event=pl.lit(negative))
    model = fit_purchases(pl.concat([LOG.with_columns(event=pl.lit("purchase")), others]))
    assert model.account.buying == "purchase"
    assert_frame_equal(model.recommend(), clean)


@pytest.mark.parametrize("names", [("like", "read"), ("purchase", "order_inquiry"), ("1", "2")])
def test_names_that_do_not_settle_it_are_a_question(names):
    events = LOG.with_columns(event=pl.Series(names * (len(LOG) // 2)))
    asked(fit_purchases, events, match=f"What do.*{names[1]}' mean")
    meanings = f"{names[0]}=buy,{names[1]}=interest"
    for answer in ({"events": meanings}, {"targets": {names[0]: 1}, "events": {names[1]: "view"}}):
        assert fit_purchases(events, **answer).account.buying == f"{names[0]}, and not {names[1]}"


def test_a_log_in_which_nothing_is_bought_asks_for_a_target():
    events = LOG.with_columns(event=pl.Series(["view", "like"] * (len(LOG) // 2)))
    assert fit_answered(events, match="none means buying").account.buying == "view, and not like"


def test_a_negative_event_can_be_the_target():
    events = LOG.with_columns(event=pl.Series(["purchase", "return"] * (len(LOG) // 2)))
    assert fit_purchases(events, targets={"return": 1}).account.kept == len(LOG)


RETURNS = [
    ("ann", "kept", 10, 9001, 1),
    ("ann", "whole", 10, 9001, 2),
    ("ann", "part", 10, 9001, 3),
    ("ann", "twice", 10, 9001, 1),
    ("ann", "twice", 20, 9002, 1),
    ("ann", "later", 55, 9003, 1),
    *[("ann", item, 54, 9100, -units) for item, units in (("whole", 2), ("part", 1), ("twice", 1), ("later", 1))],
]
AFTER_RETURNS = [("kept", 1), ("part", 2), ("twice", 1), ("later", 1)]


def test_a_return_takes_back_the_latest_purchase_before_it():
    model = fit_purchases(pl.concat([ORDERS, orders(*RETURNS)]))
    assert history(model, "ann") == AFTER_RETURNS
    assert model.account.left_out == {"with a negative quantity (returns)": 4, "of purchases that were taken back": 2}
    assert model.model.data.log.take(model.model.data.users.encode(pl.Series(["ann"]))).step.tolist() == [0, 0, 0, 1]


def test_a_return_in_an_update_counts_once_however_the_files_overlap(tmp_path):
    events = pl.concat([ORDERS, orders(*RETURNS)])
    early, late = (events.filter(condition) for condition in (pl.col("time") < day(54), pl.col("time") >= day(54)))
    fit_purchases(early).update(late).save(tmp_path)
    model = Recommender.load(tmp_path)
    for again in (late, events, early):
        assert history(model.update(again), "ann") == AFTER_RETURNS


def test_a_refund_of_a_whole_order_needs_no_item():
    refund = orders(("ann", None, 30, 9001, None)).with_columns(event=pl.lit("refund"))
    bought = pl.concat([ORDERS, orders(*RETURNS[:5])]).with_columns(event=pl.lit("purchase"))
    assert history(fit_purchases(pl.concat([bought, refund])), "ann") == [("twice", 1)]


def test_an_order_that_a_later_export_shows_refunded_is_taken_back():
    model = fit_purchases(pl.concat([ORDERS, orders(*RETURNS[:5])]))
    model.update(orders(*RETURNS[:5]).with_columns(status=pl.Series(["refunded"] * 4 + ["paid"])))
    assert history(model, "ann") == [("twice", 1)]


def test_a_model_without_events_takes_only_purchases_from_an_update(caplog):
    caplog.set_level("INFO", "nextpick")
    rows = [("ann", "seen", 54, "view"), ("ann", "a", 54, "purchase"), ("ann", "b", 54, "purchase")]
    events = log_of(*rows, ("ann", "b", 55, "refund"))
    assert history(fit_purchases(LOG).update(events), "ann") == [("a", 1)]
    assert history(fit_purchases(LOG).update(events.rename({"event": "what"}), event_col="what"), "ann") == [("a", 1)]
    assert "with the event 'view' (view), which the model does not learn from" in caplog.text
    asked(fit_purchases(LOG).update, log_of(*rows, ("ann", "b", 55, "rent")), match="What does 'rent' mean")


def test_a_model_with_events_needs_them_in_an_update():
    events = LOG.with_columns(event=pl.Series(["purchase", "view"] * (len(LOG) // 2)))
    model = fit_purchases(events, only="repeats")
    new = log_of(("ann", "seen", 54, "view"), ("ann", "a", 54, "purchase"))
    with pytest.raises(InputError, match=r"no event column.*--event-col"):
        model.update(new.drop("event"))
    assert lists(model.update(new.rename({"event": "what"}), event_col="what").recommend(["ann"])) == {"ann": ["a"]}


def test_a_history_is_sorted_out_alike_in_batch_and_over_http(tmp_path):
    model = fit_purchases(LOG, only="repeats")
    model.save(tmp_path)
    rows = [(name(1), "view"), (name(2), "purchase"), (name(3), "purchase"), (name(3), "refund")]
    events = log_of(*[("ann", item, 50 + at, event) for at, (item, event) in enumerate(rows)])
    assert lists(model.recommend(history=events)) == {"ann": [name(2)]}
    body = {"history": [{"item": item, "event": event} for item, event in rows]}
    assert items(served(tmp_path)[0].post("/recommend", json=body)) == [name(2)]


def test_no_reason_calls_a_view_bought():
    views = LOG.with_columns(event=pl.lit("view"))
    model = fit_purchases(pl.concat([views, LOG.gather_every(2).with_columns(event=pl.lit("purchase"))]))
    reasons = model.recommend(history=log_of(("ann", name(3), 55, "view")), explain=True)["reason"]
    assert reasons.str.contains(name(3)).any()
    assert not reasons.str.contains("bought").any()
    assert not fit_purchases(views).recommend(explain=True)["reason"].str.contains("bought").any()


def test_habits_count_no_view_as_a_reorder():
    rows = [("ann", item, at, event) for at, (item, event) in enumerate([("a", "buy"), ("b", "view"), ("b", "buy")])]
    task, data = prepare(log_of(*rows), "basket")
    pipeline = Pipeline.fit(quick(signals={"habits": {"kind": "habits"}}), task, Snapshot.of(data, task.now(data)))
    queries = task.ask(data, data.log, np.zeros(1, np.int32), task.now(data), {})
    assert pipeline.candidates(queries).column("habits.reordered.mean").tolist() == [0, 0]
