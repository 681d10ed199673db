"""Run shards side by side. Results come back in order, so nothing depends on the number of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from nextpick.errors import InputError

Shard = TypeVar("Shard")
Result = TypeVar("Result")


def thread_count() -> int:
    """NEXTPICK_THREADS, or every core that this process may use."""
    asked = os.environ.get("NEXTPICK_THREADS")
    if not asked:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not asked.isdecimal() or int(asked) < 1:
        raise InputError(f"NEXTPICK_THREADS must be a whole number above 0, not {asked!r}.")
    return int(asked)


def map_shards(function: Callable[[Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
    """Like `map`, with only a few results held at a time."""
    todo = list(shards)
    threads = min(thread_count(), len(todo))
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


def single_threaded_blas() -> AbstractContextManager[object]:
    """BLAS rounds differently with each number of threads, so signals run side by side instead."""
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be limited
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
