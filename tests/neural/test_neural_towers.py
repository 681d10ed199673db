"""What the towers learn from, and what they find."""

import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from logs import baskets, snapshot_of
from shops import ITEMS, day, lists, log_of, name, prepare, purchases, quick, sessions

from nextpick import InputError, NextpickError, Recommender
from nextpick.data.durations import DAY
from nextpick.data.queries import Candidates
from nextpick.data.schema import Schema
from nextpick.data.snapshot import Snapshot
from nextpick.model.pipeline import Pipeline
from nextpick.neural.pairs import TrainingPairs
from nextpick.neural.settings import Content, TowerSettings
from nextpick.rankers.column import ColumnScorer
from nextpick.signals.item_content import category_codes
from nextpick.signals.towers import Towers

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra neural")


def recipe_of(column, **settings):
    return quick(
        candidates={"repeats": 20, "popular": 0},
        training={"folds": 1, "refit": False},
        signals={"towers": {"kind": "towers", "width": 16, "take": 10, **settings}},
        rankers={"main": {"kind": "column", "column": column}} if column else {},
    )


def pairs_of(events, users=None, **settings):
    task, data = prepare(events, "purchase", users=users, horizon="1d")
    return TrainingPairs(Snapshot.of(data, task.now(data)), np.arange(len(data.items)), TowerSettings(**settings))


def batches(pairs):
    return pairs.batches(range(len(pairs)), np.random.default_rng(0))


def test_batches_go_by_day_and_decade_and_know_only_earlier_days():
    events = log_of(("a", "p", 0), ("b", "p", 0), ("c", "q", 0), ("a", "q", 1.1), ("a", "r", 1.6), ("c", "q", 2))
    pairs = pairs_of(events, pl.DataFrame({"user": ["a", "b", "c"], "age": [21, 29, 30]}), least_batch=1)
    found = [(b.histories.lists.to_lists(), b.targets.to_lists(), b.best_sellers.tolist()) for b in batches(pairs)]
    assert found == [([[], []], [[0], [0]], []), ([[]], [[1]], []), ([[0]], [[1, 2]], [0]), ([[1]], [[1]], [1])]


def test_small_days_share_a_batch_that_knows_only_what_the_first_did():
    events = log_of(*[(f"u{number}", "pqrstu"[number], number) for number in range(6)])
    found = [
        (sorted(b.targets.values.tolist()), sorted(b.best_sellers.tolist()))
        for b in batches(pairs_of(events, least_batch=3))
    ]
    assert found == [([0, 1, 2], []), ([3, 4, 5], [0, 1, 2])]


def test_the_pool_counts_only_its_own_time():
    histories = [baskets({4: [0], 9: [0]}), baskets({6: [1]}), baskets({6: [1]}), *[baskets({4: [0]})] * 50]
    snapshot = snapshot_of(histories, 10 * DAY, 2, Schema())
    pools = [Towers(pool=1, pool_within=span)._pools(snapshot, np.eye(3))["pool"].tolist() for span in (None, "5d")]
    assert pools == [[0], [1]]


def test_steps_can_leave_out_repeats():
    events = log_of(("a", "p", 0), ("a", "q", 1), ("a", "p", 2), ("a", "r", 3), ("b", "s", 0))
    (batch,) = batches(pairs_of(events, pairs="step", targets="new"))
    found = sorted(zip(batch.histories.lists.to_lists(), batch.targets.to_lists(), strict=True))
    assert found == [([0], [1]), ([0, 1], [2]), ([1, 0], [])]


def test_statistics_are_as_of_the_day():
    events = purchases(30).events
    dearer = events.with_columns(price=pl.col("price") * pl.when(pl.col("time") >= day(40)).then(3).otherwise(1))
    item_stats = pairs_of(dearer).item_stats
    changes = []
    for moment in (50, 40):  # going back starts again
        item_stats.move_to(int(np.datetime64(day(moment), "ms").astype(np.int64)))
        changes.append(item_stats.statistics(np.arange(ITEMS))[:, 7])
    assert changes[0].mean() > 0.3
    np.testing.assert_allclose(changes[1], 0, atol=1e-4)


@needs_torch
@pytest.mark.parametrize("loss", [None, "approx-ndcg", "rank-difference", "squared-rank-difference"])
def test_the_networks_find_the_planted_rule(loss):
    clicks = sessions().events.filter(event="click").drop("event")
    ranking = {"loss": loss, "epochs": 2} if loss else False
    settings = {"content": False, "pairs": "step", "epochs": 2, "batch": 64, "scale": 8, "learning_rate": 0.02}
    recipe = recipe_of("towers.ranker" if loss else "towers.cosine", ranking=ranking, **settings)
    model = Recommender("session", k=3, recipe=recipe).fit(clicks)
    assert model.summary.overall("model") > 0.6
    history = log_of(*[(f"n{at}", name(at + back), 30 + back / 99) for at in range(ITEMS) for back in (-1, 0)])
    found = lists(model.recommend(history=history))
    assert np.mean([name(at + 1) in found[f"n{at}"] for at in range(ITEMS)]) > 0.7


@needs_torch
@pytest.mark.parametrize("cross", ["sum", "side-by-side"])
@pytest.mark.parametrize("known_by", ["title", "shelf"])
def test_an_item_with_no_sales_is_reached_by_its_text_or_its_category(known_by, cross):
    random, kinds = np.random.default_rng(0), ["mug", "hat", "pen", "jar"]
    rows = [(f"u{user}", name(user % 4 * 10 + random.integers(9)), when) for user in range(80) for when in range(15)]
    described = {
        "title": [f"{kinds[item // 10]} model{item}" for item in range(ITEMS)],
        "shelf": [f"s{item // 10}" for item in range(ITEMS)],
    }
    items = pl.DataFrame({"item": map(name, range(ITEMS)), known_by: described[known_by]})
    recipe = recipe_of(None, take=0, take_unsold=1, epochs=4, learning_rate=0.01, cross=cross)
    task, data = prepare(log_of(*rows), "purchase", items)
    now, users = task.now(data), data.users.encode(pl.Series(["u0", "u1", "u2", "u3"]))
    pipeline = Pipeline.fit(recipe, task, Snapshot.of(data, now))
    proposed = pipeline.retrieve(task.ask(data, data.log.take(users), users, now, {})).pool.by_source
    assert data.items.decode(proposed["towers.unsold"].items).to_list() == ["i09", "i19", "i29", "i39"]


@needs_torch
def test_the_ranker_learns_from_one_lot_of_lists_after_another(monkeypatch):
    monkeypatch.setattr("nextpick.neural.ranking._PAIRS_AT_ONCE", 100)
    clicks = sessions().events.filter(event="click").drop("event")
    settings = {"content": False, "pairs": "step", "batch": 64, "scale": 8, "learning_rate": 0.02}
    model = Recommender("session", k=3, recipe=recipe_of("towers.ranker", ranking={"heads": 2}, **settings))
    assert model.fit(clicks).summary.overall("model") > 0.6


def test_named_categories_outrank_the_chosen_ones_where_the_table_has_them():
    shop = purchases(20)
    task, data = prepare(shop.events, "purchase", shop.items)
    snapshot = Snapshot.of(data, task.now(data))
    (codes,) = category_codes(snapshot, Content(categories=("weight",)))
    assert codes[data.items.encode(pl.Series(["i00", "i01", "i02", "i08"]))].tolist() == [-1, 0, 1, 0]
    assert len(category_codes(snapshot, Content(categories=("weight", "absent")))) == len(snapshot.items.categories)


@needs_torch
def test_a_step_moves_only_the_embeddings_that_it_used():
    from nextpick.neural.devices import to_array
    from nextpick.neural.retrieval import ItemInputs, TowerTrainer

    pairs = pairs_of(purchases(10).events, content=False, pairs="step", batch=1, negatives=2)
    inputs = ItemInputs(None, np.zeros((pairs.n_items, 0), np.float32), [])
    trainer = TowerTrainer(pairs, inputs, np.random.default_rng(0))
    before = to_array(trainer.towers.ids.weight).copy()
    batch = next(batches(pairs))
    trainer.step(batch)
    distances = np.linalg.norm(to_array(trainer.towers.ids.weight) - before, axis=1)
    used = np.union1d(batch.histories.items, batch.targets.values)
    np.testing.assert_allclose(distances[used], pairs.settings.id_learning_rate, rtol=0.05)
    assert np.count_nonzero(distances) <= len(used) + 2


@needs_torch
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_fit_is_seeded_and_leaves_pytorch_as_it_was(monkeypatch):
    import torch

    if torch.cuda.is_available():
        pytest.skip("a GPU sums in no fixed order")
    threads = torch.get_num_threads()
    random_state = torch.get_rng_state()
    monkeypatch.setenv("NEXTPICK_THREADS", "1")
    shop = purchases(30)
    task, data = prepare(shop.events, "purchase", shop.items)
    snapshot = Snapshot.of(data, task.now(data))
    first, again, other = (Towers(width=8, dropout=0.1, ranking={}, seed=seed).fit(snapshot) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first["targets"], other["targets"])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.get_num_threads() == threads


@needs_torch
def test_a_fit_uses_the_threads_that_it_may(monkeypatch):
    import torch

    from nextpick.neural.retrieval import TowerTrainer

    seen = set()
    monkeypatch.setenv("NEXTPICK_THREADS", "3")
    monkeypatch.setattr(TowerTrainer, "step", lambda *_: seen.add(torch.get_num_threads()))
    task, data = prepare(purchases(10).events, "purchase")
    Towers(content=False).fit(Snapshot.of(data, task.now(data)))
    assert seen == {3}


def test_without_the_extra_the_recipe_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(NextpickError, match=r"pip install '\.\[neural\]'"):
        Recommender("purchase", recipe="hm-two-tower").fit(purchases(10).events)


def test_the_column_ranker_puts_missing_values_last():
    values = np.array([[-5, np.nan, 2, np.nan]], np.float32)
    candidates = Candidates(np.array([0, 3, 4]), np.arange(4, dtype=np.int32), ("x",), values)
    assert ColumnScorer("x").score(candidates).tolist() == [-1, -2, 1, -1]


def test_the_column_ranker_names_a_feature_that_does_not_exist():
    with pytest.raises(InputError, match=r"'rules\.fusde'.*rules\.fused"):
        purchases().fit(quick(rankers={"main": {"kind": "column", "column": "rules.fusde"}}))


@needs_torch
@pytest.mark.parametrize("same_catalogue", [True, False])
def test_a_later_fit_learns_only_the_new_days_if_the_items_are_the_same(monkeypatch, same_catalogue):
    from nextpick.neural.retrieval import TowerTrainer

    shop = purchases(30)
    task, data = prepare(shop.events, "purchase", shop.items)
    fold = task.folds(data, 1)[0]
    towers = Towers(width=8, epochs=1, ranking={})
    checkpoint = {"trainer": towers.fit(Snapshot.of(data, fold.now, fold.known))["checkpoint.trainer"]}
    if not same_catalogue:
        task, data = prepare(shop.events, "purchase", shop.items.with_columns(pl.col("weight").reverse()))

    met = []
    step = TowerTrainer.step
    monkeypatch.setattr(TowerTrainer, "step", lambda *both: (met.append(both[1].targets.rows), step(*both)))
    state = towers.resumed(checkpoint, Snapshot.of(data, task.now(data)))
    since = fold.now // DAY * DAY if same_catalogue else 0
    assert sum(met) == np.count_nonzero(data.log.time >= since)
    assert "ranker.out.weight" in state


@needs_torch
def test_a_model_keeps_no_checkpoint():
    model = purchases(30).fit(recipe_of("towers.cosine"))
    assert "targets" in model.model.pipeline.states["towers"]
    assert not model.model.pipeline.checkpoints


@needs_torch
def test_in_a_large_catalogue_a_step_computes_only_the_stalest_items_of_the_histories(monkeypatch):
    from nextpick.neural.retrieval import ItemInputs, TowerTrainer

    monkeypatch.setattr("nextpick.neural.retrieval.REFRESHED", 2)
    pairs = pairs_of(purchases(10).events, pairs="step", batch=4, negatives=1)
    trainer = TowerTrainer(
        pairs,
        ItemInputs(None, np.eye(pairs.n_items, dtype=np.float32), [], (1,) * pairs.n_items),
        np.random.default_rng(0),
    )
    batch = max(batches(pairs), key=lambda each: len(each.histories.items))
    trainer.step(batch)
    computed = []
    embed = trainer.towers.embed_items
    monkeypatch.setattr(
        trainer.towers, "embed_items", lambda items, **how: (computed.append(items), embed(items, **how))[1]
    )
    for _ in range(pairs.n_items):
        trainer.step(batch)
    assert max(map(len, computed)) <= len(batch.targets.values) + 1 + 2 < len(set(batch.histories.items))
    assert set(np.concatenate(computed)) >= set(batch.histories.items)
