"""What users stored with a released version opens, whole. `released/pin.py` made these folders; they never change."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import items, served
from shops import ITEMS, K, lists, name, purchases

from nextpick import Recommender
from nextpick.rankers import Scorer
from nextpick.signals import Signal

RELEASED = Path(__file__).parents[1] / "released"
STORED = sorted(model.parent for model in RELEASED.glob("format-[!1]/*/model"))


@pytest.fixture(params=STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def stored(request, tmp_path):
    """A copy, since some tests write to it."""
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def assert_lists(model, file, without=()):
    expected = pl.read_csv(file).drop(without)
    found = model.recommend(expected["user"].unique(maintain_order=True)).drop(without)
    assert_frame_equal(found, expected, check_dtypes=False, rel_tol=1e-4)


def test_it_gives_the_lists_that_it_gave_then(stored):
    assert_lists(Recommender.load(stored / "model"), stored / "lists.csv")


def test_the_towers_give_their_lists_without_pytorch(tmp_path):
    stored = Path(shutil.copytree(RELEASED / "format-2" / "towers", tmp_path / "stored"))
    script = """
import sys
sys.modules["torch"] = None
import polars as pl
from nextpick import Recommender
users = pl.read_csv("lists.csv")["user"].unique(maintain_order=True)
Recommender.load("model").recommend(users).write_csv("found.csv")
"""
    subprocess.run([sys.executable, "-c", script], cwd=stored, check=True)
    assert_lists(Recommender.load(stored / "model"), stored / "found.csv")


def test_it_explains_and_saves_again(stored, tmp_path):
    model = Recommender.load(stored / "model")
    assert model.recommend(explain=True)["reason"].str.len_chars().min() > 0
    model.save(tmp_path / "again")
    assert_lists(Recommender.load(tmp_path / "again"), stored / "lists.csv")


def test_it_takes_an_update(stored):
    if stored_signals(stored) & {"towers"} and not find_spec("torch"):
        pytest.skip("needs the extra neural")
    model = Recommender.load(stored / "model")
    before = len(model.model.data.log)
    model.update(stored / "later.csv").save(stored / "model")
    model = Recommender.load(stored / "model")
    assert len(model.model.data.log) > before
    if "towers" in stored_signals(stored):
        # Networks are trained anew, to other weights than the release found.
        assert share_following_the_rule(model) >= 0.95
    elif stored_signals(stored) & {"word2vec", "factors", "ease"}:
        # These fits round differently on another processor, which can swap two items.
        expected = pl.read_csv(stored / "lists-after-update.csv")
        found = model.recommend(expected["user"].unique())
        assert len(found.join(expected, on=["user", "item"])) >= 0.9 * len(expected)
    else:
        assert_lists(model, stored / "lists-after-update.csv", without=["score"])  # it renews the chances


def test_a_stored_erasure_holds_and_the_previous_model_is_there(tmp_path):
    stored = Path(shutil.copytree(RELEASED / "format-2" / "export", tmp_path / "stored"))
    assert "u0002" in pl.read_csv(stored / "later.csv")["Customer ID"]
    assert "u0002" not in Recommender.load(stored / "model").update(stored / "later.csv").recommend()["user"]
    Recommender.rollback(stored / "model")
    previous = Recommender.load(stored / "model")
    assert_lists(previous, stored / "lists-of-previous.csv")
    assert "u0002" not in previous.recommend()["user"]


def test_it_is_served(stored):
    client, _ = served(stored / "model")
    expected = pl.read_csv(stored / "lists.csv")
    keys = [name for name in ("user", "event") if name in expected.columns]
    for key, rows in expected.head(60).partition_by(keys, as_dict=True).items():
        request = dict(zip(keys, key, strict=True))
        assert items(client.post("/recommend", json=request))[: len(rows)] == rows["item"].to_list()


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("format-?")), ids=lambda folder: folder.name)
def test_a_stored_recipe_means_what_it_meant(folder):
    model = Recommender("purchase", k=K, recipe=folder / "recipe.toml")
    assert list(model.recipe.signals["covisit"].patterns) == ["next"]
    assert (model.recipe.signals["ease"].pool, model.recipe.rankers["main"].rounds) == (30, 12)
    assert Recommender("session", recipe=folder / "recipe.toml").recipe.training.cuts == 2
    shop = purchases()
    assert model.fit(shop.events, shop.items).summary.overall("nextpick") > 0.5


def test_every_built_in_signal_and_scorer_is_pinned_or_will_be():
    next_release = (RELEASED / "pin.py").read_text()
    manifests = "".join(file.read_text() for folder in STORED for file in folder.rglob("m*.json"))
    built_in = [kind for kind, part in (Signal.kinds | Scorer.kinds).items() if part.__module__.startswith("nextpick.")]
    assert [kind for kind in built_in if f'"kind": "{kind}"' not in manifests and kind not in next_release] == []


def share_following_the_rule(model):
    """Of the users, how many are offered the item after their last."""
    last_items = purchases().events.sort("time").group_by("user").agg(pl.col("item").last())
    successor = {name(item): name((item + 1) % ITEMS) for item in range(ITEMS)}
    found = lists(model.recommend())
    return sum(successor[item] in found[user] for user, item in last_items.iter_rows()) / len(last_items)


def stored_signals(folder):
    return {signal.kind for signal in Recommender.load(folder / "model").recipe.signals.values()}
