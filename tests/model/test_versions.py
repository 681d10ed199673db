"""A stored model whose parts have changed is refused until it is migrated."""

import json

import pytest
from polars.testing import assert_frame_equal
from shops import purchases

from nextpick import OutdatedModel, Recommender
from nextpick.cli import main
from nextpick.rankers import Scorer
from nextpick.signals import history
from nextpick.signals.history import History
from nextpick.signals.rules import Rules


@pytest.fixture
def folder(tmp_path):
    purchases().fit(seed=3).save(tmp_path / "my model")
    return tmp_path / "my model"


def versions(folder):
    return json.loads((folder / "manifest.json").read_text())["versions"]


def test_the_manifest_has_each_parts_version(folder):
    assert versions(folder)["signals"] == {"rules": 1, "history": 1, "covisit": 1, "activity": 1, "visits": 1}
    assert versions(folder)["rankers"]["catboost"] == 1


@pytest.mark.parametrize("part", [History, Rules, Scorer.kinds["catboost"]])
def test_another_version_is_refused_with_the_command_that_mends_it(folder, part, monkeypatch):
    monkeypatch.setattr(part, "version", 2)
    with pytest.raises(OutdatedModel, match=r"version 1, and the installed one has 2.*nextpick migrate '.*my model'"):
        Recommender.load(folder)
    assert Recommender.migrate(folder)
    assert len(Recommender.load(folder).recommend())


def test_a_renamed_feature_is_refused_and_migrated(folder, monkeypatch):
    monkeypatch.setattr(history, "_BY_STEPS", tuple(f"new_{name}" for name in history._BY_STEPS))
    monkeypatch.setattr(history, "_BY_TIME", tuple(f"new_{name}" for name in history._BY_TIME))
    with pytest.raises(OutdatedModel, match=r"read the feature 'history\."):
        Recommender.load(folder)
    assert Recommender.migrate(folder)
    assert any(name.startswith("history.new_") for name in Recommender.load(folder).model.features)


def test_a_migration_gives_the_model_of_a_new_fit(shop, fitted, tmp_path, monkeypatch):
    fitted.save(tmp_path / "model")
    monkeypatch.setattr(History, "version", 2)
    with pytest.raises(SystemExit, match="0"):
        main(["migrate", str(tmp_path / "model")])
    migrated = Recommender.load(tmp_path / "model")
    assert versions(tmp_path / "model")["signals"]["history"] == 2
    assert_frame_equal(migrated.recommend(), fitted.recommend())
    assert migrated.account == fitted.account


def test_a_migration_keeps_users_erased(folder, monkeypatch):
    Recommender.load(folder).update(forget=["u0001"]).save(folder)
    monkeypatch.setattr(History, "version", 2)
    Recommender.migrate(folder)
    assert "u0001" not in Recommender.load(folder).update(purchases().events).recommend()["user"]


def test_a_current_model_is_left_as_it_is(folder):
    before = (folder / "manifest.json").read_bytes()
    assert not Recommender.migrate(folder)
    assert (folder / "manifest.json").read_bytes() == before
