"""Clocks for functions and for commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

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


def measured(*command: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a command."""
    started, child = time.perf_counter(), subprocess.Popen(list(map(str, command)), stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Failed: {child.args}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def nextpick(*arguments: object) -> tuple[float, float]:
    return measured(sys.executable, "-m", "nextpick", *arguments)
