"""Run shards side by side. Results come back in order, so nothing depends on the number of threads.

A shard on this machine runs with the context variables of the call that asked for it, whichever thread runs it and
whenever its result is taken. So settings such as the cluster follow the work, and reach no other thread's.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from nextpick.errors import InputError
from nextpick.runtime.cgroups import cpu_quota
from nextpick.runtime.memory import check_ceiling, working_memory

Shard = TypeVar("Shard")
Result = TypeVar("Result")
Starter = Callable[[Callable[[], Any]], Callable[[], Any]]
RemoteMap = Callable[[Callable[[Any], Any], list[Any]], Iterator[Any]]

_RESULTS_PER_THREAD = 3  # in flight, so that one slow shard leaves no thread idle
_BYTES_PER_THREAD = 150 * 10**6  # for one shard, and those results
_cluster: ContextVar[RemoteMap | None] = ContextVar("cluster", default=None)
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


class Stopped(Exception):
    """Work was given up, since nobody waits for it any more."""


def thread_count() -> int:
    """NEXTPICK_THREADS, or every core that this process may use, within its container's quota and its memory."""
    setting = os.environ.get("NEXTPICK_THREADS")
    if not setting:
        cores = _threads.get() or _core_count()
        return min(cores, cpu_quota() or cores, max(1, working_memory() // _BYTES_PER_THREAD))
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"NEXTPICK_THREADS must be a whole number above 0, not {setting!r}.")
    return int(setting)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """While the block runs, this thread takes the machine to have `count` cores."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


@contextmanager
def stopping_on(stop: threading.Event) -> Iterator[None]:
    """Once `stop` is set, the block's work on this machine raises `Stopped` in place of its next shard."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_shards(
    function: Callable[[Shard], Result], shards: Iterable[Shard], threads: int | None = None
) -> Iterator[Result]:
    """Like `map`, on this machine's threads, with only a few results held at a time.

    Args:
        function: The work on one shard.
        shards: Its arguments.
        threads: How many run at once. By default, `thread_count()`.
    """
    # This is no generator itself, since one would not see its context until the first result is taken.
    todo = list(shards)
    threads = min(threads or thread_count(), len(todo)) if len(todo) > 1 else 1
    return _map_in_context(copy_context(), function, todo, threads)


def _map_in_context(
    context: Context, function: Callable[[Shard], Result], todo: list[Shard], threads: int
) -> Iterator[Result]:
    def watched(shard: Shard) -> Result:
        if (stop := _stop.get()) is not None and stop.is_set():
            raise Stopped
        result = function(shard)
        check_ceiling()
        return result

    def run(shard: Shard) -> Result:
        return context.copy().run(watched, shard)  # a context can be entered by only one thread at a time

    if threads <= 1:
        yield from map(run, todo)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[Result]] = deque()
    try:
        for shard in todo:
            running.append(pool.submit(run, shard))
            if len(running) > _RESULTS_PER_THREAD * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def distribute(function: Callable[[Shard], Result], shards: Iterable[Shard], threaded: bool = True) -> Iterator[Result]:
    """`map_shards` on the cluster, if there is one.

    Args:
        function: The work on one shard. It may leave this machine, so it must change nothing that it is given.
        shards: Its arguments.
        threaded: False for work that uses every core by itself. With no cluster, its shards then take turns.
    """
    remote_map = _cluster.get()
    if remote_map is not None:
        return remote_map(function, list(shards))
    return map_shards(function, shards, threads=None if threaded else 1)


def one_task(work: Callable[[], Result]) -> Result:
    """Do the `work` on a worker of the cluster, if there is one, and otherwise here."""
    return next(distribute(lambda _: work(), [None]))


@contextmanager
def background() -> Iterator[Starter]:
    """What starts some work on another thread, and returns what waits for its result.

    Work that is unfinished when the block ends is given up at its next shard, and waited for.
    """
    stop = threading.Event()

    def stoppable(work: Callable[[], Result]) -> Result:
        with stopping_on(stop):
            return work()

    with ThreadPoolExecutor() as pool:
        try:
            yield lambda work: pool.submit(copy_context().run, stoppable, work).result
        finally:
            stop.set()


def has_cluster() -> bool:
    """Whether `distribute` would send work to a cluster."""
    return _cluster.get() is not None


@contextmanager
def distributing_with(remote_map: RemoteMap) -> Iterator[None]:
    """While the block runs, `distribute` hands this thread's functions and shards to `remote_map`."""
    token = _cluster.set(remote_map)
    try:
        yield
    finally:
        _cluster.reset(token)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently with each number of threads, so signals run side by side instead.

    The limit is the whole process's, so it is lifted only when the last thread that asked for it is done.
    """
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _on_passing_thread(lambda: _blas().limit(limits=1)))
    try:
        with _blas().limit(limits=1):  # MKL's limit is each thread's
            yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                _on_passing_thread(limit.restore_original_limits)


@cache
def _blas() -> Any:
    """NumPy's and SciPy's, which has one of its own. Finding them takes milliseconds."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _on_passing_thread(work: Callable[[], Result]) -> Result:
    """Once a thread has set OpenBLAS's limit, threadpoolctl ignores all other threads for as long as that one lives."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()
