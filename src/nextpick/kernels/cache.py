"""Compiled kernels on disk, each under a digest of all that went into it.

Numba's own cache watches only the file that a kernel is in. It keeps old code when a helper or a constant changes in
another file, and it fails on import where no folder can be written. This one follows the names that a kernel uses
through the whole package, and does without a folder if it must.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import caching
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

_LOCK = "kernels.lock"
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), slice, np.generic, np.dtype, numba.types.Type)


class KernelCache(caching.NullCache):
    """Reads from any of Numba's usual folders, also a read-only one, and writes to the first that allows it."""

    def __init__(self, kernel: Dispatcher) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The kernel as it was compiled for the argument types in `signature` and Numba's target `context`, or None."""
        for folder in self._folders:
            with suppress(Exception):  # whatever is wrong with an entry, compiling again mends it
                compiled = folder.load_overload(signature, context)
                if compiled is not None:
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep what was just `compiled` for a `signature`, if there is anywhere to keep it."""
        for folder in self._folders:
            with suppress(OSError):
                folder.save_overload(signature, compiled)
                return

    @property
    def is_empty(self) -> bool:
        """Whether no folder has the kernel as it is now, for any types."""
        return not any(folder.has_entries for folder in self._folders)

    @cached_property
    def _folders(self) -> list["_Folder"]:
        """Found at the first call, since a kernel may use names that are defined below it."""
        function = self._kernel.py_func
        locators: list[Any] = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:  # type: ignore[attr-defined]
            locators = [caching.UserProvidedCacheLocator]
        paths = [Path(locator(function, function.__code__.co_filename).get_cache_path()) for locator in locators]
        digest = kernel_digest(self._kernel)
        return [_Folder(function, path, digest) for path in paths if "~" not in path.parts]  # as it is with no home


def kernel_digest(kernel: Dispatcher) -> str:
    """Changes with the kernel's code and options, and with those of every helper, class and constant that it reaches.

    It is taken from the objects in memory, so it stays true if the files are upgraded under a running process.
    """
    package = kernel.py_func.__module__.partition(".")[0]
    parts = [sys.version, numba.__version__, np.__version__, *_describe(kernel, package, set())]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _describe(value: object, package: str, seen: set[FunctionType]) -> Iterator[str]:
    """Text that is the same in every process, and differs if the value would compile differently."""
    inner: list[object] = []
    yield type(value).__name__
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple | list):
        inner = [*getattr(value, "_fields", ()), *value]
    elif isinstance(value, set | frozenset):
        inner = sorted(value, key=repr)
    elif isinstance(value, dict):
        inner = [*sorted(value.items())]
    elif isinstance(value, CodeType):
        inner = [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
    elif isinstance(value, Dispatcher):
        inner = [value.targetoptions, value.locals, value.py_func]
    elif isinstance(value, _Intrinsic):
        inner = [value._defn]
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type) and hasattr(value, "_field_defaults"):  # a NamedTuple
        inner = [value.__module__, value.__name__, vars(value)["_fields"], value._field_defaults]
    elif isinstance(value, FunctionType) and _is_in(value.__module__, package):
        yield f"{value.__module__}.{value.__qualname__}"
        if value not in seen:
            seen.add(value)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            inner = [value.__code__, value.__defaults__, value.__kwdefaults__, closure, _globals_of(value, package)]
    elif callable(value) and hasattr(value, "__name__") and not _is_in(getattr(value, "__module__", ""), package):
        yield value.__name__  # a library's own, which its version stands for
    else:
        raise TypeError(f"A kernel uses a {type(value).__name__}, whose changes the kernel cache cannot follow.")
    yield str(len(inner))
    for part in inner:
        yield from _describe(part, package, seen)


def _globals_of(function: FunctionType, package: str) -> dict[str, object]:
    """What the function's names could mean, also as attributes of the package's modules."""
    names = set(_names_in(function.__code__))
    values = {}
    scopes = {"": function.__globals__}
    visited = set()
    while scopes:
        prefix, scope = scopes.popitem()
        for name in sorted(names & scope.keys()):
            value = scope[name]
            values[prefix + name] = value
            if isinstance(value, ModuleType) and _is_in(value.__name__, package) and value not in visited:
                visited.add(value)
                scopes[f"{value.__name__}."] = vars(value)
    return values


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_in(module: str | None, package: str) -> bool:
    return (module or "").partition(".")[0] == package


class _Folder(caching.FunctionCache):
    """One kernel's entries in one folder."""

    def __init__(self, function: Callable[..., Any], path: Path, digest: str) -> None:
        self._source = Path(function.__code__.co_filename)
        self._stem = f"{self._source.stem}.{function.__name__}-{digest}"
        self._impl_class = partial(_Entries, path=path, stem=self._stem)  # type: ignore[assignment]
        super().__init__(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, which takes a third of a second. Loading needs its runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._impl.ensure_cache_path()
        with FileLock(Path(self.cache_path, _LOCK)):  # or two processes could give two entries one file
            try:
                super().save_overload(signature, compiled)
            except OSError:
                raise
            except Exception:  # the index is damaged, or names a class that is gone
                self.flush()
                super().save_overload(signature, compiled)
        for entry in Path(self.cache_path).glob("*.nb[ic]"):
            if self._is_stale(entry.name):
                with suppress(OSError):
                    entry.unlink()

    @property
    def has_entries(self) -> bool:
        return any(Path(self.cache_path).glob(f"{self._stem}.*nbc"))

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
