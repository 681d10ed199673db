"""Training sees what a server will, and learns from shown lists."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from servers import post_events, served
from shops import QUICK, K, carts, day, front_pages, name, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.io.appending import extended_dataset
from nextpick.io.logs.readings import Purpose
from nextpick.io.reading import read_log
from nextpick.options.reading import ReadOptions
from nextpick.serve.messages import UserQuery
from nextpick.tasks.folds import folds_between
from nextpick.train.fitted_fold import cut_queries
from nextpick.train.monitoring import standing_fold

RUNNING = quick(signals=QUICK["signals"] | {"running": {"kind": "running", "steps": 4}})


def with_own_times(shop):
    """No two users share a time, and two items come only after the cutoff."""
    events = shop.events.with_columns(pl.col("time") + pl.duration(microseconds=1000 * pl.col("user").rank("dense")))
    cutoff = events["time"].quantile(0.85)
    events = events.filter(~pl.col("item").is_in([name(7), name(8)]) | (pl.col("time") >= cutoff))
    return events.filter(pl.col("time") < cutoff), events.filter(pl.col("time") >= cutoff)


def by_item(candidates, ids):
    return dict(zip(ids.to_list(candidates.items), candidates.features.T, strict=True))


@pytest.mark.parametrize("shop", [sessions(), carts(), front_pages()], ids=lambda shop: shop.task)
def test_a_training_query_has_the_features_that_a_server_gives_after_the_same_events(shop, tmp_path):
    past, later = with_own_times(shop)
    fitted = Recommender(shop.task, k=K, live=True, recipe=RUNNING, **shop.options).fit(past)
    fitted.save(tmp_path / "model")
    model, task = fitted.model, fitted.model.pipeline.task
    data = extended_dataset(model.data, read_log(later, task, ReadOptions(), Purpose("update", model.data)), None, None)
    (fold,) = folds_between(data.log, [task.now(data), model.now])
    cuts = task.cuts(data, fold, 1, 0).sample(12, 0)
    fitted_fold = standing_fold(model, data, fold)
    client, watcher = served(tmp_path / "model", journal=str(tmp_path / "journal"))

    later = later.sort("time", pl.Series(data.items.encode(later["item"])))
    sent = 0
    for at in np.argsort(cuts.moment):
        cut = cuts[[at]]
        trained, _ = fitted_fold.queries(cut)
        moment = pl.Series(cut.moment).cast(pl.Datetime("ms"))[0]
        end = (later["time"] < moment).sum()
        post_events(client, later[sent:end])
        sent = end
        cart = [] if cut.cart is None else data.items.to_list(cut.cart.values)
        server = watcher.served.caught_up()
        request, _ = server._encoded([UserQuery(user=data.users.to_list(cut.user)[0], time=moment, cart=cart)])
        asked = request.queries(server.model, slice(0, 1))
        if trained.given is not None:
            shown = request.items.encode_few(data.items.to_list(trained.given.items))
            asked = replace(asked, given=trained.given._replace(items=np.sort(shown)))
        expected = by_item(model.pipeline.candidates(trained), data.items)
        found = by_item(model.pipeline.candidates(asked), request.items)
        assert found.keys() == expected.keys()
        for item, features in expected.items():
            np.testing.assert_array_equal(found[item], features, item)
    assert sent > 100


def test_no_later_event_reaches_a_query():
    events = sessions().events
    model = Recommender("session", k=K, live=True, recipe=RUNNING).fit(events).model
    task, data = model.pipeline.task, model.data
    fold = task.folds(data, 1)[0]
    cuts = task.cuts(data, fold, 1, 0)
    moment = np.median(cuts.moment)
    scrambled = np.where(data.log.time < moment, data.log.item, (data.log.item + 5) % 40).astype(np.int32)

    def features(data):
        return model.pipeline.candidates(standing_fold(model, data, fold).queries(cuts[cuts.moment <= moment])[0])

    other = features(replace(data, log=replace(data.log, item=scrambled)))
    np.testing.assert_array_equal(features(data).features, other.features)


def fads(days=20, seed=0):
    """Each six hours has an item of its own, which most sessions end with."""
    random, rows = np.random.default_rng(seed), []
    for session, began in enumerate(np.sort(random.uniform(0, days, 150 * days))):
        fad = f"fad{int(4 * began)}" if random.random() < 0.8 else name(random.integers(40))
        rows += [(session, item, day(began) + timedelta(minutes=at)) for at, item in enumerate([name(session), fad])]
    return pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")


def test_a_live_backtest_finds_what_a_standing_model_cannot():
    def score(live):
        report = Recommender("session", k=3, live=live, recipe=quick()).evaluate(fads(), folds=1)
        return report.findings.overall.scores["nextpick"]

    assert score(live=False) < 0.2 < 0.65 < score(live=True)


def test_a_live_cart_never_sees_the_visit_that_filled_it():
    bought = carts().events.with_columns(event=pl.lit("purchase"))
    added = bought.with_columns(pl.col("time") - timedelta(minutes=5), event=pl.lit("add_to_cart"))
    task, data = replace(carts(), events=pl.concat([bought, added]), options={"live": True}).prepared()
    cuts = task.cuts(data, task.folds(data, 1)[0], 1, 0)
    assert len(cuts) > 100
    assert (data.log.time[cuts.end - 1] - data.log.time[cuts.seen - 1]).min() > 3_600_000


def test_the_click_task_orders_shown_lists_and_takes_no_impression_for_interest(tmp_path):
    shop = front_pages()
    model = shop.fit(RUNNING)
    assert len(model.model.data.log) == (shop.events["event"] == "click").sum()
    assert model.summary.overall("nextpick") > 0.85
    model.save(tmp_path)
    last = shop.events.filter(user="u0003", event="click")["item"][-1]
    pairs = pl.DataFrame({"user": "u0003", "item": [name(int(last[1:]) + shift) for shift in (9, 1, 17)]})
    assert Recommender.load(tmp_path).rank(pairs)["item"][0] == pairs["item"][1]
    report = Recommender("click", k=K, recipe=RUNNING).evaluate(shop.events, folds=1)
    assert report.findings.overall.scores["nextpick"] > 0.85
    assert "shown" in report.html


def test_an_item_gets_no_credit_for_the_good_places_that_it_had():
    random, rows = np.random.default_rng(0), []
    appeal = {"pushed": 0.12, "hidden": 0.3, **dict.fromkeys("abcdef", 0.08)}
    for visit in range(20_000):
        shown = ["pushed", *random.permutation(list("abcdef")), "hidden"]
        shown = random.permutation(shown) if random.random() < 0.2 else shown
        for place, item in enumerate(shown, 1):
            rows.append((visit, item, day(visit / 1000), "impression", place))
            if random.random() < appeal[item] / place:
                rows.append((visit, item, day(visit / 1000 + 0.0001), "click", None))
    log = pl.DataFrame(rows, schema=["user", "item", "time", "event", "position"], orient="row")
    clicks = log.filter(event="click")["item"]
    assert (clicks == "pushed").sum() > (clicks == "hidden").sum()
    model = Recommender("click", k=K).fit(log)
    attention = model.model.stream.attention[1:5]
    np.testing.assert_allclose(attention, 1 / np.arange(1, 5), rtol=0.3)
    assert model.rank(pl.DataFrame({"user": "new", "item": list(appeal)}))["item"][0] == "hidden"


@pytest.mark.parametrize(
    ("task", "log", "message"),
    [
        ("click", purchases().events, "learns from shown lists"),
        ("session", sessions(calendar=False).events, "--live needs each event's own time"),
    ],
)
def test_what_cannot_be_learnt_is_refused(task, log, message):
    with pytest.raises(InputError, match=message):
        Recommender(task, live=True, recipe=quick()).fit(log)


def test_a_basket_query_does_not_see_the_list_that_led_to_it():
    bought = carts().events.with_columns(event=pl.lit("purchase"))
    shown = bought.with_columns(pl.col("time") - timedelta(minutes=2), event=pl.lit("impression"))
    model = Recommender("basket", k=K, live=True, recipe=RUNNING).fit(pl.concat([bought, shown])).model
    task = model.pipeline.task
    (fold,) = task.folds(model.data, 1)
    queries, _ = cut_queries(model.data, task, fold, task.cuts(model.data, fold, 1, 0), 0)
    assert len(queries.shown)
    assert (queries.now[queries.shown.row] - queries.shown.time).min() > 86_400_000
