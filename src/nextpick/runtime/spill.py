"""Large arrays that lie in memory while there is room, and otherwise in files that are mapped.

Callers get a plain array either way, so no result depends on where it lies. A scratch file has no name, and is gone
when its array or its process is. On a cluster it has a name in the shared folder, so that other processes can map it.
"""

import math
import mmap
import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nextpick.errors import InputError
from nextpick.runtime.memory import in_gigabytes, resident_memory
from nextpick.runtime.scratch_files import scratch_folder, sweep

SMALL = 2**19  # bytes that are not worth a file
_ON_DISK = Path("/var/tmp")  # /tmp is often in memory
FOLDER_PREFIX = "nextpick-scratch-"
_OPEN_FILES = 10_000
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, without which no private mapping may exceed the memory
_shared: ContextVar[Path | None] = ContextVar("shared_scratch", default=None)
_resident: dict[int, int] = {}  # bytes, by the array's id
_mappings: "weakref.WeakSet[_Mapping]" = weakref.WeakSet()
_lock = threading.Lock()


class _Mapping(mmap.mmap):
    """A whole file."""

    path: Path | None = None
    removal: Any = None  # of a named file that this process made
    is_taken_over = False


class FileRegion(NamedTuple):
    """Where an array lies in a file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def mapped(self) -> np.ndarray:
        """The array. It is marked writable, as kernels are compiled for that type, but what is written may be lost."""
        return np.ndarray(self.shape, self.dtype, _private_mapping(self.path), self.offset)


@contextmanager
def sharing_scratch(folder: Path) -> Iterator[None]:
    """While the block runs, this thread keeps every large array in a named file in the `folder`."""
    token = _shared.set(folder)
    try:
        yield
    finally:
        _shared.reset(token)


def scratch_place() -> Path:
    """The folder for scratch files: a cluster's shared one, or TMPDIR, or the system's."""
    if shared := _shared.get():
        return shared
    if named := os.environ.get("TMPDIR"):
        return Path(named)
    with suppress(OSError):  # where nothing can be written, the first scratch file says so
        return _ON_DISK if os.access(_ON_DISK, os.W_OK) else Path(tempfile.gettempdir())
    return _ON_DISK


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder in the `scratch_place`, for files that need names. It goes when the block ends."""
    with ExitStack() as stack:
        with _saying_where():
            folder = stack.enter_context(scratch_folder(scratch_place().resolve(), FOLDER_PREFIX))
        yield folder


def remove_abandoned() -> None:
    """Remove each `private_folder` that a killed process left."""
    sweep(scratch_place(), FOLDER_PREFIX)


def free_disk() -> int:
    """The bytes that are free in the `scratch_place`. A small job needs none, so a missing folder is no error."""
    try:
        return shutil.disk_usage(scratch_place()).free
    except OSError:
        return 0


def check_disk(what: str, size: float, folder: Path | None = None) -> None:
    """Refuse `what`, which starts the message, unless `size` bytes are free in the `folder` or the `scratch_place`."""
    if size <= 0:
        return
    place = folder or scratch_place()
    with _saying_where():
        free = shutil.disk_usage(place).free
    if size > free:
        raise InputError(
            f"{what} needs {in_gigabytes(size)} of disk in {place}, which has {in_gigabytes(free)} free. "
            + ("Make room." if folder else f"Make room, or name another folder with {_option()}.")
        )


@contextmanager
def _saying_where() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # a decompressor's, of what is being copied
            raise
        raise InputError(
            f"Cannot keep scratch files in {scratch_place()}: {error.strerror}. Name another folder with {_option()}."
        ) from error


def _option() -> str:
    return "--shared" if _shared.get() else "TMPDIR"


def memory_for_arrays() -> int:
    """The bytes of large arrays that stay in memory."""
    return 0 if _shared.get() else resident_memory()


def empty(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, with a `shape` and a `dtype`, for an array that may be large and long-lived."""
    size = math.prod(map(int, np.atleast_1d(shape))) * np.dtype(dtype).itemsize
    if size < SMALL:
        return np.empty(shape, dtype)
    with _lock:
        if _has_room(size):
            return _counted(np.empty(shape, dtype))
    return on_disk(shape, dtype)


def kept(array: np.ndarray) -> np.ndarray:
    """The `array` if it may stay in memory, and otherwise a copy in a file."""
    if array.nbytes < SMALL or _mapping_of(array) is not None:
        return array
    with _lock:
        if id(array) in _resident or id(array.base) in _resident:
            return array
        if _has_room(array.nbytes):
            return _counted(array)
    return copy_on_disk(array)


def loaded(path: Path) -> np.ndarray:
    """The array in the .npy file at `path`: read if there is room, and otherwise mapped."""
    if (size := path.stat().st_size) < SMALL:
        return np.load(path)
    if _has_room(size):
        return _counted(np.load(path))
    return mapped(path)


def mapped(path: Path) -> np.ndarray:
    """The array in the .npy file at `path`, which must not be written to while the array is in use."""
    stored = np.load(path, mmap_mode="r")
    if not stored.flags.c_contiguous:
        return copy_on_disk(stored)
    return FileRegion(path, stored.offset, stored.shape, stored.dtype).mapped()


def copy_on_disk(array: np.ndarray) -> np.ndarray:
    """A copy of the `array` in a scratch file."""
    copy = on_disk(array.shape, array.dtype)
    copy[...] = array
    return copy


def on_disk(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array with this `shape` and `dtype` in a scratch file."""
    size = math.prod(map(int, np.atleast_1d(shape))) * np.dtype(dtype).itemsize
    _allow_many_files()
    shared = _shared.get()
    path = shared and shared / secrets.token_hex(16)
    with scratch_stream(size, path) as file:
        if hasattr(os, "posix_fallocate"):  # a disk that fills up under a mapping would kill the process
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        mapping = _registered(_Mapping(file.fileno(), size), path)
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)  # where the system has them, they halve the time of filling it
    if path:
        mapping.removal = weakref.finalize(mapping, path.unlink, missing_ok=True)
    return np.ndarray(shape, dtype, mapping)


@contextmanager
def scratch_stream(size: int, path: Path | None = None) -> Iterator[BinaryIO]:
    """A new file for about `size` bytes, with no name unless a `path` is given."""
    check_disk("The next step of this work", size)
    with _saying_where(), path.open("x+b") if path else tempfile.TemporaryFile(dir=scratch_place()) as file:
        yield file


def location_of(array: np.ndarray) -> FileRegion | None:
    """Where the `array` lies, if that is one run of a named file. What was written to it is then in the file."""
    mapping = _mapping_of(array)
    if mapping is None or mapping.path is None or not array.flags.c_contiguous:
        return None
    if mapping.removal is not None:
        mapping.flush()  # or another machine might not see it
    offset = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    return FileRegion(mapping.path, offset, array.shape, array.dtype)


def hand_over(array: np.ndarray) -> FileRegion:
    """Where the `array` or a copy of it lies in the shared folder, in a file that is left for `take_over`."""
    mapping = _mapping_of(array)
    if mapping is None or mapping.removal is None or (location := location_of(array)) is None:
        return hand_over(copy_on_disk(array))
    mapping.removal.detach()
    return location


def take_over(location: FileRegion) -> np.ndarray:
    """The array at a `location` that was handed over. Its file is deleted once nothing uses it."""
    with _lock:
        mapping = next((known for known in _mappings if known.is_taken_over and known.path == location.path), None)
    if mapping is None:
        mapping = _private_mapping(location.path)
        mapping.is_taken_over = True
        weakref.finalize(mapping, location.path.unlink, missing_ok=True)
    return np.ndarray(location.shape, location.dtype, mapping, location.offset)


def shed_pages() -> None:
    """Take the mapped pages off this process's account. They stay in the system's cache."""
    with _lock:
        mappings = list(_mappings)
    for mapping in mappings if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def _has_room(size: int) -> bool:
    return sum(_resident.copy().values()) + size <= memory_for_arrays()  # a copy, as any thread may free an array


def _counted(array: np.ndarray) -> np.ndarray:
    _resident[id(array)] = array.nbytes
    weakref.finalize(array, _resident.pop, id(array))
    return array


@cache
def _allow_many_files() -> None:
    """Each mapping holds its file open, and the usual limit of 256 or 1,024 is only a default."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _private_mapping(path: Path) -> _Mapping:
    _allow_many_files()
    with path.open("rb") as file:
        if sys.platform == "linux":
            return _registered(_Mapping(file.fileno(), 0, mmap.MAP_PRIVATE | _NO_RESERVE), path)
        return _registered(_Mapping(file.fileno(), 0, access=mmap.ACCESS_COPY), path)


def _registered(mapping: _Mapping, path: Path | None) -> _Mapping:
    mapping.path = path
    with _lock:
        _mappings.add(mapping)
    return mapping


def _mapping_of(array: np.ndarray) -> _Mapping | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Mapping) else None


class Filler:
    """An array that is written in order, a piece at a time, to at most a `capacity`."""

    def __init__(self, capacity: int, dtype: Any, width: tuple[int, ...] = ()) -> None:
        self._array = empty((capacity, *width), dtype)
        self.size = 0

    def add(self, piece: np.ndarray) -> None:
        """Append the `piece`."""
        self._array[self.size : self.size + len(piece)] = piece
        self.size += len(piece)

    @cached_property
    def filled(self) -> np.ndarray:
        """All pieces, once the last is added. The disk gets back the room that they left."""
        filled = self._array[: self.size]
        if (mapping := _mapping_of(filled)) is not None:
            with suppress(AttributeError, OSError, ValueError):  # not every system can, and there may be none
                mapping.madvise(mmap.MADV_REMOVE, -(-filled.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE)
        return filled


class OffsetsFiller(Filler):
    """The offsets of at most so many `rows`, from those of one run of rows after another."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows + 1, np.int64)
        super().add(np.zeros(1, np.int64))

    def add(self, piece: np.ndarray) -> None:
        """Append the rows of a `piece` of offsets that start at 0."""
        super().add(piece[1:] + self._array[self.size - 1])
