"""Run shards side by side. Results come back in order, so nothing depends on the number of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from nextpick.errors import InputError
from nextpick.runtime.cgroups import cpu_quota

Shard = TypeVar("Shard")
Result = TypeVar("Result")
RemoteMap = Callable[[Callable[[Any], Any], list[Any]], Iterator[Any]]

_clusters: list[RemoteMap] = []


def thread_count() -> int:
    """NEXTPICK_THREADS, or every core that this process may use, within its container's quota."""
    asked = os.environ.get("NEXTPICK_THREADS")
    if not asked:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, cpu_quota() or cores)
    if not asked.isdecimal() or int(asked) < 1:
        raise InputError(f"NEXTPICK_THREADS must be a whole number above 0, not {asked!r}.")
    return int(asked)


def map_shards(
    function: Callable[[Shard], Result], shards: Iterable[Shard], threads: int | None = None
) -> Iterator[Result]:
    """Like `map`, with only a few results held at a time."""
    todo = list(shards)
    threads = min(threads or thread_count(), len(todo))
    if threads <= 1:
        yield from map(function, todo)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[Result]] = deque()
    try:
        for shard in todo:
            running.append(pool.submit(function, shard))
            if len(running) > 3 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def distribute(function: Callable[[Shard], Result], shards: Iterable[Shard], threaded: bool = True) -> Iterator[Result]:
    """`map_shards` for work that may leave this machine, so it must change nothing that it is given.

    Work that uses every core by itself is not `threaded` here.
    """
    if _clusters:
        return _clusters[-1](function, list(shards))
    return map_shards(function, shards) if threaded else map(function, shards)


def has_cluster() -> bool:
    return bool(_clusters)


@contextmanager
def distributing_with(remote_map: RemoteMap) -> Iterator[None]:
    _clusters.append(remote_map)
    try:
        yield
    finally:
        _clusters.pop()


def single_threaded_blas() -> AbstractContextManager[object]:
    """BLAS rounds differently with each number of threads, so signals run side by side instead."""
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be limited
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")
