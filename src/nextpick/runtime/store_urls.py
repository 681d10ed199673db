"""Addresses in object stores. One that may hold a key is refused here, and never repeated."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

from nextpick.errors import InputError

# One slash is enough, since Path merges the two.
_URL = re.compile(r"\s*(s3|gs|az)://?(.*)", re.IGNORECASE | re.DOTALL)
_BUCKET = re.compile(r"[\w$][\w.-]*")

# Where each store's credentials come from.
CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT, with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN",
}


@dataclass(frozen=True)
class StoreUrl:
    """An object, a prefix or a glob in a store. Its text is safe to show.

    Attributes:
        scheme: `s3`, `gs` or `az`.
        path: The bucket, followed by the key.
    """

    scheme: str
    path: PurePosixPath

    @property
    def bucket(self) -> str:
        """The bucket, which Azure calls a container."""
        return self.path.parts[0]

    def at(self, path: str | PurePosixPath) -> Self:
        """Another `path` in the same store."""
        return replace(self, path=PurePosixPath(path))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"


def is_store_url(value: object) -> bool:
    """Whether `value` is a path that starts with s3://, gs:// or az://."""
    return _match(value) is not None


def store_url(value: object) -> StoreUrl | None:
    """The address that `value` spells, or None if it is no store's. One that is malformed is an error."""
    match = _match(value)
    if match is None:
        return None
    scheme = match[1].lower()
    path = match[2].rstrip("/")
    bucket = path.partition("/")[0]
    if "?" in path or ":" in bucket or "@" in bucket:
        raise InputError(
            f"A URL that starts with {scheme}:// may hold no user, key or query string, and so no `?`. "
            f"Write it like {scheme}://bucket/sales.csv, and set {CREDENTIALS[scheme]}."
        )
    if not _BUCKET.fullmatch(bucket) or not is_plain(path):
        raise InputError(
            f"A URL that starts with {scheme}:// needs a bucket's name, and no part that is empty, `.` or `..`. "
            f"Write it like {scheme}://bucket/sales.csv."
        )
    return StoreUrl(scheme, PurePosixPath(path))


def is_plain(path: str) -> bool:
    """Whether an object's `path` means the same as a file's. To a store, `..` and `//` are characters like any."""
    return not {"", ".", ".."} & set(path.split("/"))


def _match(value: object) -> re.Match[str] | None:
    return _URL.fullmatch(str(value)) if isinstance(value, str | os.PathLike) else None
