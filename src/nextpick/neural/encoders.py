"""Pretrained text and image encoders, whose outputs are cached by content."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nextpick.errors import InputError, NextpickError, require
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import device, to_array, using_device
from nextpick.runtime.progress import logger, track

Encode = Callable[[list[Any]], list[Array | None]]
_BATCH = 32
_MAX_TOKENS = 128
_ONE_AT_A_TIME = threading.Lock()  # loading is not thread-safe, and a second signal should find the cache filled


def encode_texts(encoder: str, texts: Sequence[str | None]) -> Array:
    """[texts, width]: the mean over tokens, with zeros where there is no text.

    Args:
        encoder: A name on the model hub, or a folder.
        texts: Each item's text, if it has one.
    """
    keys = [_text_digest(text) for text in texts]
    return _cached(encoder, _text_encoder, keys, texts)


def encode_images(encoder: str, paths: Sequence[str | None]) -> Array:
    """[paths, width], with zeros where there is no readable image.

    Args:
        encoder: A name on the model hub, or a folder.
        paths: Each item's photo, if it has one.
    """
    keys = [_file_digest(path) for path in paths]
    vectors = _cached(encoder, _image_encoder, keys, paths)
    unread = [path for path, vector in zip(paths, vectors, strict=True) if path and not vector.any()]
    if unread:
        logger.warning(
            "%d images cannot be read, such as %s. Their items count as having none.", len(unread), unread[0]
        )
    return vectors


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


def _loaded(encoder: str, load: Callable[[str], Encode]) -> Encode:
    try:
        return load(encoder)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the encoder {encoder!r} from a folder or the model hub: {error}") from error


def _text_encoder(name: str) -> Encode:
    transformers = require("transformers", "neural")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model_class = transformers.AutoModel
    if "t5" in transformers.AutoConfig.from_pretrained(name).model_type:
        model_class = transformers.AutoModelForTextEncoding  # without the decoder
    model = model_class.from_pretrained(name, dtype=torch.float32).to(device()).eval()

    def encode(texts: list[str]) -> list[Array | None]:
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        tokens = tokens.to(device())
        mask = tokens["attention_mask"][:, :, None]
        states = model(**tokens).last_hidden_state
        means = (states * mask).sum(dim=1) / mask.sum(dim=1)
        return list(to_array(means))

    return encode


def _image_encoder(name: str) -> Encode:
    transformers = require("transformers", "neural")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).to(device()).eval()

    def encode_one(path: str) -> Array | None:
        images = require("PIL.Image", "neural")
        try:
            with images.open(path) as file:
                image = file.convert("RGB")
        except (OSError, images.DecompressionBombError):
            return None
        pixels = processor(images=image, return_tensors="pt")["pixel_values"]
        # ViT's checkpoints lack its pooling layer, which would then be random.
        states = model(pixels.to(device())).last_hidden_state[0]
        if states.ndim == 2:  # a transformer's [patches, width]
            return to_array(states.mean(dim=0))
        return to_array(states.mean(dim=(1, 2)))  # a convolution's [channels, rows, columns]

    return lambda paths: [encode_one(path) for path in paths]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _text_digest(text: str | None) -> bytes | None:
    if not text or not text.strip():
        return None
    return _digest(text.encode())


def _file_digest(path: str | None) -> bytes | None:
    try:
        if not path or not Path(path).is_file():
            return None
        return _digest(Path(path).read_bytes())
    except (OSError, ValueError):
        return None
