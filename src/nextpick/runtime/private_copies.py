"""A server's copies of a model's arrays, which no change to the model's folder can reach.

`cp` and `scp` truncate a file in place, and a process that then touches its mapping of that file is killed.
"""

import hashlib
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from nextpick.errors import InputError
from nextpick.runtime import spill
from nextpick.runtime.progress import logger
from nextpick.runtime.stored_files import file_stamp, reading_arrays_with

_SHARED_SECONDS = 60  # by when the other workers have mapped a copy
_COPY = ".copy"


@contextmanager
def private_copies(shared: Path | None = None) -> Iterator[None]:
    """While the block runs, `read_array` gives copies: in memory while there is room, and otherwise mapped.

    Processes that name one `shared` folder map the same copies. Those soon lose their names, and so go with the last
    process that maps them, however it ends.
    """
    refusals = []

    def read(path: Path) -> np.ndarray:
        if path.stat().st_size >= spill.SMALL:
            try:
                return _unnamed_copy(path) if shared is None else _shared_copy(path, shared)
            except (InputError, OSError) as error:
                refusals.append(error)
        return np.load(path)

    try:
        with reading_arrays_with(read):
            yield
    finally:
        if shared is not None:
            removal = threading.Timer(_SHARED_SECONDS, _remove, [list(shared.glob(f"*{_COPY}"))])
            removal.daemon = True
            removal.start()
    if refusals:
        logger.warning("Keeping the model in memory, since it cannot be copied to disk. %s", refusals[0])


def _unnamed_copy(path: Path) -> np.ndarray:
    header = np.load(path, mmap_mode="r")  # whose pages are never touched
    if not header.flags.c_contiguous:
        return np.load(path)
    copy = spill.empty(header.shape, header.dtype)
    with path.open("rb") as file:
        file.seek(header.offset)
        file.readinto(copy.reshape(-1).view(np.uint8).data)
    return copy


def _shared_copy(path: Path, folder: Path) -> np.ndarray:
    status = path.stat()
    copy = folder / (hashlib.sha256(repr(file_stamp(status)).encode()).hexdigest()[:32] + _COPY)
    with FileLock(folder / "copies.lock"):
        if not copy.exists():
            spill.check_disk("That", status.st_size, folder)
            draft = folder / "draft"
            try:
                shutil.copyfile(path, draft)
                draft.replace(copy)
            finally:
                draft.unlink(missing_ok=True)
        return spill.mapped(copy)


def _remove(copies: list[Path]) -> None:
    for copy in copies:
        with suppress(OSError):  # Windows keeps a file while it is mapped, so there it goes after the next model's
            copy.unlink()
