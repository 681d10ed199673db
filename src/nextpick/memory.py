"""How much memory there is, and handing it back."""

import ctypes
import platform
from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """The machine's bytes, or its container's if that has fewer."""
    limit = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such version of cgroups, or "max"
            limit = min(limit, int(Path(path).read_text()))
    return limit


def release_memory() -> None:
    """glibc keeps what each thread frees for that thread, which would add up the peaks of successive stages."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
