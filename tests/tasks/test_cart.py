"""The cart task, on logs where item i goes with item i + 20 and no basket says anything of the next."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, served
from shops import ITEMS, QUICK, K, carts, day, lists, name, prepare, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.data.queries import Candidates
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Ragged
from nextpick.model.pipeline import Pipeline
from nextpick.model.summary import SERVED
from nextpick.signals.cart import CartMatch
from nextpick.train.fitted_fold import FittedFold

PARTNER = ITEMS // 2
RECIPE = {"extends": "balanced", "training": {"folds": 2, "refit": False}, "rankers": QUICK["rankers"]}


def orders(users: int = 150, size: int = 2) -> pl.DataFrame:
    """Weekly baskets of `size` pairs."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        for week in range(8):
            pairs = random.choice(PARTNER, size, replace=False).tolist()
            basket = [name(item + shift) for item in pairs for shift in (0, PARTNER)]
            rows += [(f"u{user}", item, day(7 * week + user % 7), f"r{user}-{week}") for item in basket]
    return pl.DataFrame(rows, schema=["user", "item", "time", "receipt"], orient="row")


def cart_of(**items_by_user: list[str]) -> pl.DataFrame:
    rows = [(user, item) for user, own in items_by_user.items() for item in own]
    return pl.DataFrame(rows, schema=["user", "item"], orient="row")


def fit(events: pl.DataFrame, **options) -> Recommender:
    return Recommender("cart", k=K, recipe=RECIPE, **options).fit(events)


@pytest.fixture(scope="module")
def model():
    return fit(orders())


def test_the_partner_comes_first_and_the_cart_is_never_offered(model):
    cart = cart_of(u1=["i03"], stranger=["i25", "i07", "i27", "never sold"], u2=["i30", "i30"])
    offered = lists(model.recommend(cart=cart, k=ITEMS))
    assert {user: own[0] for user, own in offered.items()} == {"u1": "i23", "stranger": "i05", "u2": "i10"}
    assert set(offered["stranger"]) == {name(item) for item in range(ITEMS)} - {"i25", "i07", "i27"}


def test_for_names_the_users_and_one_without_a_cart_gets_a_full_list(model):
    recs = model.recommend(["u5", "u1"], cart=cart_of(u1=["i03"], u2=["i04"]))
    assert list(lists(recs)) == ["u5", "u1"]
    assert_frame_equal(recs.filter(user="u5"), model.recommend(["u5"]))
    assert_frame_equal(recs.filter(user="u1"), model.recommend(cart=cart_of(u1=["i03"])))


def test_an_empty_cart_file_gives_an_empty_table(model):
    assert model.recommend(cart=cart_of(u1=["i03"]).clear()).is_empty()


def test_a_cart_goes_with_a_history(model):
    history = pl.DataFrame({"user": ["new"], "item": ["novel"], "time": [day(60)]})
    offered = lists(model.recommend(history=history, cart=cart_of(new=["i03", "novel"]), k=100))["new"]
    assert offered[0] == "i23"
    assert "novel" not in offered


def test_rank_takes_the_cart_and_gives_the_scores_of_recommend(model):
    cart = cart_of(u1=["i03"])
    recs = model.recommend(cart=cart)
    ranked = model.rank(pl.concat([cart, recs.select("user", "item")]), cart=cart)
    assert_frame_equal(ranked.head(K), recs)
    assert ranked.row(K) == ("u1", "i03", K + 1, 0)


def test_a_misspelt_item_is_refused(model):
    with pytest.raises(InputError, match="--cart has the item 'I03'"):
        model.recommend(cart=cart_of(u1=["I03"]))


def test_the_command_and_http_give_the_lists_of_python(model, tmp_path):
    cart = cart_of(u1=["i03"], stranger=["i25", "never sold"])
    expected = model.recommend(cart=cart, explain=True)
    model.save(tmp_path / "model")
    cart.write_csv(tmp_path / "cart.csv")
    out = tmp_path / "out.parquet"
    with pytest.raises(SystemExit, match="0"):
        main(["recommend", str(tmp_path / "model"), "--cart", str(tmp_path / "cart.csv"), "--out", str(out)])
    assert_frame_equal(pl.read_parquet(out), expected.drop("reason"))

    client = served(tmp_path / "model")[0]
    queries = [{"user": "u1", "cart": ["i03"]}, {"cart": ["i25", "never sold"]}]
    answers = client.post("/recommend/batch", json={"queries": queries, "explain": True}).json()["lists"]
    for user, answer in zip(("u1", "stranger"), answers, strict=True):
        assert answer["items"] == expected.filter(user=user).select("item", "score", "reason").to_dicts()
    assert items(client.post("/recommend", json={"cart": ["i03"]}))[0] == "i23"


def test_another_task_refuses_a_cart(tmp_path):
    other = purchases().fit(quick(rankers={}))
    with pytest.raises(InputError, match=r"--cart needs a model of --task cart.*--task purchase"):
        other.recommend(cart=cart_of(u1=["i03"]))
    other.save(tmp_path)
    response = served(tmp_path)[0].post("/recommend", json={"cart": ["i03"]})
    assert response.status_code == 422
    assert response.json()["detail"].startswith("cart needs a model of --task cart")


@pytest.mark.parametrize("columns", [None, {"user": "none"}, {"user": "receipt"}])
def test_it_learns_from_receipts_alone(columns):
    model = fit(orders().drop("user"), columns=columns)
    assert lists(model.recommend(cart=cart_of(anyone=["i03"]), k=1)) == {"anyone": ["i23"]}
    assert "--user-col" not in str(model.summary)


@pytest.mark.parametrize("guest", [None, "guest"])
def test_guests_receipts_count_beside_customers_and_get_no_list(guest):
    rows = [(guest, item, day(at), "1") for at in range(50) for item in ("tea", "milk")]  # the till counts from 1 daily
    rows.append((guest, "tea", day(3), None))
    guests = pl.DataFrame(rows, schema=orders().schema, orient="row")
    model = fit(pl.concat([orders(), guests]))
    assert model.account.left_out == {"with no user (guests)": 1}
    assert model.account.users == 150 + 50
    assert lists(model.recommend(cart=cart_of(new=["tea"]), k=1)) == {"new": ["milk"]}
    assert set(model.recommend(k=1)["user"]) == set(orders()["user"])
    assert set(model.audience(["milk"], k=200)["user"]) <= set(orders()["user"])


def test_an_update_takes_further_receipts():
    receipts = orders().drop("user")
    model = fit(receipts.filter(pl.col("time") < day(49))).update(receipts)
    assert len(model.model.data.log) == len(receipts)


def test_a_log_without_a_calendar_will_do():
    events = orders().with_columns(order=pl.col("time").rank("dense").over("user")).drop("time")
    assert lists(fit(events).recommend(cart=cart_of(u1=["i03"]), k=1)) == {"u1": ["i23"]}


def test_a_log_of_single_items_is_refused():
    with pytest.raises(InputError, match="baskets of two or more items"):
        fit(purchases().events)


def test_baskets_of_noise_are_not_reported_as_learnt():
    summary = fit(orders(300).with_columns(pl.col("item").shuffle(seed=0))).summary
    assert summary.overall(SERVED) < 1.4 * K / ITEMS


def test_drawn_carts_vary_in_size_and_owe_nothing_to_the_items_order():
    task, data = prepare(orders(size=3), "cart")
    fold = task.folds(data, 1)[0]
    cuts = task.cuts(data, fold, 20, seed=0)
    pipeline = Pipeline.fit(quick(), task, Snapshot.of(data, fold.now, fold.known))
    rest = FittedFold(data, pipeline, fold).queries(cuts)[1]["*"]
    assert set(cuts.cart.lengths) == set(range(6))
    assert (cuts.cart.lengths + rest.lengths == 6).all()
    assert cuts.cart.values.mean() == pytest.approx(rest.values.mean(), abs=0.5)


def test_earlier_baskets_vote_by_their_likeness_to_the_cart():
    rows = [("ann", item, day(when)) for when, basket in enumerate(["abcd", "ae", "f"]) for item in basket]
    task, data = prepare(pl.DataFrame(rows, schema=["user", "item", "time"], orient="row"), "cart")
    pipeline = Pipeline.fit_whole(quick(signals={"cart": CartMatch()}), task, data)
    queries = task.ask(data, data.log, np.zeros(1, np.int32), task.now(data), {}, cart=Ragged.of([[0, 1]]))
    wanted = frozenset({"cart.size", "cart.best_match", "cart.matches", "cart.taken"})
    found = pipeline.describe(queries, Candidates(*Ragged.of([[2, 4, 5]])), wanted)
    cosines = np.array([2 / np.sqrt(8), 1 / 2, 0])
    assert found.column("cart.size").tolist() == [2, 2, 2]
    assert found.column("cart.best_match")[0] == pytest.approx(cosines[0])
    assert found.column("cart.matches") == pytest.approx(cosines / cosines.sum())
    assert found.column("cart.taken") == pytest.approx([0.25, 0.25, 0])


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_the_other_presets_use_the_cart(preset):
    recipe = Recommender("cart", preset=preset).recipe.model_copy(update={"rankers": {}})
    assert "cart.size" in carts().fit(recipe).features(["u0001"]).columns
