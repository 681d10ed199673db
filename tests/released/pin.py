"""Saves the tiny models that pin a released format. Run it once, on the released commit:

    PYTHONPATH=tests python tests/released/pin.py tests/released/format-N

Each model's folder also gets its lists, later events, and the lists after an update with those. The folder must hold
a `recipe.toml` beforehand. The model `export` also keeps a previous model and an erasure.
"""

import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from shops import QUICK, K, baskets, carts, front_pages, holdings, purchases, quick, regional, sessions, stocked

from nextpick import Recommender

TREES = {"rounds": 10, "learning_rate": 0.4, "depth": 3, "column_share": 1.0}
ERASED = "u0002"
RATES = {"account": 0.09, "card": 0.07, "loan": 0.05, "promo": 0.03, "tax": 0.02}


def with_signals(**signals):
    """The quick recipe's signals and further ones, each named after its kind."""
    return QUICK["signals"] | {kind: {"kind": kind.replace("_", "-"), **own} for kind, own in signals.items()}


def wide_panel(customers=150):
    """Eighteen months in which `tax` peaks each June, with an attribute that changes."""
    random, months = np.random.default_rng(0), []
    held = random.random((5, customers)) < 0.2
    keen = random.choice([0.2, 2.5], customers)
    for month in range(18):
        rates = RATES | ({"tax": 0.38} if month % 12 == 5 else {})
        draw = random.random(held.shape)
        held = np.where(held, draw > 0.4, draw < np.outer(list(rates.values()), keen))
        table = pl.DataFrame({"user": range(customers), "keen": keen, **dict(zip(RATES, held, strict=True))})
        months.append(table.with_columns(time=date(2015 + month // 12, month % 12 + 1, 28), years=month // 12))
    return pl.concat(months)


def export():
    """A raw log: its own column names, day-first dates, views, statuses, refunds and guests."""
    bought = purchases().events.with_columns(
        order_id=pl.int_range(pl.len()), qty=2, action=pl.lit("Purchase"), status=pl.lit("paid")
    )
    rows = [
        bought,
        bought.gather_every(3).with_columns(action=pl.lit("view_item"), order_id=None, status=None),
        bought.gather_every(17).with_columns(action=pl.lit("refund")),
        bought.gather_every(19).with_columns(pl.col("order_id") + 1000, status=pl.lit("Cancelled")),
        bought.gather_every(23).with_columns(pl.col("order_id") + 2000, user=pl.lit("guest")),
    ]
    return pl.concat(rows, how="vertical_relaxed").rename({"user": "Customer ID"}).sort("time", maintain_order=True)


def pin_export(folder):
    """A fit, an update that leaves the fit's model as the previous one, and an erasure."""
    rows = export()
    weeks = rows["time"].dt.week()
    rows = rows.with_columns(pl.col("time").dt.to_string("%d/%m/%Y"))
    model = Recommender("purchase", k=K, recipe=quick()).fit(
        rows.filter(weeks < 7), purchases().items, purchases().users
    )
    model.save(folder / "model")
    model.update(rows.filter(weeks == 7)).save(folder / "model")
    model.update(forget=[ERASED]).save(folder / "model")
    asked = model.model.data.users.values[::4]
    model.recommend(asked).write_csv(folder / "lists.csv")
    Recommender.rollback(folder / "model")
    Recommender.load(folder / "model").recommend(asked).write_csv(folder / "lists-of-previous.csv")
    Recommender.rollback(folder / "model")
    rows.filter(weeks == 8).write_csv(folder / "later.csv")
    model.update(folder / "later.csv").recommend(asked).write_csv(folder / "lists-after-update.csv")


def cases(folder):
    """By name: the unfitted model, its log, and its tables of items and users."""
    shop = sessions(150)
    signals = with_signals(
        factors={"width": 4},
        word2vec={"take": 4, "width": 4, "epochs": 1, "top": 5},
        similar_users={"take": 4},
        aftermath={"marks": 4},
        slist={"take": 4},
    )
    rankers = {"main": {"kind": "catboost", **TREES, "shortlist": 10, "negatives": 8}, "network": {"kind": "network"}}
    model = Recommender("session", k=K, recipe=quick(signals=signals, rankers=rankers), **shop.options)
    yield "session", model, shop.events, None, None

    shop = purchases()
    events = shop.events.with_columns(
        channel=pl.when(pl.col("price") > 5).then(pl.lit("web")).otherwise(pl.lit("store")),
        discount=pl.col("price") % 3,
        receipt=pl.int_range(pl.len()),
    )
    model = Recommender("purchase", k=K, recipe=folder / "recipe.toml", columns={"basket": "receipt"}, seed=3)
    yield "purchase", model, events, shop.items, shop.users

    shop = baskets(calendar=False)
    recipe = quick(
        signals=with_signals(habits={}, activity={}, visits={}, tallies={"windows": [2]}),
        rankers={"main": {"kind": "lightgbm", **TREES}, "other": {"kind": "xgboost", **TREES}},
        nothing={"kind": "catboost", **TREES},
    )
    odd_weeks_repeat = shop.events.with_columns(pl.col("item").shift(2).over("user")).drop_nulls()
    events = pl.concat([shop.events, odd_weeks_repeat.filter(pl.col("hour") > 12)])
    yield "basket", Recommender("basket", metric="f1", only="repeats", recipe=recipe), events, None, None

    shop = carts()
    by_basket = {"kind": "ease", "rows": "baskets", "take": 4}
    recipe = quick(signals=with_signals(cart={}) | {"together": by_basket})
    yield "cart", Recommender("cart", k=K, recipe=recipe), shop.events, None, None

    shop = holdings()
    recipe = quick(signals=with_signals(holdings={"products": 2}))
    yield "adoption", Recommender("adoption", k=K, recipe=recipe), shop.events, shop.items, None

    signals = {"holdings": {"kind": "holdings"}, "activity": {"kind": "activity"}}
    per_item = {"kind": "per-item", "min_positives": 14, "model": {"kind": "xgboost", **TREES, "rounds": 3}}
    rankers = {"main": {"kind": "catboost", **TREES}, "products": per_item}
    training = QUICK["training"] | {"periods": {"tax": ["2015-06"]}}
    recipe = quick(signals=signals, rankers=rankers, training=training)
    model = Recommender("adoption", k=3, recipe=recipe, products=list(RATES))
    yield "adoption-wide", model, wide_panel(), None, None

    shop = purchases()
    towers = {
        **{"take": 10, "take_past": 2, "take_unsold": 1, "width": 12, "epochs": 8, "negatives": 16},
        "content": {"tf_idf_width": 4, "category_width": 2},
        "ranking": {"negatives": 8, "epochs": 1},
    }
    rankers = {"main": {"kind": "column", "column": "towers.ranker"}, "trees": {"kind": "catboost", **TREES}}
    signals = with_signals(towers=towers, transformer={"take": 4, "width": 8, "content": {"tf_idf_width": 4}})
    model = Recommender("purchase", k=K, recipe=quick(signals=signals, rankers=rankers))
    yield "towers", model, shop.events, shop.items, None

    shop = front_pages()
    recipe = quick(signals=with_signals(running={"take": 4}))
    yield "click", Recommender("click", k=K, recipe=recipe, live=True), shop.events, None, None

    shop = stocked()
    recipe = quick(signals=with_signals(changes={"take": 4}, embeddings={"take": 4}))
    yield "stocked", Recommender("purchase", k=K, recipe=recipe), shop.events, shop.items, None

    shop = regional()
    recipe = quick(signals=with_signals(peers={}))
    yield "regional", Recommender("purchase", k=K, recipe=recipe), shop.events, None, shop.users


def pin(folder):
    pin_export(folder / "export")
    for name, model, events, items, users in cases(folder):
        clock = "time" if "time" in events.columns else "order"
        last = events[clock].max()
        if name in ("session", "purchase", "towers", "click", "stocked", "regional"):
            last = events[clock].sort()[len(events) * 19 // 20]
        model.fit(events.filter(pl.col(clock) < last), items, users)
        asked = model.model.data.users.values[::4]
        model.save(folder / name / "model")
        model.recommend(asked).write_csv(folder / name / "lists.csv")
        later = events.filter(pl.col(clock) >= last)
        later.write_csv(folder / name / "later.csv")
        model.update(folder / name / "later.csv").recommend(asked).write_csv(folder / name / "lists-after-update.csv")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
