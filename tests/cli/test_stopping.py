"""A command that is stopped leaves nothing behind."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest

from nextpick.io.writing import write_table
from nextpick.model import store
from nextpick.runtime.scratch_files import scratch_folder

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

# Commands that say when they are half done, and then wait.
COMMANDS = """
import signal, sys, time
from pathlib import Path
import polars as pl
from nextpick import cli
from nextpick.runtime import scratch_files
from nextpick.model import store
from nextpick.io.writing import write_table

def wait():
    print("half done", flush=True)
    while True:
        time.sleep(0.01)

def frames():
    yield pl.DataFrame({"user": ["ann"] * 100_000})
    wait()

@cli.app.command()
def lists(out: Path, named: bool = False):
    if named:  # as on a file system that has no files without names
        scratch_files._open_unnamed = lambda folder: None
    write_table(frames(), out)

@cli.app.command()
def save(out: Path):
    store.save(out, lambda content: ((content / "log").write_text("ann"), wait()))

@cli.app.command()
def scratch(parent: Path):
    with scratch_files.scratch_folder(parent, ".nextpick-") as folder:
        (folder / "log").write_text("ann")
        wait()

@cli.app.command()
def disguised():
    try:
        wait()
    except KeyboardInterrupt as error:
        raise SystemError("as Numba reports it") from error

@cli.app.command()
def swallowed():
    class Slow:
        def __del__(self):
            wait()
    Slow()
    while True:
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_IGN if sys.argv[1] == "nohup" else signal.SIG_DFL)
cli.main([word for word in sys.argv[1:] if word != "nohup"])
"""


@contextmanager
def half_done(*arguments):
    command = [sys.executable, "-c", COMMANDS, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "half done\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def stop(process, name):
    number = getattr(signal, name)
    process.send_signal(number)
    assert process.wait(60) == -number
    assert process.stderr.read() == ""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_the_old_lists_and_no_other_file(tmp_path, name):
    (tmp_path / "lists.csv").write_text("old")
    with half_done("lists", tmp_path / "lists.csv", "--named") as process:
        assert len(list(tmp_path.iterdir())) == 2
        stop(process, name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_signal_leaves_no_half_of_a_model(tmp_path):
    with half_done("save", tmp_path) as process:
        stop(process, "SIGTERM")
    assert not list(tmp_path.glob("content-*"))
    store.check_target(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without names")
def test_not_even_a_kill_leaves_a_file(tmp_path):
    with half_done("lists", tmp_path / "lists.parquet") as process:
        stop(process, "SIGKILL")
    assert not list(tmp_path.iterdir())


def test_the_next_writer_removes_a_dead_writers_file_and_not_a_live_ones(tmp_path):
    def files_after_a_write():
        write_table([pl.DataFrame({"user": ["bob"]})], tmp_path / "other.csv")
        return len(list(tmp_path.iterdir()))

    with half_done("lists", tmp_path / "lists.csv", "--named") as process:
        assert files_after_a_write() == 2
        stop(process, "SIGKILL")
    assert files_after_a_write() == 1


def test_the_next_run_removes_a_dead_runs_folder_and_not_a_live_ones(tmp_path):
    def folders_after_a_run():
        with scratch_folder(tmp_path, ".nextpick-"):
            pass
        return len(list(tmp_path.iterdir()))

    with half_done("scratch", tmp_path) as process:
        assert folders_after_a_run() == 1
        stop(process, "SIGKILL")
    assert folders_after_a_run() == 0


@pytest.mark.parametrize("command", ["disguised", "swallowed"])
def test_ctrl_c_ends_it_in_silence_whatever_a_library_makes_of_it(command):
    with half_done(command) as process:
        stop(process, "SIGINT")


def test_a_hangup_is_ignored_under_nohup():
    with half_done("nohup", "disguised") as process:
        process.send_signal(signal.SIGHUP)
        stop(process, "SIGTERM")
