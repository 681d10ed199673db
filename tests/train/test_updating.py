import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from every_signal import SETTINGS, installed, recipe_of
from polars.testing import assert_frame_equal
from shops import K, day, holdings, lists, log_of, name, purchases, quick

from nextpick import InputError, Recommender, Signal
from nextpick.model.pipeline import Pipeline


@pytest.fixture
def folder(tmp_path):
    purchases().fit().save(tmp_path / "model")
    return tmp_path / "model"


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "nextpick", *map(str, arguments)], capture_output=True, text=True)


def test_a_new_day_brings_a_new_user_and_item_and_moves_no_id():
    month = log_of(*[(f"u{user}", name(user % 7), at) for user in range(30) for at in range(user % 5, 30, 5)])
    model = Recommender("purchase", horizon="5d", k=K, recipe=quick()).fit(month)
    before = model.model
    model.update(log_of(("newcomer", "007", 30), ("u1", "007", 30)))
    found = lists(model.recommend(["newcomer", "u1"]))
    assert found["newcomer"][0] == "007" and {"007", name(1)} <= set(found["u1"])
    assert model.model.data.items.values.to_list() == [*before.data.items.values, "007"]
    assert model.model.data.users.values.to_list() == [*before.data.users.values, "newcomer"]
    assert model.model.heads is before.heads


def test_the_same_events_twice_change_nothing(shop, fitted, tmp_path):
    clock = "time" if "time" in shop.events.columns else "order"
    early = pl.col(clock) < shop.events[clock].sort()[len(shop.events) * 9 // 10]
    model = shop.fit(events=shop.events.filter(early)).update(shop.events.filter(~early), shop.items, shop.users)
    once = model.recommend()
    assert len(model.model.data.log) == len(fitted.model.data.log)
    model.save(tmp_path)
    assert_frame_equal(Recommender.load(tmp_path).update(shop.events, shop.items, shop.users).recommend(), once)


def test_new_attributes_replace_the_old(folder):
    changed = pl.DataFrame({"item": [name(1), "fresh"], "shelf": "window", "weight": 2.5})
    model = Recommender.load(folder).update(items=changed)
    assert set(model.recommend(["someone"], where=["shelf=window", "weight>2"])["item"]) == {name(1), "fresh"}


def test_a_forgotten_user_is_nowhere_in_the_folder(tmp_path):
    shop, folder = purchases(), tmp_path / "model"
    events = shop.events.select(pl.col("user").cast(pl.String), "item", "time", note=pl.lit("usual"))
    secret = events.head(3).with_columns(user=pl.lit("secret-user"), note=pl.lit("secret-note"))
    users = pl.DataFrame({"user": [*events["user"].unique(), "secret-user"]}).with_columns(
        town=pl.when(pl.col("user") == "secret-user").then(pl.lit("secret-town")).otherwise(pl.lit("usual"))
    )
    Recommender("purchase", k=K, recipe=quick(), features="note").fit(pl.concat([events, secret]), users=users).save(
        folder
    )

    def traces():
        files = [file for file in folder.rglob("*") if file.is_file()]
        texts = [pl.read_parquet(f).write_csv().encode() if f.suffix == ".parquet" else f.read_bytes() for f in files]
        return {word for word in ("user", "note", "town") for text in texts if f"secret-{word}".encode() in text}

    assert traces() == {"user", "note", "town"}
    (tmp_path / "gone.csv").write_text("user\nsecret-user\n")
    assert command("update", folder, "--forget", tmp_path / "gone.csv").returncode == 0
    model = Recommender.load(folder)
    assert traces() == set() and len(model.model.data.log) == len(events)
    found = lists(model.recommend(["secret-user", "stranger"]))
    assert found["secret-user"] == found["stranger"]


def test_two_updates_at_once_both_count(folder, tmp_path):
    for user in ("first", "second"):
        pl.DataFrame({"user": user, "item": name(1), "time": day(57)}).write_parquet(tmp_path / f"{user}.parquet")
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda user: command("update", folder, tmp_path / f"{user}.parquet"), ("first", "second"))
    assert [run.returncode for run in runs] == [0, 0]
    assert {"first", "second"} <= set(Recommender.load(folder).model.data.users.values)


# Each run dies without clean-up at one more of the moments at which a save touches the disk.
KILLED = """
import os, sys
from nextpick.cli import main
left = int(sys.argv[1])
def die(event, arguments):
    global left
    if event in ("os.mkdir", "os.rename", "os.remove") and "content-" in str(arguments[:2]) and not (left := left - 1):
        os._exit(9)
sys.addaudithook(die)
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("verb", "moment"), [("update", 2), ("update", 20), ("fit", 4)])
def test_a_killed_command_leaves_a_whole_model(folder, tmp_path, verb, moment):
    Recommender.load(folder).update(log_of(("earlier", name(1), 58))).save(folder)  # so that one is removed
    log = tmp_path / "log.parquet"
    log_of(("newcomer", name(1), 60), ("newcomer", name(2), 61), ("regular", name(1), 50)).write_parquet(log)
    arguments = [folder, log] if verb == "update" else [log, "--task", "purchase", "--preset", "fast", "--out", folder]
    assert (
        subprocess.run([sys.executable, "-c", KILLED, str(moment), verb, *arguments], capture_output=True).returncode
        == 9
    )
    model = Recommender.load(folder)
    assert ("newcomer" in model.model.data.users.values.cast(pl.String)) == (moment == 20)
    assert len(model.recommend(["newcomer"])) == K


def test_a_date_in_the_far_future_does_not_move_the_models_clock(folder):
    model = Recommender.load(folder)
    before = model.recommend(["someone"])
    with pytest.raises(InputError, match="--accept gap"):
        model.update(log_of(("typo", name(1), 25_000)))
    assert_frame_equal(model.recommend(["someone"]), before)


def test_part_of_a_period_of_holdings_is_refused():
    shop = holdings()
    early = shop.events.sort("time").tail(1).with_columns(pl.col("time").dt.offset_by("1mo"))
    with pytest.raises(InputError, match="looks incomplete"):
        shop.fit().update(early)


def test_a_wide_row_replaces_its_period_and_keeps_the_users_attributes():
    rows = [(user, day(31 * month), 1, int(month > user % 4)) for user in range(8) for month in range(4)]
    wide = pl.DataFrame(rows, schema=["user", "time", "card", "loan"], orient="row").with_columns(
        age=pl.col("user") + 30
    )
    incomes = pl.DataFrame({"user": range(8), "income": range(100, 108)})
    model = Recommender("adoption", recipe=quick(), products="card,loan", features="age").fit(wide, users=incomes)
    assert "card" not in model.recommend([0])["item"]
    model.update(wide.filter(user=0).tail(1).with_columns(card=0, age=99))
    assert "card" in model.recommend([0])["item"]
    traits = model.model.data.user_attributes.traits(np.array([0]), model.model.now)
    assert (traits["income"][0], traits["age"][0]) == (100, 99)


def test_a_new_attribute_can_filter(folder):
    model = Recommender.load(folder).update(items=pl.DataFrame({"item": [name(2)], "brand": "acme"}))
    assert model.recommend(["someone"], where="brand=acme")["item"].to_list() == [name(2)]


def test_the_last_user_cannot_be_forgotten(folder):
    model = Recommender.load(folder)
    with pytest.raises(InputError, match="no events"):
        model.update(forget=model.model.data.users.values)


def test_a_new_catalogue_refits_only_the_signals_that_read_it(shop):
    kinds = [kind for kind in SETTINGS if installed(kind) and not Signal.kinds[kind].tolerance]
    model = shop.fit(recipe_of(*kinds, rankers={}))
    before = model.model.pipeline.states
    after = model.update(items=shop.items.with_columns(pl.col("shelf", "title").reverse())).model
    assert after.pipeline.states["covisit"] is before["covisit"]
    assert after.pipeline.states["text"] is not before["text"]
    fresh = Pipeline.fit_whole(after.pipeline.recipe, after.pipeline.task, after.data)
    for key in after.pipeline.states.keys() - {"word2vec"}:  # which went on from a fold
        np.testing.assert_equal(after.pipeline.states[key], fresh.states[key])
