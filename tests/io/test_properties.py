"""One spec reads every file: a row has the same fate in a fit, an update, a history, a request and a truth."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import day, fit_purchases, name, purchases, quick

from nextpick import OpenQuestions
from nextpick.inference.jobs import read_request
from nextpick.io.truths import read_truth
from nextpick.options.lists import ListOptions
from nextpick.options.reading import ReadOptions
from nextpick.serve.encoding import encode
from nextpick.serve.messages import UserQuery

RULES_ONLY = quick(signals={}, rankers={})
ANSWERS = {"statuses": {"Storno": "void"}}
DAYS = 30
SEEDS = range(6)


def export(seed):
    """Orders of a few lines, with views, guests, cancellations, and returns that do and do not name their order."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(240):
        when = number * DAYS / 240
        user = f"u{random.integers(15)}" if random.random() < 0.95 else random.choice(["guest", None])
        status = random.choice(["Paid", "paid", "Storno", "refunded", "failed"], p=[0.6, 0.25, 0.05, 0.05, 0.05])
        for item in random.choice(12, random.integers(1, 4), replace=False).tolist():
            line = (user, name(item) if random.random() < 0.97 else "unknown")
            units = int(random.integers(1, 4))
            rows.append((*line, day(when), "purchase", status, str(number), units))
            rows.append((*line, day(when + 0.01), "view", None, None, 1))
            if random.random() < 0.15:
                order = str(number) if random.random() < 0.5 else None
                later = day(min(when + random.uniform(0.1, 9), DAYS))
                event, sign = ("refund", 1) if random.random() < 0.5 else ("purchase", -1)
                rows.append((*line, later, event, "paid", order, sign * int(random.integers(1, units + 1))))
    columns = ["user", "item", "time", "event", "status", "order_id", "qty"]
    table = pl.DataFrame(rows, columns, orient="row")
    return table.with_columns(pl.col("time").dt.truncate("1s")).sort("time", maintain_order=True)


def events_in(log, users, items, events):
    columns = (users.gather(log.row), items.decode(log.item), log.time, np.array(events)[log.event])
    return sorted(zip(*columns, log.values["quantity"].tolist(), strict=True))


def stored_events(model):
    data = model.model.data
    return events_in(data.log, data.users.values, data.items, data.schema.events)


def fitted(table):
    return fit_purchases(table, recipe=RULES_ONLY, **ANSWERS)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_log_gives_the_same_events_whole_and_in_pieces(seed):
    table = export(seed)
    cuts = np.sort(np.random.default_rng(seed).uniform(10, DAYS, 4))
    model = fitted(table.filter(pl.col("time") < day(cuts[0])))
    for start, end in pairwise([*cuts, DAYS + 1]):
        model.update(table.filter(pl.col("time").is_between(day(start - seed % 2), day(end), "left")), accept="volume")
    assert stored_events(model) == stored_events(fitted(table))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_gives_the_same_events_as_the_log(seed):
    table = export(seed)
    model = fitted(table.filter(pl.col("time") < day(20))).model
    later = table.filter(pl.col("time") >= day(20), pl.col("user") != "guest")
    _, request = read_request(model, model.data.users.values, later, ListOptions())
    assert events_in(request.history, request.users, request.items, model.data.schema.events) == stored_events(
        fitted(table)
    )


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_row_alone_has_the_fate_that_it_has_among_all(seed):
    table = export(seed)
    model = fitted(table).model
    rows = (
        table.filter(pl.col("user") != "guest")
        .sample(40, seed=seed)
        .with_columns(user=pl.format("new {}", pl.int_range(40)))
    )

    def kept(history):
        _, request = read_request(model, None, history, ListOptions())
        return events_in(request.history, request.users, request.items, model.data.schema.events)

    together = kept(rows)
    assert 0 < len(together) < len(rows)
    assert sorted(event for row in rows.iter_slices(1) for event in kept(row)) == together


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_request_gives_the_same_events_as_a_history(seed):
    table = export(seed).drop("status").filter(pl.col("qty") > 0, pl.col("item") != "unknown")
    model = fitted(table.filter(pl.col("time") < day(20))).model
    later = table.filter(pl.col("time") >= day(20), user="u1")
    history = later.select("item", "time", "event", basket="order_id", quantity="qty").to_dicts()
    over_http, _ = encode(model, [UserQuery(user="u1", history=history)])
    assert over_http.history.equals(read_request(model, None, later, ListOptions())[1].history)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_truth_has_the_same_purchases_as_the_log(seed):
    table = export(seed)
    truth, _ = read_truth(table, "The truth", ReadOptions(**ANSWERS), [], (), None)
    bought = sorted(
        (user, item, units) for user, item, _, event, units in stored_events(fitted(table)) if event != "view"
    )
    assert sorted(truth.filter(event="purchase").select("user", "item", "quantity").rows()) == bought


NAMES = "channel,price_type,warranty_status,state,note,source,Estado,tier,last_action,return_policy,segment,colour"
VALUES = (
    "Sale,Regular,view,purchase,refund,Returned,cancelled,Expired,Paid Search,Click & Collect,Online Order,guest,"
    "Closed,-1,0,1,true,Return visitor,2024-01-01,Anulado,cart"
)


def test_a_column_with_no_role_changes_no_list_unless_it_raises_a_question():
    log = purchases(30).events
    clean = fit_purchases(log, recipe=RULES_ONLY).recommend()
    random = np.random.default_rng(0)
    questions = 0
    for _ in range(80):
        values = random.choice(VALUES.split(","), random.integers(1, 4), replace=False)
        column = pl.Series(str(random.choice(NAMES.split(","))), random.choice(values, len(log)))
        try:
            assert_frame_equal(fit_purchases(log.with_columns(column), recipe=RULES_ONLY).recommend(), clean)
        except OpenQuestions:
            questions += 1
    assert 0 < questions < 40
