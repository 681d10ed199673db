"""Outputs in a store: written locally, and uploaded once they are complete."""

import os
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nextpick.errors import InputError
from nextpick.io.stores.access import check_bucket, connected
from nextpick.runtime.spill import private_folder
from nextpick.runtime.store_urls import StoreUrl

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_BUFFERED_BYTES = 64 * 2**20
_STDERR = 2


def check_upload(url: StoreUrl) -> None:
    """Fail now, rather than after the work, on a missing bucket, wrong credentials or a store that does not answer.

    It writes nothing, so a missing right to write shows only in the upload.
    """
    from pyarrow.fs import FileType

    with connected(url, "written") as store:
        found = store.get_file_info(str(url.path)).type
        if found == FileType.NotFound:
            check_bucket(store, url)
        if found == FileType.Directory:
            raise InputError(f"{url} is a folder. Give a file name, such as {url}/recommendations.csv.")


@contextmanager
def uploading(url: StoreUrl) -> Iterator[Path]:
    """A local path whose file becomes the object `url` if the block succeeds. Until then an older one stays whole."""
    with private_folder() as folder:
        file = folder / "output"
        yield file
        upload = _upload_by_draft if url.scheme == "az" else _upload
        # Arrow publishes whatever a stream holds when it is dropped. Ctrl-C cannot interrupt another thread.
        with connected(url, "written") as store, ThreadPoolExecutor(1) as thread:
            thread.submit(upload, store, file, url).result()


def _upload(store: "FileSystem", file: Path, url: StoreUrl) -> None:
    """Arrow's `copy_files` will not do: it only prints a failure that shows as the stream closes."""
    with file.open("rb") as source:
        target = store.open_output_stream(str(url.path), compression=None)
        try:
            with target:
                while chunk := source.read(_BUFFERED_BYTES):
                    target.write(chunk)
                    target.flush()  # or the parts that wait for the network would fill the memory
        except Exception:
            # As it drops a failed stream, Arrow prints the error again, with any token in its URL.
            with _muted_stderr():
                del target
            raise


@contextmanager
def _muted_stderr() -> Iterator[None]:
    """Also for native code, which writes to the descriptor and not to `sys.stderr`."""
    usual = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(usual, _STDERR)
        os.close(usual)


def _upload_by_draft(store: "FileSystem", file: Path, url: StoreUrl) -> None:
    """On Azure, Arrow empties a blob before it uploads to it."""
    draft = url.at(url.path.with_name(f".nextpick-{secrets.token_hex(12)}.partial"))
    try:
        _upload(store, file, draft)
        store.copy_file(str(draft.path), str(url.path))
    finally:
        with suppress(OSError):
            store.delete_file(str(draft.path))
