"""Read a model's files so that a copy made over them, now or later, can do no harm.

Mapping the files is cheaper. But `cp` and `scp` truncate a file in place, and a process that then touches its
mapping is killed. So a server copies all arrays into memory, and other work maps only those that have no room there.
Where Python can seal a file with no name, a server's workers share their copy in one, which the others open through
/proc, and which the kernel frees when the last of them lets go.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

import numpy as np
import psutil

from nextpick.runtime import spill

Stamp = tuple[int, ...]

_WORTH_SHARING = 2**16  # bytes
_verified: ContextVar[dict[Path, Stamp]] = ContextVar("verified")
_may_map: ContextVar[bool] = ContextVar("may_map", default=False)
_sharing = False


def share_with_siblings() -> None:
    """From now on, keep one copy of each array between this process and the other children of its parent."""
    global _sharing
    _sharing = _can_seal()


def _can_seal() -> bool:
    """A Python that was built for older systems, as conda's is, lacks these even on Linux."""
    return hasattr(os, "memfd_create") and hasattr(import_module("fcntl"), "F_SEAL_WRITE")


def read_array(path: Path) -> np.ndarray:
    """The array in the .npy file at `path`. It is writable, since kernels are compiled for that type."""
    if _sharing and path.stat().st_size >= _WORTH_SHARING:
        with suppress(OSError, psutil.Error):  # a sandbox may forbid any of the steps
            return _read_shared(path)
    return spill.loaded(path) if _may_map.get() else np.load(path)


@contextmanager
def mapping_if_need_be(allowed: bool = True) -> Iterator[None]:
    """While the block runs, `read_array` maps the files that have no room in memory, if that is `allowed`."""
    token = _may_map.set(allowed)
    try:
        yield
    finally:
        _may_map.reset(token)


def write_array(path: Path, array: np.ndarray) -> None:
    """Save the `array` at `path`. One that is mapped from a model's file gets a link to that, which costs nothing."""
    location = spill.location_of(array)
    if location is not None and location.path.suffix == ".npy":
        with suppress(OSError):  # the file is gone, or on another file system
            stored = np.load(location.path, mmap_mode="r")
            if (stored.offset, stored.shape, stored.dtype) == location[1:]:
                os.link(location.path, path)
                return
    np.save(path, array, allow_pickle=False)


@contextmanager
def verified(stamps: dict[Path, Stamp]) -> Iterator[None]:
    """While the block runs, `read_bytes` refuses any file in `stamps` that no longer has its stamp."""
    token = _verified.set(stamps)
    try:
        yield
    finally:
        _verified.reset(token)


def read_bytes(path: Path) -> bytes:
    """The content of the file at `path`, for a library that would crash on half of it."""
    content = path.read_bytes()
    expected = _verified.get({}).get(path)
    if expected is not None and file_stamp(path.stat()) != expected:
        raise OSError(f"{path.name} was written while it was read")
    return content


def file_stamp(status: os.stat_result) -> Stamp:
    """The part of a file's `status` that changes whenever it is written or replaced."""
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _read_shared(path: Path) -> np.ndarray:
    import fcntl

    with path.open("rb") as source:
        with suppress(OSError):  # without turns, two workers may each make a copy
            fcntl.flock(source, fcntl.LOCK_EX)
        stamp = file_stamp(os.fstat(source.fileno()))
        name = f"nextpick-{hashlib.sha256(repr(stamp).encode()).hexdigest()[:32]}"
        with _copy_of_a_sibling(name) or _sealed_copy(source, name) as copy:
            # The mapping keeps a descriptor of its own, which is what siblings find.
            return np.asarray(np.load(f"/proc/self/fd/{copy.fileno()}", mmap_mode="c"))


def _copy_of_a_sibling(name: str) -> BinaryIO | None:
    import fcntl

    wanted = f"/memfd:{name} (deleted)"
    for sibling in psutil.Process(os.getppid()).children():
        for link in Path(f"/proc/{sibling.pid}/fd").glob("*"):
            with suppress(OSError):  # closed meanwhile
                if str(link.readlink()) != wanted:
                    continue
                copy = link.open("rb")
                opened = Path(f"/proc/self/fd/{copy.fileno()}").readlink()
                if str(opened) == wanted and fcntl.fcntl(copy, fcntl.F_GET_SEALS) & _seals() == _seals():
                    return copy
                copy.close()
    return None


def _sealed_copy(source: BinaryIO, name: str) -> BinaryIO:
    import fcntl

    copy = os.fdopen(os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "w+b")
    shutil.copyfileobj(source, copy, 1 << 20)
    copy.flush()
    fcntl.fcntl(copy, fcntl.F_ADD_SEALS, _seals())
    return copy


def _seals() -> int:
    import fcntl

    return fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
