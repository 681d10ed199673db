"""Say what is going on: bars on a terminal, a few plain lines in a log file, and only log records in a library."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

logger = logging.getLogger("nextpick")

QUIET_SECONDS = 10.0  # between lines about tracks, and before a track's first

Step = TypeVar("Step")


class _Lines:
    """Progress as log records."""

    def __init__(self) -> None:
        self._last_line = float("-inf")  # shared, so that nested tracks do not multiply the lines

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[], None]]:
        """Yields the function that counts one step."""
        started = monotonic()
        done = 0

        def advance() -> None:
            nonlocal done
            done += 1
            now = monotonic()
            if now - max(started, self._last_line) >= QUIET_SECONDS:
                self._last_line = now
                count = f"{done:,} of {total:,}" if total else f"{done:,}"
                logger.info("%s: %s (%.0f s)", description, count, now - started)

        yield advance

    def print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class _Bars:
    """A bar or spinner for each open task. Between tasks the terminal is left as it was."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._lock = threading.RLock()
        self._progress = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
            redirect_stdout=sys.stdout.isatty(),  # or piped results would land on stderr
        )

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[], None]]:
        with self._lock:
            task = self._progress.add_task("  " * len(self._progress.tasks) + description, total=total)
            self._progress.start()
        try:
            yield lambda: self._progress.advance(task)
        finally:
            with self._lock:
                self._progress.remove_task(task)
                if not self._progress.tasks:
                    self.close()

    def print(self, line: str) -> None:
        self._progress.console.print(line, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


class _DisplayHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
            _display.print(prefix + self.format(record))
        except Exception:  # a closed stderr must not end a long fit
            self.handleError(record)


_display: _Lines | _Bars = _Lines()


def track(iterable: Iterable[Step], description: str, total: int | None = None) -> Iterator[Step]:
    """Yield the steps, counting each as done when the next is asked for.

    Args:
        iterable: The steps.
        description: What the user sees.
        total: How many steps there are, if `iterable` has no length.
    """
    if total is None and isinstance(iterable, Sized):
        total = len(iterable)
    with _display.task(description, total) as advance:
        for step in iterable:
            yield step
            advance()


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Show a piece of work of unknown length under its `description`, and log its seconds if it succeeds."""
    started = monotonic()
    with _display.task(description, None):
        yield
    logger.info("%s (%.1f s)", description, monotonic() - started)


@contextmanager
def show_progress() -> Iterator[None]:
    """Send progress and INFO logs to stderr while the block runs."""
    global _display
    if any(isinstance(handler, _DisplayHandler) for handler in logger.handlers):
        yield
        return
    outer_display = _display
    level = logger.level
    propagate = logger.propagate
    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    _display = _Bars() if on_terminal else _Lines()
    handler = _DisplayHandler()
    logger.addHandler(handler)
    logger.setLevel(min(logging.INFO, level or logging.INFO))
    logger.propagate = False  # a root handler would print each line again
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        _display.close()
        _display = outer_display


def counted(count: int, noun: str) -> str:
    """A `count` with its `noun`, as in "1 user" and "1,200 users"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
