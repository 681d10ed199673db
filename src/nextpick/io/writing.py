"""Tables to files, a piece at a time and all or nothing."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import BinaryIO

import polars as pl

from nextpick.errors import InputError
from nextpick.io.files.formulas import escape_table
from nextpick.io.stores.uploads import check_upload, uploading
from nextpick.io.workbook_writing import write_workbook
from nextpick.runtime.scratch_files import replacing
from nextpick.runtime.store_urls import store_url

_EXTENSIONS = (".parquet", ".csv", ".jsonl", ".xlsx")


def check_destination(path: str | os.PathLike[str]) -> None:
    """Fails now, rather than after the work, if a table cannot be written to `path`."""
    if url := store_url(path):
        _check_extension(url, url.path)
        check_upload(url)
        return
    if re.match(r"[\w+.-]{2,}:/", str(path)):  # a URL, perhaps with a password; Path has merged its slashes
        raise InputError(
            "This output must be a file, here or in s3://, gs:// or az://. Only `recommend` writes to a database."
        )
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name, such as {path / 'recommendations.csv'}.")
    _check_extension(path, path)
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: the folder {path.parent} is read-only.")


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> int:
    """Writes `frames` of one schema to `path`, whose extension sets the format, and returns the number of rows.

    A failure leaves an older one whole. A new file is closed to others, and one that replaces another keeps its mode.
    In CSV, formulas are escaped.
    """
    check_destination(path)
    extension = Path(path).suffix.lower()
    url = store_url(path)
    destination = uploading(url) if url else nullcontext(Path(path).expanduser().resolve())
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise ValueError("write_table needs at least one frame, even an empty one, to know the columns.")
    every_frame = itertools.chain([first], remaining)
    try:
        with destination as target, replacing(target, keep_access=True) as stream:
            return sum(_write(every_frame, first.clear(), stream, extension))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def _check_extension(where: object, path: PurePath) -> None:
    if path.suffix.lower() not in _EXTENSIONS:
        raise InputError(f"{where} must end in .parquet, .csv, .jsonl or .xlsx, which sets its format.")


def _write(frames: Iterable[pl.DataFrame], empty: pl.DataFrame, stream: BinaryIO, extension: str) -> Iterator[int]:
    """Yields the number of rows of each frame as it is written."""
    if extension == ".parquet":
        from pyarrow.parquet import ParquetWriter

        texts = [name for name, kind in empty.schema.items() if not kind.is_numeric()]  # numbers gain little, slowly
        with ParquetWriter(stream, empty.to_arrow().schema, compression="zstd", use_dictionary=texts) as writer:
            for frame in frames:
                writer.write_table(frame.to_arrow())
                yield frame.height
        return
    if extension == ".xlsx":
        yield from write_workbook(frames, empty.columns, stream)
        return
    for number, frame in enumerate(frames):
        if extension == ".csv":
            escape_table(frame).write_csv(stream, include_header=number == 0, float_scientific=False)
        else:
            frame.write_ndjson(stream)
        yield frame.height
