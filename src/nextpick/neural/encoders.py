"""The outputs of pretrained encoders, cached by the content of each text or photo."""

import hashlib
import os
import sqlite3
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from nextpick.errors import InputError, NextpickError
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import using_device
from nextpick.neural.pretrained import Encode, image_encoder, text_encoder, tokenizer
from nextpick.runtime.progress import logger, track

Loaded = TypeVar("Loaded")
_BATCH = 32
_ONE_AT_A_TIME = threading.Lock()  # loading is not thread-safe, and a second signal should find the cache filled


def encode_texts(encoder: str, texts: Sequence[str | None]) -> Array:
    """[texts, width], with zeros where there is no text.

    Args:
        encoder: A name on the model hub, or a folder.
        texts: Each item's text, if it has one.
    """
    keys = [_text_digest(text) for text in texts]
    return _cached(encoder, text_encoder, keys, texts)


def encode_images(encoder: str, paths: Sequence[str | None]) -> Array:
    """[paths, width], with zeros where there is no readable image.

    Args:
        encoder: A name on the model hub, or a folder.
        paths: Each item's photo, if it has one.
    """
    keys = _file_digests(paths)
    vectors = _cached(encoder, image_encoder, keys, paths)
    unread = [path for path, vector in zip(paths, vectors, strict=True) if path and not vector.any()]
    if unread:
        logger.warning(
            "%d images cannot be read, such as %s. Their items count as having none.", len(unread), unread[0]
        )
    return vectors


def tokens_of(encoder: str, texts: Sequence[str]) -> list[list[str]]:
    """Each of the `texts` as the tokens of an `encoder`, which is a name on the model hub or a folder."""
    with _ONE_AT_A_TIME:
        return list(map(_loaded(encoder, tokenizer), texts))


def cache_folder() -> Path:
    """Where encoders' outputs are kept: NEXTPICK_CACHE, or `nextpick` in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NEXTPICK_CACHE") or user_cache / "nextpick")


def _cached(encoder: str, load: Callable[[str], Encode], keys: list[bytes | None], inputs: Sequence[Any]) -> Array:
    wanted = {key: value for key, value in zip(keys, inputs, strict=True) if key}
    name = _digest(f"{load.__name__} {_identity(encoder)}".encode()).hex()
    with _ONE_AT_A_TIME, closing(_open(cache_folder() / f"{name}.sqlite")) as cache:
        found = {}
        for key in wanted:
            for (vector,) in cache.execute("SELECT vector FROM outputs WHERE key = ?", (key,)):
                found[key] = vector
        missing = {key: value for key, value in wanted.items() if key not in found}
        if missing:
            found |= _encode_into(cache, encoder, _loaded(encoder, load), missing)
    width = max(map(len, found.values()), default=0) // np.dtype(np.float32).itemsize
    vectors = np.zeros((len(keys), width), np.float32)
    for row, digest in zip(vectors, keys, strict=True):
        if digest and found[digest]:
            row[:] = np.frombuffer(found[digest], np.float32)
    return vectors


def _encode_into(
    cache: sqlite3.Connection, encoder: str, encode: Encode, inputs: dict[bytes, Any]
) -> dict[bytes, bytes]:
    """Each batch is stored at once, so that an interrupted fit keeps it. An unreadable input is stored as no bytes."""
    keys = sorted(inputs, key=lambda key: (len(inputs[key]), key))  # by length, for little padding
    starts = range(0, len(keys), _BATCH)
    encoded: dict[bytes, bytes] = {}
    for start in track(starts, f"Encoding with {encoder}", len(starts)):
        batch = keys[start : start + _BATCH]
        with using_device(), torch.no_grad():
            outputs = encode([inputs[key] for key in batch])
        stored = dict.fromkeys(batch, b"")
        for key, vector in zip(batch, outputs, strict=True):
            if vector is not None:
                stored[key] = vector.astype(np.float32).tobytes()
        with cache:
            cache.executemany("INSERT OR REPLACE INTO outputs (key, vector) VALUES (?, ?)", stored.items())
        encoded |= stored
    return encoded


def _open(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(path, timeout=60)
        cache.execute("CREATE TABLE IF NOT EXISTS outputs (vector BLOB, key BLOB PRIMARY KEY)")
    except (OSError, sqlite3.Error) as error:
        raise NextpickError(f"Cannot use the cache {path}: {error}. NEXTPICK_CACHE names another folder.") from error
    return cache


def _identity(encoder: str) -> str:
    """A folder whose files have changed is another encoder."""
    folder = Path(encoder)
    if not folder.is_dir():
        return encoder
    files = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.iterdir())
    return f"{folder.resolve()} {files}"


def _loaded(encoder: str, load: Callable[[str], Loaded]) -> Loaded:
    try:
        return load(encoder)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the encoder {encoder!r} from a folder or the model hub: {error}") from error


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _text_digest(text: str | None) -> bytes | None:
    if not text or not text.strip():
        return None
    return _digest(text.encode())


def _file_digests(paths: Sequence[str | None]) -> list[bytes | None]:
    """A file is read only if its size or its times have changed since it was last."""
    with _ONE_AT_A_TIME, closing(_open(cache_folder() / "digests.sqlite")) as cache, cache:
        return [_file_digest(cache, Path(path)) if path else None for path in paths]


def _file_digest(cache: sqlite3.Connection, path: Path) -> bytes | None:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        key = _digest(repr((path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        for (digest,) in cache.execute("SELECT vector FROM outputs WHERE key = ?", (key,)):
            return digest
        digest = _digest(path.read_bytes())
    except (OSError, ValueError):
        return None
    cache.execute("INSERT OR REPLACE INTO outputs (key, vector) VALUES (?, ?)", (key, digest))
    return digest
