"""`info` says what a saved model relies on."""

import json
from pathlib import Path

import pytest
from shops import purchases, quick

from nextpick import Recommender
from nextpick.cli import main
from nextpick.model.model import Model
from nextpick.signals.covisit.signal import Covisit


def printed(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["info", *map(str, arguments)])
    return capsys.readouterr().out


def test_the_shares_are_the_served_rankers_and_no_model_is_loaded(tmp_path, capsys, monkeypatch):
    model = purchases().fit(quick(training={"folds": 2, "refit": True}))
    model.save(tmp_path)
    (head,) = model.model.heads.values()
    of_pairs = sum(share for feature, share in head.importance().items() if feature.startswith("pairs."))
    monkeypatch.delattr(Model, "load")

    families = Recommender.info(tmp_path).families
    assert families[Covisit.family] == pytest.approx(of_pairs) != 0
    assert sum(families.values()) == pytest.approx(1)
    assert list(families.values()) == sorted(families.values(), reverse=True)
    assert json.loads(printed(capsys, tmp_path, "--json"))["families"] == families
    assert f"{Covisit.family} {of_pairs:.1%}" in " ".join(printed(capsys, tmp_path).split())


def test_rules_alone_and_an_older_folder_show_none(tmp_path, capsys):
    purchases().fit(quick(rankers={})).save(tmp_path)
    for folder in (tmp_path, Path(__file__).parents[1] / "released/format-2/purchase/model"):
        assert Recommender.info(folder).families == {}
        assert "Relies on" not in printed(capsys, folder)
