"""How much memory there is, and handing it back."""

import ctypes
import platform
import sys

import psutil

from nextpick.runtime.cgroups import memory_quota


def memory_limit() -> int:
    """The machine's bytes, or fewer if a container, a service manager or `ulimit` allows fewer."""
    limits = [psutil.virtual_memory().total, memory_quota(), *_process_limits()]
    return min(limit for limit in limits if limit is not None)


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
