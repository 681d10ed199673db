"""A file's bytes, whether they lie on the disk or were unpacked into memory."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class File:
    """What a reader is given. A path is left for Polars to read, so a plain file is never copied."""

    where: str  # how a message names the file
    content: Path | bytes

    def open(self) -> BinaryIO:
        """A stream of the bytes."""
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content)

    def open_text(self) -> TextIO:
        """A stream of the UTF-8 text, with its line ends as they are."""
        return io.TextIOWrapper(self.open(), encoding="utf-8-sig", newline="")

    def read(self, count: int = -1) -> bytes:
        """The first `count` bytes, or all of them."""
        with self.open() as stream:
            return stream.read(count)

    def chunks(self) -> Iterator[bytes]:
        """The bytes, a few at a time."""
        with self.open() as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk

    def size(self) -> int:
        """The number of bytes."""
        if isinstance(self.content, Path):
            return self.content.stat().st_size
        return len(self.content)
