"""Erasure holds until it is lifted, and the folder does not hold the id."""

import shutil

import polars as pl
import pytest
from shops import fit_purchases, purchases

from nextpick import InputError, ModelError, Recommender
from nextpick.cli import main

SHOP = purchases()
GONE = "u0002"  # the users table has this one too


@pytest.fixture
def folder(tmp_path):
    fit_purchases(SHOP.events, users=SHOP.users).save(tmp_path / "model")
    return tmp_path / "model"


def run(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


def erase(folder):
    Recommender.load(folder).update(forget=[GONE]).save(folder)


def holds(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    texts = [pl.read_parquet(f).write_csv().encode() if f.suffix == ".parquet" else f.read_bytes() for f in files]
    return any(GONE.encode() in text for text in texts)


def test_it_outlasts_an_overlapping_update(folder, caplog):
    caplog.set_level("INFO", "nextpick")
    erase(folder)
    Recommender.load(folder).update(SHOP.events, users=SHOP.users).save(folder)
    assert not holds(folder)
    assert "8 left out: of erased users" in caplog.text


def test_it_outlasts_a_fit_to_the_same_folder(folder, tmp_path, capsys):
    erase(folder)
    SHOP.events.write_csv(tmp_path / "log.csv")
    run("fit", tmp_path / "log.csv", "--task", "purchase", "--preset", "fast", "--out", folder)
    assert not holds(folder)
    assert "8 left out: of erased users" in capsys.readouterr().err


def test_it_outlasts_a_model_that_was_loaded_or_fitted_elsewhere(folder, tmp_path):
    earlier = Recommender.load(folder)
    of_a_copy = Recommender.load(shutil.copytree(folder, tmp_path / "copy"))
    erase(folder)
    with pytest.raises(ModelError, match="has changed since"):
        earlier.save(folder)
    for model in (of_a_copy, fit_purchases(SHOP.events)):
        model.save(folder)
        assert not holds(folder)
        assert GONE not in model.recommend()["user"]


def test_it_goes_with_the_model_to_another_folder_and_another_fit(folder, tmp_path):
    erase(folder)
    Recommender.load(folder).save(tmp_path / "copy")
    assert GONE not in Recommender.load(tmp_path / "copy").fit(SHOP.events).recommend()["user"]


def test_fit_can_forget_and_a_user_can_be_erased_before_they_are_seen(tmp_path):
    without = SHOP.events.filter(pl.col("user") != GONE)
    for events in (SHOP.events, without):
        model = Recommender("purchase", preset="fast").fit(events, forget=[GONE])
        assert model.account.kept == len(without)
        assert GONE not in model.update(SHOP.events).recommend()["user"]


def test_it_is_lifted_only_by_name(folder, tmp_path):
    erase(folder)
    (tmp_path / "back.csv").write_text(f"user\n{GONE}\n")
    run("update", folder, "--readmit", tmp_path / "back.csv")
    assert not holds(folder)
    Recommender.load(folder).update(SHOP.events).save(folder)
    assert holds(folder)


def test_a_misspelt_id_is_not_passed_over(folder):
    with pytest.raises(InputError, match="'U0002', which the log has only as 'u0002'"):
        Recommender.load(folder).update(forget=[GONE.upper()])


def test_a_damaged_record_is_not_taken_for_an_empty_one(folder):
    erase(folder)
    (folder / "erased.txt").write_text("?")
    with pytest.raises(ModelError, match="record of erased users, is damaged"):
        fit_purchases(SHOP.events).save(folder)


def test_it_holds_in_another_spelling_unless_that_is_another_user():
    padded = SHOP.events.with_columns(pl.col("user").str.slice(1))
    model = fit_purchases(padded).update(forget=["0002"])
    assert 2 not in model.fit(padded.cast({"user": int})).recommend()["user"]
    both = pl.concat([SHOP.events, SHOP.events.filter(user=GONE).with_columns(user=pl.lit(GONE.upper()))])
    model = Recommender("purchase", preset="fast").fit(both, forget=[GONE]).update(both, forget=[GONE, "u0003"])
    assert {GONE, GONE.upper(), "u0003"} & set(model.recommend()["user"]) == {GONE.upper()}


def test_a_readmission_outlasts_a_fit(folder):
    erase(folder)
    Recommender.load(folder).update(readmit=[GONE]).fit(SHOP.events, replacing=folder).save(folder)
    assert holds(folder)
