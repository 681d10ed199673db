"""From whatever a user passes to one frame for each file or table in it."""

import csv
import lzma
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast
from uuid import UUID

import polars as pl
from zlib_ng import zlib_ng

from nextpick.errors import InputError
from nextpick.io.databases.database import Query, is_url, read_query
from nextpick.io.files.archives import archived_files
from nextpick.io.files.columnar import parquet_shape
from nextpick.io.files.encodings import check_encoding_name
from nextpick.io.files.file import File
from nextpick.io.files.finding import Found, find_tables
from nextpick.io.files.formats import ARCHIVE, PARQUET, read_file
from nextpick.io.files.lakes import read_delta
from nextpick.io.files.partitions import Partitions, partitions_of, with_partitions
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.stores.downloads import downloaded_tables
from nextpick.runtime.limits import check_shape, check_size
from nextpick.runtime.long_tables import Shelf, batches, renamed
from nextpick.runtime.store_urls import is_store_url, store_url

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

OneTableSource: TypeAlias = Union[str, os.PathLike[str], Query, pl.DataFrame, pl.LazyFrame, "pd.DataFrame", "pa.Table"]
TableSource: TypeAlias = OneTableSource | Sequence[OneTableSource]

# How the libraries say that their input is damaged.
_FAILURES = (
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, EOFError, NotImplementedError),
    cast(type[Exception], zlib_ng.error),  # its stub calls it an instance
    *(OSError, ValueError, TypeError, OverflowError, RecursionError),
)


def stated_rows(source: TableSource) -> int:
    """The rows that Parquet files say they have, without reading them. What is amiss is left for `read_parts`."""
    if isinstance(source, list | tuple):
        return sum(map(stated_rows, source))
    if isinstance(source, str | os.PathLike) and not is_url(source) and not is_store_url(source):
        with suppress(*_FAILURES):
            paths = [found.path for found in find_tables(Path(source).expanduser(), quiet=True) if not found.is_delta]
            return sum(parquet_shape(File(str(path), path))[0] for path in paths if path.suffix.lower() in PARQUET)
    return 0


def files_of(source: TableSource | None) -> list[tuple[Path, int, int]] | None:
    """The path, size and time of change of each file in the `source`, or None unless it is all readable local files."""
    if source is None:
        return []
    if isinstance(source, list | tuple):
        each = [files_of(own) for own in source]
        return None if None in each else [file for files in each for file in files or ()]
    if isinstance(source, str | os.PathLike) and not is_url(source) and not is_store_url(source):
        with suppress(*_FAILURES):
            paths = [found.path for found in find_tables(Path(source).expanduser(), quiet=True)]
            return [(path, path.stat().st_size, int(path.stat().st_mtime)) for path in paths]
    return None


def from_anywhere(source: TableSource) -> TableSource:
    """A `source` of local files, with paths that do not depend on the current folder."""
    if isinstance(source, list | tuple):
        return [cast(Path, from_anywhere(own)) for own in source]
    return Path(cast(str, source)).expanduser().absolute()


def read_parts(source: TableSource | Part | Sequence[Part], options: FileOptions | None = None) -> list[Part]:
    """One part for each file, member of an archive, Delta table, query or frame in the `source`.

    The `options` give the files' encoding and header, where the user named them.
    """
    options = options or FileOptions()
    check_encoding_name(options.encoding)
    if isinstance(source, Part):
        return [source]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("No file or table was given.")
        return [part for each in source for part in read_parts(each, options)]
    if url := store_url(source):
        with _naming(str(url)), downloaded_tables(url) as copy:
            return [replace(part, where=copy.with_urls(part.where)) for part in read_parts(copy.path, options)]
    if is_url(source):
        raise InputError(
            "A URL is not a file, unless it starts with s3://, gs:// or az://. "
            "To read a log from a database, add --query (in Python, use Query)."
        )
    if isinstance(source, str | os.PathLike):
        with _naming(str(source)):
            tables = find_tables(Path(source).expanduser())
            check_size(source, sum(found.path.stat().st_size for found in tables if not found.is_delta))
        return [part for found in tables for part in _read_found(found, options)]
    where = "The query" if isinstance(source, Query) else "The table"
    with _naming(where):
        return [_checked(Part(where, _to_frame(source, options.shelf)))]


def _read_found(found: Found, options: FileOptions) -> list[Part]:
    where = str(found.path)
    with _naming(where):
        if found.is_delta:
            return [_checked(Part(where, read_delta(found.path, options.shelf)))]
        if found.path.suffix.lower() != ARCHIVE:
            return [_read_file(File(where, found.path), found.path, found.partitions, options)]
        parts = []
        for file, name in archived_files(found.path):
            partitions = {**found.partitions, **partitions_of(name, PurePosixPath())}
            parts.append(_read_file(file, name, partitions, options))
        return parts


def _read_file(file: File, name: PurePath, partitions: Partitions, options: FileOptions) -> Part:
    with _naming(file.where):
        part = _checked(read_file(file, name, options))
        return with_partitions(part, partitions, options.shelf)


@contextmanager
def _naming(where: str) -> Iterator[None]:
    """Turn a library's failure into a message that names the source."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{where} is too large for the memory. Use a part of it, or a larger machine.") from error
    except _FAILURES as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{where} cannot be read: {reason}") from error


def _checked(part: Part) -> Part:
    check_shape(part.where, *part.table.shape)
    names = Counter(name.strip().lower() for name in part.table.columns)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(
            f"{part.where} has two columns named {repeated[0]!r}, letter case aside. Rename or remove one."
        )
    return replace(part, table=renamed(part.table, str.strip))


def _to_frame(source: Any, shelf: Shelf) -> pl.DataFrame:
    if isinstance(source, Query):
        return read_query(source, shelf)
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return shelf.stacked(batches(source))
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return _from_pandas(source)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    raise InputError(f"Expected a path, or a Polars, pandas or Arrow table, but got a {type(source).__name__}.")


def _from_pandas(frame: Any) -> pl.DataFrame:
    from pandas.api.types import infer_dtype

    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=levels)
    # Arrow refuses the [71053, "85123A"] of a spreadsheet, and turns UUIDs and periods into bytes and counters.
    as_text = [
        name
        for name, column in frame.items()
        if (kind := infer_dtype(column)) == "period"
        or (kind in ("mixed", "mixed-integer") and any(isinstance(cell, str | UUID) for cell in column))
    ]
    return pl.from_pandas(frame.astype(dict.fromkeys(as_text, "string")).rename(columns=str))
