"""Clocks for functions and for commands."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psutil

Result = TypeVar("Result")
Row = dict[str, float]


def timed(work: Callable[[], Result], runs: int = 1) -> tuple[Result, float]:
    """The best of several runs, so that compiling is left out."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return result, min(seconds)


def measured(*command: object, environment: dict[str, str] | None = None) -> tuple[float, float]:
    """The seconds of a command, and the peak gigabytes of its own memory, which mapped files are not."""
    started = time.perf_counter()
    child = psutil.Popen(list(map(str, command)), stdout=sys.stderr, env=environment)
    peak = 0
    while child.poll() is None:
        with suppress(psutil.Error):
            usage = child.memory_info()
            peak = max(peak, usage.rss - getattr(usage, "shared", 0))
        time.sleep(0.02)
    if child.returncode:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - started, peak / 1e9


def nextpick(*arguments: object) -> tuple[float, float]:
    return measured(sys.executable, "-m", "nextpick", *arguments)
