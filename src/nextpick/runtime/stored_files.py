"""Read and write a model's files.

By default its arrays are read into memory, where a copy made over the files, now or later, can do no harm. Work that
is short of memory maps the files instead, and a server maps its `private_copies`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from nextpick.runtime import spill

Stamp = tuple[int, ...]
ArrayReader = Callable[[Path], np.ndarray]

_verified: ContextVar[dict[Path, Stamp]] = ContextVar("verified")
_reader: ContextVar[ArrayReader] = ContextVar("array_reader", default=np.load)


def read_array(path: Path) -> np.ndarray:
    """The array in the .npy file at `path`. It is writable, since kernels are compiled for that type."""
    return _reader.get()(path)


@contextmanager
def reading_arrays_with(reader: ArrayReader) -> Iterator[None]:
    """While the block runs, `read_array` uses this `reader`."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


def mapping_if_need_be(allowed: bool = True) -> AbstractContextManager[None]:
    """While the block runs, `read_array` maps the files that have no room in memory, if that is `allowed`."""
    return reading_arrays_with(spill.loaded if allowed else np.load)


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
