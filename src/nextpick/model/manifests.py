"""The manifest, which names a model's content folder and holds the checksums of its files."""

import json
import os
import re
import zlib
from hashlib import blake2b
from pathlib import Path
from typing import Any

from nextpick.errors import MissingModel, ModelError

FORMAT = "nextpick-model"
FORMAT_VERSION = 3
MANIFEST = "manifest.json"
METADATA = "metadata.json"  # in a content folder
KEPT_MANIFEST = ".manifest.json"  # in the previous model's content folder
CONTENT = re.compile(r"content-[0-9a-f]{16}")
_ID_BYTES = 6

Json = dict[str, Any]


def id_of(manifest: Json) -> str:
    """A digest of the files in a `manifest`, so that a model has the same id wherever it is copied or saved."""
    return blake2b(json.dumps(manifest["files"], sort_keys=True).encode(), digest_size=_ID_BYTES).hexdigest()


def bytes_of(manifest: Json) -> int:
    """The size of the files in a `manifest`."""
    return sum(file["bytes"] for file in manifest["files"].values())


def as_text(manifest: Json, previous: str | None) -> str:
    """The file of a `manifest` that names the content folder `previous`, if any, as that of the model before."""
    manifest = {key: value for key, value in manifest.items() if key != "previous"}
    if previous is not None:
        manifest["previous"] = previous
    return json.dumps(manifest | {"checksum": checksum_of(manifest)}, indent=2) + "\n"


def read_manifest(folder: Path) -> Json:
    """That of the model in a `folder`, checked."""
    try:
        if not folder.is_dir():
            reason = "it is a file, and a model is a folder" if folder.exists() else "there is no such folder"
            raise MissingModel(f"No model at {folder}: {reason}.")
        return _checked(folder, json_object(folder / MANIFEST))
    except FileNotFoundError:
        raise MissingModel(f"No model at {folder}: it has no {MANIFEST}. Make one with `nextpick fit`.") from None
    except OSError as error:
        raise ModelError(f"Cannot read the model in {folder}: {error}") from error


def read_previous(folder: Path) -> Json | None:
    """The checked manifest of the previous model in a `folder`, or None if it keeps none."""
    content = read_manifest(folder).get("previous")
    if content is None:
        return None
    try:
        return _checked(folder, json_object(folder / content / KEPT_MANIFEST))
    except FileNotFoundError:  # its folder was deleted to save room
        return None
    except OSError as error:
        raise ModelError(f"Cannot read the previous model in {folder}: {error}") from error


def _checked(folder: Path, manifest: Json | None) -> Json:
    if manifest is None:
        raise _damaged(folder, f"{MANIFEST} is not a JSON object")
    if manifest.get("format") != FORMAT:
        raise MissingModel(f"No model at {folder}: its {MANIFEST} was not written by nextpick.")
    stored = manifest.get("format_version")
    if isinstance(stored, int) and stored > FORMAT_VERSION:
        raise ModelError(
            f"The model in {folder} has format {stored}, newer than the format {FORMAT_VERSION} that this nextpick "
            "reads. Upgrade nextpick, or fit the model again."
        )
    complete = all(isinstance(manifest.get(key), kind) for key, kind in (("content", str), ("files", dict)))
    if not complete or manifest.get("checksum") != checksum_of(manifest):
        raise _damaged(folder, f"{MANIFEST} has changed since it was saved")
    if not all(CONTENT.fullmatch(str(manifest[key])) for key in ("content", "previous") if key in manifest):
        raise _damaged(folder, f"{MANIFEST} points outside the model")
    return manifest


def verify(folder: Path, manifest: Json) -> None:
    """Refuse the model in a `folder` unless its files are as the `manifest` has them."""
    content = folder.resolve() / manifest["content"]
    for name, expected in manifest["files"].items():
        file = content / name
        if not Path(os.path.realpath(file)).is_relative_to(content):
            raise _damaged(folder, f"{name} points outside the model")
        if not file.is_file():
            raise _damaged(folder, f"{name} is missing")
        if fingerprint(file) != expected:
            raise _damaged(folder, f"{name} does not have the size and checksum that it was saved with")


def _damaged(folder: Path, reason: str) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {reason}. Restore it from a copy, or fit it again.")


def json_object(file: Path) -> Json | None:
    """What a `file` holds, or None if that is not a JSON object."""
    try:
        parsed = json.loads(file.read_bytes())
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def fingerprint(file: Path) -> Json:
    """The size and CRC-32 of a `file`. That runs at gigabytes a second, and detects damage, not tampering."""
    size = 0
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            size += len(block)
            checksum = zlib.crc32(block, checksum)
    return {"bytes": size, "crc32": f"{checksum:08x}"}


def checksum_of(manifest: Json) -> str:
    """Covers all of a `manifest` but its own entry."""
    covered = {key: value for key, value in manifest.items() if key != "checksum"}
    return f"{zlib.crc32(json.dumps(covered, sort_keys=True).encode()):08x}"
