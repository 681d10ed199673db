"""Files and folders that are meant to be gone when their process is, however it ends.

Where the system allows it, a file has no name until it is complete. Anything else is locked while it is in use, so
that a later run can tell what a killed process left, and remove it.
"""

import os
import re
import secrets
import shutil
import socket
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nextpick.runtime.permissions import FILE_MODE

_PARTIAL_PREFIX = ".nextpick-"
_PARTIAL_SUFFIX = ".partial"
_OWN_DESCRIPTORS = Path("/proc/self/fd")
_ABANDONED_SECONDS = 7 * 24 * 3600  # for what another machine made, whose locks may not show here


@contextmanager
def replacing(target: Path, keep_access: bool = False) -> Iterator[BinaryIO]:
    """A stream that becomes the file `target` if the block succeeds. Until then an older file stays whole.

    The file is closed to others, unless it replaces one and `keep_access` hands on that one's mode and group.
    """
    sweep(target.parent, _PARTIAL_PREFIX, _PARTIAL_SUFFIX)
    partial = target.with_name(_new_name(_PARTIAL_PREFIX, _PARTIAL_SUFFIX))
    try:
        unnamed = _open_unnamed(target.parent)
        with unnamed or _open_new(partial) as stream:
            _try_lock(stream.fileno())
            if keep_access:
                _copy_access(target, stream)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if unnamed:
                _give_name(stream, partial)  # a link cannot take the place of a file, but a rename can
            if sys.platform == "win32":
                stream.close()  # an open file cannot be renamed there
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder in `parent` for this user alone, whose name starts with `prefix`. It goes when the block ends."""
    sweep(parent, prefix)
    folder = parent / _new_name(prefix)
    try:
        folder.mkdir(0o700)
        with _locked_if_free(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_file() -> Iterator[Path]:
    """A path for a library that writes only to paths. Where it can be, it is in memory and needs no folder."""
    if hasattr(os, "memfd_create") and _OWN_DESCRIPTORS.is_dir():
        with os.fdopen(os.memfd_create("nextpick-scratch"), "rb") as file:
            yield _OWN_DESCRIPTORS / str(file.fileno())
    else:
        with scratch_folder(Path(tempfile.gettempdir()), "nextpick-") as folder:
            yield folder / "file"


def _new_name(prefix: str, suffix: str = "") -> str:
    return f"{prefix}{_machine()}{secrets.token_hex(12)}{suffix}"


def _machine() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def sweep(parent: Path, prefix: str, suffix: str = "") -> None:
    """Remove the scratch files and folders in `parent`, with this `prefix` and `suffix`, that are no longer in use."""
    pattern = re.compile(f"{re.escape(prefix)}[0-9a-f]{{32}}{re.escape(suffix)}")
    for entry in parent.glob(f"{prefix}*{suffix}"):
        if not pattern.fullmatch(entry.name):
            continue
        with suppress(OSError):
            status = entry.lstat()
            is_local = entry.name.startswith(prefix + _machine())
            if not is_local and time.time() - status.st_mtime < _ABANDONED_SECONDS:
                continue
            if stat.S_ISDIR(status.st_mode):
                _remove_free_folder(entry)
            elif stat.S_ISREG(status.st_mode) and status.st_size:  # an empty one may be about to be locked
                _remove_free_file(entry)


def _remove_free_folder(folder: Path) -> None:
    if any(folder.iterdir()):  # an empty one may be about to be locked
        with _locked_if_free(folder) as free:
            if free:
                shutil.rmtree(folder)


def _remove_free_file(file: Path) -> None:
    if sys.platform == "win32":
        file.unlink()  # which fails while its writer has it open
        return
    with file.open("r+b") as stream:  # NFS locks only what is open for writing
        if _try_lock(stream.fileno()):
            file.unlink()


@contextmanager
def _locked_if_free(folder: Path) -> Iterator[bool]:
    if sys.platform == "win32":
        yield False
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield _try_lock(descriptor)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    """The lock lasts until the descriptor is closed, as it is when its process is killed."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _open_unnamed(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and _OWN_DESCRIPTORS.is_dir():
        with suppress(OSError):  # not every file system can
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, FILE_MODE), "wb")
    return None


def _open_new(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, FILE_MODE))


def _give_name(stream: BinaryIO, path: Path) -> None:
    descriptors = os.open(_OWN_DESCRIPTORS, os.O_RDONLY)  # only with a folder's descriptor does os.link follow links
    try:
        os.link(str(stream.fileno()), path, src_dir_fd=descriptors)
    finally:
        os.close(descriptors)


def _copy_access(source: Path, stream: BinaryIO) -> None:
    if sys.platform == "win32" or not source.exists():
        return
    status = source.stat()
    for owner in (status.st_uid, -1):  # only root may give a file away, but its owner may change the group
        with suppress(OSError):
            os.fchown(stream.fileno(), owner, status.st_gid)
            break
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(stream.fileno(), stat.S_IMODE(status.st_mode))
