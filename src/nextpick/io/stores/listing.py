"""The objects that a URL may stand for."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from nextpick.errors import InputError
from nextpick.io.files.finding import before_wildcards
from nextpick.io.files.lakes import DELTA, MARKERS, unreadable_table
from nextpick.io.stores.access import check_bucket, connected
from nextpick.runtime.store_urls import StoreUrl

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

_MARKER_FOLDERS = {marker.partition("/")[0] for marker in MARKERS.values()}


def list_objects(store: "FileSystem", url: StoreUrl) -> list["FileInfo"]:
    """The object at `url`, or those below it. For a glob, its matches and the rest of any lake's table among them."""
    from pyarrow.fs import FileType

    named = store.get_file_info(str(url.path))
    if named.is_file:
        return [named]
    root = url.path if named.type == FileType.Directory else before_wildcards(url.path)
    objects = list(_matching(store, str(root), url.path.relative_to(root).parts))
    if not objects:
        check_bucket(store, url)
        raise InputError(f"There is no file {url}.")
    return objects


def objects_stamp(url: StoreUrl) -> object:
    """A value that changes when the objects at `url` do. It is None while they cannot be listed."""
    with suppress(InputError), connected(url, "read") as store:
        return sorted((each.path, each.size, each.mtime_ns) for each in list_objects(store, url))
    return None


def check_outside_lakes(store: "FileSystem", url: StoreUrl) -> None:
    """Refuse a `url` inside a lake's table. Its copy would lack the folders above, which tell that it is one."""
    for folder in before_wildcards(url.path).parents[:-1]:
        for format_name, marker in MARKERS.items():
            if not _has_marker(store, folder, marker):
                continue
            if format_name != DELTA:
                raise unreadable_table(url.at(folder), format_name)
            raise InputError(
                f"{url} is only a part of the Delta table {url.at(folder)}, and may hold deleted rows. "
                "Name the table's folder."
            )


def _has_marker(store: "FileSystem", folder: PurePosixPath, marker: str) -> bool:
    name, _, pattern = marker.partition("/")
    with suppress(OSError):  # a prefix above the user's objects may be closed to them
        return any(fnmatchcase(entry.base_name, pattern or "*") for entry in _entries(store, str(folder / name)))
    return False


def _matching(store: "FileSystem", folder: str, patterns: Sequence[str]) -> Iterator["FileInfo"]:
    """Goes down one level for each of the `patterns`, so that a narrow glob does not list a whole bucket."""
    if patterns and patterns[0] != "**":
        entries = _entries(store, folder)
        if not any(entry.base_name in _MARKER_FOLDERS for entry in entries):
            for entry in (each for each in entries if fnmatchcase(each.base_name, patterns[0])):
                yield from [entry] if entry.is_file else _matching(store, entry.path, patterns[1:])
            return
    yield from (entry for entry in _entries(store, folder, recursive=True) if entry.is_file)


def _entries(store: "FileSystem", folder: str, recursive: bool = False) -> list["FileInfo"]:
    from pyarrow.fs import FileSelector

    return list(store.get_file_info(FileSelector(folder, allow_not_found=True, recursive=recursive)))
