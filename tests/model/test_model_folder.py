"""What a saved model gives away, and what may be done to its folder while it is in use."""

import json
import os
import shutil
import stat
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest
from shops import K, purchases, quick

from nextpick import ModelError, Recommender
from nextpick.model import store
from nextpick.model.cache_folder import cache_of
from nextpick.signals import cache

RELEASED = Path(__file__).parents[1] / "released" / "format-2"


@pytest.fixture(scope="module")
def model():
    return purchases().fit()


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_the_manifest_holds_nothing_from_the_data(tmp_path):
    shop = purchases()
    events = shop.events.with_columns(event=pl.lit("secret_event"))
    items = shop.items.with_columns(secret_column=pl.lit("secret_label"))
    Recommender("purchase", k=K, recipe=quick(), targets={"secret_event": 1}).fit(events, items).save(tmp_path)
    manifest = manifest_of(tmp_path)
    assert "secret" not in json.dumps(manifest)
    assert set(manifest) == {
        *("format", "format_version", "nextpick_version", "saved", "versions"),
        *("task", "cutoff", "journals", "content", "files", "checksum"),
    }
    assert manifest["task"] == "purchase"
    assert manifest["nextpick_version"] == version("nextpick")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_a_folder_made_beforehand_is_closed_to_others(tmp_path, monkeypatch, usual_umask):
    monkeypatch.setattr(cache, "WORTH_KEEPING", 0)
    folder = tmp_path / "model"
    folder.mkdir(0o755)
    with cache.reusing_signals(cache_of(folder)):
        purchases().fit().save(folder)
    assert any(cache_of(folder).rglob("state.npz")) and not any(folder.rglob("state.npz"))
    for entry in tmp_path.rglob("*"):
        assert stat.S_IMODE(entry.stat().st_mode) == (0o750 if entry.is_dir() else 0o640), entry


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_a_report_is_closed_to_others_also_where_an_older_one_was_open(tmp_path, usual_umask):
    report = Recommender("purchase", k=K, recipe=quick()).evaluate(purchases().events, folds=1)
    page = report.save(tmp_path / "report")
    page.chmod(0o644)
    report.save(tmp_path / "report")
    modes = {entry.name: stat.S_IMODE(entry.stat().st_mode) for entry in tmp_path.rglob("*")}
    assert modes == {"report": 0o750, "report.html": 0o640, "metrics.json": 0o640}


def test_a_tilde_is_the_home_folder(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "WORTH_KEEPING", 0)
    with cache.reusing_signals(cache_of("~/model")):
        purchases().fit().save("~/model")
    with store.locked("~/model"):
        Recommender.load("~/model").update(forget=model.model.data.users.values[:1]).save("~/model")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]
    with pytest.raises(ModelError, match="not empty"):
        store.check_target("~")


def test_old_files_that_outlast_an_erasure_are_an_error(model, tmp_path, monkeypatch):
    def in_use(path, missing_ok=False):
        raise PermissionError("The process cannot access the file")

    model.save(tmp_path)
    old = manifest_of(tmp_path)["content"]
    user = model.model.data.users.values[:1]
    with monkeypatch.context() as windows:
        windows.setattr(Path, "unlink", in_use)
        model.save(tmp_path)  # nobody is forgotten, so the next save may see to it
        with pytest.raises(ModelError, match=f"still in .*{old}"):
            Recommender.load(tmp_path).update(forget=user).save(tmp_path)
    assert user[0] not in Recommender.load(tmp_path).model.data.users.values


def test_a_loaded_model_outlives_its_files(model, tmp_path):
    model.save(tmp_path)
    script = """
import sys, pathlib, nextpick
model = nextpick.Recommender.load(sys.argv[1])
for file in pathlib.Path(sys.argv[1]).rglob("*.*"):
    file.write_bytes(b"")
print(model.recommend().write_csv(), end="")
"""
    printed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert printed.stdout == model.recommend().write_csv()


@pytest.mark.parametrize("copy_ends", [True, False])
def test_a_file_that_is_overwritten_after_its_check_is_not_trusted(tmp_path, copy_ends):
    def write(content):
        (content / "a.txt").write_text("whole")
        return {}

    reads = []

    def read(content, metadata):
        file = content / "a.txt"
        if not reads:
            file.write_text("wh")
        reads.append(file.read_text())
        if copy_ends and len(reads) == 1:
            file.write_text("whole")
            os.utime(file, (0, 0))  # for clocks too coarse to tell
        return reads[-1]

    store.save(tmp_path, write)
    if copy_ends:
        assert store.load(tmp_path, read) == "whole"
    else:
        with pytest.raises(ModelError, match="checksum"):
            store.load(tmp_path, read)


@pytest.mark.parametrize(("pattern", "share"), [("ranker-0-0.txt", 0.5), ("*.ubj", 0), ("*.cbm", 0.7)])
def test_half_a_booster_never_reaches_its_library(tmp_path, monkeypatch, pattern, share):
    def verify_and_cut(*arguments):
        verify(*arguments)
        os.truncate(file, int(file.stat().st_size * share))

    folder = Path(shutil.copytree(RELEASED / "basket" / "model", tmp_path / "model"))
    file = next(folder.rglob(pattern))
    verify = store.verify
    monkeypatch.setattr(store, "verify", verify_and_cut)
    with pytest.raises(ModelError, match="checksum"):
        Recommender.load(folder)


def test_a_saved_model_answers_with_reasons_without_catboost(model, tmp_path):
    model.save(tmp_path)
    script = (
        "import sys; sys.modules['catboost'] = None; from nextpick import Recommender\n"
        "model = Recommender.load(sys.argv[1]); print(len(model.recommend(['u0001'], explain=True)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == str(K)
