"""Compressed files to their bytes, within the limits of the disk."""

import bz2
import lzma
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, BinaryIO

from zlib_ng import gzip_ng

from nextpick.io.files.file import CHUNK_BYTES, File
from nextpick.runtime.limits import too_large_unpacked, unpacked_limit


def _open_zstd(packed: BinaryIO) -> Any:
    import pyarrow as pa  # 40 MB that other files do not need

    return pa.CompressedInputStream(packed, "zstd")


_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip_ng.open,  # twice as fast as the standard library's
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}
_GZIP_MAGIC = b"\x1f\x8b\x08"
_ESTIMATE_MARGIN = 1.5
_SAMPLE_BYTES = 2**27  # unpacked before the size of the whole is estimated


def extension(path: PurePath) -> str:
    """The extension that tells the format, in lower case: `.csv` for `Sales.CSV.gz`."""
    if path.suffix.lower() in _OPENERS:
        return PurePath(path.stem).suffix.lower()
    return path.suffix.lower()


def unpacked(file: File, name: PurePath) -> File:
    """The `file`, whose name is `name`, without its compression, if it has one."""
    suffix = name.suffix.lower()
    if file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC:  # Spark and S3 exports do not always say so in the name
        suffix = ".gz"
    if suffix not in _OPENERS:
        return file
    return File.of_chunks(file.where, _unpacked_chunks(file, _OPENERS[suffix]))


def _unpacked_chunks(file: File, opener: Callable[[BinaryIO], Any]) -> Iterator[bytes]:
    limit = unpacked_limit()
    packed_size = file.size()
    size = 0
    with file.open() as packed, opener(packed) as stream:
        # The bytes are counted as they come: gzip states only the size of its last member, and that modulo 4 GB.
        while chunk := stream.read(CHUNK_BYTES):
            size += len(chunk)
            expected_size = size * packed_size / packed.tell()
            is_hopeless = size > _SAMPLE_BYTES and expected_size > _ESTIMATE_MARGIN * limit
            if size > limit or is_hopeless:
                raise too_large_unpacked(file.where, expected_size)
            yield chunk
