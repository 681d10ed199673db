"""A kernel's entries on disk, in Numba's own form. All that rests on Numba's internals is here, and may fail."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching
from numba.core.runtime import rtsys

_LOCK = "kernels.lock"


def folders_of(function: Callable[..., Any], digest: str) -> list["_Folder"]:
    """Numba's usual folders for a `function`, with the entries under its `digest`."""
    locators: list[Any] = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if numba.config.CACHE_DIR:  # type: ignore[attr-defined]
        locators = [caching.UserProvidedCacheLocator]
    paths = [Path(locator(function, function.__code__.co_filename).get_cache_path()) for locator in locators]
    return [_Folder(function, path, digest) for path in paths if "~" not in path.parts]  # as it is with no home


class _Folder(caching.FunctionCache):
    """One kernel's entries in one folder."""

    def __init__(self, function: Callable[..., Any], path: Path, digest: str) -> None:
        self._source = Path(function.__code__.co_filename)
        self._path = path
        self._stem = f"{self._source.stem}.{function.__name__}-{digest}"
        self._impl_class = partial(_Entries, path=path, stem=self._stem)  # type: ignore[assignment]
        super().__init__(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, which takes a third of a second. Loading needs its runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._impl.ensure_cache_path()
        with FileLock(self._path / _LOCK):  # or two processes could give two entries one file
            try:
                super().save_overload(signature, compiled)
            except OSError:
                raise
            except Exception:  # the index is damaged, or names a class that is gone
                self.flush()
                super().save_overload(signature, compiled)
        for entry in self._path.glob("*.nb[ic]"):
            if self._is_stale(entry.name):
                with suppress(OSError):
                    entry.unlink()

    @property
    def has_entries(self) -> bool:
        return any(self._path.glob(f"{self._stem}.*nbc"))

    def _is_stale(self, file: str) -> bool:
        """Whether a file is of an earlier form of this kernel, or of a kernel or a module that is gone."""
        module, _, name = file.partition("-")[0].partition(".")
        if module != self._source.stem:
            return not self._source.with_stem(module).exists()
        if name != self._py_func.__name__:
            return name not in self._py_func.__globals__
        return not file.startswith(f"{self._stem}.")

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba takes two NamedTuples of one class for equal, even if their fields have changed places."""
        return (*super()._index_key(signature, codegen), tuple(_field_names(signature)))


def _field_names(types: Any) -> Iterator[str]:
    for argument in types:
        if isinstance(argument, numba.types.BaseTuple):
            yield from getattr(argument, "fields", ())
            yield from _field_names(argument)


class _Entries(caching.CompileResultCacheImpl):
    """Numba's way of storing a function, in a folder and under a name of our choosing. It is its own locator."""

    def __init__(self, function: Callable[..., Any], path: Path, stem: str) -> None:
        self._path = path
        self._filename_base = stem
        self._locator = self
        self._py_file = function.__code__.co_filename
        self._lineno = function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(self._path)

    def ensure_cache_path(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self._filename_base
