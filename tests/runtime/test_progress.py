import io
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from nextpick.runtime import progress
from nextpick.runtime.progress import logger, show_progress, stage, track

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "monotonic", lambda: clock.seconds)
    return clock


class Terminal(io.StringIO):
    def isatty(self):
        return True


def attach_terminal(monkeypatch):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_a_library_only_logs(caplog, capsys, clock):
    with caplog.at_level(logging.INFO, "nextpick"), stage("Reading 100%"):
        assert list(track("abc", "Letters", 3)) == ["a", "b", "c"]
    assert caplog.messages == ["Reading 100% (0.0 s)"]
    assert capsys.readouterr() == ("", "")


def test_a_log_file_gets_few_plain_lines(capsys, clock):
    with show_progress(), show_progress(), stage("Fitting"):
        for _ in track(range(6), "Folds"):
            for _ in track(range(4), "Shards", 4):
                clock.seconds += 1
        logger.warning("Few [b]events")
        logger.debug("Detail")
    lines = ["Folds: 3 of 6 (12 s)", "Folds: 6 of 6 (24 s)", "Warning: Few [b]events", "Fitting (24.0 s)"]
    assert capsys.readouterr() == ("", "\n".join(lines) + "\n")


def test_nested_tracks_share_the_quiet_time(capsys, clock):
    with show_progress():
        for _ in track(range(2), "Folds"):
            for _ in track(iter(range(10)), "Shards"):
                clock.seconds += 1
    assert capsys.readouterr().err.splitlines() == ["Shards: 10 (10 s)"] * 2


def test_a_failed_stage_is_not_reported_and_logging_is_restored(capsys):
    before = (logger.level, logger.propagate, list(logger.handlers))
    with pytest.raises(KeyError), show_progress(), stage("Fitting"):
        raise KeyError
    assert capsys.readouterr().err == ""
    assert (logger.level, logger.propagate, logger.handlers) == before


def test_a_terminal_shows_text_as_it_is(monkeypatch, capsys):
    terminal = attach_terminal(monkeypatch)
    with show_progress(), stage("Reading [/red] {0}.csv"):
        for _ in track(range(2), "[bold]Shards"):
            logger.info("Item [/x] :smile:")
            print("result")
    assert all(text in terminal.getvalue() for text in ("Reading [/red] {0}.csv", "[bold]Shards", "Item [/x] :smile:"))
    assert capsys.readouterr().out == "result\n" * 2


def test_an_abandoned_track_gives_the_terminal_back(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with show_progress():
        steps = track(range(5), "Shards")
        next(steps)
    assert 0 <= terminal.getvalue().rfind(HIDE_CURSOR) < terminal.getvalue().rfind(SHOW_CURSOR)
    assert sys.stderr is terminal
    steps.close()


def test_rich_is_not_imported_without_a_terminal():
    code = "import sys, nextpick.runtime.progress as p\n"
    code += "with p.show_progress(), p.stage('x'): assert 'rich' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
