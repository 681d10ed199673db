"""Run the executor's shards on a Dask cluster.

A function goes to shared storage once, with its large arrays as files of their own that workers map. The tasks carry
only its path and a shard. Large results come back through the same folder.
"""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from nextpick.cluster import worker
from nextpick.cluster.transfer import Publisher, unpack_result
from nextpick.errors import InputError, NextpickError, require
from nextpick.runtime import spill
from nextpick.runtime.executor import distributing_with
from nextpick.runtime.memory import LIBRARIES, check_ceiling, working_elsewhere
from nextpick.runtime.progress import logger
from nextpick.runtime.scratch_files import scratch_folder

_PATIENCE = 60.0  # seconds with no worker that can take work
_CHECKS = 12  # within that time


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
            with (
                distributing_with(partial(_map, client, Publisher(scratch))),
                spill.sharing_scratch(scratch),
                working_elsewhere(_memory_per_task(client)),
            ):
                yield
        client.run(worker.forget_finished, on_error="ignore")  # or the files that they map would keep their room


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
    for address, sees in client.run(scratch.is_dir).items():
        if not sees:
            raise InputError(
                f"The worker {address} cannot see {scratch.parent}. Give --shared a folder that all can see."
            )


def _memory_per_task(client: Any) -> int | None:
    """That of the smallest worker for each of its threads, if any has a limit."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [
        LIBRARIES + (worker["memory_limit"] - LIBRARIES) // worker["nthreads"]
        for worker in workers
        if worker["memory_limit"]
    ]
    return min(shares, default=None)


def _map(client: Any, publisher: Publisher, function: Callable[[Any], Any], shards: list[Any]) -> Iterator[Any]:
    """In order, with a few results in flight for each thread of the cluster. Dask reruns what a dead worker held."""
    path = publisher.publish(function)
    in_flight = 2 * max(1, sum(client.nthreads().values()))
    running: deque[Any] = deque()
    try:
        for shard in shards:
            running.append(client.submit(worker.run, path, pickle.dumps(shard), pure=False))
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
        can_go_on = any(
            worker["status"] == "running" or worker["metrics"]["task_counts"].get("executing") for worker in workers
        )
        idle_checks = 0 if can_go_on else idle_checks + 1
        if idle_checks >= _CHECKS:
            cause = "are paused for want of memory. Raise their --memory-limit" if workers else "have left"
            raise NextpickError(f"For {_PATIENCE:g} seconds, all of the cluster's workers {cause}.")
    try:
        result, said = unpack_result(future.result())
    except KilledWorker:
        raise NextpickError(
            "Several workers died on one task, most likely for want of memory. Raise their --memory-limit."
        ) from None
    for level, line in said:
        logger.log(level, "%s", line)
    spill.shed_pages()  # the client only passes them on
    check_ceiling()
    return result
