"""Fitted signals kept on disk, so that a changed ranker or an interrupted run does not start from nothing."""

import hashlib
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from time import monotonic
from zipfile import BadZipFile

import numpy as np

from nextpick.data.snapshot import Snapshot
from nextpick.runtime import spill
from nextpick.runtime.permissions import FOLDER_MODE, close_to_others, close_tree_to_others
from nextpick.runtime.progress import logger
from nextpick.signals.base import Signal, State

WORTH_KEEPING = 10.0  # seconds of fitting
MOST_BYTES = 2 * 10**9  # in one cache
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class _SignalCache:
    """A folder with an entry for each fitted signal."""

    folder: Path
    used: set[str] = field(default_factory=set)  # the names of the entries that were looked for
    writing: threading.Lock = field(default_factory=threading.Lock)

    def entry(self, signal: Signal, snapshot: Snapshot) -> Path:
        """Where the signal's state belongs. This hashes the snapshot, so it is not asked without need."""
        settings = signal.model_dump_json(exclude={"every", "optional"})
        digest = hashlib.sha256((_code_digest() + settings + snapshot.digest).encode())
        name = f"signal-{digest.hexdigest()[:32]}"
        self.used.add(name)
        return self.folder / name

    def makes_room(self, size: int) -> bool:
        """Whether so many more bytes stay within the bound, if need be without the entries that are unused so far."""
        if self._bytes() + size > MOST_BYTES >= size:
            self.remove_unused()
        return self._bytes() + size <= MOST_BYTES

    def _bytes(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob("signal-*/*"))

    def remove_unused(self) -> None:
        for entry in self.folder.glob("signal-*"):
            if entry.name not in self.used:
                shutil.rmtree(entry, ignore_errors=True)


_current: ContextVar[_SignalCache | None] = ContextVar("signal_cache", default=None)


@contextmanager
def reusing_signals(folder: str | Path) -> Iterator[None]:
    """Keep this thread's slow signals in `folder`. If the block succeeds, those that it did not use are deleted."""
    signal_cache = _SignalCache(Path(folder).expanduser())
    token = _current.set(signal_cache)
    try:
        yield
    finally:
        _current.reset(token)
    signal_cache.remove_unused()


def cached_state(signal: Signal, snapshot: Snapshot, fit: Callable[[], State]) -> State:
    """The state of `signal` on `snapshot`: from the cache, or else from calling `fit`.

    A cache that cannot be read or written costs time, and nothing else.
    """
    signal_cache = _current.get()
    if signal_cache is None or not signal.cacheable:
        return fit()
    if signal_cache.folder.is_dir():
        with (
            suppress(OSError, ValueError, BadZipFile),
            np.load(signal_cache.entry(signal, snapshot) / "state.npz") as stored,
        ):
            state = {name: spill.kept(stored[name]) for name in stored}
            logger.info("Reusing the fitted %s signal", signal.kind)
            return state
    started = monotonic()
    state = fit()
    if monotonic() - started >= WORTH_KEEPING:
        with suppress(OSError), signal_cache.writing:
            if signal_cache.makes_room(sum(array.nbytes for array in state.values())):
                _keep(state, signal_cache.entry(signal, snapshot))
    return state


def _keep(state: State, entry: Path) -> None:
    folder = entry.parent
    folder.parent.mkdir(0o750, parents=True, exist_ok=True)
    folder.mkdir(FOLDER_MODE, exist_ok=True)
    close_to_others(folder)
    draft = folder / f"signal-draft-{secrets.token_hex(8)}"
    try:
        draft.mkdir(FOLDER_MODE)
        np.savez(draft / "state.npz", allow_pickle=False, **state)
        close_tree_to_others(draft)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@cache
def _code_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()
