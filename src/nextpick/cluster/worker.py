"""What a worker does with one task."""

import logging
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from nextpick.cluster.transfer import load_function, pack_result
from nextpick.runtime import spill
from nextpick.runtime.executor import single_threaded_blas, using_threads
from nextpick.runtime.memory import release_memory, within_memory
from nextpick.runtime.progress import logger

_MOST_MAPPED = 0.5  # of a worker's limit; Dask pauses it at 0.8, and restarts it at 0.95
_WATCH_SECONDS = 0.02
_functions: dict[Path, Callable[[Any], Any]] = {}  # those that this worker has loaded
_lock = threading.Lock()
_said: ContextVar[list[tuple[int, str]] | None] = ContextVar("said", default=None)


def run(path: Path, shard: bytes) -> bytes:
    """The result of the function at `path` for a pickled `shard`, with the lines that it logged.

    It is bytes both ways: Dask would look inside tuples for tasks, and hand back read-only arrays.
    """
    from distributed import get_worker

    worker = get_worker()
    limit = worker.memory_manager.memory_limit or None
    function = _loaded(path, limit)  # before the shard, which may be a plug-in's signal
    said: list[tuple[int, str]] = []
    token = _said.set(said)
    try:
        with (
            using_threads(worker.state.nthreads),  # other workers may share the machine
            within_memory(limit, watched=False),
            spill.sharing_scratch(path.parent),
        ):
            return pack_result((function(pickle.loads(shard)), said))
    finally:
        _said.reset(token)


def forget_finished() -> None:
    """A function is kept while its file is, which is until the client has all its results."""
    for finished in [known for known in list(_functions) if not known.exists()]:
        _functions.pop(finished, None)


def shed_pages(limit: int) -> None:
    """Dask counts the mapped pages that a worker has read as its own, so they are let go well before its `limit`."""
    if psutil.Process().memory_info().rss > _MOST_MAPPED * limit:
        spill.shed_pages()
        release_memory()


def _loaded(path: Path, limit: int | None) -> Callable[[Any], Any]:
    with _lock:
        forget_finished()
        _set_up(limit)
        if path not in _functions:
            _functions[path] = load_function(path)
        return _functions[path]


@cache
def _set_up(limit: int | None) -> ExitStack:
    """Once in a worker's life. The cache holds the limit on BLAS."""
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addFilter(_keep_for_the_client)
    if limit:
        threading.Thread(target=_watch, args=(limit,), daemon=True).start()
    blas = ExitStack()
    blas.enter_context(single_threaded_blas())
    return blas


def _keep_for_the_client(record: logging.LogRecord) -> bool:
    said = _said.get()
    if said is not None:
        said.append((record.levelno, record.getMessage()))
    return said is None


def _watch(limit: int) -> None:
    while True:
        time.sleep(_WATCH_SECONDS)
        shed_pages(limit)
