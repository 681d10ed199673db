"""Local copies of objects, so that the readers of files serve for stores too."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nextpick.errors import InputError
from nextpick.io.files.finding import find_tables
from nextpick.io.stores.access import connected
from nextpick.io.stores.listing import check_outside_lakes, list_objects
from nextpick.runtime.progress import logger, track
from nextpick.runtime.spill import check_disk, private_folder
from nextpick.runtime.store_urls import StoreUrl, is_plain, store_url

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

_PARALLEL_DOWNLOADS = 8
_CHUNK_BYTES = 16 * 2**20

_Files = dict[Path, "FileInfo"]  # objects, by the path of their copy


@dataclass(frozen=True)
class LocalCopy:
    """What a `url` stands for, laid out in a `folder` as bucket/key."""

    url: StoreUrl
    folder: Path

    @property
    def path(self) -> Path:
        """The file, folder or glob that takes the URL's place."""
        return self.folder / self.url.path

    def with_urls(self, text: str) -> str:
        """The `text` with each path in the folder spelt as its object's URL."""
        return text.replace(f"{self.folder}{os.sep}", f"{self.url.scheme}://")


@contextmanager
def downloaded_tables(url: StoreUrl) -> Iterator[LocalCopy]:
    """A copy of the tables at `url`, for the length of the block. Files that no reader would open are left empty."""
    with _downloaded(url, _tables_among) as copy:
        yield copy


@contextmanager
def local_path(source: str | Path) -> Iterator[Path]:
    """The file or folder `source` itself or, if it is in a store, a whole copy for the length of the block."""
    if url := store_url(source):
        with _downloaded(url, lambda copy, files: files) as copy:
            yield copy.path
    else:
        yield Path(source).expanduser()


@contextmanager
def _downloaded(url: StoreUrl, choose: Callable[[LocalCopy, _Files], _Files]) -> Iterator[LocalCopy]:
    with private_folder() as folder:
        copy = LocalCopy(url, folder)
        with _showing_urls(copy):
            with connected(url, "read") as store:
                objects = list_objects(store, url)
                check_outside_lakes(store, url)
                files = choose(copy, _empty_files(copy, objects))
                check_disk(f"Downloading {url}", _total_bytes(files))
                _download_all(store, url, files)
            yield copy


@contextmanager
def _showing_urls(copy: LocalCopy) -> Iterator[None]:
    """Errors and log lines of the block name the objects, and not their copies."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = copy.with_urls(record.getMessage())
        record.args = ()
        return True

    logger.addFilter(reword)
    try:
        yield
    except InputError as error:
        error.args = (copy.with_urls(str(error)),)
        raise
    finally:
        logger.removeFilter(reword)


def _empty_files(copy: LocalCopy, objects: list["FileInfo"]) -> _Files:
    """An empty file for each object, so that the rules for local folders and globs can choose among them."""
    files = {}
    # Longest first, because some tools mark a folder with an empty object of its name.
    for each in sorted(objects, key=lambda each: len(each.path), reverse=True):
        file = copy.folder / each.path
        refusal = f"{copy.url} holds the object {each.path!r}, whose name no file can have here"
        if not is_plain(each.path) or not Path(os.path.normpath(file)).is_relative_to(copy.folder):
            raise InputError(f"{refusal}. Rename it.")
        try:
            if file.is_dir() and not each.size:
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(exist_ok=False)  # two names may differ only in letter case
        except OSError as error:
            raise InputError(f"{refusal}: {error.strerror}.") from None
        files[file] = each
    return files


def _tables_among(copy: LocalCopy, files: _Files) -> _Files:
    tables = find_tables(copy.path, quiet=True)
    plain = {found.path: files[found.path] for found in tables if not found.is_delta}
    lakes = {found.path for found in tables if found.is_delta}
    return plain | {file: each for file, each in files.items() if not lakes.isdisjoint(file.parents)}


def _total_bytes(files: _Files) -> int:
    return sum(each.size for each in files.values())


def _download_all(store: "FileSystem", url: StoreUrl, files: _Files) -> None:
    stopping = threading.Event()
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        downloads = [pool.submit(_download, store, url.at(each.path), file, stopping) for file, each in files.items()]
        for download in track(downloads, f"Downloading {url}"):
            download.result()
    finally:
        stopping.set()  # or Ctrl-C would wait for the objects that are under way
        pool.shutdown(cancel_futures=True)


def _download(store: "FileSystem", url: StoreUrl, file: Path, stopping: threading.Event) -> None:
    path = str(url.path)
    before = store.get_file_info(path)
    with store.open_input_file(path) as source, file.open("wb") as target:
        while not stopping.is_set() and (chunk := source.read(_CHUNK_BYTES)):
            target.write(chunk)
    # Each chunk is a request of its own, so a copy could join the halves of two versions.
    after = store.get_file_info(path)
    if (before.size, before.mtime_ns) != (after.size, after.mtime_ns):
        raise InputError(f"{url} changed while it was being read. Try again.")
