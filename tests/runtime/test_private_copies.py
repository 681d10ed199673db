"""A server's copy of a model takes little memory, outlasts a copy over the model, and leaves nothing behind."""

import sys

import numpy as np
import pytest
from servers import wait_until
from shops import purchases

from nextpick.runtime import private_copies as copies
from nextpick.runtime import spill
from nextpick.runtime.stored_files import read_array
from nextpick.serve.watcher import ModelSource

VALUES = np.arange(400_000, dtype=np.int32).reshape(-1, 4)


@pytest.fixture
def file(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr(spill, "resident_memory", lambda: 0)
    np.save(tmp_path / "array.npy", VALUES)
    return tmp_path / "array.npy"


def read(file, shared=None):
    with copies.private_copies(shared):
        return read_array(file)


def test_an_array_with_no_room_is_mapped_from_a_copy(file):
    array = read(file)
    file.write_bytes(b"")
    assert np.array_equal(array, VALUES)
    assert array.flags.writeable and not array.flags.owndata


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file keeps its name there")
def test_workers_map_one_copy_which_then_loses_its_name(file, monkeypatch):
    shared = spill.scratch_place()
    first = read(file, shared)
    monkeypatch.setattr(copies, "_SHARED_SECONDS", 0)
    second = read(file, shared)
    assert spill.location_of(first).path == spill.location_of(second).path != file
    wait_until(lambda: not any(shared.glob("*.copy")))
    file.write_bytes(b"")
    assert np.array_equal(first, VALUES) and np.array_equal(second, VALUES)


def test_a_file_that_was_written_again_gets_a_new_copy(file):
    read(file, spill.scratch_place())
    np.save(file, VALUES[1:])
    assert np.array_equal(read(file, spill.scratch_place()), VALUES[1:])


@pytest.mark.parametrize("is_shared", [False, True])
def test_with_no_place_for_a_copy_it_stays_in_memory(file, monkeypatch, is_shared):
    monkeypatch.setenv("TMPDIR", str(file / "nowhere"))
    assert np.array_equal(read(file, file / "nowhere" if is_shared else None), VALUES)


def test_a_servers_memory_decides_what_is_mapped(tmp_path, monkeypatch):
    purchases().fit().save(tmp_path)
    monkeypatch.setattr(spill, "SMALL", 2000)
    monkeypatch.setattr("nextpick.runtime.memory.LIBRARIES", 800 * 10**6)
    roomy, cramped = (ModelSource(model=tmp_path, memory=memory).load().data.log for memory in (None, "800MB"))
    assert roomy.time.flags.owndata and not cramped.time.flags.owndata
    assert np.array_equal(roomy.time, cramped.time)
