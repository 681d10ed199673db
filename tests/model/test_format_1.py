"""A model that was trained in format 1 gives its log, recipe and erasures to `migrate`, and nothing else reads it."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nextpick import OutdatedModel, Recommender
from nextpick.cli import main
from nextpick.data.erasure import Erased
from nextpick.model import migrations, store
from nextpick.model.summary import Summary
from nextpick.recipes import Recipe, load_recipe

RELEASED = Path(__file__).parents[1] / "released"
FORMAT_1 = sorted(model.parent for model in RELEASED.glob("format-1/*/model"))
UPDATED = RELEASED / "format-1-updated" / "basket"  # saved in format 2 by an update, with its rankers as they were


@pytest.fixture(params=[*FORMAT_1, UPDATED], ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def written(folder):
    """The model's metadata as its release wrote it, and its log's arrays."""
    manifest = json.loads((folder / "manifest.json").read_text())
    content = folder / manifest["content"]
    metadata = manifest.get("metadata") or json.loads((content / "metadata.json").read_text())
    return metadata, {name: np.load(content / "log" / f"{at}.npy") for at, name in enumerate(metadata["log"])}


def test_every_reader_names_the_command_that_mends_it(stored, capsys):
    folder = str(stored / "model")
    with pytest.raises(OutdatedModel, match=r"format 1.*nextpick migrate"):
        Recommender.load(folder)
    commands = [["info"], ["recipe"], ["serve"], ["update", "--retrain"], ["recommend", "--out", f"{folder}.csv"]]
    for command, *flags in commands:
        with pytest.raises(SystemExit) as ended:
            main([command, folder, *flags])
        assert ended.value.code
        assert f"nextpick migrate {folder}" in capsys.readouterr().err


def test_a_migration_keeps_the_log_and_the_recipe_and_gives_lists(stored):
    metadata, log = written(stored / "model")
    if "towers" in metadata["signals"] and not find_spec("torch"):
        pytest.skip("needs the extra neural")
    assert Recommender.migrate(stored / "model")
    np.testing.assert_equal(written(stored / "model")[1], log)
    model = Recommender.load(stored / "model")
    if "towers" in metadata["signals"]:
        metadata["recipe"]["signals"]["towers"]["least_batch"] = 1
    assert model.recipe == Recipe.model_validate(metadata["recipe"])
    assert model.summary.overall("nextpick") >= Summary(**metadata["summary"]).overall("nextpick") - 0.05
    users = pl.read_csv(stored / "lists.csv")["user"].unique()
    lists = model.recommend(users, comes=True, explain=True)
    assert set(lists["user"]) == set(users)
    assert lists["score"].is_between(0, 1).all()
    assert Recommender.info(stored / "model").id == model.model.id
    assert not Recommender.migrate(stored / "model")


def test_a_migration_keeps_an_erasure(tmp_path):
    stored = Path(shutil.copytree(RELEASED / "format-1" / "purchase", tmp_path / "stored"))
    gone = pl.read_csv(stored / "later.csv")["user"][:1]
    (stored / "model" / "erased.txt").write_text("\n".join(Erased.of(gone).digests))
    Recommender.migrate(stored / "model")
    assert gone[0] not in Recommender.load(stored / "model").update(stored / "later.csv").recommend()["user"]
    assert len(list((stored / "model").glob("content-*"))) == 1


def test_a_recipe_that_was_printed_from_it_loads():
    assert "all_events = true" in (UPDATED / "recipe.toml").read_text()
    assert "habits" in load_recipe(UPDATED / "recipe.toml", "basket").signals


def test_baskets_of_all_events_need_a_migration_only_where_they_differ():
    metadata = store.load(RELEASED / "format-2" / "basket" / "model", lambda _, metadata: metadata)
    metadata["recipe"]["signals"]["habits"]["all_events"] = True
    migrations.check_usable(metadata)
    metadata["schema"]["events"].append("view")
    with pytest.raises(OutdatedModel, match="habits"):
        migrations.check_usable(metadata)
