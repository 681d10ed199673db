"""End a command tidily on Ctrl-C, SIGTERM or SIGHUP."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_TIDYING_SECONDS = 2.0  # `timeout` and a closing terminal signal twice, and the second must not cut the tidying short


class _Stop:
    """Turns a signal into KeyboardInterrupt, which libraries already let through, and remembers which it was."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._raised_at = float("-inf")
        self._usual_hook = sys.unraisablehook

    def handle(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if monotonic() - self._raised_at >= _TIDYING_SECONDS:
            self._raised_at = monotonic()
            raise KeyboardInterrupt

    def handle_unraisable(self, unraisable: Any) -> None:
        """Python drops an exception that is raised in a finaliser or a C callback, so it is raised again."""
        if self.received is None:
            self._usual_hook(unraisable)
        elif isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._raised_at = float("-inf")
            threading.Timer(0.05, os.kill, (os.getpid(), self.received)).start()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """On a signal, unwind the block so that it removes its partial files, and then die of that signal in silence."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stop = _Stop()
    usual_hook = sys.unraisablehook
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    # An ignored signal stays ignored, as under nohup.
    usual = {number: handler for number, handler in handlers.items() if handler not in (signal.SIG_IGN, None)}
    try:
        sys.unraisablehook = stop.handle_unraisable
        for number in usual:
            signal.signal(number, stop.handle)
        yield
    finally:
        if stop.received is not None:  # whatever error a library has made of the interruption
            _die_of(stop.received)
        sys.unraisablehook = usual_hook
        for number, handler in usual.items():
            signal.signal(number, handler)


def _die_of(number: int) -> None:
    """A shell tells by this, and not by an exit status, that it should stop its script too."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    if os.name != "nt":
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is deaf to signals that it does not handle
