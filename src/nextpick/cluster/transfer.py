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

from nextpick.errors import require
from nextpick.runtime import spill
from nextpick.runtime.plugins import import_plugin, imported_plugins
from nextpick.runtime.spill import Location

_WORTH_A_FILE = 2**16  # bytes of an array that every task reads


class Publisher:
    """Writes functions into the shared `folder`. An array is written once, and its file lives as long as it does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[int, Location] = {}  # by the array's id
        self._lock = threading.Lock()

    def publish(self, function: Callable[[Any], Any]) -> Path:
        """Write the `function` for `load_function`, and return its path."""
        path = self._folder / f"{uuid.uuid4().hex}.function"
        with self._lock, path.open("wb") as stream:
            pickle.dump(imported_plugins(), stream)  # first, since the function may need them to load
            _dump(function, stream, _WORTH_A_FILE, self._location)
        return path

    def _location(self, array: np.ndarray) -> Location:
        location = spill.location_of(array)
        if location is not None and location.path.parent == self._folder:
            return location
        if id(array) not in self._copies:
            path = self._folder / uuid.uuid4().hex
            with spill.scratch_stream(array.nbytes, path) as stream:
                array.tofile(stream)
            self._copies[id(array)] = Location(path, 0, array.shape, array.dtype)
            weakref.finalize(array, self._drop, id(array))
        return self._copies[id(array)]

    def _drop(self, key: int) -> None:
        self._copies.pop(key).path.unlink(missing_ok=True)


def load_function(path: Path) -> Callable[[Any], Any]:
    """The function that was published at `path`."""
    with path.open("rb") as stream:
        for plugin in pickle.load(stream):
            import_plugin(plugin)
        return _load(stream, Location.mapped)


def pack_result(result: object) -> bytes:
    """A task's `result`, whose large arrays now belong to whoever unpacks it."""
    stream = io.BytesIO()
    _dump(result, stream, spill.SMALL, spill.hand_over)
    return stream.getvalue()


def unpack_result(packed: bytes) -> Any:
    """The result that a worker `packed`."""
    return _load(io.BytesIO(packed), spill.take_over)


def _dump(value: object, stream: IO[bytes], least: int, locate: Callable[[np.ndarray], Location]) -> None:
    locations: dict[int, tuple[np.ndarray, Location]] = {}  # holding an array keeps its id from reuse

    class Pickler(require("cloudpickle", "dask").Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> Location | None:
            if not isinstance(part, np.ndarray) or part.nbytes < least or part.dtype.hasobject:
                return None
            if id(part) not in locations:
                locations[id(part)] = (part, locate(part))
            return locations[id(part)][1]

        def reducer_override(self, part: Any) -> Any:
            if not is_dataclass(type(part)):
                return super().reducer_override(part)
            # Another thread may add a cached property while the fields are being written.
            return tuple(own.copy() if isinstance(own, dict) else own for own in part.__reduce_ex__(2))

    Pickler(stream).dump(value)
    locations.clear()  # the class refers to it, and lasts until the next collection


def _load(stream: IO[bytes], mapped: Callable[[Location], np.ndarray]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, location: Location) -> np.ndarray:
            return mapped(location)

    return Unpickler(stream).load()
