"""Functions and results between the client and the workers. Their large arrays stay in the shared folder."""

import io
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from nextpick.errors import require
from nextpick.runtime import spill
from nextpick.runtime.plugins import import_plugin, imported_plugins
from nextpick.runtime.spill import FileRegion

_WORTH_A_FILE = 2**16  # bytes of an array that every task reads


class Publisher:
    """Writes functions into the shared `folder`. An array or column is written once, to a file that goes with it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[int, Path] = {}  # by the id of the array or column
        self._lock = threading.Lock()

    def publish(self, function: Callable[[Any], Any]) -> Path:
        """Write the `function` for `load_function`, and return its path."""
        path = self._folder / f"{uuid.uuid4().hex}.function"
        with self._lock, path.open("wb") as stream:
            pickle.dump(imported_plugins(), stream)  # first, since the function may need them to load
            _dump(function, stream, self._reference)
        return path

    def _reference(self, part: Any) -> FileRegion | Path | None:
        if isinstance(part, pl.Series) and part.dtype != pl.Object and part.estimated_size() >= _WORTH_A_FILE:
            return self._copy(part, part.to_frame().write_ipc)
        if not _is_array(part, _WORTH_A_FILE):
            return None
        location = spill.location_of(part)
        if location is not None and location.path.parent == self._folder:
            return location
        return FileRegion(self._copy(part, part.tofile), 0, part.shape, part.dtype)

    def _copy(self, part: object, write: Callable[[Any], object]) -> Path:
        if id(part) not in self._copies:
            path = self._folder / uuid.uuid4().hex
            with spill.scratch_stream(0, path) as stream:
                write(stream)
            self._copies[id(part)] = path
            weakref.finalize(part, self._drop, id(part))
        return self._copies[id(part)]

    def _drop(self, key: int) -> None:
        self._copies.pop(key).unlink(missing_ok=True)


def _is_array(part: object, least_bytes: int) -> bool:
    return isinstance(part, np.ndarray) and part.nbytes >= least_bytes and not part.dtype.hasobject


def _opened(reference: FileRegion | Path) -> np.ndarray | pl.Series:
    return reference.mapped() if isinstance(reference, FileRegion) else pl.read_ipc(reference.read_bytes()).to_series()


def load_function(path: Path) -> Callable[[Any], Any]:
    """The function that was published at `path`."""
    with path.open("rb") as stream:
        for plugin in pickle.load(stream):
            import_plugin(plugin)
        return _load(stream, _opened)


def pack_result(result: object) -> bytes:
    """A task's `result`, whose large arrays now belong to whoever unpacks it."""
    stream = io.BytesIO()
    _dump(result, stream, lambda part: spill.hand_over(part) if _is_array(part, spill.SMALL) else None)
    return stream.getvalue()


def unpack_result(packed: bytes) -> Any:
    """The result that a worker `packed`."""
    return _load(io.BytesIO(packed), spill.take_over)


def _dump(value: object, stream: IO[bytes], refer: Callable[[Any], object]) -> None:
    """`refer` gives what stands for a part that lies in a file, or None."""
    references: dict[int, tuple[object, object]] = {}  # holding a part keeps its id from reuse

    class Pickler(require("cloudpickle", "dask").Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> object:
            if not isinstance(part, np.ndarray | pl.Series):
                return None
            if id(part) not in references:
                references[id(part)] = (part, refer(part))
            return references[id(part)][1]

        def reducer_override(self, part: Any) -> Any:
            if not is_dataclass(type(part)):
                return super().reducer_override(part)
            # Another thread may add a cached property while the fields are being written.
            return tuple(piece.copy() if isinstance(piece, dict) else piece for piece in part.__reduce_ex__(2))

    Pickler(stream).dump(value)
    references.clear()  # the class refers to it, and lasts until the next collection


def _load(stream: IO[bytes], opened: Callable[[Any], object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: object) -> object:
            return opened(reference)

    return Unpickler(stream).load()
