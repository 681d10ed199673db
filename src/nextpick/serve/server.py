"""Start the workers."""

import logging
import os
import signal
import tempfile

import uvicorn
from fastapi import FastAPI

from nextpick.errors import InputError
from nextpick.model import Model
from nextpick.model_files import share_with_siblings
from nextpick.progress import log
from nextpick.serve.app import METRICS_FOLDER, create_app
from nextpick.serve.guard import TOKEN_VARIABLE, is_loopback
from nextpick.serve.watcher import Sources, Watcher

_SOURCES_VARIABLE = "NEXTPICK_SERVING"  # workers are new processes, and learn what to serve from this
_MIN_TOKEN = 16
_GRACE_SECONDS = 20


def serve(sources: Sources, host: str, port: int, workers: int) -> None:
    with tempfile.TemporaryDirectory(prefix="nextpick-metrics-") as metrics:
        if workers > 1:  # prometheus_client reads this as it is imported, which the workers have yet to do
            os.environ[METRICS_FOLDER] = metrics
        _check_exposure(host)
        sources.restrictions(Model.load(sources.model))  # so that a mistake ends the command, with its reason
        os.environ[_SOURCES_VARIABLE] = sources.model_dump_json()
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        # Uvicorn stops cleanly and then raises the signal again, which would otherwise end the process as killed.
        signal.signal(signal.SIGTERM, lambda *_: None)
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            access_log=False,
            log_level="warning",
            timeout_graceful_shutdown=_GRACE_SECONDS,
            timeout_worker_healthcheck=120,  # compiling kernels can hold up a worker's answer to its parent
        )


def worker_app() -> FastAPI:
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    if METRICS_FOLDER in os.environ:
        share_with_siblings()
    return create_app(Watcher(Sources.model_validate_json(os.environ[_SOURCES_VARIABLE])), _token())


def _token() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def _check_exposure(host: str) -> None:
    token = _token()
    if token is None and not is_loopback(host):
        raise InputError(f"Lists reveal what people buy, so serving on {host!r} needs a token. Set {TOKEN_VARIABLE}.")
    if token is not None and len(token) < _MIN_TOKEN:
        raise InputError(f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN} characters.")
