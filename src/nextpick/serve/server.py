"""Start the workers, and see to it that they end with the command."""

import gc
import logging
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import TypeAdapter
from uvicorn.supervisors import multiprocess

from nextpick.errors import InputError
from nextpick.live.following import check_can_follow
from nextpick.live.journal import Journal
from nextpick.runtime.memory import release_memory
from nextpick.runtime.plugins import import_plugin
from nextpick.runtime.progress import logger
from nextpick.runtime.scratch_files import scratch_folder
from nextpick.runtime.spill import FOLDER_PREFIX, scratch_place
from nextpick.serve.app import create_app
from nextpick.serve.guard import TOKEN_VARIABLE, is_loopback
from nextpick.serve.status import METRICS_FOLDER
from nextpick.serve.watcher import ModelSource, Watcher

_SOURCES_VARIABLE = "NEXTPICK_SERVING"  # workers are new processes, and learn what to serve from this
_ALL_SOURCES = TypeAdapter(list[ModelSource])
_MIN_TOKEN = 16
_GRACE_SECONDS = 15  # for open requests; the rest of the documented 20 is for their last shards and the exit
_KEEP_ALIVE_SECONDS = 620  # a balancer that keeps a connection longer than the server does may send into a closed one


def serve(sources: list[ModelSource], host: str, port: int, workers: int) -> None:
    """Answer requests until a signal says to stop.

    Args:
        sources: The models to serve, each with the rules.
        host: The address to listen on. Any but a loopback one needs a token.
        port: The port to listen on.
        workers: How many processes answer.
    """
    _check_exposure(host)
    for source in sources:
        _check(source)
    gc.collect()
    release_memory()  # that copy of the model is not the one which is served
    os.environ[_SOURCES_VARIABLE] = _ALL_SOURCES.dump_json(sources).decode()
    with _shared_folder(workers):
        url_host = f"[{host}]" if ":" in host else host
        logger.info("Listening on http://%s:%d", url_host, port)
        if _token() is None:
            logger.info("Set %s before you put a proxy in front of it.", TOKEN_VARIABLE)
        _leave_signals_to_uvicorn()
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            access_log=False,
            proxy_headers=False,  # nothing reads the caller's address
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            timeout_worker_healthcheck=120,  # compiling kernels can hold up a worker's answer to its parent
        )


def worker_app() -> FastAPI:
    """The application of one worker, which Uvicorn makes in that worker's process."""
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    shared = None
    if (parent := multiprocessing.parent_process()) is not None:
        shared = Path(os.environ[METRICS_FOLDER]) if METRICS_FOLDER in os.environ else None
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    sources = _ALL_SOURCES.validate_json(os.environ[_SOURCES_VARIABLE])
    for plugin in sources[0].plugins:
        import_plugin(plugin)
    return create_app([Watcher(source, shared) for source in sources], _token())


def _check(sources: ModelSource) -> None:
    """So that a mistake ends the command, with its reason."""
    model = sources.load().at(None)
    try:
        rules = sources.rules(model)
        rules.check(model)
        rules.check_leaves_items(model)
        if sources.journal is not None:
            check_can_follow(model)
            Journal(sources.journal).close()
    except InputError as error:
        raise InputError(f"For the model {sources.name}: {error}" if sources.name else str(error)) from None


@contextmanager
def _shared_folder(workers: int) -> Iterator[None]:
    """For several workers' metrics and copies of the models. Its variable is the one that prometheus_client reads."""
    with ExitStack() as stack:
        if workers > 1:
            os.environ.pop(METRICS_FOLDER, None)
            for parent in (scratch_place(), Path("/dev/shm")):  # a container with a read-only root has the second
                with suppress(OSError):
                    folder = stack.enter_context(scratch_folder(parent, FOLDER_PREFIX))
                    os.environ[METRICS_FOLDER] = str(folder)
                    break
            else:
                logger.warning(
                    "No temporary folder can be written, so /metrics shows one worker at a time. Set TMPDIR."
                )
        yield


def _leave_signals_to_uvicorn() -> None:
    # Uvicorn stops cleanly and then raises the signal again, which would otherwise end the process as killed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if hasattr(signal, "SIGHUP"):
        # Its supervisor would start new workers on a hangup, and so outlive the terminal.
        multiprocess.SIGNALS.pop(signal.SIGHUP, None)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def _end_with(parent: BaseProcess) -> None:
    """A parent that is killed can neither stop its workers nor remove their folder."""
    parent.join()
    folder = Path(os.environ.get(METRICS_FOLDER, ""))
    if folder.name.startswith(FOLDER_PREFIX):
        shutil.rmtree(folder, ignore_errors=True)
    signal.raise_signal(signal.SIGTERM)


def _token() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def _check_exposure(host: str) -> None:
    token = _token()
    if token is None and not is_loopback(host):
        raise InputError(f"Lists reveal what people buy, so serving on {host!r} needs a token. Set {TOKEN_VARIABLE}.")
    if token is not None and len(token) < _MIN_TOKEN:
        raise InputError(f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN} characters.")
