"""What every signal promises on every task, and what a whole model promises."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from every_signal import SETTINGS, installed, recipe_of
from polars.testing import assert_frame_equal
from shops import QUICK, SHOPS, K, lists, log_of, prepare, read, regional, stocked

from nextpick import Recommender
from nextpick.data.snapshot import Snapshot
from nextpick.inference.request import Request
from nextpick.io.logs.readings import Purpose
from nextpick.model import pipeline
from nextpick.model.model import Model
from nextpick.model.pipeline import Pipeline
from nextpick.signals import Signal
from nextpick.train.fitted_fold import FittedFold


@pytest.fixture(scope="module", params=SETTINGS)
def recipe(request):
    if not installed(request.param):
        pytest.skip(f"{request.param} needs an extra")
    return recipe_of(request.param, rankers={})


@pytest.fixture(scope="module")
def alone(shop, recipe):
    """A model with one signal and no ranker."""
    return shop.fit(recipe)


def described(model: Model, users=None, history=None):
    events = None if history is None else read(history, Purpose("history", model.data))
    request = Request.build(model, None if users is None else pl.DataFrame({"user": users}), events)
    return model.pipeline.candidates(request.queries(model, slice(0, len(request.codes))))


def assert_same(left, right, tolerance=0):
    assert left.names == right.names
    assert left.lists.to_lists() == right.lists.to_lists()
    for name in left.names:
        margin = tolerance and tolerance * np.nanmax(np.abs(left.column(name)), initial=1)
        np.testing.assert_allclose(left.column(name), right.column(name), rtol=0, atol=margin, err_msg=name)


def assert_alone_as_in(model, batch, row, single):
    tolerance = max(signal.tolerance for signal in model.recipe.signals.values())
    own = batch.where(batch.query == row)
    assert_same(replace(own, offsets=own.offsets[row : row + 2]), single, tolerance)


def scrambled(data, task, hidden):
    """The dataset with all that can be changed of the hidden events changed, except a query's declared context."""
    random, log, context = np.random.default_rng(1), data.log, task.known_context(data.schema)

    def noisy(column, noise):
        return np.where(hidden, noise, column).astype(column.dtype)

    changed = replace(
        log,
        item=noisy(log.item, random.integers(len(data.items), size=len(log))),
        event=noisy(log.event, random.integers(len(data.schema.events), size=len(log))),
        time=log.time if "time" in context else noisy(log.time, log.time + 10**10),
        step=noisy(log.step, log.step + 3),
        values={n: v if n in context else noisy(v, random.uniform(50, 99, len(log))) for n, v in log.values.items()},
    )
    return replace(data, log=changed)


def test_every_built_in_signal_is_under_contract():
    built_in = {kind for kind, signal in Signal.kinds.items() if signal.__module__.startswith("nextpick.")}
    assert built_in == set(SETTINGS)


def test_signal_is_blind_to_the_future(shop, recipe):
    task, data = shop.prepared()
    fold = task.folds(data, 2)[1]
    cuts = task.cuts(data, fold, 1, seed=0)[::2]  # the other users' later events are hidden from these too
    visible = fold.known.copy()
    visible[cuts.user] = cuts.seen
    hidden = np.arange(len(data.log)) >= visible[data.log.row]

    def examine(data):
        fitted = Pipeline.fit(recipe, task, Snapshot.of(data, fold.now, fold.known))
        queries, truth = FittedFold(data, fitted, fold).queries(cuts)
        return fitted.candidates(queries), [labels.to_lists() for labels in truth.values()]

    (found, truth), (found_again, other_truth) = examine(data), examine(scrambled(data, task, hidden))
    assert len(cuts) > 10
    assert truth != other_truth
    assert_same(found, found_again)


@pytest.mark.parametrize(("kind", "make_shop"), [("changes", stocked), ("embeddings", stocked), ("peers", regional)])
def test_a_signal_that_needs_special_attributes_keeps_the_contract_on_them(kind, make_shop, tmp_path):
    shop = make_shop()
    recipe = recipe_of(kind, rankers={})
    alone = shop.fit(recipe)
    assert any(name.startswith(kind) for name in described(alone.model).names)
    test_signal_is_blind_to_the_future(shop, recipe)
    test_signal_describes_a_user_the_same_alone_and_in_a_batch(alone)
    test_signal_is_the_same_after_reloading(alone, tmp_path)
    test_signal_ignores_row_order(shop, recipe, alone)
    test_signal_takes_an_empty_history(alone)
    test_signal_takes_items_that_the_model_never_met(shop, alone)


def test_signal_is_blind_to_users_and_items_that_come_later(recipe):
    """Their ids sort first, so they move every other code."""
    shop = SHOPS["purchase"]()

    def examine(events):
        task, data = prepare(events, shop.task, shop.items, shop.users, k=K)
        fold = task.folds(data, 1)[0]
        cuts = task.cuts(data, fold, 1, seed=0)
        fitted = Pipeline.fit(recipe, task, Snapshot.of(data, fold.now, fold.known))
        found = fitted.candidates(FittedFold(data, fitted, fold).queries(cuts[-30:])[0])
        return replace(found, items=data.items.decode(found.items).to_numpy())

    later = log_of(*[(user, item, 53) for user in "ab" for item in ("x", "y", "i01")]).with_columns(price=99.0)
    assert_same(examine(shop.events), examine(pl.concat([shop.events, later])))


def test_signal_describes_a_user_the_same_alone_and_in_a_batch(alone):
    users = ["u0007", "stranger", "u0002", "u0031", "u0008"]
    batch = described(alone.model, users)
    for row, user in enumerate(users):
        assert_alone_as_in(alone, batch, row, described(alone.model, [user]))


def test_signal_is_the_same_after_reloading(alone, tmp_path):
    alone.save(tmp_path / "model")
    assert_same(described(alone.model), described(Recommender.load(tmp_path / "model").model))


def test_signal_ignores_row_order(shop, recipe, alone):
    events, items, users = (t.sample(fraction=1, shuffle=True, seed=1) for t in (shop.events, shop.items, shop.users))
    shuffled = Recommender(shop.task, k=K, recipe=recipe, **shop.options).fit(events, items, users)
    assert_same(described(alone.model), described(shuffled.model))


def test_signal_takes_an_empty_history(alone):
    found = described(alone.model, ["stranger"])
    assert len(found) >= K
    assert found.names == described(alone.model, ["u0001"]).names
    assert not np.isinf(found.features).any()


def test_signal_takes_items_that_the_model_never_met(shop, alone):
    own = shop.events.filter(user="u0003").with_row_index()
    novel = pl.format("novel {}", "index")
    only_novel = own.with_columns(user=pl.lit("a"), item=novel)
    mixed = own.with_columns(user=pl.lit("b"), item=pl.when(pl.col("index") % 2 == 0).then(novel).otherwise("item"))
    history = pl.concat([only_novel, mixed]).drop("index")
    found = described(alone.model, ["a", "b", "u0001"], history)
    assert (found.lists.lengths >= K).all()
    assert not np.isinf(found.features).any()
    assert_alone_as_in(alone, found, 2, described(alone.model, ["u0001"]))


def test_model_gives_a_user_the_same_list_alone_and_in_a_batch(fitted):
    everyone = fitted.recommend()
    for user in ("u0000", "u0042", "u0099"):
        assert_frame_equal(fitted.recommend([user]), everyone.filter(user=user), check_exact=True)


def test_model_is_the_same_after_reloading(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = Recommender.load(tmp_path / "model")
    assert_frame_equal(loaded.recommend(), fitted.recommend(), check_exact=True)
    assert str(loaded.summary) == str(fitted.summary)


def test_model_ignores_row_order(shop, fitted):
    shuffled = shop.fit(events=shop.events.sample(fraction=1, shuffle=True, seed=2))
    assert_frame_equal(shuffled.recommend(), fitted.recommend(), check_exact=True)


def test_model_gives_an_empty_history_a_full_list(fitted):
    recs = fitted.recommend(["stranger"])
    assert recs["rank"].to_list() == [*range(1, K + 1)] * len(fitted.model.heads)
    assert recs["score"].is_finite().all()


def test_sending_a_stored_history_again_changes_nothing(shop, fitted):
    again = fitted.recommend(history=shop.events.filter(user="u0005"))
    assert_frame_equal(again, fitted.recommend(["u0005"]), check_exact=True)


def test_asking_for_nobody_gives_an_empty_table(shop, fitted):
    columns = fitted.recommend(["u0001"]).columns
    for recs in (fitted.recommend([]), fitted.recommend(history=shop.events.clear())):
        assert recs.is_empty()
        assert recs.columns == columns


@pytest.mark.parametrize("booster", ["catboost", "lightgbm", "xgboost"])
@pytest.mark.parametrize(("task", "loss"), [("purchase", "logloss"), ("session", "ranking")])
def test_lists_do_not_depend_on_threads_or_shards(booster, task, loss, monkeypatch):
    pytest.importorskip(booster)
    shop, results = SHOPS[task](), []
    ranker = QUICK["rankers"]["main"] | {"kind": booster, "loss": loss, "negatives": 6, "column_share": 0.7}
    exact = [kind for kind in SETTINGS if installed(kind) and not Signal.kinds[kind].tolerance]
    for threads, shard_rows in (("1", 30_000), ("2", 4_000)):
        monkeypatch.setenv("NEXTPICK_THREADS", threads)
        monkeypatch.setattr(pipeline, "_SHARD_ROWS", shard_rows)
        model = shop.fit(recipe_of(*exact, rankers={"main": ranker}))
        assert any(head.scorers for head in model.model.heads.values())
        results.append(model.recommend())
    assert lists(results[0]) == lists(results[1])
    assert_frame_equal(*results, check_exact=True)


def test_item_codes_do_not_tell_which_items_sell_later():
    events = log_of(("ann", "sold", 0), ("ann", "z-later", 20))
    task, data = prepare(events, "purchase", pl.DataFrame({"item": ["a-never", "z-later", "sold"]}))
    fold = task.folds(data, 1)[0]
    order = Snapshot.of(data, fold.now, fold.known).best_sellers
    assert data.items.decode(order).to_list() == ["sold", "a-never", "z-later"]
