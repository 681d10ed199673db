"""A file's bytes, whether they lie on the disk or were unpacked."""

import io
import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

from nextpick.runtime.spill import private_folder, scratch_stream

CHUNK_BYTES = 2**20
_IN_MEMORY = 2**26  # bytes


@dataclass(frozen=True)
class File:
    """What a reader is given. A path is left for Polars to read, so a plain file is never copied."""

    where: str  # how a message names the file
    content: Path | bytes

    @classmethod
    def of_chunks(cls, where: str, chunks: Iterable[bytes]) -> "File":
        """The file `where` in another form. If its `chunks` are many, they go to a scratch file that goes with it."""
        chunks = iter(chunks)
        head = bytearray()
        while len(head) <= _IN_MEMORY:
            if (chunk := next(chunks, None)) is None:
                return cls(where, bytes(head))
            head += chunk
        with ExitStack() as cleanup:
            path = cleanup.enter_context(private_folder()) / "unpacked"
            with scratch_stream(len(head), path) as stream:
                stream.writelines(itertools.chain([head], chunks))
            file = cls(where, path)
            weakref.finalize(file, cleanup.pop_all().close)
        return file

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

    def whole_lines(self) -> Iterator[bytes]:
        """Like `chunks`, but each ends with a line."""
        with self.open() as stream:
            while block := stream.read(CHUNK_BYTES):
                yield block + stream.readline()

    def size(self) -> int:
        """The number of bytes."""
        if isinstance(self.content, Path):
            return self.content.stat().st_size
        return len(self.content)
