"""Where the fits of a model keep signals for a later fit, so that an erasure can remove them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from nextpick.model import store
from nextpick.runtime.permissions import close_to_others

_CACHE = ".nextpick.cache"  # ends the name of a folder of fitted signals; format 1 kept it inside the model
_CACHE_NOTE = f"{_CACHE}-paths"


def cache_of(path: str | Path) -> Path:
    """The folder for the signals that a later fit to `path` may reuse. It lies beside the model, and not in it."""
    folder = store.resolved(path)
    return folder.parent / f".{folder.name}{_CACHE}"


def remove_cache(path: str | Path) -> list[Path]:
    """Remove the signals that are cached for the model at `path`, and return the folders for which that failed."""
    folder = store.local_folder(path)
    caches = sorted({cache_of(path), folder / _CACHE, *_noted_caches(folder)})
    for cache in caches:
        shutil.rmtree(cache, ignore_errors=True)
    return [cache for cache in caches if cache.exists()]


def note_cache(folder: Path) -> None:
    """Note its cache in a model's `folder`, so that erasure finds it also after the model was moved or copied."""
    cache = cache_of(folder)
    if cache.is_dir() and cache not in _noted_caches(folder):
        with (folder / _CACHE_NOTE).open("ab") as note:
            note.write(os.fsencode(cache) + b"\n")
        close_to_others(folder / _CACHE_NOTE)


def _noted_caches(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        paths = [Path(os.fsdecode(line)) for line in (folder / _CACHE_NOTE).read_bytes().splitlines()]
        return [path for path in paths if path.name.endswith(_CACHE)]  # a model may name nothing else for deletion
    return []
