import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextpick.errors import ModelError
from nextpick.model import manifests, store


def writer(label):
    def write(content):
        (content / "parts").mkdir()
        (content / "a.txt").write_text(label)
        (content / "parts" / "b.txt").write_text(label)
        return {"label": label}

    return write


def read(content, metadata):
    assert (content / "a.txt").read_text() == (content / "parts" / "b.txt").read_text() == metadata["label"]
    return metadata["label"]


def contents(folder):
    return list(folder.glob("content-*"))


def edit_manifest(folder, reseal=False, **changes):
    manifest = json.loads((folder / "manifest.json").read_text()) | changes
    if reseal:
        manifest["checksum"] = manifests.checksum_of(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def model(tmp_path):
    store.save(tmp_path / "models" / "shop", writer("old"))
    return tmp_path / "models" / "shop"


def both(folder):
    return store.load(folder, read), store.load(folder, read, previous=True)


def test_a_save_keeps_the_model_before_it_and_no_other(model):
    assert store.load(model, read) == "old"
    store.save(str(model), writer("new"))
    assert both(str(model)) == ("new", "old")
    store.save(model, writer("newer"))
    assert both(model) == ("newer", "new")
    assert len(contents(model)) == 2


@pytest.mark.parametrize(
    ("label", "place", "expected"),
    [("new", "next", ("new", "old")), ("x", "current", ("x", "old")), ("x", "previous", ("new", "x"))],
)
def test_a_save_may_leave_the_other_model_in_its_place(model, label, place, expected):
    store.save(model, writer("new"))
    store.save(model, writer(label), place=place)
    assert both(model) == expected
    assert len(contents(model)) == 2


def test_metadata_comes_back_as_json(tmp_path):
    store.save(tmp_path, lambda _: {"sizes": {10: (1, 2), 9: 0.1}, "name": "Coruña"}, {"versions": {"a": 2}})
    metadata = store.load(tmp_path, lambda _, metadata: metadata)
    assert metadata.pop("manifest")["versions"] == {"a": 2}
    assert metadata == {"sizes": {"10": [1, 2], "9": 0.1}, "name": "Coruña"}


def test_users_files_are_kept(model):
    notes = [model / "notes.txt", model / "content-ideas" / "a.txt", contents(model)[0] / "parts" / "mine.txt"]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.write_text("mine")
    store.save(model, writer("new"))
    store.save(model, writer("newer"))
    assert all(note.read_text() == "mine" for note in notes)
    assert len(list(model.rglob("b.txt"))) == 2


@pytest.mark.parametrize(("name", "text"), [("notes.txt", "mine"), ("manifest.json", "{}"), ("manifest.json", "mine")])
def test_refuses_what_is_not_a_model(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for target, reason in [(tmp_path, "not empty"), (tmp_path / name, "a file"), (tmp_path / name / "in", "a file")]:
        with pytest.raises(ModelError, match=reason):
            store.save(target, writer("new"))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, text)]


def test_checking_creates_nothing(tmp_path):
    store.check_target(tmp_path)
    store.check_target(tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())


def test_a_read_only_model_loads_but_is_no_target(model):
    (model / ".nextpick.lock").unlink(missing_ok=True)
    before = sorted(model.rglob("*"))
    model.chmod(0o555)
    try:
        assert store.load(model, read) == "old"
        assert sorted(model.rglob("*")) == before
        if not os.access(model, os.W_OK):  # root may write anywhere
            with pytest.raises(ModelError, match="Cannot save"):
                store.check_target(model)
    finally:
        model.chmod(0o755)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), ModelError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
@pytest.mark.parametrize("while_syncing", [False, True])
def test_a_failed_save_leaves_the_old_model(model, monkeypatch, failure, raised, while_syncing):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        store.save(model, writer("new") if while_syncing else fail)
    assert store.load(model, read) == "old"
    assert len(contents(model)) == 1


# Forks a save for each number it is sent, and kills it just before its file operation of that number.
KILLED_SAVES = """
import itertools, os, signal, sys
from nextpick.model import manifests, store

def write(content):
    (content / "parts").mkdir()
    (content / "a.txt").write_text("new")
    (content / "parts" / "b.txt").write_text("new")
    return {"label": "new"}

for line in sys.stdin:
    if not (child := os.fork()):
        operations = itertools.count()
        def kill_in_turn(event, _):
            if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and next(operations) == int(line):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill_in_turn)
        store.save(sys.argv[1], write)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("before", [None, "old"])
def test_a_kill_at_any_step_leaves_a_whole_model(tmp_path, before):
    folder, outcomes = tmp_path / "model", []
    command = [sys.executable, "-c", KILLED_SAVES, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as saves:
        for step in itertools.count():
            if before:
                store.save(folder, writer(before))
            print(step, file=saves.stdin, flush=True)
            if (status := int(saves.stdout.readline())) == 0:
                break
            assert status == -signal.SIGKILL
            outcomes.append(store.load(folder, read) if (folder / "manifest.json").exists() else None)
            store.save(folder, writer("next"))
            assert store.load(folder, read) == "next"
            assert len(contents(folder)) == 1 + bool(outcomes[-1])
            shutil.rmtree(folder)
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [before, "new"]


def test_writers_take_turns_while_a_reader_reads(model):
    together = threading.Barrier(2)

    def save_often(label):
        together.wait()
        for _ in range(10):
            store.save(model, writer(label))

    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(save_often, label) for label in ("one", "two")]
        while not all(save.done() for save in saves):
            assert store.load(model, read) in ("old", "one", "two")
        assert [save.result() for save in saves] == [None, None]
    assert len(contents(model)) == 2


@pytest.mark.parametrize("notices", [True, False])
def test_a_load_overtaken_by_a_save_starts_again(model, notices):
    def read_slowly(content, metadata):
        if metadata["label"] == "old":
            store.save(model, writer("new"), place="current")
        return read(content, metadata) if notices or (content / "a.txt").exists() else "half a model"

    assert store.load(model, read_slowly) == "new"


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda model: (model / "manifest.json").unlink(), "no manifest.json"),
        (lambda model: (model / "manifest.json").write_text('{"form'), "not a JSON object"),
        (lambda model: (contents(model)[0] / "a.txt").unlink(), "a.txt is missing"),
        (lambda model: (contents(model)[0] / "parts" / "b.txt").write_text("odd"), "parts/b.txt .* checksum"),
        (lambda model: edit_manifest(model, cutoff=1), "has changed"),
        (lambda model: edit_manifest(model, format_version=store.FORMAT_VERSION + 1), "newer"),
        (lambda model: edit_manifest(model, reseal=True, content=".."), "outside"),
        (lambda model: edit_manifest(model, reseal=True, previous=".."), "outside"),
        (lambda model: edit_manifest(model, reseal=True, files={"../../other.txt": {}}), "outside"),
    ],
)
def test_damage_is_named_and_can_be_saved_over(model, damage, reason):
    damage(model)
    with pytest.raises(ModelError, match=reason):
        store.load(model, read)
    store.save(model, writer("new"))
    assert store.load(model, read) == "new"
    assert len(contents(model)) == 1 + store.has_previous(model)
