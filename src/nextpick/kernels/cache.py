"""Where Numba keeps compiled kernels, and under which names.

Numba's own locators watch only the file that a kernel is in, so they keep old code when a helper or a constant changes
in another file. They also pass over a folder that is read-only, as an image's is.
"""

import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

from nextpick.kernels.digests import module_digest

_CONFIG: Any = numba.config
_config_lock = threading.Lock()


class KernelLocator:
    """A cache locator, as `NUMBA_CACHE_LOCATOR_CLASSES` takes them, for a `function` in the file at `source`."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._module = Path(source).stem
        self._digest = module_digest(function.__module__)
        self._pattern = _entries_of(function)
        self._folder = self._writable(_usual_folders(function, source))

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "KernelLocator":
        """The locator of a `function` in the file at `source`.

        Raises:
            OSError: There is nowhere to keep it.
        """
        return cls(function, source)

    def get_cache_path(self) -> str:
        """The folder of its entries."""
        return str(self._folder)

    def get_disambiguator(self) -> str:
        """Part of each file's name, so that not even a killed save can leave old code under a new index."""
        return self._digest

    def get_source_stamp(self) -> str:
        """What an entry must have been compiled from."""
        return self._digest

    def ensure_cache_path(self) -> None:
        """Before a save, remove what was compiled from the module's earlier forms."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for entry in self._folder.glob(f"{self._module}.*.nb[ic]"):
            if self._digest not in entry.name:
                with suppress(OSError):
                    entry.unlink()

    def _writable(self, folders: list[Path]) -> Path:
        """Numba saves wherever it loads from, so entries in a read-only folder are used through a copy."""
        for folder in folders:
            entries = list(folder.glob(self._pattern))
            if _can_write(folder):
                if not all(entry.stat().st_size for entry in entries):  # as a power cut leaves them
                    for entry in entries:
                        entry.unlink()
                return folder
            if entries:
                copy = Path(_temporary_folder().name)
                for entry in entries:
                    shutil.copyfile(entry, copy / entry.name)
                return copy
        raise OSError("No folder for compiled kernels can be written.")


def give_cache(kernel: Any) -> None:
    """Have Numba keep the `kernel` on disk, if there is anywhere to keep it. Other libraries keep their locators."""
    with _config_lock, suppress(OSError):
        locators = _CONFIG.CACHE_LOCATOR_CLASSES
        _CONFIG.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelLocator.__name__}"
        try:
            kernel.enable_caching()
        finally:
            _CONFIG.CACHE_LOCATOR_CLASSES = locators


def is_kept(kernel: Any) -> bool:
    """Whether the `kernel`, as it is now, is on disk for any types."""
    folder = kernel.stats.cache_path
    return folder is not None and any(Path(folder).glob(_entries_of(kernel.py_func)))


def _entries_of(function: Callable[..., Any]) -> str:
    """The pattern of a kernel's index and data files."""
    module = Path(function.__code__.co_filename).stem
    return f"{module}.{function.__name__}-{module_digest(function.__module__)}.*.nb[ic]"


def _usual_folders(function: Callable[..., Any], source: str) -> list[Path]:
    locators: list[Any] = [InTreeCacheLocator, UserWideCacheLocator]
    if _CONFIG.CACHE_DIR:
        locators = [UserProvidedCacheLocator]
    folders = [Path(locator(function, source).get_cache_path()) for locator in locators]
    return [folder for folder in folders if "~" not in folder.parts]  # as it is with no home


@cache
def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """It goes when the process ends."""
    try:
        return tempfile.TemporaryDirectory(prefix="nextpick-kernels-")
    except OSError:  # a container with a read-only root can still write here
        return tempfile.TemporaryDirectory(prefix="nextpick-kernels-", dir="/dev/shm")
