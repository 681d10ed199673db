"""A model folder that holds a whole model at every moment.

    manifest.json        names the content folder, with checksums and parts' versions; replaced last, in one rename
    content-<random>/    the model's files, never changed once the manifest names them
        metadata.json    how to read the others; it may hold values from the data, which the manifest never does
    erased.txt           digests of the users who asked to be forgotten; it outlasts the models
    .nextpick.cache-paths  where its fits left cached signals, if they did
    .nextpick.lock       makes writers take turns; readers need no lock

Anything else in the folder belongs to the user and is left alone.
"""

import json
import os
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from nextpick.errors import ModelError
from nextpick.model.migrations import from_format_1
from nextpick.runtime.permissions import FOLDER_MODE, close_to_others, close_tree_to_others
from nextpick.runtime.spill import check_disk
from nextpick.runtime.store_urls import is_store_url
from nextpick.runtime.stored_files import Stamp, file_stamp, verified

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

_FORMAT = "nextpick-model"
_LOCK = ".nextpick.lock"
_ERASED = "erased.txt"
_CACHE = ".nextpick.cache"  # ends the name of a folder of fitted signals; format 1 kept it inside the model
_CACHE_NOTE = f"{_CACHE}-paths"
_DIGEST = re.compile(r"[0-9a-f]{24}")
_METADATA = "metadata.json"
_LOAD_ATTEMPTS = 3  # while files are being written in place
_CONTENT = re.compile(r"content-[0-9a-f]{16}")
_INVENTORY = ".inventory.json"  # outlives the manifest, to tell a replaced model's files from any that the user added

Json = dict[str, Any]
Loaded = TypeVar("Loaded")


def check_target(path: str | Path) -> None:
    """Fail now, rather than after training, if a model cannot or must not be saved at `path`."""
    folder = _local_folder(path)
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
    folder = _local_folder(path).absolute()
    check_disk("The model", size, next(place for place in (folder, *folder.parents) if place.is_dir()))


def save(path: str | Path, write: Callable[[Path], Json], facts: Json | None = None) -> list[Path]:
    """Create or replace the model at `path`, and return the folders of older models that could not be removed.

    `write` fills an empty directory and returns metadata that JSON can hold. `facts` are shown in the manifest, for
    people and their tools, and must hold no value from the data.
    """
    with writing(path) as folder:
        shutil.rmtree(folder / _CACHE, ignore_errors=True)
        _note_cache(folder)
        _sweep(folder)  # first, because a killed writer's debris may be what fills the disk
        content = folder / f"content-{secrets.token_hex(8)}"
        try:
            content.mkdir(FOLDER_MODE)
            _publish(content, write(content), facts or {})
        finally:
            leftovers = _sweep(folder)
    return leftovers


@contextmanager
def writing(path: str | Path) -> Iterator[Path]:
    """The model's folder at `path`, made if need be, closed to others and locked against other writers."""
    folder = _local_folder(path)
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
    return sum(file["bytes"] for file in _checked_manifest(_local_folder(path))["files"].values())


def read_erased(path: str | Path) -> frozenset[str]:
    """The digests of the users who are erased in the model's folder at `path`."""
    file = _local_folder(path) / _ERASED
    try:
        digests = file.read_text(encoding="ascii", errors="replace").split()
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
    except OSError as error:
        raise ModelError(f"Cannot read {file}, the record of erased users: {error.strerror or error}.") from error
    if not all(map(_DIGEST.fullmatch, digests)):
        raise ModelError(f"{file}, the record of erased users, is damaged. Restore it from a copy.")
    return frozenset(digests)


def write_erased(path: str | Path, digests: frozenset[str]) -> None:
    """Replace the record of erased users at `path` with these `digests`, in one rename."""
    with writing(path) as folder:
        if digests == read_erased(folder):
            return
        draft = folder / f"{_LOCK}.{_ERASED}"
        draft.write_text("".join(f"{digest}\n" for digest in sorted(digests)), encoding="ascii")
        close_to_others(draft)
        _flush(draft)
        draft.replace(folder / _ERASED)


def cache_of(path: str | Path) -> Path:
    """The folder for the signals that a later fit to `path` may reuse. It lies beside the model, and not in it."""
    folder = _local_folder(path).resolve()
    return folder.parent / f".{folder.name}{_CACHE}"


def remove_cache(path: str | Path) -> list[Path]:
    """Remove the signals that are cached for the model at `path`, and return the folders for which that failed."""
    folder = _local_folder(path)
    caches = sorted({cache_of(path), folder / _CACHE, *_noted_caches(folder)})
    for cache in caches:
        shutil.rmtree(cache, ignore_errors=True)
    return [cache for cache in caches if cache.exists()]


def _note_cache(folder: Path) -> None:
    """So that erasure finds the cache also after the model was moved or copied."""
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


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Keep other writers out between loading the model at `path` and saving it, so that neither's change is lost."""
    folder = _local_folder(path)
    _checked_manifest(folder)
    check_target(folder)
    with _lock(folder):
        yield


def _lock(folder: Path) -> FileLock:
    """One object for each folder, which the thread that holds it may enter again."""
    return FileLock(folder.resolve() / _LOCK, is_singleton=True)


def load(path: str | Path, read: Callable[[Path, Json], Loaded]) -> Loaded:
    """Verify the model at `path`, and return `read(content directory, metadata)`.

    `read` runs again if a save or a copy gets in its way. It must take all that it needs into memory before it
    returns, since the next save removes the directory.
    """
    folder = _local_folder(path)
    attempts = 0
    while attempts < _LOAD_ATTEMPTS:
        manifest = _checked_manifest(folder)
        content = folder / manifest["content"]
        stamps = _stamps(content, manifest)
        try:
            _verify(folder, manifest)
            with verified(stamps):
                loaded = read(content, _metadata(content, manifest))
            # Or what was read may not be what was verified.
            if _stamps(content, manifest) == stamps:
                return loaded
        except Exception as error:
            if _current_content(folder) == content.name and _stamps(content, manifest) == stamps:
                if isinstance(error, OSError):
                    raise ModelError(f"Cannot read the model in {folder}: {error}") from error
                raise
        if _current_content(folder) == content.name:
            attempts += 1
    raise ModelError(f"Cannot read the model in {folder}: its files are being written. Try again when that is done.")


def _local_folder(path: str | Path) -> Path:
    if is_store_url(path):  # which may hold a key, and is not repeated
        raise ModelError(
            "A model must be a local folder. Copy it to or from an object store with the store's own tool."
        )
    return Path(path).expanduser()


def _is_ours_to_use(folder: Path) -> bool:
    """Empty, a model (even a damaged one), or what a killed first save left."""
    names = [entry.name for entry in folder.iterdir()]
    if MANIFEST in names and (manifest := _json_object(folder / MANIFEST)) is not None:
        return manifest.get("format") == _FORMAT
    return not names or any(name.startswith((_LOCK, _CACHE)) or _CONTENT.fullmatch(name) for name in names)


def _publish(content: Path, metadata: Json, facts: Json) -> None:
    """Make the content durable, then point the manifest at it."""
    (content / _METADATA).write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")
    entries = sorted(content.rglob("*"))
    files = {entry.relative_to(content).as_posix(): _fingerprint(entry) for entry in entries if entry.is_file()}
    manifest = {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "nextpick_version": version("nextpick"),
        **facts,
        "content": content.name,
        "files": files,
    }
    manifest["checksum"] = _manifest_checksum(manifest)
    draft = content / ".manifest.draft"
    (content / _INVENTORY).write_text(json.dumps({"files": [*files, draft.name]}), encoding="utf-8")
    draft.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    close_tree_to_others(content)
    folder = content.parent
    for entry in (*entries, content / _INVENTORY, draft, content, folder):
        _flush(entry)
    draft.replace(folder / MANIFEST)
    _flush(folder)
    _flush(folder.absolute().parent)


def _sweep(folder: Path) -> list[Path]:
    """Remove content that the manifest on disk does not name. What resists is returned, and left for the next save."""
    leftovers = []
    with suppress(OSError):
        current = _current_content(folder)
        if current is None and os.path.lexists(folder / MANIFEST):
            return []  # the manifest cannot be read, so any of the content may be in use
        for entry in sorted(folder.iterdir()):
            if entry.name != current and _CONTENT.fullmatch(entry.name) and not entry.is_symlink():
                try:
                    _remove_content(entry)
                except OSError:
                    leftovers.append(entry)
    return leftovers


def _remove_content(content: Path) -> None:
    inventory = _json_object(content / _INVENTORY) if (content / _INVENTORY).exists() else None
    if inventory is not None:  # without one it was never finished, and holds only a writer's debris
        ours = {*inventory.get("files", ()), _INVENTORY}
        files = {file.relative_to(content).as_posix() for file in content.rglob("*") if not file.is_dir()}
        for name in (files & ours) - {_INVENTORY}:
            (content / name).unlink()
        if files - ours:
            return
    shutil.rmtree(content)


def _checked_manifest(folder: Path) -> Json:
    try:
        if not folder.is_dir():
            reason = "it is a file, and a model is a folder" if folder.exists() else "there is no such folder"
            raise ModelError(f"No model at {folder}: {reason}.")
        manifest = _json_object(folder / MANIFEST)
    except FileNotFoundError:
        raise ModelError(f"No model at {folder}: it has no {MANIFEST}. Make one with `nextpick fit`.") from None
    except OSError as error:
        raise ModelError(f"Cannot read the model in {folder}: {error}") from error
    if manifest is None:
        raise _damaged(folder, f"{MANIFEST} is not a JSON object")
    if manifest.get("format") != _FORMAT:
        raise ModelError(f"No model at {folder}: its {MANIFEST} was not written by nextpick.")
    stored = manifest.get("format_version")
    if isinstance(stored, int) and stored > FORMAT_VERSION:
        raise ModelError(
            f"The model in {folder} has format {stored}, newer than the format {FORMAT_VERSION} that this nextpick "
            "reads. Upgrade nextpick, or fit the model again."
        )
    complete = all(isinstance(manifest.get(key), kind) for key, kind in (("content", str), ("files", dict)))
    if not complete or manifest.get("checksum") != _manifest_checksum(manifest):
        raise _damaged(folder, f"{MANIFEST} has changed since it was saved")
    if not _CONTENT.fullmatch(manifest["content"]):
        raise _damaged(folder, f"{MANIFEST} points outside the model")
    return manifest


def _verify(folder: Path, manifest: Json) -> None:
    content = folder.resolve() / manifest["content"]
    for name, expected in manifest["files"].items():
        file = content / name
        if not Path(os.path.realpath(file)).is_relative_to(content):
            raise _damaged(folder, f"{name} points outside the model")
        if not file.is_file():
            raise _damaged(folder, f"{name} is missing")
        if _fingerprint(file) != expected:
            raise _damaged(folder, f"{name} does not have the size and checksum that it was saved with")


def _metadata(content: Path, manifest: Json) -> Json:
    if manifest.get("format_version") == 1:
        metadata = from_format_1(manifest["metadata"])
    else:
        metadata = json.loads((content / _METADATA).read_bytes())
    return metadata | {"versions": manifest.get("versions", {})}


def _stamps(content: Path, manifest: Json) -> dict[Path, Stamp]:
    """One for each of the model's files that is there."""
    stamps = {}
    for name in manifest["files"]:
        with suppress(OSError):
            stamps[content / name] = file_stamp((content / name).stat())
    return stamps


def _damaged(folder: Path, reason: str) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {reason}. Restore it from a copy, or fit it again.")


def _current_content(folder: Path) -> str | None:
    try:
        return (_json_object(folder / MANIFEST) or {}).get("content")
    except OSError:
        return None


def _json_object(file: Path) -> Json | None:
    try:
        parsed = json.loads(file.read_bytes())
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def _fingerprint(file: Path) -> Json:
    """CRC-32 runs at gigabytes a second. It detects damage, not tampering."""
    size = 0
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            size += len(block)
            checksum = zlib.crc32(block, checksum)
    return {"bytes": size, "crc32": f"{checksum:08x}"}


def _manifest_checksum(manifest: Json) -> str:
    covered = {key: value for key, value in manifest.items() if key != "checksum"}
    return f"{zlib.crc32(json.dumps(covered, sort_keys=True).encode()):08x}"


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
