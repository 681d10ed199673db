"""How much memory there is, how it is shared out, and handing it back."""

import ctypes
import platform
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import psutil

from nextpick.errors import InputError, NextpickError
from nextpick.runtime.cgroups import memory_quota

LIBRARIES = 350 * 10**6  # bytes that Python, the libraries and the compiled kernels take
_MOST_FOR_LIBRARIES = 0.7  # of a small container, where a small log needs fewer of them
LEAST = 800 * 10**6
_RESIDENT_SHARE = 0.15  # of the rest, for the arrays that stay between stages; further ones go to disk
_WORKING_SHARE = 0.75  # for the work of one stage
_SIZE = re.compile(r"(?i)\s*(\d{1,9}|\d{0,9}\.\d{1,9})\s*([mgt])(i?)b?\s*")


class _Ceiling(NamedTuple):
    """In bytes."""

    size: int
    callers: int | None  # what a calling program held already; None if the ceiling is not watched


_ceiling: ContextVar[_Ceiling | None] = ContextVar("memory_ceiling", default=None)
_elsewhere: ContextVar[int | None] = ContextVar("workers_memory", default=None)


def parse_memory(text: str | None) -> int | None:
    """The bytes in the `text` of --memory, like 4GB or 1.5GiB."""
    if text is None:
        return None
    match = _SIZE.fullmatch(str(text))
    if not match:
        raise InputError(f"--memory is {text!r}. Write it like 4GB or 1500MB.")
    number, prefix, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** (2 + "mgt".index(prefix.lower())))
    if size < LEAST:
        raise InputError(f"--memory is {text}, but nextpick needs {LEAST // 10**6}MB for the smallest log.")
    return size


def in_gigabytes(size: float) -> str:
    """A `size` in bytes, for a message."""
    return f"{size / 1e9:,.1f} GB"


def memory_line(steps: list[str]) -> str:
    """The `steps` that a fit took to stay within its memory, for its summary."""
    return f"Memory of {in_gigabytes(min(memory_limit(), _elsewhere.get() or memory_limit()))}: {'; '.join(steps)}"


@contextmanager
def within_memory(size: int | None, watched: bool = True) -> Iterator[None]:
    """While the block runs, this thread plans for at most `size` bytes. If `watched`, taking more is an error."""
    outer = _ceiling.get()
    if size is None or (outer and outer.size == size):  # or what is held by now would count as a caller's
        yield
        return
    callers = max(0, own_memory() - LIBRARIES) if watched and sys.platform == "linux" else None
    token = _ceiling.set(_Ceiling(size, callers))
    try:
        yield
    finally:
        _ceiling.reset(token)


@contextmanager
def working_elsewhere(size: int | None) -> Iterator[None]:
    """While the block runs, signals and rankers are fitted in other processes, with `size` bytes for each fit."""
    token = _elsewhere.set(size)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def memory_limit() -> int:
    """The machine's bytes, or fewer if --memory, a container, a service manager or `ulimit` allows fewer."""
    ceiling = _ceiling.get()
    limits = [psutil.virtual_memory().total, memory_quota(), ceiling and ceiling.size, *_process_limits()]
    return min(limit for limit in limits if limit is not None)


def resident_memory() -> int:
    """The bytes of long-lived arrays that may stay in memory."""
    return int(_RESIDENT_SHARE * max(0, memory_limit() - LIBRARIES))


def working_memory(held: float = 0) -> int:
    """The bytes that fitting signals or rankers may take at one time, while so many others are `held`."""
    limit = _elsewhere.get() or memory_limit()
    return int(_WORKING_SHARE * max(0, limit - min(LIBRARIES, _MOST_FOR_LIBRARIES * limit) - held))


def limit_for(working: float, held: float = 0) -> float:
    """The least limit that leaves so many `working` bytes, as `working_memory` counts them beside those `held`."""
    return LIBRARIES + held + working / _WORKING_SHARE


class Room:
    """So many bytes, for which pieces of work take turns. One that needs more than all of them runs alone."""

    def __init__(self, size: float) -> None:
        self._size = size
        self._taken: list[float] = []
        self._changed = threading.Condition()

    @contextmanager
    def taking(self, need: float) -> Iterator[None]:
        """Wait until the `need` is free, and hold it while the block runs."""
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or sum(self._taken) + need <= self._size)
            self._taken.append(need)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(need)
                self._changed.notify_all()


def own_memory() -> int:
    """The bytes that this process holds now. On Linux, mapped files do not count."""
    usage = psutil.Process().memory_info()
    return usage.rss - getattr(usage, "shared", 0)


def check_ceiling() -> None:
    """Stop work that has outgrown --memory, as a user's own signal may, before it harms the machine's other work."""
    ceiling = _ceiling.get()
    if ceiling is None or ceiling.callers is None or own_memory() - ceiling.callers <= ceiling.size:
        return
    release_memory()
    if (used := own_memory() - ceiling.callers) > ceiling.size:
        raise NextpickError(
            f"This work has taken {in_gigabytes(used)}, more than was planned and than the "
            f"{in_gigabytes(ceiling.size)} of --memory, so it was stopped. Give it more."
        )


def _process_limits() -> list[int]:
    """`ulimit -v` and `ulimit -d`."""
    if sys.platform == "win32":
        return []
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def release_memory() -> None:
    """glibc keeps what each thread frees for that thread, which would add up the peaks of successive stages."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
