"""A model folder that holds a whole model at every moment.

    manifest.json        names the content folder, with checksums and parts' versions; replaced last, in one rename
    content-<random>/    the model's files, never changed once the manifest names them
        metadata.json    how to read the others; it may hold values from the data, which the manifest never does
    content-<random>/    the previous model's, if the manifest names one; it also holds a copy of its own manifest
    erased.txt           digests of the users who asked to be forgotten (`erasures.py`)
    .nextpick.cache-paths  where its fits left cached signals, if they did (`cache_folder.py`)
    .nextpick.lock       makes writers take turns; readers need no lock

Anything else in the folder belongs to the user and is left alone.
"""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from filelock import FileLock

from nextpick.errors import ModelError
from nextpick.model.manifests import (
    CONTENT,
    FORMAT,
    FORMAT_VERSION,
    KEPT_MANIFEST,
    MANIFEST,
    METADATA,
    Json,
    as_text,
    bytes_of,
    fingerprint,
    id_of,
    json_object,
    read_manifest,
    read_previous,
    verify,
)
from nextpick.model.migrations import read_metadata
from nextpick.runtime.permissions import FOLDER_MODE, close_to_others, close_tree_to_others
from nextpick.runtime.spill import check_disk
from nextpick.runtime.store_urls import is_store_url
from nextpick.runtime.stored_files import Stamp, file_stamp, verified

_HIDDEN = ".nextpick."  # starts the names of the folder's files that belong to no model
_LOCK = f"{_HIDDEN}lock"
_DRAFT = f"{_LOCK}.draft"
_LOAD_ATTEMPTS = 3  # while files are being written in place
_INVENTORY = ".inventory.json"  # outlives the manifest, to tell a replaced model's files from any that the user added

Loaded = TypeVar("Loaded")
Place = Literal["next", "current", "previous"]  # a new model follows the current one, or replaces one of the two


class Saved(NamedTuple):
    """The id of a model that was saved, and the folders of older models that could not be removed."""

    id: str
    leftovers: list[Path]


def check_target(path: str | Path) -> None:
    """Fail now, rather than after training, if a model cannot or must not be saved at `path`."""
    folder = local_folder(path)
    try:
        existing = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
        if not existing.is_dir():
            raise ModelError(f"Cannot save a model in {folder}: {existing} is a file, not a folder.")
        if existing == folder and not _is_ours_to_use(folder):
            raise ModelError(f"{folder} is not empty and is not a nextpick model. Choose a new or empty folder.")
        tempfile.TemporaryFile(dir=existing, prefix=_LOCK).close()
    except OSError as error:
        raise ModelError(f"Cannot save a model in {folder}: {error.strerror or error}.") from error


def check_room(path: str | Path, size: int) -> None:
    """Fail now, rather than after training, unless the disk of `path` has room for a model of at least `size` bytes."""
    folder = local_folder(path).absolute()
    check_disk("The model", size, next(place for place in (folder, *folder.parents) if place.is_dir()))


def save(path: str | Path, write: Callable[[Path], Json], facts: Json | None = None, place: Place = "next") -> Saved:
    """Save a model in its `place` in the folder at `path`. One that equals the current model displaces no other.

    `write` fills an empty directory and returns metadata that JSON can hold. `facts` are shown in the manifest, for
    people and their tools, and must hold no value from the data.
    """
    with writing(path) as folder:
        _sweep(folder)  # first, because a killed writer's debris may be what fills the disk
        content = folder / f"content-{secrets.token_hex(8)}"
        try:
            content.mkdir(FOLDER_MODE)
            manifest = _finished(content, write(content), facts or {})
            _publish(folder, *_arranged(folder, manifest, place))
        finally:
            leftovers = _sweep(folder)
    return Saved(id_of(manifest), leftovers)


def swap(path: str | Path) -> None:
    """Let the current and the previous model at `path` change places, in one rename."""
    with writing(path) as folder:
        _publish(folder, _manifest_of(folder, previous=True), read_manifest(folder))


def drop_previous(path: str | Path) -> list[Path]:
    """Remove the previous model at `path`, and return the folders for which that failed."""
    with writing(path) as folder:
        _publish(folder, read_manifest(folder), None)
        return _sweep(folder)


def current_id(path: str | Path) -> str | None:
    """That of the model at `path`, or None if there is none that can be read."""
    with suppress(ModelError):
        return id_of(read_manifest(local_folder(path)))
    return None


def resolved(path: str | Path) -> Path:
    """The model's folder at `path`, in the one spelling that all paths to it share."""
    return local_folder(path).resolve()


def has_previous(path: str | Path) -> bool:
    """Whether the manifest at `path` names a previous model, be it whole or not."""
    return "previous" in read_manifest(local_folder(path))


@contextmanager
def writing(path: str | Path) -> Iterator[Path]:
    """The model's folder at `path`, made if need be, closed to others and locked against other writers."""
    folder = local_folder(path)
    check_target(folder)
    try:
        folder.mkdir(0o750, parents=True, exist_ok=True)
        close_to_others(folder)  # it holds customers' histories
        with _lock(folder):
            close_to_others(folder / _LOCK)
            yield folder
    except OSError as error:
        raise ModelError(f"Cannot save a model in {folder}: {error.strerror or error}.") from error


def size_of(path: str | Path) -> int:
    """The bytes of the model at `path`."""
    return bytes_of(read_manifest(local_folder(path)))


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Keep other writers out between loading the model at `path` and saving it, so that neither's change is lost."""
    folder = local_folder(path)
    read_manifest(folder)
    check_target(folder)
    with _lock(folder):
        yield


def _lock(folder: Path) -> FileLock:
    """One object for each folder, which the thread that holds it may enter again."""
    return FileLock(folder.resolve() / _LOCK, is_singleton=True)


def load(path: str | Path, read: Callable[[Path, Json], Loaded], previous: bool = False) -> Loaded:
    """Verify the model at `path`, or the `previous` one, and return `read(content directory, metadata)`.

    `read` runs again if a save or a copy gets in its way. It must take all that it needs into memory before it
    returns, since a save may remove the directory.
    """
    folder = local_folder(path)
    attempts = 0
    while attempts < _LOAD_ATTEMPTS:
        manifest = _manifest_of(folder, previous)
        content = folder / manifest["content"]
        stamps = _stamps(content, manifest)
        try:
            verify(folder, manifest)
            with verified(stamps):
                loaded = read(content, read_metadata(content, manifest))
            # Or what was read may not be what was verified.
            if _stamps(content, manifest) == stamps:
                return loaded
        except Exception as error:
            if content.name in _kept_content(folder) and _stamps(content, manifest) == stamps:
                if isinstance(error, OSError):
                    raise ModelError(f"Cannot read the model in {folder}: {error}") from error
                raise
        if content.name in _kept_content(folder):
            attempts += 1
    raise ModelError(f"Cannot read the model in {folder}: its files are being written. Try again when that is done.")


def _manifest_of(folder: Path, previous: bool) -> Json:
    manifest = read_previous(folder) if previous else read_manifest(folder)
    if manifest is None:
        raise ModelError(f"{folder} keeps no previous model. It does once `fit` or `update` has replaced one there.")
    return manifest


def local_folder(path: str | Path) -> Path:
    """The model's folder at `path`, which must not be in an object store."""
    if is_store_url(path):  # which may hold a key, and is not repeated
        raise ModelError(
            "A model must be a local folder. Copy it to or from an object store with the store's own tool."
        )
    return Path(path).expanduser()


def _is_ours_to_use(folder: Path) -> bool:
    """Empty, a model (even a damaged one), or what a killed first save left."""
    names = [entry.name for entry in folder.iterdir()]
    if MANIFEST in names and (manifest := json_object(folder / MANIFEST)) is not None:
        return manifest.get("format") == FORMAT
    return not names or any(name.startswith(_HIDDEN) or CONTENT.fullmatch(name) for name in names)


def _finished(content: Path, metadata: Json, facts: Json) -> Json:
    """Make the content durable, and return its manifest."""
    (content / METADATA).write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")
    entries = sorted(content.rglob("*"))
    files = {entry.relative_to(content).as_posix(): fingerprint(entry) for entry in entries if entry.is_file()}
    (content / _INVENTORY).write_text(json.dumps({"files": list(files)}), encoding="utf-8")
    close_tree_to_others(content)
    for entry in (*entries, content / _INVENTORY, content, content.parent):
        _flush(entry)
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "nextpick_version": version("nextpick"),
        "saved": datetime.now(UTC).isoformat(timespec="seconds"),
        **facts,
        "content": content.name,
        "files": files,
    }


def _arranged(folder: Path, new: Json, place: Place) -> tuple[Json, Json | None]:
    """The manifests of the current and the previous model, once the `new` one has its place."""
    if place == "previous":
        return read_manifest(folder), new
    try:
        current = read_manifest(folder)
        if place == "next" and id_of(current) != id_of(new):
            return new, current
        return new, read_previous(folder)
    except ModelError:  # there is no model yet, or none to go back to
        return new, None


def _publish(folder: Path, current: Json, previous: Json | None) -> None:
    """Point the manifest at these two models."""
    if previous is not None and not (folder / previous["content"]).is_dir():
        previous = None
    if previous is not None:
        replace_file(folder, folder / previous["content"] / KEPT_MANIFEST, as_text(previous, None))
    replace_file(folder, folder / MANIFEST, as_text(current, previous["content"] if previous else None))
    _flush(folder.absolute().parent)


def replace_file(folder: Path, file: Path, text: str) -> None:
    """Give a `file` of the model's `folder` this text, in one rename."""
    draft = folder / _DRAFT
    try:
        draft.write_text(text, encoding="utf-8")
        close_to_others(draft)
        _flush(draft)
        draft.replace(file)
    finally:
        with suppress(OSError):
            draft.unlink()
    _flush(file.parent)


def _sweep(folder: Path) -> list[Path]:
    """Remove content that the manifest on disk does not name. What resists is returned, and left for the next save."""
    leftovers = []
    with suppress(OSError):
        kept = _kept_content(folder)
        if not kept and os.path.lexists(folder / MANIFEST):
            return []  # the manifest cannot be read, so any of the content may be in use
        for entry in sorted(folder.iterdir()):
            if entry.name not in kept and CONTENT.fullmatch(entry.name) and not entry.is_symlink():
                try:
                    _remove_content(entry)
                except OSError:
                    leftovers.append(entry)
    return leftovers


def _remove_content(content: Path) -> None:
    inventory = json_object(content / _INVENTORY) if (content / _INVENTORY).exists() else None
    if inventory is not None:  # without one it was never finished, and holds only a writer's debris
        ours = {*inventory.get("files", ()), _INVENTORY, KEPT_MANIFEST}
        files = {file.relative_to(content).as_posix() for file in content.rglob("*") if not file.is_dir()}
        for name in (files & ours) - {_INVENTORY}:
            (content / name).unlink()
        if files - ours:
            return
    shutil.rmtree(content)


def _stamps(content: Path, manifest: Json) -> dict[Path, Stamp]:
    """One for each of the model's files that is there."""
    stamps = {}
    for name in manifest["files"]:
        with suppress(OSError):
            stamps[content / name] = file_stamp((content / name).stat())
    return stamps


def _kept_content(folder: Path) -> list[str]:
    try:
        manifest = json_object(folder / MANIFEST) or {}
    except OSError:
        return []
    return [manifest["content"], manifest.get("previous", "")] if manifest.get("content") else []


def _flush(path: Path) -> None:
    if path.is_dir():
        with suppress(OSError):  # Windows and some network file systems cannot sync a directory
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
