"""Run the executor's shards on a Dask cluster.

A function goes to shared storage once, with its large arrays as files of their own that workers memory-map. The tasks
carry only its path and a shard.
"""

import os
import pickle
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.errors import InputError, require
from nextpick.runtime.executor import distributing_with, single_threaded_blas
from nextpick.runtime.plugins import import_plugin, imported_plugins
from nextpick.runtime.scratch_files import scratch_folder

_LARGE = 2**16  # bytes


@contextmanager
def on_cluster(address: str | None, shared: str | Path | None = None) -> Iterator[None]:
    """Fit and recommend on a cluster while the block runs. Other threads are not affected.

    Args:
        address: The Dask scheduler's. With none, nothing changes.
        shared: A folder that every worker sees under the same path. By default, the current one.
    """
    if address is None:
        yield
        return
    try:
        client = require("distributed", "dask").Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}") from None
    with client:
        folder = _writable_folder(shared)
        with scratch_folder(folder, ".nextpick-") as scratch:
            _check_workers_see(client, scratch)
            with distributing_with(partial(_map, client, _SharedStorage(scratch))):
                yield


def _writable_folder(shared: str | Path | None) -> Path:
    folder = Path(shared or ".").expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"--shared names {folder}, which is not a folder.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is read-only. Give --shared a folder that can be written.")
    return folder


def _check_workers_see(client: Any, scratch: Path) -> None:
    client.wait_for_workers(1)
    for worker, sees in client.run(scratch.is_dir).items():
        if not sees:
            raise InputError(
                f"The worker {worker} cannot see {scratch.parent}. Give --shared a folder that all can see."
            )


class _SharedStorage:
    """Each array is written once, and its file lives as long as the array does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, Path] = {}  # by the array's id
        self._lock = threading.Lock()

    def publish(self, function: Callable[[Any], Any]) -> Path:
        """Write the `function` for the workers, and return its path."""
        storage = self

        class Pickler(require("cloudpickle", "dask").Pickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> str | None:
                if isinstance(value, np.ndarray) and value.nbytes >= _LARGE:
                    return storage._file_of(value)
                return None

        path = self._folder / f"{uuid.uuid4().hex}.function"
        with self._lock, path.open("wb") as stream:
            pickle.dump(imported_plugins(), stream)  # first, since the function may need them to load
            Pickler(stream).dump(function)
        return path

    def _file_of(self, array: np.ndarray) -> str:
        if id(array) not in self._files:
            path = self._folder / f"{uuid.uuid4().hex}.npy"
            self._files[id(array)] = path
            np.save(path, array, allow_pickle=False)
            weakref.finalize(array, self._drop, id(array))
        return str(self._files[id(array)])

    def _drop(self, key: int) -> None:
        self._files.pop(key).unlink(missing_ok=True)


def _map(client: Any, storage: _SharedStorage, function: Callable[[Any], Any], shards: list[Any]) -> Iterator[Any]:
    """In order, with a few results in flight for each thread of the cluster. Dask reruns what a dead worker held."""
    path = storage.publish(function)
    in_flight = 2 * max(1, sum(client.nthreads().values()))
    running: deque[Any] = deque()
    try:
        for shard in shards:
            running.append(client.submit(_run, path, pickle.dumps(shard), pure=False))
            if len(running) > in_flight:
                yield pickle.loads(running.popleft().result())
        while running:
            yield pickle.loads(running.popleft().result())
    finally:
        path.unlink(missing_ok=True)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, path: str) -> Any:
        return np.asarray(np.load(path, mmap_mode="c"))


@cache
def _limit_blas() -> ExitStack:
    """The cache holds the limit for the worker's life."""
    limit = ExitStack()
    limit.enter_context(single_threaded_blas())
    return limit


@lru_cache(16)
def _load(path: Path) -> Callable[[Any], Any]:
    _limit_blas()
    with path.open("rb") as stream:
        for plugin in pickle.load(stream):
            import_plugin(plugin)
        return _Unpickler(stream).load()


def _run(path: Path, shard: bytes) -> bytes:
    """Bytes both ways: Dask would look inside tuples for tasks, and hand back read-only arrays."""
    function = _load(path)  # before the shard, which may be a plug-in's signal
    return pickle.dumps(function(pickle.loads(shard)))
