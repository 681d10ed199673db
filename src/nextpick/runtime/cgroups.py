"""The limits that Linux control groups put on this process, as containers and systemd set them.

A limit on any group above the process's own holds too. psutil reads none of them, and Dask only one level.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


@cache
def cpu_quota() -> int | None:
    """How many cores' worth of time the process may have, rounded up."""
    quotas = []
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, version 1
            with suppress(OSError, ValueError):  # the other version, or "max"
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


@cache
def memory_quota() -> int | None:
    """The bytes above which the process is killed or slowed to a crawl."""
    quotas = []
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                quotas.append(int((group / name).read_text()))
    return min(quotas, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of all above it that are in sight."""
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 names none
            continue
        group = PurePosixPath(path)
        for root, mount in _mounts(controller if controllers else None):
            # A container may see its own group at the top of the mount, under no name or another.
            below = PurePosixPath()
            if group.is_relative_to(root) and ".." not in group.parts:
                below = group.relative_to(root)
            yield from (mount / level for level in (below, *below.parents))


def _mounts(controller: str | None) -> Iterator[tuple[str, Path]]:
    """Which group each mount of a hierarchy starts at, and where it is. With no controller, those of version 2."""
    for line in _lines("mountinfo"):
        place, _, source = line.partition(" - ")
        kind, *_, options = source.split(" ")
        is_version_2 = controller is None and kind == "cgroup2"
        has_controller = kind == "cgroup" and controller in options.split(",")
        if is_version_2 or has_controller:
            root, mount = map(_unescaped, place.split(" ")[3:5])
            yield root, Path(mount)


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _lines(name: str) -> list[str]:
    try:
        return [line for line in (_PROCESS / name).read_text(errors="surrogateescape").split("\n") if line]
    except OSError:
        return []
