"""Fitted signals kept on disk, so that a changed ranker or an interrupted run does not start from nothing."""

import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic
from zipfile import BadZipFile

import numpy as np

from nextpick.data.views import Snapshot
from nextpick.runtime.permissions import FOLDER_MODE, close_to_others, close_tree_to_others
from nextpick.runtime.progress import logger
from nextpick.signals.base import Signal, State

WORTH_KEEPING = 10.0  # seconds of fitting
_PACKAGE = Path(__file__).parents[1]
_open: list[tuple[Path, set[str]]] = []


@contextmanager
def reusing_signals(folder: str | Path) -> Iterator[None]:
    """Keep slow signals in `folder`. If the block succeeds, those that it did not use are deleted."""
    folder = Path(folder).expanduser()
    used: set[str] = set()
    _open.append((folder, used))
    try:
        yield
    finally:
        _open.pop()
    for entry in folder.glob("signal-*"):
        if entry.name not in used:
            shutil.rmtree(entry, ignore_errors=True)


def cached_state(signal: Signal, snapshot: Snapshot, fit: Callable[[], State]) -> State:
    """A cache that cannot be read or written costs time, and nothing else."""
    if not _open or not signal.cacheable:
        return fit()
    folder, used = _open[-1]

    def entry() -> Path:
        text = _code_digest() + signal.model_dump_json(exclude={"every", "optional"}) + snapshot.digest
        used.add(name := f"signal-{hashlib.sha256(text.encode()).hexdigest()[:32]}")
        return folder / name

    if folder.is_dir():
        with suppress(OSError, ValueError, BadZipFile), np.load(entry() / "state.npz") as stored:
            state = dict(stored)
            logger.info("Reusing the fitted %s signal", signal.kind)
            return state
    started = monotonic()
    state = fit()
    if monotonic() - started >= WORTH_KEEPING:
        with suppress(OSError):
            _keep(state, entry())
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
