"""Run the executor's shards on a Dask cluster.

A function goes to shared storage once, with its large arrays as files of their own that workers memory-map. The tasks
carry only its path and a shard.
"""

import mmap
import os
import pickle
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from nextpick.errors import InputError, NextpickError, require
from nextpick.runtime.executor import distributing_with, single_threaded_blas, using_threads
from nextpick.runtime.memory import release_memory
from nextpick.runtime.plugins import import_plugin, imported_plugins
from nextpick.runtime.scratch_files import scratch_folder

_LARGE = 2**16  # bytes
_PATIENCE = 60.0  # seconds with no worker that can take work
_CHECKS = 12  # within that time
_MOST_MAPPED = 0.5  # of a worker's limit; Dask pauses it at 0.8
_functions: dict[Path, Callable[[Any], Any]] = {}  # those that this worker has loaded
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_worker_lock = threading.Lock()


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
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        raise NextpickError(f"No worker joined the Dask scheduler within {_PATIENCE:g} seconds.") from None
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
                yield _result(client, running.popleft())
        while running:
            yield _result(client, running.popleft())
    finally:
        path.unlink(missing_ok=True)


def _result(client: Any, future: Any) -> Any:
    """Dask would wait for ever for workers that have left or paused."""
    from distributed import KilledWorker, wait

    idle_checks = 0
    while not future.done():
        with suppress(TimeoutError), client.as_current():
            wait(future, timeout=_PATIENCE / _CHECKS)
            break
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        can_go_on = any(own["status"] == "running" or own["metrics"]["task_counts"].get("executing") for own in workers)
        idle_checks = 0 if can_go_on else idle_checks + 1
        if idle_checks >= _CHECKS:
            cause = "are paused for want of memory. Raise their --memory-limit" if workers else "have left"
            raise NextpickError(f"For {_PATIENCE:g} seconds, all of the cluster's workers {cause}.")
    try:
        return pickle.loads(future.result())
    except KilledWorker:
        raise NextpickError(
            "Several workers died on one task, most likely for want of memory. Raise their --memory-limit."
        ) from None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, path: str) -> Any:
        array = np.load(path, mmap_mode="c")
        _mappings.add(array.base)
        return np.asarray(array)


@cache
def _limit_blas() -> ExitStack:
    """The cache holds the limit for the worker's life."""
    limit = ExitStack()
    limit.enter_context(single_threaded_blas())
    return limit


def _load(path: Path) -> Callable[[Any], Any]:
    """A function is kept while its file is, which is until the client has all its results."""
    with _worker_lock:
        for finished in [known for known in _functions if not known.exists()]:
            del _functions[finished]
        if path not in _functions:
            _limit_blas()
            with path.open("rb") as stream:
                for plugin in pickle.load(stream):
                    import_plugin(plugin)
                _functions[path] = _Unpickler(stream).load()
        return _functions[path]


def _shed_pages(limit: int | None) -> None:
    """Dask counts the mapped pages that a worker has read as its own. They stay in the system's cache."""
    if not limit or psutil.Process().memory_info().rss < _MOST_MAPPED * limit:
        return
    release_memory()
    with _worker_lock:
        for mapping in _mappings if hasattr(mmap, "MADV_DONTNEED") else ():
            mapping.madvise(mmap.MADV_DONTNEED)


def _run(path: Path, shard: bytes) -> bytes:
    """Bytes both ways: Dask would look inside tuples for tasks, and hand back read-only arrays."""
    from distributed import get_worker

    worker = get_worker()
    function = _load(path)  # before the shard, which may be a plug-in's signal
    try:
        with using_threads(worker.state.nthreads):  # other workers may share the machine
            return pickle.dumps(function(pickle.loads(shard)))
    finally:
        _shed_pages(worker.memory_manager.memory_limit)
