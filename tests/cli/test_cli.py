import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest
from shops import K, lists, name, purchases

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.recipes import recipe_names, recipe_text

RECIPE = """
training = { folds = 2, refit = false }
rankers.main = { kind = "catboost", rounds = 10, learning_rate = 0.4, depth = 3, column_share = 1.0 }

[signals.pairs]
kind = "covisit"
patterns.next = { direction = "forward", distance = 1, take = 8, retrieve = ["last"] }
"""
FIT = f"fit log.csv --task purchase -k {K} --recipe quick.toml"


def run(command: str) -> int:
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    return stopped.value.code


def contents(folder: str) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    purchases().events.write_csv(folder / "log.csv")
    (folder / "quick.toml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run(f"{FIT} --out model") == 0
    return folder


@pytest.fixture(autouse=True)
def workplace(trained, tmp_path, monkeypatch):
    """Each test starts in its own folder, with a log, a recipe and a model."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "here"))


def test_fit_replaces_a_model_and_prints_the_comparison(capsys):
    assert run(f"{FIT} --out model -k 3") == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("map@3", "best sellers", "recency-weighted repeats", "candidates' recall"))
    assert len(Recommender.load("model").recommend(["u0001"])) == 3


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet), ("jsonl", pl.read_ndjson)]
)
def test_recommend_writes_each_format(suffix, read):
    assert run(f"recommend model --out recs.{suffix}") == 0
    recs = read(f"recs.{suffix}")
    assert recs.columns == ["user", "item", "rank", "score"]
    assert lists(recs) == lists(Recommender.load("model").recommend())


def test_recommend_takes_users_and_restrictions():
    Path("for.csv").write_text("user\nu0003\nstranger\n")
    Path("allow.csv").write_text("item\ni01\ni02\ni03\n")
    Path("deny.csv").write_text("item\ni02\n")
    assert run("recommend model --out recs.csv --for for.csv --allow allow.csv --deny deny.csv") == 0
    offered = {user: set(items) for user, items in lists(pl.read_csv("recs.csv")).items()}
    assert offered == {"u0003": {"i01", "i03"}, "stranger": {"i01", "i03"}}


def test_recommend_for_nobody_writes_only_the_header():
    Path("for.csv").write_text("user\n")
    assert run("recommend model --out recs.csv --for for.csv") == 0
    assert Path("recs.csv").read_text().split() == ["user,item,rank,score"]


def test_own_column_names_hold_for_later_histories():
    purchases().events.rename({"user": "who", "item": "what", "time": "when"}).write_csv("log.csv")
    Path("history.csv").write_text(f"who,what,when\nnew,{name(11)},2024-02-24\n")
    assert run(f"{FIT} --out model --user-col who --item-col what --time-col when") == 0
    assert run("recommend model --out recs.csv --history history.csv -k 1") == 0
    assert lists(pl.read_csv("recs.csv")) == {"new": [name(12)]}


def test_score_reads_what_recommend_wrote(capsys):
    assert run("recommend model --out recs.csv") == 0
    pl.read_csv("recs.csv").filter(rank=2).select("user", "item").write_csv("truth.csv")
    assert run("score recs.csv truth.csv --metric map@5") == 0
    assert "map@5 0.5000" in capsys.readouterr().out


def test_recipe_lists_and_prints(capsys):
    assert run("recipe") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == recipe_names()
    assert run("recipe fast") == 0
    assert capsys.readouterr().out == recipe_text("fast")


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_does_not_load_the_engine(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "nextpick", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "Usage" in ran.stdout
    assert "typer" in imported
    assert not imported & {"numba", "polars", "catboost"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit absent.csv --task purchase --out new", "absent.csv"),
        (f"{FIT} --out new --user-col shopper", "shopper"),
        (f"{FIT} --out new --horizon 1y", "horizon"),
        (f"{FIT} --out new --metric luck", "luck"),
        (f"{FIT} --out new --targets cart=much", "cart=much"),
        (f"{FIT} --out log.csv", "is a file"),
        ("recommend model --out recs.xyz", "xyz"),
        ("recommend model --out recs.csv -k 0", "k must be"),
        ("recommend model --out recs.csv --for absent.csv", "absent.csv"),
        ("recipe absent", "absent"),
    ],
)
def test_an_error_names_its_cause_and_leaves_nothing_behind(command, cause, capsys):
    before = contents(".")
    assert run(command) == 1
    message = capsys.readouterr().err
    assert cause in message.partition("Error: ")[2]
    assert "Traceback" not in message
    assert contents(".") == before


def test_out_never_destroys_a_folder_that_is_not_a_model(capsys):
    Path("photos").mkdir()
    Path("photos/cat.jpg").write_bytes(b"purr")
    assert run(f"{FIT} --out photos") == 1
    assert "not a nextpick model" in capsys.readouterr().err
    assert contents("photos") == {Path("photos/cat.jpg"): b"purr"}


@pytest.mark.parametrize("step", ["nextpick.rankers.boosted.Boosted.fit", "nextpick.model.head.Head.write"])
def test_a_failed_fit_leaves_the_old_model_whole(step, monkeypatch):
    def fail(*_):
        raise InputError("This step failed.")

    before = contents("model")
    monkeypatch.setattr(step, fail)
    assert run(f"{FIT} --out model -k 3") == 1
    assert contents("model") == before
    assert len(Recommender.load("model").recommend(["u0001"])) == K


def test_the_model_folder_has_no_pickle():
    files = contents("model")
    assert any(path.suffix == ".npy" for path in files)
    for path, data in files.items():
        assert not data.startswith(b"\x80"), path
        assert not zipfile.is_zipfile(path), path
        assert path.suffix != ".npy" or b"'|O'" not in data[:128], path
