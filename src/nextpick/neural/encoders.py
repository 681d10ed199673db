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
from nextpick.neural.devices import array_of, device, one_thread
from nextpick.runtime.progress import logger, track

Encode = Callable[[list[Any]], list[Array | None]]
_BATCH = 32
_MAX_TOKENS = 128
_ONE_AT_A_TIME = threading.Lock()  # loading is not thread-safe, and a second signal should find the cache filled


def encode_texts(encoder: str, texts: Sequence[str | None]) -> Array:
    """[texts, width]: the mean over tokens, with zeros where there is no text."""
    keys = [_digest(text.encode()) if text and text.strip() else None for text in texts]
    return _cached(encoder, _text_encoder, keys, texts)


def encode_images(encoder: str, paths: Sequence[str | None]) -> Array:
    """[paths, width], with zeros where there is no readable image."""
    keys = [_file_digest(path) if path else None for path in paths]
    vectors = _cached(encoder, _image_encoder, keys, paths)
    if unread := [path for path, vector in zip(paths, vectors, strict=True) if path and not vector.any()]:
        logger.warning(
            "%d images cannot be read, such as %s. Their items count as having none.", len(unread), unread[0]
        )
    return vectors


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nextpick"
    return Path(os.environ.get("NEXTPICK_CACHE") or usual)


def _cached(encoder: str, load: Callable[[str], Encode], keys: list[bytes | None], inputs: Sequence[Any]) -> Array:
    wanted = {key: value for key, value in zip(keys, inputs, strict=True) if key}
    path = cache_folder() / f"{_digest(f'{load.__name__} {_identity(encoder)}'.encode()).hex()}.sqlite"
    with _ONE_AT_A_TIME, closing(_open(path)) as cache:
        found = {key: row[0] for key in wanted for row in cache.execute("SELECT * FROM outputs WHERE key = ?", (key,))}
        missing = sorted(wanted.keys() - found.keys(), key=lambda key: (len(wanted[key]), key))  # little padding
        if missing:
            encode, starts = _loaded(encoder, load), range(0, len(missing), _BATCH)
            for start in track(starts, f"Encoding with {encoder}", len(starts)):
                batch = missing[start : start + _BATCH]
                with one_thread(), torch.no_grad():
                    outputs = zip(batch, encode([wanted[key] for key in batch]), strict=True)
                new = {key: b"" if row is None else row.astype(np.float32).tobytes() for key, row in outputs}
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO outputs (key, vector) VALUES (?, ?)", new.items())
                found |= new
    vectors = np.zeros((len(keys), max(map(len, found.values()), default=0) // 4), np.float32)
    for row, key in zip(vectors, keys, strict=True):
        if key and found[key]:
            row[:] = np.frombuffer(found[key], np.float32)
    return vectors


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
    has_decoder = "t5" in transformers.AutoConfig.from_pretrained(name).model_type
    kind = transformers.AutoModelForTextEncoding if has_decoder else transformers.AutoModel
    model = kind.from_pretrained(name, dtype=torch.float32).to(device()).eval()

    def encode(texts: list[str]) -> list[Array | None]:
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        mask = tokens.to(device())["attention_mask"][:, :, None]
        return list(array_of((model(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)))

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
        output = model(processor(images=image, return_tensors="pt")["pixel_values"].to(device()))
        # ViT's checkpoints lack its pooling layer, which would then be random.
        states = output.last_hidden_state[0]
        return array_of(states.mean(dim=0) if states.ndim == 2 else states.mean(dim=(1, 2)))

    return lambda paths: [encode_one(path) for path in paths]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _file_digest(path: str) -> bytes | None:
    try:
        return _digest(Path(path).read_bytes()) if Path(path).is_file() else None
    except (OSError, ValueError):
        return None
